/* Communicators, and the handles of their calls, as Lua values. */
#ifndef RILLE_BIND_COMM_H
#define RILLE_BIND_COMM_H
#include "bind/handle.h"
#include "comm/comm.h"

enum { RILLE_MOST_HELD = 5 };

/** The start of a handle's userdata. It holds a call's tensors until the call has ended. */
typedef struct rille_request {
  rille_job *job;                     /* NULL until it starts */
  rille_pending *to_join;             /* a call whose device has yet to be ordered after it */
  rille_tensor held[RILLE_MOST_HELD]; /* the first is the one that is written */
} rille_request;

/** Registers the type of the handles. */
void rille_define_request(lua_State *L);

/** Raises the version of a tensor that a call writes, if there is one. */
void rille_note_write(const rille_tensor *tensor);

/** Pushes a zeroed handle of `bytes`, which keeps the first `kept` arguments from the collector. */
void *rille_push_request(lua_State *L, size_t bytes, int kept);

/** Takes references to tensors, any of which may be NULL, for a job that has started. */
void rille_request_hold(rille_request *request, rille_job *job, rille_tensor *const *tensors,
                        int count);

rille_request *rille_check_request(lua_State *L, int index);

/** The open communicator at `index`; or else raises. */
rille_comm *rille_check_comm(lua_State *L, int index);

/** As rille_check_status, but the message of a failure among ranks already names the call. */
void rille_check_call(lua_State *L, const char *what, rille_status status, const rille_error *err);

/* The bindings of collective.c. */
int rille_bind_call(lua_State *L);
int rille_bind_gather_text(lua_State *L);
int rille_bind_broadcast_text(lua_State *L);
int rille_bind_raw_count(lua_State *L);

#endif
