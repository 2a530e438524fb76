/* rille.host.rows: what a data set of millions of rows needs to stay small and quick. */
#include "bind/modules.h"
#include <stdint.h>

static const char NUMBERS[] = "rille.Numbers";

/* A list of whole numbers, each in as many bytes as the greatest needs. Its user value is the
 * userdata that holds `bytes`. */
typedef struct numbers {
  uint8_t *bytes;
  size_t count, capacity, width;
} numbers;

static uint64_t load(const uint8_t *bytes, size_t size) {
  uint64_t value = 0;
  for (size_t i = 0; i < size; i++) {
    value |= (uint64_t)bytes[i] << 8 * i;
  }
  return value;
}

static void store(const numbers *list, size_t index, uint64_t value) {
  for (size_t i = 0; i < list->width; i++) {
    list->bytes[index * list->width + i] = (uint8_t)(value >> 8 * i);
  }
}

/* Moves the list, which is the first argument, to new room. */
static void lay_out(lua_State *L, numbers *list, size_t capacity, size_t width) {
  uint8_t *bytes = lua_newuserdatauv(L, capacity * width, 0);
  luaL_argcheck(L, list->count < capacity && list->width <= width, 1, "a finaliser changed it");
  const numbers moved = {bytes, list->count, capacity, width};
  for (size_t i = 0; i < list->count; i++) {
    store(&moved, i, load(list->bytes + i * list->width, list->width));
  }
  lua_setiuservalue(L, 1, 1);
  *list = moved;
}

static int get(lua_State *L) {
  const numbers *list = luaL_checkudata(L, 1, NUMBERS);
  const size_t index = (size_t)luaL_checkinteger(L, 2) - 1;
  if (index >= list->count) {
    return 0;
  }
  lua_pushinteger(L, (lua_Integer)load(list->bytes + index * list->width, list->width));
  return 1;
}

static int set(lua_State *L) {
  numbers *list = luaL_checkudata(L, 1, NUMBERS);
  const size_t index = (size_t)luaL_checkinteger(L, 2) - 1;
  const uint64_t value = (uint64_t)luaL_checkinteger(L, 3);
  luaL_argcheck(L, index <= list->count, 2, "out of range");
  size_t width = list->width;
  while (width < sizeof value && value >> 8 * width != 0) {
    width++;
  }
  if (index == list->capacity || width > list->width) {
    lay_out(L, list, list->count + list->count / 2 + 16, width);
  }
  store(list, index, value);
  list->count += index == list->count;
  return 0;
}

static int length(lua_State *L) {
  const numbers *list = luaL_checkudata(L, 1, NUMBERS);
  lua_pushinteger(L, (lua_Integer)list->count);
  return 1;
}

static int new_numbers(lua_State *L) {
  *(numbers *)lua_newuserdatauv(L, sizeof(numbers), 1) = (numbers){.width = 1};
  luaL_setmetatable(L, NUMBERS);
  return 1;
}

/* Checkpoints hold its results, so they must never change. */
static int mix(lua_State *L) {
  uint64_t hash = (uint64_t)luaL_checkinteger(L, 1);
  size_t size = 0;
  const uint8_t *text = (const uint8_t *)luaL_checklstring(L, 2, &size);
  for (size_t at = 0; at <= size; at += 8) {
    const size_t left = size - at;
    hash ^= left >= 8 ? load(text + at, 8) : load(text + at, left) | UINT64_C(1) << 8 * left;
    hash *= UINT64_C(0x9E3779B97F4A7C15);
    hash ^= hash >> 29;
  }
  lua_pushinteger(L, (lua_Integer)hash);
  return 1;
}

int rille_open_rows(lua_State *L) {
  static const luaL_Reg events[] = {
      {"__index", get}, {"__newindex", set}, {"__len", length}, {NULL, NULL}};
  rille_define_type(L, NUMBERS, events);
  static const luaL_Reg functions[] = {{"numbers", new_numbers}, {"mix", mix}, {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
