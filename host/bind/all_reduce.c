/* The all-reduce operation. rille.comm.operation checks the parameters' types. */
#include "bind/comm.h"
#include "comm/operation.h"
#include <string.h>

static const char operation_type[] = "rille.HostAllReduce";

/* The arguments of the methods. */
enum { INPUTS = 2, OUTPUT, WORKSPACE, AFTER };

static void check_result(lua_State *L, const char *what, rille_result result,
                         const rille_error *err) {
  rille_check_status(L, what, result == RILLE_SUCCESS ? RILLE_OK : RILLE_ERR_ARGUMENT, err);
}

/* The string stays on the stack. */
static const char *text_field(lua_State *L, const char *name) {
  return lua_getfield(L, 1, name) == LUA_TSTRING ? lua_tostring(L, -1) : NULL;
}

static int integer_field(lua_State *L, const char *name) {
  lua_getfield(L, 1, name);
  return rille_optional_int(L, -1);
}

static int operation_create(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_settop(L, 2);
  rille_all_reduce **place = lua_newuserdatauv(L, sizeof(void *), 1);
  *place = NULL;
  luaL_setmetatable(L, operation_type);
  lua_pushvalue(L, 2);
  lua_setiuservalue(L, 3, 1);
  lua_getfield(L, 1, "timeout");
  const double timeout = lua_tonumber(L, -1);
  rille_all_reduce_parameters parameters = {.timeout = timeout};
  parameters.rank = integer_field(L, "rank");
  parameters.rank_size = integer_field(L, "rank_size");
  parameters.rank_root = integer_field(L, "rank_root");
  parameters.comm_mode = integer_field(L, "comm_mode");
  parameters.quant_type = integer_field(L, "quant_type");
  parameters.all_reduce_type = text_field(L, "all_reduce_type");
  parameters.backend = text_field(L, "backend");
  parameters.rank_table_file = text_field(L, "rank_table_file");
  parameters.comm_domain = text_field(L, "comm_domain");
  parameters.out_data_type = text_field(L, "out_data_type");
  parameters.comm = lua_isnil(L, 2) ? NULL : rille_check_comm(L, 2);
  rille_error err;
  check_result(L, "all_reduce_operation", rille_all_reduce_create(&parameters, place, &err), &err);
  lua_settop(L, 3);
  lua_pushinteger(L, rille_all_reduce_device(*place));
  return 2;
}

static rille_all_reduce *check_operation(lua_State *L) {
  rille_all_reduce **place = luaL_checkudata(L, 1, operation_type);
  if (*place == NULL) {
    luaL_error(L, "this operation is closed");
  }
  if (lua_getiuservalue(L, 1, 1) != LUA_TNIL) {
    rille_check_comm(L, -1); /* the caller may have closed it */
  }
  lua_pop(L, 1);
  return *place;
}

static rille_tensor *check_dense(lua_State *L, int index, const char *what) {
  rille_tensor *tensor = rille_check_tensor(L, index);
  if (!rille_is_dense(tensor) || tensor->storage->device != rille_device_by_id(0)) {
    luaL_error(L, "%s: the operation takes contiguous tensors on the CPU", what);
  }
  rille_error err;
  rille_check_status(L, what, rille_check_resident(tensor->storage, &err), &err);
  return tensor;
}

static rille_buffer buffer_of(const rille_tensor *tensor) {
  rille_buffer buffer = {rille_data(tensor), tensor->dtype, tensor->axes, {0}};
  memcpy(buffer.shape, tensor->shape, sizeof buffer.shape);
  return buffer;
}

/* Lists the output, if there is one, and then the inputs, in `used`. */
static rille_all_reduce_tensors read_tensors(lua_State *L, const char *what, rille_tensor **used) {
  luaL_checktype(L, INPUTS, LUA_TTABLE);
  rille_all_reduce_tensors tensors = {.input_count = (int)lua_rawlen(L, INPUTS)};
  for (int index = 0; index < tensors.input_count && index < 3; index++) {
    lua_rawgeti(L, INPUTS, index + 1);
    tensors.inputs[index] = buffer_of(used[index + 1] = check_dense(L, -1, what));
    lua_pop(L, 1);
  }
  if (!lua_isnoneornil(L, OUTPUT)) {
    tensors.output = buffer_of(used[0] = check_dense(L, OUTPUT, what));
  }
  return tensors;
}

static int operation_infer(lua_State *L) {
  rille_tensor *used[RILLE_MOST_HELD];
  rille_all_reduce_tensors tensors = read_tensors(L, "infer", used);
  rille_error err;
  check_result(L, "infer", rille_all_reduce_infer(check_operation(L), &tensors, &err), &err);
  lua_pushstring(L, rille_dtype_names[tensors.output.dtype]);
  return 1;
}

static int operation_setup(lua_State *L) {
  rille_tensor *used[RILLE_MOST_HELD];
  const rille_all_reduce_tensors tensors = read_tensors(L, "setup", used);
  size_t bytes = 0;
  rille_error err;
  check_result(L, "setup", rille_all_reduce_setup(check_operation(L), &tensors, &bytes, &err),
               &err);
  lua_pushinteger(L, (lua_Integer)bytes);
  return 1;
}

static int operation_execute(lua_State *L) {
  lua_settop(L, AFTER);
  struct {
    rille_request base;
    rille_execution execution;
  } *request = rille_push_request(L, sizeof *request, AFTER);
  rille_tensor *used[RILLE_MOST_HELD] = {NULL};
  const rille_all_reduce_tensors tensors = read_tensors(L, "execute", used);
  void *workspace = NULL;
  size_t bytes = 0;
  if (!lua_isnil(L, WORKSPACE)) {
    const rille_tensor *room = used[RILLE_MOST_HELD - 1] = check_dense(L, WORKSPACE, "execute");
    workspace = rille_data(room);
    bytes = (size_t)rille_elements(room) * rille_dtype_size(room->dtype);
  }
  const rille_job *after = lua_isnil(L, AFTER) ? NULL : rille_check_request(L, AFTER)->job;
  rille_error err;
  check_result(L, "execute",
               rille_execution_start(check_operation(L), &tensors, workspace, bytes, after,
                                     &request->execution, &err),
               &err);
  rille_request_hold(&request->base, &request->execution.pending.job, used, RILLE_MOST_HELD);
  return 1;
}

static int operation_close(lua_State *L) {
  rille_all_reduce **place = luaL_checkudata(L, 1, operation_type);
  rille_all_reduce_destroy(*place);
  *place = NULL;
  return 0;
}

int rille_open_all_reduce(lua_State *L) {
  static const luaL_Reg methods[] = {{"infer", operation_infer},     {"setup", operation_setup},
                                     {"execute", operation_execute}, {"close", operation_close},
                                     {"__gc", operation_close},      {NULL, NULL}};
  static const luaL_Reg functions[] = {{"create", operation_create}, {NULL, NULL}};
  rille_define_request(L);
  rille_define_type(L, operation_type, methods);
  luaL_newlib(L, functions);
  return 1;
}
