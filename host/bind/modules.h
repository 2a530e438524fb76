/* The host's Lua modules. `require("rille.host.NAME")` calls `rille_open_NAME`, and
 * lua/rille/host/NAME.lua declares what that returns. */
#ifndef RILLE_BIND_MODULES_H
#define RILLE_BIND_MODULES_H
#include <lauxlib.h>
#include <lua.h>

#define RILLE_MODULE(name) int rille_open_##name(lua_State *L);
#include "bind/modules.def"
#undef RILLE_MODULE

/** Registers the metatable of a userdata with these methods and events. Scripts cannot reach it,
 *  so they cannot take its finaliser away. */
static inline void rille_define_type(lua_State *L, const char *name, const luaL_Reg *methods) {
  luaL_newmetatable(L, name);
  luaL_setfuncs(L, methods, 0);
  lua_pushvalue(L, -1);
  lua_setfield(L, -2, "__index");
  lua_pushstring(L, name);
  lua_setfield(L, -2, "__metatable");
  lua_pop(L, 1);
}

#endif
