/* ZeroMQ sockets. A message is a list of strings, and nothing but `wait` blocks. */
#include "bind/modules.h"
#include "io/sockets.h"
#include <stdbool.h>
#include <string.h>

static const char socket_type[] = "rille.Socket";

enum { KEY_BYTES = 32, KEY_TEXT_BYTES = 41, MAX_WAITED = 8, MAX_ADDRESS = 256 };

typedef struct endpoint {
  void *socket;
  bool is_router;
  zmq_msg_t frame; /* here, so that an error while it is copied cannot leak it */
} endpoint;

static endpoint *check_open(lua_State *L, int index) {
  endpoint *self = luaL_checkudata(L, index, socket_type);
  luaL_argcheck(L, self->socket != NULL, index, "the socket is closed");
  return self;
}

/* True, or nil and the cause. */
static int push_outcome(lua_State *L, int result) {
  if (result < 0) {
    const char *cause = rille_zmq.explain(errno);
    luaL_pushfail(L);
    lua_pushstring(L, cause);
    return 2;
  }
  lua_pushboolean(L, 1);
  return 1;
}

static int open_socket(lua_State *L) {
  static const char *const names[] = {"pair", "dealer", "router", "reply", NULL};
  static const int types[] = {ZMQ_PAIR, ZMQ_DEALER, ZMQ_ROUTER, ZMQ_REP};
  const int type = types[luaL_checkoption(L, 1, NULL, names)];
  endpoint *self = lua_newuserdatauv(L, sizeof *self, 0);
  *self = (endpoint){.is_router = type == ZMQ_ROUTER};
  luaL_setmetatable(L, socket_type);
  rille_error err;
  if (rille_zmq_open(type, &self->socket, &err) != RILLE_OK) {
    return rille_raise(L, &err);
  }
  rille_zmq.open_frame(&self->frame);
  return 1;
}

static int socket_set(lua_State *L) {
  static const char *const names[] = {"linger",     "send_limit", "receive_limit", "mandatory",
                                      "heartbeat",  "silence",    "curve_server",  "public_key",
                                      "secret_key", "server_key", "zap_domain",    NULL};
  static const int options[] = {ZMQ_LINGER,           ZMQ_SNDHWM,          ZMQ_RCVHWM,
                                ZMQ_ROUTER_MANDATORY, ZMQ_HEARTBEAT_IVL,   ZMQ_HEARTBEAT_TIMEOUT,
                                ZMQ_CURVE_SERVER,     ZMQ_CURVE_PUBLICKEY, ZMQ_CURVE_SECRETKEY,
                                ZMQ_CURVE_SERVERKEY,  ZMQ_ZAP_DOMAIN};
  const endpoint *self = check_open(L, 1);
  const int option = options[luaL_checkoption(L, 2, NULL, names)];
  const bool is_text = lua_type(L, 3) == LUA_TSTRING;
  luaL_argexpected(L, !lua_isnoneornil(L, 3), 3, "number or string");
  const int number = is_text ? 0 : rille_optional_int(L, 3);
  size_t size = sizeof number;
  const void *value = is_text ? (const void *)lua_tolstring(L, 3, &size) : &number;
  if (rille_zmq.set(self->socket, option, value, size) != 0) {
    return luaL_error(L, "cannot set %s: %s", lua_tostring(L, 2), rille_zmq.explain(errno));
  }
  return 0;
}

static int socket_limit_size(lua_State *L) {
  const endpoint *self = check_open(L, 1);
  const int64_t bytes = luaL_checkinteger(L, 2);
  return push_outcome(L, rille_zmq.set(self->socket, ZMQ_MAXMSGSIZE, &bytes, sizeof bytes));
}

static int socket_bind(lua_State *L) {
  const endpoint *self = check_open(L, 1);
  char address[MAX_ADDRESS];
  size_t size = sizeof address;
  if (rille_zmq.bind(self->socket, luaL_checkstring(L, 2)) != 0 ||
      rille_zmq.get(self->socket, ZMQ_LAST_ENDPOINT, address, &size) != 0) {
    return push_outcome(L, -1);
  }
  lua_pushstring(L, address);
  return 1;
}

static int socket_connect(lua_State *L) {
  const char *address = luaL_checkstring(L, 2);
  const endpoint *self = check_open(L, 1);
  /* libzmq can abort when that address is bound later. */
  luaL_argcheck(L, !self->is_router || strncmp(address, "inproc:", 7) != 0, 2,
                "within a process, a router must be the one that binds");
  return push_outcome(L, rille_zmq.connect(self->socket, address));
}

