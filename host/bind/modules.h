/* The host's Lua modules. `require("rille.host.NAME")` calls `rille_open_NAME`, and
 * lua/rille/host/NAME.lua declares what that returns. */
#ifndef RILLE_BIND_MODULES_H
#define RILLE_BIND_MODULES_H
#include "core/error.h"
#include <lauxlib.h>
#include <lua.h>

#define RILLE_MODULE(name) int rille_open_##name(lua_State *L);
#include "bind/modules.def"
#undef RILLE_MODULE

/** Registers the metatable of a userdata with these methods and events. Scripts reach only the
 *  methods, so they can neither call its finaliser nor take it away. */
void rille_define_type(lua_State *L, const char *name, const luaL_Reg *functions);

/** Raises the cause of a failure. */
int rille_raise(lua_State *L, const rille_error *err);

/** Pushes nil and the cause of a failure, for a binding to return. */
int rille_push_problem(lua_State *L, const rille_error *err);

/** The string at `index`, which holds no zero byte; or else raises. */
const char *rille_check_path(lua_State *L, int index);

/** The integer at `index`, brought within an int's range; 0 for nil. */
int rille_optional_int(lua_State *L, int index);

/** Pushes a file of Lua's that counts as closed until rille_own_file gives it a stream. */
luaL_Stream *rille_push_file(lua_State *L);
void rille_own_file(luaL_Stream *file, FILE *stream);

#endif
