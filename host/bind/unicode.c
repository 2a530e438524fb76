/* rille.host.unicode: what needs the Unicode tables. */
#include "bind/modules.h"
#include "text/nfc.h"
#include <utf8proc.h>

static int32_t check_character(lua_State *L) {
  const lua_Integer character = luaL_checkinteger(L, 1);
  luaL_argcheck(L, character >= 0 && character <= 0x10FFFF, 1, "not a code point");
  return (int32_t)character;
}

static int category(lua_State *L) {
  lua_pushstring(L, utf8proc_category_string(check_character(L)));
  return 1;
}

static int upper(lua_State *L) {
  lua_pushinteger(L, utf8proc_toupper(check_character(L)));
  return 1;
}

static int lower(lua_State *L) {
  lua_pushinteger(L, utf8proc_tolower(check_character(L)));
  return 1;
}

static int nfc(lua_State *L) {
  size_t size = 0;
  const char *text = luaL_checklstring(L, 1, &size);
  luaL_Buffer out;
  char *room = luaL_buffinitsize(L, &out, RILLE_NFC_GROWTH * size);
  rille_error err;
  if (rille_nfc(text, size, room, &size, &err) != RILLE_OK) {
    return luaL_error(L, "nfc: %s", err.message);
  }
  luaL_pushresultsize(&out, size);
  return 1;
}

int rille_open_unicode(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"category", category}, {"upper", upper}, {"lower", lower}, {"nfc", nfc}, {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