static int socket_monitor(lua_State *L) {
  const endpoint *self = check_open(L, 1);
  const int events = ZMQ_EVENT_ALL & ~ZMQ_EVENT_MONITOR_STOPPED;
  return push_outcome(L, rille_zmq.monitor(self->socket, luaL_checkstring(L, 2), events));
}

static int socket_send(lua_State *L) {
  const endpoint *self = check_open(L, 1);
  const int last = lua_gettop(L);
  for (int index = 2; index <= last; index++) { /* half a message could not be taken back */
    luaL_checkstring(L, index);
  }
  int result = 0;
  for (int index = 2; index <= last && result >= 0; index++) {
    size_t size = 0;
    const char *bytes = lua_tolstring(L, index, &size);
    const int flags = ZMQ_DONTWAIT | (index < last ? ZMQ_SNDMORE : 0);
    do {
      result = rille_zmq.send(self->socket, bytes, size, flags);
    } while (result < 0 && errno == EINTR);
  }
  return push_outcome(L, result);
}

static int socket_receive(lua_State *L) {
  endpoint *self = check_open(L, 1);
  lua_Integer count = 0;
  while (count == 0 || rille_zmq.frame_has_more(&self->frame)) {
    if (rille_zmq.receive_frame(&self->frame, self->socket, ZMQ_DONTWAIT) >= 0) {
      if (count == 0) {
        lua_newtable(L);
        check_open(L, 1); /* a finaliser may run at each allocation */
      }
      lua_pushlstring(L, rille_zmq.frame_bytes(&self->frame), rille_zmq.frame_size(&self->frame));
      lua_rawseti(L, -2, ++count);
      check_open(L, 1);
    } else if (errno != EINTR) {
      luaL_pushfail(L);
      break;
    }
  }
  return 1;
}

static int socket_close(lua_State *L) {
  endpoint *self = luaL_checkudata(L, 1, socket_type);
  if (self->socket != NULL) {
    rille_zmq.monitor(self->socket, NULL, 0); /* an event that nobody reads would block */
    rille_zmq.close_frame(&self->frame);
    rille_zmq_close(self->socket);
    self->socket = NULL;
  }
  return 0;
}

static int wait_for_message(lua_State *L) {
  const double seconds = luaL_checknumber(L, 1);
  const int count = lua_gettop(L) - 1;
  luaL_argcheck(L, seconds >= 0 && seconds <= 1e6, 1, "seconds must be from 0 to 1e6");
  luaL_argcheck(L, count >= 1 && count <= MAX_WAITED, 2, "from 1 to 8 sockets expected");
  zmq_pollitem_t items[MAX_WAITED];
  for (int i = 0; i < count; i++) {
    items[i] = (zmq_pollitem_t){.socket = check_open(L, i + 2)->socket, .events = ZMQ_POLLIN};
  }
  rille_zmq.poll(items, count, (long)(seconds * 1000));
  return 0;
}

static int make_key_pair(lua_State *L) {
  rille_error err;
  if (rille_zmq_load(&err) != RILLE_OK) {
    return rille_raise(L, &err);
  }
  char texts[2][KEY_TEXT_BYTES];
  if (rille_zmq.key_pair(texts[0], texts[1]) != 0) {
    return luaL_error(L, "this libzmq was built without CURVE");
  }
  for (int i = 0; i < 2; i++) {
    uint8_t key[KEY_BYTES];
    rille_zmq.decode_key(key, texts[i]);
    lua_pushlstring(L, (const char *)key, sizeof key);
  }
  return 2;
}

int rille_open_zmq(lua_State *L) {
  static const luaL_Reg methods[] = {{"set", socket_set},
                                     {"bind", socket_bind},
                                     {"connect", socket_connect},
                                     {"monitor", socket_monitor},
                                     {"send", socket_send},
                                     {"receive", socket_receive},
                                     {"close", socket_close},
                                     {"__close", socket_close},
                                     {"__gc", socket_close},
                                     {"limit_size", socket_limit_size},
                                     {NULL, NULL}};
  static const luaL_Reg functions[] = {{"socket", open_socket},
                                       {"wait", wait_for_message},
                                       {"key_pair", make_key_pair},
                                       {NULL, NULL}};
  rille_define_type(L, socket_type, methods);
  luaL_newlib(L, functions);
  return 1;
}
