/* rille.host.json: JSON text to Lua values. */
#include "text/json.h"
#include "bind/modules.h"
#include <stdbool.h>

enum { MAX_DEPTH = 200 };

/* The arguments of `decode`. */
enum { TEXT = 1, NULL_VALUE, ARRAY_METATABLE, SHAPES };

static const char DOCUMENT[] = "rille.JsonDocument";

static bool push_value(lua_State *L, json_t *value, int depth);

// NOLINTNEXTLINE(misc-no-recursion): MAX_DEPTH bounds it.
static bool push_array(lua_State *L, json_t *array, int depth) {
  const size_t count = json_array_size(array);
  lua_createtable(L, (int)count, 0);
  for (size_t i = 0; i < count; i++) {
    if (!push_value(L, json_array_get(array, i), depth)) {
      return false;
    }
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
  lua_pushvalue(L, ARRAY_METATABLE);
  lua_setmetatable(L, -2);
  return true;
}

/* Objects with the same keys share a metatable. No key holds a NUL, so that ends each. Its
 * buffer must stay out of the frames that recur. */
static __attribute__((noinline)) void push_shape(lua_State *L, json_t *object) {
  luaL_Buffer keys;
  luaL_buffinit(L, &keys);
  for (void *at = json_object_iter(object); at != NULL; at = json_object_iter_next(object, at)) {
    luaL_addstring(&keys, json_object_iter_key(at));
    luaL_addchar(&keys, '\0');
  }
  luaL_pushresult(&keys);
  lua_gettable(L, SHAPES);
  luaL_checktype(L, -1, LUA_TTABLE);
}

// NOLINTNEXTLINE(misc-no-recursion): MAX_DEPTH bounds it.
static bool push_object(lua_State *L, json_t *object, int depth) {
  lua_createtable(L, 0, (int)json_object_size(object));
  for (void *at = json_object_iter(object); at != NULL; at = json_object_iter_next(object, at)) {
    if (!push_value(L, json_object_iter_value(at), depth)) {
      return false;
    }
    lua_setfield(L, -2, json_object_iter_key(at));
  }
  push_shape(L, object);
  lua_setmetatable(L, -2);
  return true;
}

/* Returns false if the value nests too deeply. */
// NOLINTNEXTLINE(misc-no-recursion): MAX_DEPTH bounds it.
static bool push_value(lua_State *L, json_t *value, int depth) {
  luaL_checkstack(L, 4, NULL);
  switch (json_typeof(value)) {
  case JSON_OBJECT:
    return depth < MAX_DEPTH && push_object(L, value, depth + 1);
  case JSON_ARRAY:
    return depth < MAX_DEPTH && push_array(L, value, depth + 1);
  case JSON_STRING:
    lua_pushlstring(L, json_string_value(value), json_string_length(value));
    break;
  case JSON_INTEGER:
    lua_pushinteger(L, json_integer_value(value));
    break;
  case JSON_REAL:
    lua_pushnumber(L, json_real_value(value));
    break;
  case JSON_TRUE:
  case JSON_FALSE:
    lua_pushboolean(L, json_is_true(value));
    break;
  case JSON_NULL:
    lua_pushvalue(L, NULL_VALUE);
    break;
  }
  return true;
}

static int close_document(lua_State *L) {
  json_t **document = luaL_checkudata(L, 1, DOCUMENT);
  json_decref(*document);
  *document = NULL;
  return 0;
}

static int decode(lua_State *L) {
  size_t size = 0;
  const char *text = luaL_checklstring(L, TEXT, &size);
  luaL_checktype(L, ARRAY_METATABLE, LUA_TTABLE);
  luaL_checktype(L, SHAPES, LUA_TTABLE);
  json_t **document = lua_newuserdatauv(L, sizeof(json_t *), 0);
  *document = NULL;
  luaL_setmetatable(L, DOCUMENT);
  lua_toclose(L, -1);
  rille_error err;
  if (rille_json_parse(text, size, document, &err) == RILLE_OK) {
    if (push_value(L, *document, 0)) {
      return 1;
    }
    rille_describe(&err, "JSON nests deeper than %d levels", MAX_DEPTH);
  }
  return rille_push_problem(L, &err);
}

int rille_open_json(lua_State *L) {
  rille_define_type(L, DOCUMENT, (const luaL_Reg[]){{"__close", close_document}, {NULL, NULL}});
  static const luaL_Reg functions[] = {{"decode", decode}, {NULL, NULL}};
  luaL_newlib(L, functions);
  lua_pushinteger(L, MAX_DEPTH);
  lua_setfield(L, -2, "max_depth");
  return 1;
}
