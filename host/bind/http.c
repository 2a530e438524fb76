/* One HTTP exchange, whose answer goes to two Lua functions. */
#include "io/http.h"
#include "bind/modules.h"
#include <string.h>

enum { URL = 1, OPTIONS, ON_HEADER, ON_BODY };
enum { MAX_HEADERS = 16, MAX_TIMEOUT = 24 * 60 * 60 };

typedef struct delivery {
  lua_State *L;
  const char *bytes;
  size_t size;
  bool has_failed; /* the error is then on top of the stack */
} delivery;

static int call_with_bytes(lua_State *L) {
  const delivery *what = lua_touserdata(L, 1);
  lua_pushlstring(L, what->bytes, what->size);
  lua_call(L, 1, 0);
  return 0;
}

/* No error may jump over libcurl, so even the string is made under protection. */
static bool deliver(delivery *what, int function, const char *bytes, size_t size) {
  if (!what->has_failed) {
    what->bytes = bytes;
    what->size = size;
    lua_pushcfunction(what->L, call_with_bytes);
    lua_pushlightuserdata(what->L, what);
    lua_pushvalue(what->L, function);
    what->has_failed = lua_pcall(what->L, 2, 0, 0) != LUA_OK;
  }
  return !what->has_failed;
}

static bool deliver_header(void *context, const char *bytes, size_t size) {
  return deliver(context, ON_HEADER, bytes, size);
}

static bool deliver_body(void *context, const char *bytes, size_t size) {
  return deliver(context, ON_BODY, bytes, size);
}

/* The string on top of the stack, which stays there. A line end in it would start a header. */
static const char *check_line(lua_State *L, const char *what) {
  size_t size = 0;
  const char *text = lua_type(L, -1) == LUA_TSTRING ? lua_tolstring(L, -1, &size) : NULL;
  if (text == NULL || strcspn(text, "\r\n") != size) {
    luaL_error(L, "send: %s must be a string of one line", what);
  }
  return text;
}

static size_t check_headers(lua_State *L, const char **headers) {
  size_t count = 0;
  if (lua_getfield(L, OPTIONS, "headers") != LUA_TNIL) {
    const int list = lua_gettop(L);
    luaL_argcheck(L, lua_istable(L, list), OPTIONS, "headers must be a list");
    while (lua_rawgeti(L, list, (lua_Integer)count + 1) != LUA_TNIL) {
      luaL_argcheck(L, count < MAX_HEADERS, OPTIONS, "too many headers");
      headers[count++] = check_line(L, "a header");
    }
  }
  return count;
}

static int http_send(lua_State *L) {
  luaL_checktype(L, OPTIONS, LUA_TTABLE);
  luaL_checktype(L, ON_HEADER, LUA_TFUNCTION);
  luaL_checktype(L, ON_BODY, LUA_TFUNCTION);
  luaL_checkstack(L, MAX_HEADERS + LUA_MINSTACK, "send");
  const char *headers[MAX_HEADERS];
  delivery what = {.L = L};
  rille_http_request request = {
      .headers = headers, .on_header = deliver_header, .on_body = deliver_body, .context = &what};
  lua_pushvalue(L, URL);
  request.url = check_line(L, "the URL");
  const bool is_web =
      strncmp(request.url, "http://", 7) == 0 || strncmp(request.url, "https://", 8) == 0;
  luaL_argcheck(L, is_web, URL, "the URL must start with http:// or https://");
  request.header_count = check_headers(L, headers);
  if (lua_getfield(L, OPTIONS, "certificates") != LUA_TNIL) {
    request.certificates = check_line(L, "certificates");
  }
  lua_getfield(L, OPTIONS, "head_only");
  request.head_only = lua_toboolean(L, -1);
  lua_getfield(L, OPTIONS, "timeout");
  const lua_Integer timeout = lua_tointeger(L, -1);
  luaL_argcheck(L, timeout > 0, OPTIONS, "timeout must be a whole number of seconds");
  request.timeout = timeout < MAX_TIMEOUT ? (long)timeout : MAX_TIMEOUT;

  bool is_transient = false;
  rille_error err;
  const rille_status status = rille_http_send(&request, &is_transient, &err);
  if (what.has_failed) {
    return lua_error(L);
  }
  if (status == RILLE_OK) {
    return 0;
  }
  lua_pushstring(L, err.message);
  lua_pushboolean(L, is_transient);
  return 2;
}

int rille_open_http(lua_State *L) {
  static const luaL_Reg functions[] = {{"send", http_send}, {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
