/* The handle of a collective that has started. */
#include "bind/comm.h"

#include <string.h>

static const char request_type[] = "rille.Request";

void *rille_push_request(lua_State *L, size_t bytes, int kept) {
  void *request = memset(lua_newuserdatauv(L, bytes, kept), 0, bytes);
  luaL_setmetatable(L, request_type);
  for (int index = 1; index <= kept; index++) {
    lua_pushvalue(L, index);
    lua_setiuservalue(L, -2, index);
  }
  return request;
}

void rille_note_write(const rille_tensor *tensor) {
  if (tensor != NULL && tensor->storage != NULL) {
    tensor->storage->version++;
  }
}

void rille_request_hold(rille_request *request, rille_job *job, rille_tensor *const *tensors,
                        int count) {
  request->job = job;
  for (int i = 0; i < count; i++) {
    request->held[i] = tensors[i] != NULL ? rille_tensor_retain(tensors[i]) : (rille_tensor){0};
    if (tensors[i] != NULL) {
      tensors[i]->storage->pins++;
    }
  }
  rille_note_write(&request->held[0]);
}

rille_request *rille_check_request(lua_State *L, int index) {
  return luaL_checkudata(L, index, request_type);
}

/* The version rises again, since a cache may have been filled while the call was writing. */
static rille_status finish(rille_request *request, rille_error *err) {
  rille_status status = request->job != NULL ? rille_job_wait(request->job, err) : RILLE_OK;
  if (request->to_join != NULL) {
    rille_error later;
    const rille_status joined =
        rille_comm_join(request->to_join, status == RILLE_OK ? err : &later);
    status = status == RILLE_OK ? joined : status;
  }
  rille_note_write(&request->held[0]);
  for (int i = 0; i < RILLE_MOST_HELD; i++) {
    if (request->held[i].storage != NULL) {
      request->held[i].storage->pins--;
    }
    rille_tensor_release(&request->held[i]);
  }
  return status;
}

static int request_wait(lua_State *L) {
  rille_error err;
  rille_check_call(L, "wait", finish(rille_check_request(L, 1), &err), &err);
  return 0;
}

static int request_collect(lua_State *L) {
  rille_error ignored;
  finish(rille_check_request(L, 1), &ignored);
  return 0;
}

static int request_is_done(lua_State *L) {
  const rille_request *request = rille_check_request(L, 1);
  lua_pushboolean(L, request->job == NULL || request->job->is_done);
  return 1;
}

void rille_define_request(lua_State *L) {
  static const luaL_Reg methods[] = {{"wait", request_wait},
                                     {"is_done", request_is_done},
                                     {"__gc", request_collect},
                                     {NULL, NULL}};
  rille_define_type(L, request_type, methods);
}
