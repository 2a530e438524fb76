/* The host's Lua modules. `require("rille.host.NAME")` calls `rille_open_NAME`, and
 * lua/rille/host/NAME.lua declares what that returns. */
#ifndef RILLE_BIND_MODULES_H
#define RILLE_BIND_MODULES_H
#include <lauxlib.h>
#include <lua.h>

#define RILLE_MODULE(name) int rille_open_##name(lua_State *L);
#include "bind/modules.def"
#undef RILLE_MODULE

#endif
