#include "bind/handle.h"

#include <string.h>

static int handle_collect(lua_State *L) {
  rille_handle *handle = luaL_checkudata(L, 1, RILLE_TENSOR_TYPE);
  rille_disown(handle);
  rille_tensor_release(&handle->tensor);
  return 0;
}

static bool push_property(lua_State *L, const char *name) {
  if (strcmp(name, "shape") == 0) {
    const rille_tensor tensor = *rille_check_tensor(L, 1);
    lua_createtable(L, tensor.axes, 0);
    for (int axis = 0; axis < tensor.axes; axis++) {
      lua_pushinteger(L, tensor.shape[axis]);
      lua_rawseti(L, -2, axis + 1);
    }
  } else if (strcmp(name, "dtype") == 0) {
    lua_pushstring(L, rille_dtype_names[rille_check_tensor(L, 1)->dtype]);
  } else if (strcmp(name, "device") == 0) {
    lua_pushstring(L, rille_check_tensor(L, 1)->storage->device->name);
  } else {
    return false;
  }
  return true;
}

/* Hands `t[key]` or `t[key] = value`, whose key is no name, to a method. */
static int delegate(lua_State *L, const char *method) {
  lua_getfield(L, lua_upvalueindex(1), method);
  lua_insert(L, 1);
  lua_call(L, lua_gettop(L) - 1, 1);
  return 1;
}

/* A name is a method, a property, or a field that a script set. */
static int handle_index(lua_State *L) {
  if (lua_type(L, 2) != LUA_TSTRING) {
    return delegate(L, "subscript");
  }
  lua_pushvalue(L, 2);
  if (lua_rawget(L, lua_upvalueindex(1)) != LUA_TNIL || push_property(L, lua_tostring(L, 2))) {
    return 1;
  }
  luaL_checktype(L, 1, LUA_TUSERDATA);
  if (lua_getiuservalue(L, 1, 1) == LUA_TTABLE) {
    lua_pushvalue(L, 2);
    lua_rawget(L, -2);
  }
  return 1;
}

static int handle_new_index(lua_State *L) {
  luaL_checkudata(L, 1, RILLE_TENSOR_TYPE);
  lua_settop(L, 3);
  if (lua_type(L, 2) != LUA_TSTRING) {
    return delegate(L, "assign");
  }
  lua_pushvalue(L, 2);
  if (lua_rawget(L, lua_upvalueindex(1)) != LUA_TNIL || push_property(L, lua_tostring(L, 2))) {
    return luaL_error(L, "a tensor's '%s' cannot be set", lua_tostring(L, 2));
  }
  if (lua_getiuservalue(L, 1, 1) != LUA_TTABLE) {
    lua_createtable(L, 0, 2);
    lua_pushvalue(L, -1);
    lua_setiuservalue(L, 1, 1);
  }
  lua_pushvalue(L, 2);
  lua_pushvalue(L, 3);
  lua_rawset(L, -3);
  return 0;
}

void rille_push_tensor_metatable(lua_State *L) {
  static const luaL_Reg events[] = {{"__gc", handle_collect},
                                    {"__index", handle_index},
                                    {"__newindex", handle_new_index},
                                    {NULL, NULL}};
  if (luaL_newmetatable(L, RILLE_TENSOR_TYPE)) {
    /* Hidden, since a dead tensor without its finaliser would stay in its ring. */
    lua_pushliteral(L, RILLE_TENSOR_TYPE);
    lua_setfield(L, -2, "__metatable");
    lua_newtable(L);
    lua_pushvalue(L, -1);
    lua_setfield(L, -3, "methods");
    luaL_setfuncs(L, events, 1);
  }
}

rille_handle *rille_push_handle(lua_State *L) {
  rille_handle *handle = lua_newuserdatauv(L, sizeof *handle, 1);
  *handle = (rille_handle){.link = {&handle->link, &handle->link}};
  rille_push_tensor_metatable(L);
  lua_setmetatable(L, -2);
  rille_adopt(L, handle);
  return handle;
}

rille_tensor *rille_check_tensor(lua_State *L, int index) {
  rille_handle *handle = luaL_checkudata(L, index, RILLE_TENSOR_TYPE);
  if (handle->tensor.storage == NULL) {
    luaL_error(L, "this tensor was freed; to use one after its scope ends, "
                  "pass it to scope:keep or call :retain()");
  }
  return &handle->tensor;
}

void rille_collect_if_due(lua_State *L, const rille_device *device) {
  const size_t least_growth = ((size_t)128 << 20U) + device->facts.memory / 32;
  static _Thread_local size_t lowest_of[RILLE_MAX_DEVICES];
  size_t *lowest_since = &lowest_of[device - rille_device_by_id(0)];
  const size_t allocated = device->pool.allocated;
  if (allocated < *lowest_since) {
    *lowest_since = allocated;
  } else if (allocated - *lowest_since > least_growth + *lowest_since / 16) {
    lua_gc(L, LUA_GCCOLLECT);
    *lowest_since = device->pool.allocated;
  }
}

bool rille_collect_to_retry(lua_State *L, rille_status status, int *tries) {
  const bool retries = status == RILLE_ERR_MEMORY && ++*tries == 1;
  if (retries) {
    lua_gc(L, LUA_GCCOLLECT);
  }
  return retries;
}

rille_device *rille_check_device(lua_State *L, int index) {
  rille_device *device = NULL;
  rille_error err;
  if (rille_device_open(luaL_optstring(L, index, "cpu"), &device, &err) != RILLE_OK) {
    rille_raise(L, &err);
  }
  return device;
}

void rille_check_status(lua_State *L, const char *what, rille_status status,
                        const rille_error *err) {
  if (status != RILLE_OK) {
    lua_pushfstring(L, "%s: %s", what, err->message);
    lua_error(L);
  }
}
