/* The timed loop of `rille bench`. No Lua runs in it, unless a step is a Lua function. */
#include "bind/comm.h"
#include "core/clock.h"
#include "device/streams.h"
#include <limits.h>
#include <string.h>

static const char operation_type[] = "rille.TimedOperation";

enum { MOST_STEPS = 4096 };

/* The operation's user values. */
enum { COMMUNICATOR = 1, FUNCTIONS };

/* The values of -z. */
enum { NEVER_WAITS, MEETS_AFTER_EACH, WAITS_AFTER_EACH, MEETS_UNTIMED };

typedef struct step {
  bool is_function;
  rille_collective call;
  rille_tensor send, receive; /* held, so that no script can free or evict them */
} step;

typedef struct operation {
  rille_comm *comm;
  rille_device *device;
  int64_t slots, stride, slot; /* each run is `stride` elements further into the buffers */
  int count;
  step steps[];
} operation;

static int64_t integer_field(lua_State *L, const char *name, int64_t most) {
  lua_getfield(L, -1, name);
  const lua_Integer value = luaL_optinteger(L, -1, 0);
  if (value < 0 || value > most) {
    luaL_error(L, "the %s of a step cannot be %I", name, value);
  }
  lua_pop(L, 1);
  return value;
}

static int choice_field(lua_State *L, const char *name, const char *const *choices) {
  lua_getfield(L, -1, name);
  const int choice = luaL_checkoption(L, -1, choices[0], choices);
  lua_pop(L, 1);
  return choice;
}

static void hold_field(lua_State *L, const char *name, rille_tensor *held) {
  lua_getfield(L, -1, name);
  const rille_tensor *tensor = rille_check_tensor(L, -1);
  rille_error err;
  rille_check_status(L, name, rille_check_resident(tensor->storage, &err), &err);
  *held = rille_tensor_retain(tensor);
  tensor->storage->pins++;
  lua_pop(L, 1);
}

static void check_buffer(lua_State *L, const operation *self, const rille_tensor *buffer,
                         rille_dtype dtype, int64_t needed) {
  const int64_t spare = buffer->storage->elements - buffer->offset - needed;
  if (!rille_is_dense(buffer) || buffer->dtype != dtype ||
      buffer->storage->device != self->device || rille_elements(buffer) < needed ||
      (self->stride > 0 && spare / self->stride < self->slots - 1)) {
    luaL_error(L,
               "a step needs contiguous buffers of one dtype and device, with room for %I "
               "elements in every slot",
               (lua_Integer)needed);
  }
}

/* Reads the table on top of the stack. */
static void read_call(lua_State *L, const operation *self, step *into) {
  rille_collective *call = &into->call;
  call->kind = (rille_collective_kind)choice_field(L, "kind", rille_collective_names);
  call->reduction = (rille_reduction)choice_field(L, "op", rille_reduction_names);
  call->root = (int)integer_field(L, "root", INT_MAX);
  call->to = (int)integer_field(L, "to", INT_MAX);
  call->from = (int)integer_field(L, "from", INT_MAX);
  call->count = integer_field(L, "count", RILLE_MAX_ELEMENTS);
  hold_field(L, "input", &into->send);
  hold_field(L, "output", &into->receive);
  call->dtype = into->send.dtype;
  call->device = self->device != rille_device_by_id(0) ? self->device : NULL;
  int64_t sent = 0;
  int64_t received = 0;
  rille_comm_extents(rille_check_comm(L, 1), call, &sent, &received);
  check_buffer(L, self, &into->send, call->dtype, sent);
  check_buffer(L, self, &into->receive, call->dtype, received);
  call->send = rille_data(&into->send);
  call->receive = rille_data(&into->receive);
}

static int bench_operation(lua_State *L) {
  rille_check_comm(L, 1);
  rille_device *device = rille_check_device(L, 2);
  luaL_checktype(L, 3, LUA_TTABLE);
  const size_t count = lua_rawlen(L, 3);
  const lua_Integer slots = luaL_optinteger(L, 4, 1);
  const lua_Integer stride = luaL_optinteger(L, 5, 0);
  luaL_argcheck(L, count <= MOST_STEPS, 3, "too many steps");
  luaL_argcheck(L, slots > 0 && stride >= 0 && stride <= RILLE_MAX_ELEMENTS / slots, 4,
                "bad slots or stride");
  const size_t bytes = sizeof(operation) + count * sizeof(step);
  operation *self = memset(lua_newuserdatauv(L, bytes, FUNCTIONS), 0, bytes);
  self->device = device;
  self->slots = slots;
  self->stride = stride;
  self->count = (int)count;
  luaL_setmetatable(L, operation_type);
  lua_pushvalue(L, 1);
  lua_setiuservalue(L, -2, COMMUNICATOR);
  lua_newtable(L);
  for (int i = 0; i < self->count; i++) {
    self->steps[i].is_function = lua_rawgeti(L, 3, i + 1) == LUA_TFUNCTION;
    if (!self->steps[i].is_function) {
      read_call(L, self, &self->steps[i]);
    }
    lua_rawseti(L, -2, i + 1);
  }
  lua_setiuservalue(L, -2, FUNCTIONS);
  return 1;
}

