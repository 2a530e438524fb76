/* Communicators: opening, splitting and closing them. */
#include "bind/comm.h"

#include "comm/mpi.h"
#include "core/threads.h"

static const char comm_type[] = "rille.HostCommunicator";

void rille_check_call(lua_State *L, const char *what, rille_status status, const rille_error *err) {
  if (status == RILLE_ERR_SYSTEM) {
    rille_raise(L, err);
  }
  rille_check_status(L, what, status, err);
}

static rille_comm **push_comm(lua_State *L) {
  rille_comm **place = lua_newuserdatauv(L, sizeof(void *), 0);
  *place = NULL;
  luaL_setmetatable(L, comm_type);
  return place;
}

rille_comm *rille_check_comm(lua_State *L, int index) {
  rille_comm **place = luaL_checkudata(L, index, comm_type);
  if (*place == NULL) {
    luaL_error(L, "this communicator is closed");
  }
  return *place;
}

static int comm_describe(lua_State *L) {
  const rille_comm_info info = rille_comm_describe(rille_check_comm(L, 1));
  const struct {
    const char *name;
    int value;
  } numbers[] = {{"rank", info.rank},
                 {"size", info.size},
                 {"local_rank", info.local_rank},
                 {"local_size", info.local_size},
                 {"hosts", info.hosts}};
  lua_createtable(L, 0, 8);
  for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
    lua_pushinteger(L, numbers[i].value);
    lua_setfield(L, -2, numbers[i].name);
  }
  lua_pushstring(L, info.transport);
  lua_setfield(L, -2, "transport");
  lua_pushnumber(L, info.timeout);
  lua_setfield(L, -2, "timeout");
  lua_pushnumber(L, info.waited);
  return 2;
}

static int comm_set_timeout(lua_State *L) {
  const double seconds = luaL_checknumber(L, 2);
  luaL_argcheck(L, seconds > 0, 2, "a time-out is a number of seconds above 0");
  rille_comm_set_timeout(rille_check_comm(L, 1), seconds);
  return 0;
}

static int comm_split(lua_State *L) {
  const int64_t colour = luaL_checkinteger(L, 2);
  const int64_t key = luaL_checkinteger(L, 3);
  rille_comm **place = push_comm(L);
  rille_error err;
  rille_check_call(L, "split", rille_comm_split(rille_check_comm(L, 1), colour, key, place, &err),
                   &err);
  return *place != NULL;
}

static int comm_close(lua_State *L) {
  rille_comm **place = luaL_checkudata(L, 1, comm_type);
  rille_comm_close(*place);
  *place = NULL;
  return 0;
}

static int comm_world(lua_State *L) {
  const rille_route route = (rille_route)luaL_checkoption(L, 1, "auto", rille_route_names);
  const double timeout = luaL_optnumber(L, 2, 0);
  rille_error err;
  rille_check_call(L, "world", rille_comm_open_world(route, timeout, push_comm(L), &err), &err);
  return 1;
}

static int comm_domain(lua_State *L) {
  const char *name = luaL_checkstring(L, 1);
  const int rank = rille_optional_int(L, 2);
  const int size = rille_optional_int(L, 3);
  const bool of_threads = lua_toboolean(L, 4);
  const double timeout = luaL_optnumber(L, 5, 0);
  rille_error err;
  rille_check_call(
      L, "domain",
      rille_comm_open_domain(name, rank, size, of_threads, timeout, push_comm(L), &err), &err);
  return 1;
}

static int comm_reconcile(lua_State *L) {
  (void)L;
  rille_mpi_reconcile();
  return 0;
}

static int comm_launched(lua_State *L) {
  int rank = 0;
  int size = 0;
  rille_launched_as(&rank, &size);
  lua_pushinteger(L, rank);
  lua_pushinteger(L, size);
  return 2;
}

static int comm_digest(lua_State *L) {
  size_t length = 0;
  const char *text = luaL_checklstring(L, 1, &length);
  lua_pushinteger(L, (lua_Integer)(rille_digest(0, text, length) >> 1U));
  return 1;
}

/* What the host sets up on first use must be set up before several threads can be first. */
static int comm_prepare_threads(lua_State *L) {
  static atomic_int groups;
  lua_settop(L, 0);
  rille_check_device(L, 1);
  rille_threads();
  lua_pushinteger(L, ++groups);
  return 1;
}

int rille_open_comm(lua_State *L) {
  static const luaL_Reg methods[] = {{"call", rille_bind_call},
                                     {"gather_text", rille_bind_gather_text},
                                     {"broadcast_text", rille_bind_broadcast_text},
                                     {"describe", comm_describe},
                                     {"set_timeout", comm_set_timeout},
                                     {"split", comm_split},
                                     {"close", comm_close},
                                     {"__gc", comm_close},
                                     {NULL, NULL}};
  static const luaL_Reg functions[] = {{"world", comm_world},
                                       {"domain", comm_domain},
                                       {"launched", comm_launched},
                                       {"reconcile", comm_reconcile},
                                       {"raw_count", rille_bind_raw_count},
                                       {"digest", comm_digest},
                                       {"prepare_threads", comm_prepare_threads},
                                       {NULL, NULL}};
  rille_define_request(L);
  rille_define_type(L, comm_type, methods);
  luaL_newlib(L, functions);
  return 1;
}
