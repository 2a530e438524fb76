/* Back ends, devices by name, their memory, and the CPU's threads and instruction sets. */
#include "bind/handle.h"
#include "core/threads.h"
#include "device/cpu/cpu.h"
#include "device/kernels.h"
#include "device/streams.h"
#include "io/library.h"

/* load(name, path) gives nil, or why the back end has no device or left one out. */
static int device_load(lua_State *L) {
  const char *name = luaL_checkstring(L, 1);
  const rille_backend *(*entry)(void) = NULL;
  const rille_symbol symbols[] = {{"rille_backend_entry", &entry}, {NULL, NULL}};
  rille_error err;
  const bool failed =
      rille_load_library(rille_check_path(L, 2), symbols, "it does not load:", &err) != RILLE_OK ||
      rille_add_backend(name, entry(), &err) != RILLE_OK;
  lua_pushstring(L, failed ? err.message : NULL);
  return 1;
}

static int device_facts(lua_State *L) {
  const char *name = luaL_checkstring(L, 1);
  const rille_device *device = rille_device_find(name);
  luaL_argcheck(L, device != NULL, 1, "there is no such device");
  lua_createtable(L, 0, 5);
  lua_pushstring(L, device->name);
  lua_setfield(L, -2, "name");
  lua_pushstring(L, device->facts.model);
  lua_setfield(L, -2, "model");
  lua_pushinteger(L, (lua_Integer)device->facts.memory);
  lua_setfield(L, -2, "memory");
  lua_pushboolean(L, rille_runs_ahead(device));
  lua_setfield(L, -2, "runs_ahead");
  lua_pushboolean(L, device->backend->begin_graph != NULL);
  lua_setfield(L, -2, "has_graphs");
  return 1;
}

static int device_has_kernel(lua_State *L) {
  const rille_device *device = rille_device_find(luaL_checkstring(L, 1));
  luaL_argcheck(L, device != NULL, 1, "there is no such device");
  lua_pushboolean(L, device->backend->find_kernel(luaL_checkstring(L, 2)) != NULL);
  return 1;
}

static int access_flag(lua_State *L, bool *flag) {
  if (!lua_isnoneornil(L, 1)) {
    luaL_checktype(L, 1, LUA_TBOOLEAN);
    *flag = lua_toboolean(L, 1);
  }
  lua_pushboolean(L, *flag);
  return 1;
}

static int device_deterministic(lua_State *L) {
  return access_flag(L, &rille_launches.are_deterministic);
}

static int device_blocking(lua_State *L) {
  return access_flag(L, &rille_launches.are_blocking);
}

static int device_names(lua_State *L) {
  lua_newtable(L);
  for (int id = 0; id < rille_device_count(); id++) {
    lua_pushstring(L, rille_device_by_id(id)->name);
    lua_rawseti(L, -2, id + 1);
  }
  return 1;
}

static int device_synchronize(lua_State *L) {
  rille_error err;
  rille_check_status(L, "synchronize", rille_device_synchronize(rille_check_device(L, 1), &err),
                     &err);
  return 0;
}

static int device_trim(lua_State *L) {
  rille_pool_trim(&rille_check_device(L, 1)->pool);
  return 0;
}

static int device_memory(lua_State *L) {
  const rille_pool *pool = &rille_check_device(L, 1)->pool;
  lua_pushinteger(L, (lua_Integer)pool->allocated);
  lua_pushinteger(L, (lua_Integer)pool->reserved);
  lua_pushinteger(L, (lua_Integer)pool->peak);
  return 3;
}

static int device_reset_peak(lua_State *L) {
  rille_pool *pool = &rille_check_device(L, 1)->pool;
  pool->peak = pool->allocated;
  return 0;
}

static int device_threads(lua_State *L) {
  if (!lua_isnoneornil(L, 1)) {
    const lua_Integer count = luaL_checkinteger(L, 1);
    luaL_argcheck(L, count >= 1 && count <= RILLE_MAX_THREADS, 1, "threads are from 1 to 1024");
    rille_set_threads((int)count);
  }
  lua_pushinteger(L, rille_threads());
  return 1;
}

static int device_instruction_sets(lua_State *L) {
  lua_newtable(L);
  for (int index = 0; rille_cpu_instruction_set(index) != NULL; index++) {
    lua_pushstring(L, rille_cpu_instruction_set(index));
    lua_rawseti(L, -2, index + 1);
  }
  return 1;
}

static int device_instruction_set(lua_State *L) {
  const char *name = luaL_optstring(L, 1, NULL);
  if (name != NULL && !rille_cpu_use_instruction_set(name)) {
    return luaL_error(L, "this processor has no instruction set '%s'", name);
  }
  lua_pushstring(L, rille_cpu_current_instruction_set());
  return 1;
}

static int device_exercise(lua_State *L) {
  rille_check_device(L, lua_gettop(L) + 1);
  lua_pushnumber(L, rille_cpu_exercise(luaL_checkinteger(L, 1)));
  return 1;
}

int rille_open_device(lua_State *L) {
  static const luaL_Reg functions[] = {{"load", device_load},
                                       {"facts", device_facts},
                                       {"has_kernel", device_has_kernel},
                                       {"deterministic", device_deterministic},
                                       {"blocking", device_blocking},
                                       {"names", device_names},
                                       {"synchronize", device_synchronize},
                                       {"trim", device_trim},
                                       {"memory", device_memory},
                                       {"reset_peak", device_reset_peak},
                                       {"threads", device_threads},
                                       {"instruction_sets", device_instruction_sets},
                                       {"instruction_set", device_instruction_set},
                                       {"exercise", device_exercise},
                                       {NULL, NULL}};
  luaL_newlib(L, functions);
  lua_pushinteger(L, RILLE_PAGE_TOKENS);
  lua_setfield(L, -2, "PAGE_TOKENS");
  return 1;
}
