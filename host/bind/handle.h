/* Tensors as Lua values, and the scopes that own them. */
#ifndef RILLE_BIND_HANDLE_H
#define RILLE_BIND_HANDLE_H
#include "bind/modules.h"
#include "tensor/tensor.h"

#define RILLE_TENSOR_TYPE "rille.Tensor"

/** A place in a scope's ring of tensors. One that is in no ring points to itself. */
typedef struct rille_link {
  struct rille_link *previous, *next;
} rille_link;

/** The userdata. Its user value is the table of fields that scripts set on it, or nil. */
typedef struct rille_handle {
  rille_link link;
  rille_tensor tensor;
} rille_handle;

/** Pushes an absent tensor for the caller to fill. The innermost open scope owns it. */
rille_handle *rille_push_handle(lua_State *L);

/** The tensor at `index`, which is neither freed nor something else; or else raises. */
rille_tensor *rille_check_tensor(lua_State *L, int index);

/** Has the evicted tensors among some arguments refilled. It runs Lua code, so call it first; and
 *  since that code may call back a hundred deep, keep large buffers out of the caller's frame. */
void rille_recall(lua_State *L, int first, int last);

/** Takes a tensor from its scope, and leaves it to the collector. */
void rille_disown(rille_handle *handle);

/** Gives a tensor to the innermost scope that is open in this coroutine, if there is one. */
void rille_adopt(lua_State *L, rille_handle *handle);

/** Call before allocating. Tensors outside scopes wait for the collector, which cannot see their
 *  size, so this collects when a device's memory has grown much since it last did. */
void rille_collect_if_due(lua_State *L, const rille_device *device);

/** Whether to try again: after running out of memory for the first time, collects and says yes. */
bool rille_collect_to_retry(lua_State *L, rille_status status, int *tries);

/** The device named at `index`, or if that is nil, the CPU. */
rille_device *rille_check_device(lua_State *L, int index);

/** Raises "what: cause" unless `status` is RILLE_OK. */
void rille_check_status(lua_State *L, const char *what, rille_status status,
                        const rille_error *err);

/** Pushes the tensors' metatable, making it on first use. */
void rille_push_tensor_metatable(lua_State *L);

/** Adds `set_list`, `get_list`, `read`, `write` and `send` to the table on top of the stack. */
void rille_add_transfer_functions(lua_State *L);

#endif
