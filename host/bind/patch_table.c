/* Dispatch for hooks. A slot holds the function that a hook means now, and its caller looks that
 * up at every call. What goes into a slot is decided in rille.hooks. */
#include "bind/modules.h"
#include "core/clock.h"

static const char slot_type[] = "rille.Slot";

typedef struct slot {
  lua_Integer calls;
  int64_t nanoseconds;
} slot;

_Static_assert(sizeof(lua_KContext) >= sizeof(int64_t), "a call's start time rides in its context");

/* Also the continuation of a call that yielded. */
static int finish_call(lua_State *L, int status, lua_KContext started) {
  (void)status;
  slot *called = lua_touserdata(L, lua_upvalueindex(1));
  called->nanoseconds += rille_nanoseconds() - started;
  return lua_gettop(L);
}

static int call_slot(lua_State *L) {
  slot *called = lua_touserdata(L, lua_upvalueindex(1));
  called->calls++;
  lua_getiuservalue(L, lua_upvalueindex(1), 1);
  lua_insert(L, 1);
  const lua_KContext started = rille_nanoseconds();
  lua_callk(L, lua_gettop(L) - 1, LUA_MULTRET, started, finish_call);
  return finish_call(L, LUA_OK, started);
}

static int slot_set(lua_State *L) {
  luaL_checkudata(L, 1, slot_type);
  luaL_checktype(L, 2, LUA_TFUNCTION);
  lua_settop(L, 2);
  lua_setiuservalue(L, 1, 1);
  return 0;
}

static int slot_usage(lua_State *L) {
  const slot *used = luaL_checkudata(L, 1, slot_type);
  lua_pushinteger(L, used->calls);
  lua_pushnumber(L, (double)used->nanoseconds * 1e-9);
  return 2;
}

static int new_slot(lua_State *L) {
  luaL_checktype(L, 1, LUA_TFUNCTION);
  slot *made = lua_newuserdatauv(L, sizeof *made, 1);
  *made = (slot){0, 0};
  luaL_setmetatable(L, slot_type);
  lua_pushvalue(L, 1);
  lua_setiuservalue(L, -2, 1);
  lua_pushvalue(L, -1);
  lua_pushcclosure(L, call_slot, 1);
  return 2;
}

int rille_open_patch_table(lua_State *L) {
  static const luaL_Reg methods[] = {{"set", slot_set}, {"usage", slot_usage}, {NULL, NULL}};
  static const luaL_Reg functions[] = {{"slot", new_slot}, {NULL, NULL}};
  rille_define_type(L, slot_type, methods);
  luaL_newlib(L, functions);
  return 1;
}
