/* A communicator's calls. rille.comm gives them their shapes and defaults; this keeps them within
 * memory. */
#include "bind/comm.h"

#include "device/streams.h"

/* The `shape` of the calls that carry strings. */
enum { TEXT_SHAPE = 1 };

static bool is_in_panels(const rille_tensor *tensor) {
  return tensor->storage->panel_columns > 0 && rille_is_packed(tensor);
}

static int64_t raw_count(const rille_tensor *tensor) {
  return is_in_panels(tensor) ? (int64_t)(tensor->storage->bytes / rille_dtype_size(tensor->dtype))
                              : rille_elements(tensor);
}

static const int64_t *read_counts(lua_State *L, int index, int size, int64_t *counts) {
  if (lua_isnil(L, index)) {
    return NULL;
  }
  luaL_checktype(L, index, LUA_TTABLE);
  for (int rank = 0; rank < size; rank++) {
    lua_rawgeti(L, index, rank + 1);
    counts[rank] = lua_tointeger(L, -1);
    lua_pop(L, 1);
    luaL_argcheck(L, counts[rank] >= 0 && counts[rank] <= RILLE_MAX_ELEMENTS, index, "bad count");
  }
  return counts;
}

/* Checks one side of a call, and gives its tensor, or NULL if this rank has no such side. */
static rille_tensor *check_side(lua_State *L, int index, const rille_collective *call,
                                int64_t wanted, const char *role) {
  const char *what = rille_collective_names[call->kind];
  if (wanted == 0) {
    return NULL;
  }
  rille_tensor *tensor = rille_check_tensor(L, index);
  rille_error err;
  rille_check_status(L, what, rille_device_hold(tensor->storage, &err), &err);
  if (!rille_is_dense(tensor) && !is_in_panels(tensor)) {
    luaL_error(L, "%s: the %s must be contiguous, or a whole packed matrix", what, role);
  }
  if (tensor->dtype != call->dtype || tensor->storage->device != call->tensor->storage->device) {
    luaL_error(L, "%s: the input and the output must have one dtype and device", what);
  }
  if (raw_count(tensor) != wanted) {
    luaL_error(L, "%s: the %s %s has %I elements, but needs %I", what, role, RILLE_SHAPE(tensor),
               (lua_Integer)raw_count(tensor), (lua_Integer)wanted);
  }
  return tensor;
}

static rille_status run(rille_comm *comm, const rille_collective *call, rille_error *err) {
  RILLE_TRY(rille_comm_run(comm, call, err));
  return call->kind < RILLE_SEND ? rille_comm_settle(comm, err) : RILLE_OK;
}

/* The arguments of `call`. */
enum { KIND = 2, INPUT, OUTPUT, COUNT, REDUCTION, PEER, SOURCE, SENT, RECEIVED, IS_ASYNC };

typedef struct collective_request {
  rille_request base;
  rille_pending pending;
  rille_tensor model;
  int64_t counts[];
} collective_request;

/* The ranks must agree on the dtype, layout and shape of one tensor. */
static void take_model(rille_collective *call, const rille_tensor *model) {
  const uint64_t layout = is_in_panels(model) ? (uint64_t)model->shape[0] : 0;
  call->tensor = model;
  call->dtype = model->dtype;
  call->shape = rille_shape_digest(layout, model->shape, model->axes);
  call->device = model->storage->device != rille_device_by_id(0) ? model->storage->device : NULL;
}

