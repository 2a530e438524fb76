/* rille.host.image: the size and the pixels of an image file's bytes. */
#include "io/image.h"
#include "bind/handle.h"

static int image_size(lua_State *L) {
  size_t size = 0;
  const uint8_t *file = (const uint8_t *)luaL_checklstring(L, 1, &size);
  int sides[2];
  rille_error err;
  if (rille_image_size(file, size, sides, &err) != RILLE_OK) {
    return rille_push_problem(L, &err);
  }
  lua_pushinteger(L, sides[0]);
  lua_pushinteger(L, sides[1]);
  return 2;
}

static const rille_tensor *check_pixels(lua_State *L, int index) {
  const rille_tensor *out = rille_check_tensor(L, index);
  luaL_argcheck(L,
                out->dtype == RILLE_U8 && out->axes == 3 && out->shape[2] == 3 &&
                    out->shape[0] > 0 && out->shape[1] > 0 && rille_is_dense(out) &&
                    out->shape[0] * out->shape[1] <= RILLE_IMAGE_MAX_PIXELS,
                index, "pixels are a contiguous [height, width, 3] of u8, within the limit");
  return out;
}

static int image_read(lua_State *L) {
  size_t size = 0;
  const uint8_t *file = (const uint8_t *)luaL_checklstring(L, 1, &size);
  const lua_Integer orientation = luaL_checkinteger(L, 2);
  luaL_argcheck(L, orientation >= 1 && orientation <= 8, 2, "out of range");
  const rille_tensor *out = check_pixels(L, 3);
  rille_pixels pixels = {NULL, out->shape[0], out->shape[1], 3 * out->shape[1], 3};
  const int64_t count = pixels.height * pixels.row_step;
  pixels.first = lua_newuserdatauv(L, (size_t)count, 0);
  rille_recall(L, 3, 3);
  out = check_pixels(L, 3); /* a finaliser may have freed or exchanged it meanwhile */
  luaL_argcheck(L, rille_elements(out) == count, 3, "its size changed");
  rille_error err;
  if (rille_image_read(file, size, (int)orientation, pixels, &err) != RILLE_OK ||
      rille_tensor_upload(out, 0, count, pixels.first, &err) != RILLE_OK) {
    return rille_push_problem(L, &err);
  }
  lua_pushboolean(L, 1);
  return 1;
}

int rille_open_image(lua_State *L) {
  static const luaL_Reg functions[] = {{"size", image_size}, {"read", image_read}, {NULL, NULL}};
  luaL_newlib(L, functions);
  lua_pushinteger(L, RILLE_IMAGE_MAX_BYTES);
  lua_setfield(L, -2, "max_bytes");
  lua_pushinteger(L, RILLE_IMAGE_MAX_PIXELS);
  lua_setfield(L, -2, "max_pixels");
  return 1;
}
