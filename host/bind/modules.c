/* What the modules share. */
#include "bind/modules.h"

#include <limits.h>
#include <string.h>

void rille_define_type(lua_State *L, const char *name, const luaL_Reg *functions) {
  luaL_newmetatable(L, name);
  lua_pushstring(L, name);
  lua_setfield(L, -2, "__metatable");
  lua_newtable(L);
  lua_pushvalue(L, -1);
  lua_setfield(L, -3, "__index");
  for (const luaL_Reg *each = functions; each->name != NULL; each++) {
    lua_pushcfunction(L, each->func);
    lua_setfield(L, strncmp(each->name, "__", 2) == 0 ? -3 : -2, each->name);
  }
  lua_pop(L, 2);
}

int rille_raise(lua_State *L, const rille_error *err) {
  lua_pushstring(L, err->message);
  return lua_error(L);
}

int rille_push_problem(lua_State *L, const rille_error *err) {
  luaL_pushfail(L);
  lua_pushstring(L, err->message);
  return 2;
}

const char *rille_check_path(lua_State *L, int index) {
  size_t length = 0;
  const char *path = luaL_checklstring(L, index, &length);
  luaL_argcheck(L, strlen(path) == length, index, "a path cannot hold a zero byte");
  return path;
}

int rille_optional_int(lua_State *L, int index) {
  const lua_Integer value = luaL_optinteger(L, index, 0);
  return value < INT_MIN ? INT_MIN : value > INT_MAX ? INT_MAX : (int)value;
}

static int close_file(lua_State *L) {
  const luaL_Stream *file = luaL_checkudata(L, 1, LUA_FILEHANDLE);
  return luaL_fileresult(L, fclose(file->f) == 0, NULL);
}

luaL_Stream *rille_push_file(lua_State *L) {
  luaL_Stream *file = lua_newuserdatauv(L, sizeof *file, 0);
  *file = (luaL_Stream){0};
  luaL_setmetatable(L, LUA_FILEHANDLE);
  return file;
}

void rille_own_file(luaL_Stream *file, FILE *stream) {
  *file = (luaL_Stream){stream, close_file};
}
