/* A device's side streams, events and graphs. */
#include "device/streams.h"
#include "bind/handle.h"

#define EVENT_TYPE "rille.Event"
#define GRAPH_TYPE "rille.Graph"

typedef struct event {
  rille_device *device;
  void *handle;
} event;

static int begin_fork(lua_State *L) {
  rille_error err;
  rille_check_status(L, "fork", rille_begin_fork(rille_check_device(L, 1), &err), &err);
  return 0;
}

static int end_fork(lua_State *L) {
  rille_end_fork(rille_check_device(L, 1));
  return 0;
}

static int join(lua_State *L) {
  rille_error err;
  rille_check_status(L, "join", rille_join(rille_check_device(L, 1), &err), &err);
  return 0;
}

static int record_event(lua_State *L) {
  rille_device *device = rille_check_device(L, 1);
  event *made = lua_newuserdatauv(L, sizeof *made, 0);
  *made = (event){NULL, NULL};
  luaL_setmetatable(L, EVENT_TYPE);
  rille_error err;
  rille_check_status(L, "event", rille_record_event(device, &made->handle, &err), &err);
  made->device = device;
  return 1;
}

static int seconds_between(lua_State *L) {
  const event *start = luaL_checkudata(L, 1, EVENT_TYPE);
  const event *end = luaL_checkudata(L, 2, EVENT_TYPE);
  luaL_argcheck(L, start->device != NULL && start->device == end->device, 2,
                "the events must be open, and of one device");
  double seconds = 0;
  rille_error err;
  rille_check_status(
      L, "event", start->device->backend->time_events(start->handle, end->handle, &seconds, &err),
      &err);
  lua_pushnumber(L, seconds);
  return 1;
}

static int close_event(lua_State *L) {
  event *closed = luaL_checkudata(L, 1, EVENT_TYPE);
  if (closed->device != NULL) {
    closed->device->backend->close_event(closed->handle);
    closed->device = NULL;
  }
  return 0;
}

static int begin_graph(lua_State *L) {
  rille_error err;
  rille_check_status(L, "record", rille_begin_graph(rille_check_device(L, 1), &err), &err);
  return 0;
}

static int end_graph(lua_State *L) {
  rille_device *device = rille_check_device(L, 1);
  rille_graph *graph = lua_newuserdatauv(L, sizeof *graph, 0);
  *graph = (rille_graph){0};
  luaL_setmetatable(L, GRAPH_TYPE);
  rille_error err;
  rille_check_status(L, "record", rille_end_graph(device, graph, &err), &err);
  return 1;
}

static int replay_graph(lua_State *L) {
  rille_error err;
  rille_check_status(L, "replay", rille_replay_graph(luaL_checkudata(L, 1, GRAPH_TYPE), &err),
                     &err);
  return 0;
}

static int close_graph(lua_State *L) {
  rille_close_graph(luaL_checkudata(L, 1, GRAPH_TYPE));
  return 0;
}

int rille_open_streams(lua_State *L) {
  static const luaL_Reg of_events[] = {{"seconds_until", seconds_between},
                                       {"close", close_event},
                                       {"__close", close_event},
                                       {"__gc", close_event},
                                       {NULL, NULL}};
  static const luaL_Reg of_graphs[] = {{"replay", replay_graph},
                                       {"close", close_graph},
                                       {"__close", close_graph},
                                       {"__gc", close_graph},
                                       {NULL, NULL}};
  static const luaL_Reg functions[] = {{"begin_fork", begin_fork},
                                       {"end_fork", end_fork},
                                       {"join", join},
                                       {"record_event", record_event},
                                       {"begin_graph", begin_graph},
                                       {"end_graph", end_graph},
                                       {NULL, NULL}};
  rille_define_type(L, EVENT_TYPE, of_events);
  rille_define_type(L, GRAPH_TYPE, of_graphs);
  luaL_newlib(L, functions);
  return 1;
}
