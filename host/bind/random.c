#include "core/random.h"
#include "bind/modules.h"

static int random_bits(lua_State *L) {
  const uint64_t key = (uint64_t)luaL_checkinteger(L, 1);
  const uint64_t counter = (uint64_t)luaL_checkinteger(L, 2);
  lua_pushinteger(L, (lua_Integer)rille_random_bits(key, counter));
  return 1;
}

int rille_open_random(lua_State *L) {
  static const luaL_Reg functions[] = {{"bits", random_bits}, {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
