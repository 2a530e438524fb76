#include "bind/state.h"

#include "bind/modules.h"
#include <errno.h>
#include <lualib.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

typedef struct launch {
  const char *home;
  const char *module;
  int argc;
  char **argv;
} launch;

static void preload_modules(lua_State *L) {
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
#define RILLE_MODULE(name)                                                                         \
  lua_pushcfunction(L, rille_open_##name);                                                         \
  lua_setfield(L, -2, "rille.host." #name);
#include "bind/modules.def"
#undef RILLE_MODULE
  lua_pop(L, 1);
}

/* The library comes first, and the working folder is left out, so that no file lying there can
 * stand in for a module. Lua takes a file for absent when it lacks the memory or the descriptor to
 * open it, so a last searcher tries again, and raises the cause if no file at all will open. */
static const char bootstrap[] =
    "local home, module, arguments = ...\n"
    "local function without_working_folder(path) return (path:gsub(';%./[^;]*', '')) end\n"
    "package.path = home .. '/lua/?.lua;' .. home .. '/lua/?/init.lua;'\n"
    "  .. without_working_folder(package.path)\n"
    "package.cpath = without_working_folder(package.cpath)\n"
    "table.insert(package.searchers, function(name)\n"
    "  assert(io.open('/dev/null')):close()\n"
    "  local path = package.searchpath(name, package.path)\n"
    "  return path and assert(loadfile(path)), path\n"
    "end)\n"
    "package.loaded['rille.home'] = home\n"
    "return require(module)(arguments)\n";

static int protected_main(lua_State *L) {
  const launch *from = lua_touserdata(L, 1);
  luaL_openlibs(L);
  preload_modules(L);
  if (luaL_loadbufferx(L, bootstrap, sizeof bootstrap - 1, "=bootstrap", "t") != LUA_OK) {
    return lua_error(L);
  }
  lua_pushstring(L, from->home);
  lua_pushstring(L, from->module);
  lua_createtable(L, from->argc, 1);
  for (int i = 0; i < from->argc; i++) {
    lua_pushstring(L, from->argv[i]);
    lua_rawseti(L, -2, i);
  }
  lua_call(L, 3, 1);
  return 1;
}

/* The library reports every error, unless it could not load or has no memory left to do it with. */
static const char *cause_of_end(lua_State *L) {
  const char *cause = lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "cannot start";
  const bool lacks_memory = strstr(cause, "not enough memory") || strstr(cause, strerror(ENOMEM));
  return lacks_memory ? "out of memory" : cause;
}

int rille_run_main(const char *home, const char *module, int argc, char **argv) {
  lua_State *L = luaL_newstate();
  if (L == NULL) {
    fputs("rille: out of memory\n", stderr);
    return 1;
  }
  launch from = {home, module, argc, argv};
  lua_pushcfunction(L, protected_main);
  lua_pushlightuserdata(L, &from);
  int code = 1;
  if (lua_pcall(L, 1, 1, 0) == LUA_OK) {
    code = (int)lua_tointeger(L, -1);
  } else {
    fprintf(stderr, "rille: %s\n", cause_of_end(L));
  }
  lua_close(L);
  return code;
}