/* The methods below have the operation at index 1. */

static void find_communicator(lua_State *L, operation *self) {
  lua_getiuservalue(L, 1, COMMUNICATOR);
  self->comm = rille_check_comm(L, -1);
  lua_pop(L, 1);
}

static operation *check_operation(lua_State *L) {
  operation *self = luaL_checkudata(L, 1, operation_type);
  find_communicator(L, self);
  return self;
}

static void run_call(lua_State *L, const operation *self, const rille_collective *call) {
  rille_error err;
  if (rille_comm_run(self->comm, call, &err) != RILLE_OK) {
    rille_raise(L, &err);
  }
}

static void run_once(lua_State *L, operation *self) {
  const int64_t shift = self->slot * self->stride;
  self->slot = self->slot + 1 < self->slots ? self->slot + 1 : 0;
  for (int i = 0; i < self->count; i++) {
    if (self->steps[i].is_function) {
      lua_getiuservalue(L, 1, FUNCTIONS);
      lua_rawgeti(L, -1, i + 1);
      lua_pushinteger(L, shift);
      lua_call(L, 1, 0);
      lua_pop(L, 1);
      find_communicator(L, self); /* the function may have closed it */
    } else {
      rille_collective call = self->steps[i].call;
      const size_t bytes = (size_t)shift * rille_dtype_size(call.dtype);
      call.send = (const char *)call.send + bytes;
      call.receive = (char *)call.receive + bytes;
      run_call(L, self, &call);
    }
  }
}

static void wait_for_device(lua_State *L, const operation *self) {
  rille_error err;
  if (rille_runs_ahead(self->device)) {
    rille_check_status(L, self->device->name, rille_device_synchronize(self->device, &err), &err);
  }
}

static void meet(lua_State *L, const operation *self) {
  wait_for_device(L, self);
  run_call(L, self, &(rille_collective){.kind = RILLE_BARRIER});
}

static int operation_run(lua_State *L) {
  operation *self = check_operation(L);
  self->slot = 0;
  for (lua_Integer left = luaL_checkinteger(L, 2); left > 0; left--) {
    run_once(L, self);
  }
  return 0;
}

static void iterate(lua_State *L, operation *self, lua_Integer repeats, lua_Integer blocking) {
  for (; repeats > 0; repeats--) {
    run_once(L, self);
    if (blocking == MEETS_AFTER_EACH) {
      meet(L, self);
    } else if (blocking == WAITS_AFTER_EACH) {
      wait_for_device(L, self);
    }
  }
}

static int operation_time(lua_State *L) {
  const lua_Integer iterations = luaL_checkinteger(L, 2);
  const lua_Integer repeats = luaL_checkinteger(L, 3);
  const lua_Integer blocking = luaL_checkinteger(L, 4);
  const bool keeps_samples = lua_toboolean(L, 5);
  luaL_argcheck(L, iterations >= 0 && iterations <= INT_MAX, 2, "bad number of iterations");
  lua_createtable(L, keeps_samples ? (int)iterations : 0, 0);
  operation *self = check_operation(L);
  self->slot = 0;
  meet(L, self);
  int64_t start = rille_nanoseconds();
  int64_t spent = 0;
  for (lua_Integer i = 1; i <= iterations; i++) {
    iterate(L, self, repeats, blocking);
    if (keeps_samples || blocking == MEETS_UNTIMED) {
      wait_for_device(L, self);
      const int64_t lap = rille_nanoseconds() - start;
      spent += lap;
      if (keeps_samples) {
        lua_pushnumber(L, (double)lap * 1e-9);
        lua_rawseti(L, -2, i);
      }
      if (blocking == MEETS_UNTIMED) {
        meet(L, self);
      }
      start = rille_nanoseconds();
    }
  }
  const int64_t queued = spent + rille_nanoseconds() - start;
  wait_for_device(L, self);
  lua_pushnumber(L, (double)(spent + rille_nanoseconds() - start) * 1e-9);
  lua_pushnumber(L, (double)queued * 1e-9);
  lua_rotate(L, -3, -1);
  return 3;
}

static void let_go(rille_tensor *held) {
  if (held->storage != NULL) {
    held->storage->pins--;
  }
  rille_tensor_release(held);
}

static int operation_close(lua_State *L) {
  operation *self = luaL_checkudata(L, 1, operation_type);
  for (; self->count > 0; self->count--) {
    let_go(&self->steps[self->count - 1].send);
    let_go(&self->steps[self->count - 1].receive);
  }
  return 0;
}

int rille_open_bench(lua_State *L) {
  static const luaL_Reg methods[] = {{"run", operation_run},
                                     {"time", operation_time},
                                     {"__close", operation_close},
                                     {"__gc", operation_close},
                                     {NULL, NULL}};
  static const luaL_Reg functions[] = {{"operation", bench_operation}, {NULL, NULL}};
  rille_define_type(L, operation_type, methods);
  luaL_newlib(L, functions);
  return 1;
}