int rille_bind_call(lua_State *L) {
  lua_settop(L, IS_ASYNC);
  rille_recall(L, 1, IS_ASYNC);
  const int size = rille_comm_describe(rille_check_comm(L, 1)).size;
  const size_t lists = lua_isnil(L, SENT) && lua_isnil(L, RECEIVED) ? 0 : 2;
  collective_request *request =
      rille_push_request(L, sizeof *request + lists * (size_t)size * sizeof(int64_t), 1);
  rille_collective *call = &request->pending.call;
  const rille_collective_kind kind = call->kind =
      (rille_collective_kind)luaL_checkoption(L, KIND, NULL, rille_collective_names);
  call->reduction = (rille_reduction)luaL_checkoption(L, REDUCTION, "sum", rille_reduction_names);
  call->count = luaL_optinteger(L, COUNT, 0);
  luaL_argcheck(L, call->count >= 0 && call->count <= RILLE_MAX_ELEMENTS, COUNT, "bad count");
  *(kind >= RILLE_SEND ? &call->to : &call->root) = rille_optional_int(L, PEER);
  call->from = rille_optional_int(L, SOURCE);
  call->send_counts = read_counts(L, SENT, size, request->counts);
  call->receive_counts = read_counts(L, RECEIVED, size, request->counts + lists / 2 * (size_t)size);
  if (kind != RILLE_BARRIER) {
    const bool by_output =
        kind == RILLE_BROADCAST || kind == RILLE_SCATTER || kind == RILLE_RECEIVE;
    request->model = *rille_check_tensor(L, by_output ? OUTPUT : INPUT);
    take_model(call, &request->model);
  }
  rille_comm *comm = rille_check_comm(L, 1);
  int64_t sent = 0;
  int64_t received = 0;
  rille_comm_extents(comm, call, &sent, &received);
  rille_tensor *tensors[] = {check_side(L, OUTPUT, call, received, "output"),
                             check_side(L, INPUT, call, sent, "input")};
  call->receive = tensors[0] != NULL ? rille_data(tensors[0]) : NULL;
  call->send = tensors[1] != NULL ? rille_data(tensors[1]) : NULL;
  if (kind == RILLE_BROADCAST && call->send == call->receive) {
    tensors[0] = NULL; /* the root's own tensor stays as it is */
  }
  rille_error err;
  if (!lua_toboolean(L, IS_ASYNC)) {
    rille_note_write(tensors[0]);
    rille_check_call(L, rille_collective_names[kind], run(comm, call, &err), &err);
    return 0;
  }
  rille_check_call(L, rille_collective_names[kind], rille_comm_start(comm, &request->pending, &err),
                   &err);
  request->base.to_join = &request->pending;
  rille_request_hold(&request->base, &request->pending.job, tensors, 2);
  return 1;
}

static void run_text_call(lua_State *L, rille_collective call) {
  rille_error err;
  call.shape = TEXT_SHAPE;
  rille_check_call(L, rille_collective_names[call.kind], run(rille_check_comm(L, 1), &call, &err),
                   &err);
}

int rille_bind_gather_text(lua_State *L) {
  const int size = rille_comm_describe(rille_check_comm(L, 1)).size;
  size_t length = 0;
  const char *text = luaL_checklstring(L, 2, &length);
  const int64_t own = (int64_t)length;
  int64_t *lengths = lua_newuserdatauv(L, (size_t)size * sizeof own, 0);
  rille_collective call = {
      .kind = RILLE_ALL_GATHER, .dtype = RILLE_I64, .send = &own, .receive = lengths, .count = 1};
  run_text_call(L, call);
  size_t total = 0;
  for (int rank = 0; rank < size; rank++) {
    total += (size_t)lengths[rank];
  }
  char *all = lua_newuserdatauv(L, total, 0);
  call = (rille_collective){RILLE_ALL_GATHER, RILLE_U8, .send = text, .receive = all,
                            .receive_counts = lengths};
  run_text_call(L, call);
  lua_createtable(L, size, 0);
  for (int rank = 0; rank < size; all += lengths[rank++]) {
    lua_pushlstring(L, all, (size_t)lengths[rank]);
    lua_rawseti(L, -2, rank + 1);
  }
  return 1;
}

int rille_bind_broadcast_text(lua_State *L) {
  size_t length = 0;
  const char *text = luaL_checklstring(L, 2, &length);
  int64_t count = (int64_t)length;
  const int root = rille_optional_int(L, 3);
  run_text_call(L, (rille_collective){RILLE_BROADCAST, RILLE_I64, .root = root, .send = &count,
                                      .receive = &count, .count = 1});
  luaL_Buffer copy;
  char *room = luaL_buffinitsize(L, &copy, (size_t)count);
  run_text_call(L, (rille_collective){RILLE_BROADCAST, RILLE_U8, .root = root, .send = text,
                                      .receive = room, .count = count});
  luaL_pushresultsize(&copy, (size_t)count);
  return 1;
}

int rille_bind_raw_count(lua_State *L) {
  const rille_tensor *tensor = rille_check_tensor(L, 1);
  lua_pushinteger(L, raw_count(tensor));
  lua_pushboolean(L, is_in_panels(tensor));
  return 2;
}
