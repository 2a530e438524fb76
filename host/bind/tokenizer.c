/* rille.host.tokenizer: the BPE model of a tokenizer.json. The other stages are Lua. */
#include "bind/modules.h"
#include "text/bpe.h"
#include "text/json.h"
#include <string.h>

static const char BPE[] = "rille.Bpe";

typedef struct bpe_owner {
  rille_bpe bpe;
  json_t *document; /* held only while loading */
} bpe_owner;

static rille_bpe *check_bpe(lua_State *L) {
  bpe_owner *owner = luaL_checkudata(L, 1, BPE);
  luaL_argcheck(L, owner->bpe.vocabulary.size > 0, 1, "the vocabulary has been freed");
  return &owner->bpe;
}

static int free_bpe(lua_State *L) {
  bpe_owner *owner = luaL_checkudata(L, 1, BPE);
  rille_bpe_free(&owner->bpe);
  json_decref(owner->document);
  owner->document = NULL;
  return 0;
}

static rille_status load_model(rille_bpe *bpe, json_t *model, rille_error *err) {
  const char *type = json_string_value(json_object_get(model, "type"));
  if (type != NULL && strcmp(type, "BPE") != 0) {
    return RILLE_FAIL(err, RILLE_ERR_UNSUPPORTED, "the model %.40s is not supported, only BPE",
                      type);
  }
  RILLE_TRY(rille_vocabulary_load(&bpe->vocabulary, json_object_get(model, "vocab"),
                                  json_object_get(model, "merges"), err));
  bpe->ignore_merges = json_is_true(json_object_get(model, "ignore_merges"));
  json_object_del(model, "vocab");
  json_object_del(model, "merges");
  return RILLE_OK;
}

static int load(lua_State *L) {
  size_t size = 0;
  const char *text = luaL_checklstring(L, 1, &size);
  bpe_owner *owner = lua_newuserdatauv(L, sizeof *owner, 0);
  *owner = (bpe_owner){0};
  luaL_setmetatable(L, BPE);
  rille_error err;
  if (rille_json_parse(text, size, &owner->document, &err) != RILLE_OK ||
      load_model(&owner->bpe, json_object_get(owner->document, "model"), &err) != RILLE_OK) {
    return rille_push_problem(L, &err);
  }
  luaL_Buffer rest;
  size = json_dumpb(owner->document, NULL, 0, JSON_COMPACT);
  char *room = luaL_buffinitsize(L, &rest, size);
  if (size == 0 || json_dumpb(owner->document, room, size, JSON_COMPACT) != size) {
    return luaL_error(L, "out of memory");
  }
  json_decref(owner->document);
  owner->document = NULL;
  luaL_pushresultsize(&rest, size);
  return 2;
}

static int add_split(lua_State *L) {
  size_t size = 0;
  const char *pattern = luaL_checklstring(L, 2, &size);
  static const char *const sides[] = {"alone", "previous", "next", NULL};
  const rille_joining joining = (rille_joining)luaL_checkoption(L, 4, "alone", sides);
  rille_error err;
  if (rille_bpe_add_split(check_bpe(L), pattern, size, lua_toboolean(L, 3), joining, &err) !=
      RILLE_OK) {
    return rille_push_problem(L, &err);
  }
  lua_pushboolean(L, true);
  return 1;
}

static int use_characters(lua_State *L) {
  rille_bpe *bpe = check_bpe(L);
  const lua_Integer unknown = luaL_optinteger(L, 3, RILLE_NO_TOKEN);
  luaL_argcheck(L, unknown >= RILLE_NO_TOKEN && unknown < bpe->vocabulary.size, 3, "no such token");
  rille_bpe_use_characters(bpe, lua_toboolean(L, 2), (int32_t)unknown, lua_toboolean(L, 4));
  return 0;
}

static int encode(lua_State *L) {
  size_t size = 0;
  const char *text = luaL_checklstring(L, 2, &size);
  luaL_argcheck(L, size <= RILLE_MAX_TEXT_BYTES, 2, "text is too long");
  luaL_checktype(L, 3, LUA_TTABLE);
  int32_t *ids = lua_newuserdatauv(L, size * sizeof *ids, 0);
  size_t count = 0;
  rille_error err;
  if (rille_bpe_encode(check_bpe(L), text, size, ids, &count, &err) != RILLE_OK) {
    return rille_push_problem(L, &err);
  }
  const lua_Unsigned first = lua_rawlen(L, 3) + 1;
  for (size_t i = 0; i < count; i++) {
    lua_pushinteger(L, ids[i]);
    lua_rawseti(L, 3, (lua_Integer)(first + i));
  }
  lua_pushboolean(L, true);
  return 1;
}

static int id_of(lua_State *L) {
  size_t size = 0;
  const char *spelling = luaL_checklstring(L, 2, &size);
  const int32_t id = rille_vocabulary_id(&check_bpe(L)->vocabulary, spelling, size);
  if (id == RILLE_NO_TOKEN) {
    lua_pushnil(L);
  } else {
    lua_pushinteger(L, id);
  }
  return 1;
}

static int spelling_of(lua_State *L) {
  const rille_vocabulary *vocabulary = &check_bpe(L)->vocabulary;
  const lua_Integer id = luaL_checkinteger(L, 2);
  if (id < 0 || id >= vocabulary->size || vocabulary->tokens[id].spelling == NULL) {
    lua_pushnil(L);
  } else {
    lua_pushlstring(L, vocabulary->tokens[id].spelling, vocabulary->tokens[id].size);
  }
  return 1;
}

static int size_of(lua_State *L) {
  lua_pushinteger(L, check_bpe(L)->vocabulary.size);
  return 1;
}

static int convert(lua_State *L, size_t (*conversion)(const char *, size_t, char *)) {
  size_t size = 0;
  const char *text = luaL_checklstring(L, 1, &size);
  luaL_Buffer out;
  luaL_pushresultsize(&out, conversion(text, size, luaL_buffinitsize(L, &out, 2 * size)));
  return 1;
}

static int spell(lua_State *L) {
  return convert(L, rille_spell);
}

static int unspell(lua_State *L) {
  return convert(L, rille_unspell);
}

int rille_open_tokenizer(lua_State *L) {
  static const luaL_Reg methods[] = {
      {"add_split", add_split},  {"encode", encode}, {"id", id_of},
      {"spelling", spelling_of}, {"size", size_of},  {"use_characters", use_characters},
      {"__gc", free_bpe},        {NULL, NULL}};
  rille_define_type(L, BPE, methods);
  static const luaL_Reg functions[] = {
      {"load", load}, {"spell", spell}, {"unspell", unspell}, {NULL, NULL}};
  luaL_newlib(L, functions);
  lua_pushinteger(L, RILLE_MAX_TEXT_BYTES);
  lua_setfield(L, -2, "max_text_bytes");
  return 1;
}
