/* HTTP exchanges: one whose answer goes to two Lua functions, or many that are polled. */
#include "io/http.h"
#include "bind/modules.h"
#include <math.h>
#include <string.h>

#define TRANSFER "rille.host.http.Transfer"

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
    luaL_error(L, "http: %s must be a string of one line", what);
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

/* Reads the first two arguments. The strings stay on the stack. */
static rille_http_request check_request(lua_State *L, const char **headers) {
  luaL_checktype(L, OPTIONS, LUA_TTABLE);
  luaL_checkstack(L, MAX_HEADERS + LUA_MINSTACK, "http");
  rille_http_request request = {.headers = headers};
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
  if (lua_getfield(L, OPTIONS, "body") != LUA_TNIL) {
    luaL_argcheck(L, lua_type(L, -1) == LUA_TSTRING, OPTIONS, "body must be a string");
    request.body = lua_tolstring(L, -1, &request.body_size);
  }
  lua_getfield(L, OPTIONS, "timeout");
  const lua_Number timeout = lua_tonumber(L, -1);
  luaL_argcheck(L, timeout > 0, OPTIONS, "timeout must be a number of seconds");
  request.milliseconds = (long)ceil(1000 * fmin(timeout, MAX_TIMEOUT));
  return request;
}

static int http_send(lua_State *L) {
  luaL_checktype(L, ON_HEADER, LUA_TFUNCTION);
  luaL_checktype(L, ON_BODY, LUA_TFUNCTION);
  const char *headers[MAX_HEADERS];
  delivery what = {.L = L};
  rille_http_request request = check_request(L, headers);
  request.on_header = deliver_header;
  request.on_body = deliver_body;
  request.context = &what;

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

static int http_start(lua_State *L) {
  const lua_Integer max_size = luaL_checkinteger(L, 3);
  luaL_argcheck(L, max_size >= 0, 3, "the size must not be negative");
  const char *headers[MAX_HEADERS];
  const rille_http_request request = check_request(L, headers);
  rille_http_transfer *transfer = lua_newuserdatauv(L, sizeof *transfer, 0);
  *transfer = (rille_http_transfer){0};
  luaL_setmetatable(L, TRANSFER);
  rille_error err;
  if (rille_http_start(transfer, &request, (size_t)max_size, &err) != RILLE_OK) {
    return rille_push_problem(L, &err);
  }
  return 1;
}

static int http_advance(lua_State *L) {
  rille_http_advance((int)ceil(1000 * fmin(fmax(luaL_checknumber(L, 1), 0), MAX_TIMEOUT)));
  return 0;
}

static int transfer_result(lua_State *L) {
  const rille_http_transfer *transfer = luaL_checkudata(L, 1, TRANSFER);
  if (!transfer->has_ended) {
    return 0;
  }
  lua_pushinteger(L, transfer->status);
  lua_pushlstring(L, transfer->body, transfer->size);
  lua_pushinteger(L, transfer->retry_after);
  lua_pushstring(L, transfer->has_failed ? transfer->cause.message : NULL);
  lua_pushboolean(L, transfer->is_transient);
  return 5;
}

static int transfer_close(lua_State *L) {
  rille_http_close(luaL_checkudata(L, 1, TRANSFER));
  return 0;
}

int rille_open_http(lua_State *L) {
  static const luaL_Reg methods[] = {{"result", transfer_result},
                                     {"close", transfer_close},
                                     {"__gc", transfer_close},
                                     {NULL, NULL}};
  static const luaL_Reg functions[] = {
      {"send", http_send}, {"start", http_start}, {"advance", http_advance}, {NULL, NULL}};
  rille_define_type(L, TRANSFER, methods);
  luaL_newlib(L, functions);
  return 1;
}
