/* rille.host.parquet: decompresses pages and decodes their elements, from strings to strings. */
#include "io/parquet.h"
#include "bind/modules.h"
#include "io/codecs.h"

enum { MAX_BYTES = 1 << 30, MAX_VALUES = 1 << 26 };

static size_t check_size(lua_State *L, int argument, lua_Integer least, lua_Integer most) {
  const lua_Integer size = luaL_checkinteger(L, argument);
  luaL_argcheck(L, size >= least && size <= most, argument, "out of range");
  return (size_t)size;
}

static rille_bytes check_bytes(lua_State *L) {
  rille_bytes bytes;
  bytes.at = (const uint8_t *)luaL_checklstring(L, 1, &bytes.size);
  luaL_argcheck(L, bytes.size <= MAX_BYTES, 1, "too long");
  return bytes;
}

/* Returns the decoded string and how many bytes of the input were left, or nothing. */
static int push_decoded(luaL_Buffer *out, size_t size, bool is_sound, rille_bytes rest) {
  if (!is_sound) {
    return 0;
  }
  luaL_pushresultsize(out, size);
  lua_pushinteger(out->L, (lua_Integer)rest.size);
  return 2;
}

static int decompress(lua_State *L) {
  static const char *const codecs[] = {
      [RILLE_SNAPPY] = "snappy", [RILLE_GZIP] = "gzip", [RILLE_BROTLI] = "brotli",
      [RILLE_ZSTD] = "zstd",     [RILLE_LZ4] = "lz4",   NULL};
  const rille_bytes in = check_bytes(L);
  const rille_codec codec = (rille_codec)luaL_checkoption(L, 2, NULL, codecs);
  const size_t size = check_size(L, 3, 0, MAX_BYTES);
  luaL_Buffer out;
  char *room = luaL_buffinitsize(L, &out, size);
  rille_error err;
  if (rille_decompress(codec, (const char *)in.at, in.size, room, size, &err) != RILLE_OK) {
    return rille_push_problem(L, &err);
  }
  luaL_pushresultsize(&out, size);
  return 1;
}

static int checksum(lua_State *L) {
  const rille_bytes in = check_bytes(L);
  uint32_t sum = 0;
  rille_error err;
  if (rille_crc32((const char *)in.at, in.size, &sum, &err) != RILLE_OK) {
    return rille_push_problem(L, &err);
  }
  lua_pushinteger(L, sum);
  return 1;
}

static int runs(lua_State *L) {
  rille_bytes in = check_bytes(L);
  const size_t count = check_size(L, 2, 0, MAX_VALUES), width = check_size(L, 5, 1, 4);
  const unsigned bits = (unsigned)check_size(L, 3, 0, 32);
  const uint32_t most = (uint32_t)check_size(L, 4, 0, UINT32_MAX);
  luaL_Buffer out;
  uint8_t *room = (uint8_t *)luaL_buffinitsize(L, &out, count * width);
  const bool is_sound = rille_parquet_runs(&in, count, bits, most, width, room);
  return push_decoded(&out, count * width, is_sound, in);
}

static int deltas(lua_State *L) {
  rille_bytes in = check_bytes(L);
  const size_t count = check_size(L, 2, 0, MAX_VALUES), width = check_size(L, 3, 1, 8);
  luaL_Buffer out;
  uint8_t *room = (uint8_t *)luaL_buffinitsize(L, &out, count * width);
  const bool is_sound = rille_parquet_deltas(&in, count, width, room);
  return push_decoded(&out, count * width, is_sound, in);
}

static int offsets(lua_State *L) {
  rille_bytes in = check_bytes(L);
  const size_t count = check_size(L, 2, 0, MAX_VALUES);
  luaL_Buffer out;
  uint8_t *room = (uint8_t *)luaL_buffinitsize(L, &out, 4 * count);
  const bool is_sound = rille_parquet_offsets(&in, count, room);
  return push_decoded(&out, 4 * count, is_sound, in);
}

static int places(lua_State *L) {
  const rille_bytes levels = check_bytes(L);
  const uint8_t level = (uint8_t)check_size(L, 2, 0, UINT8_MAX);
  const size_t size = 4 * rille_parquet_places(levels, level, NULL);
  luaL_Buffer out;
  rille_parquet_places(levels, level, (uint8_t *)luaL_buffinitsize(L, &out, size));
  luaL_pushresultsize(&out, size);
  return 1;
}

int rille_open_parquet(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"decompress", decompress}, {"checksum", checksum}, {"runs", runs}, {"deltas", deltas},
      {"offsets", offsets},       {"places", places},     {NULL, NULL}};
  luaL_newlib(L, functions);
  lua_pushinteger(L, MAX_BYTES);
  lua_setfield(L, -2, "max_bytes");
  lua_pushinteger(L, MAX_VALUES);
  lua_setfield(L, -2, "max_values");
  return 1;
}
