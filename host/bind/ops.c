/* Every op as a Lua function, made from its declared parameters. */
#include "bind/handle.h"
#include "tensor/op.h"

enum { MOST_RESULTS = 4 };

static const char *type_wanted(const rille_parameter *parameter) {
  static const char *const plain[] = {[RILLE_NUMBER] = "a number", [RILLE_INTEGER] = "an integer"};
  return parameter->kind >= RILLE_ANY ? "a tensor" : plain[parameter->kind];
}

/* Allocates nothing unless it raises, so no finaliser can free what it has already read. */
static const rille_device *read_inputs(lua_State *L, const rille_op *op, int given,
                                       rille_arguments *arguments) {
  const rille_device *device = NULL;
  *arguments = (rille_arguments){0};
  int index = 1;
  for (const rille_parameter *each = op->parameters;
       each->kind != RILLE_END && each->kind != RILLE_RESULT; each++, index++) {
    void *slot = rille_argument(arguments, each);
    const int type = index <= given ? lua_type(L, index) : LUA_TNIL;
    int fits = 0;
    if (each->kind == RILLE_BOOLEAN) {
      *(int64_t *)slot = type != LUA_TNIL && lua_toboolean(L, index);
      fits = 1;
    } else if (each->kind == RILLE_NUMBER && type == LUA_TNUMBER) {
      *(double *)slot = lua_tonumberx(L, index, &fits);
    } else if (each->kind == RILLE_INTEGER && type == LUA_TNUMBER) {
      *(int64_t *)slot = lua_tointegerx(L, index, &fits);
    } else if (each->kind >= RILLE_ANY && type == LUA_TUSERDATA) {
      *(rille_tensor *)slot = *rille_check_tensor(L, index);
      device = ((rille_tensor *)slot)->storage->device;
      fits = 1;
    }
    if (!fits && !(type == LUA_TNIL && (each->flags & RILLE_OPTIONAL) != 0)) {
      lua_pushfstring(L, "%s: %s must be %s, not %s", op->name, each->name, type_wanted(each),
                      type == LUA_TNUMBER ? lua_tostring(L, index) : lua_typename(L, type));
      lua_error(L);
    }
  }
  return device;
}

static int call_op(lua_State *L) {
  const rille_op *op = lua_touserdata(L, lua_upvalueindex(1));
  const int given = lua_gettop(L);
  rille_arguments arguments;
  rille_recall(L, 1, given);
  rille_collect_if_due(L, read_inputs(L, op, given, &arguments));
  const rille_parameter *results[MOST_RESULTS];
  rille_handle *handles[MOST_RESULTS];
  int count = 0;
  for (const rille_parameter *each = op->parameters; each->kind != RILLE_END; each++) {
    if (each->kind == RILLE_RESULT) {
      results[count] = each;
      handles[count++] = rille_push_handle(L);
    }
  }
  rille_error err;
  rille_status status = RILLE_OK;
  int tries = 0;
  do {
    read_inputs(L, op, given, &arguments); /* afresh, since finalisers may have run */
    status = rille_op_run(op, &arguments, &err);
  } while (rille_collect_to_retry(L, status, &tries));
  rille_check_status(L, op->name, status, &err);
  for (int i = 0; i < count; i++) {
    handles[i]->tensor = *(rille_tensor *)rille_argument(&arguments, results[i]);
  }
  return count;
}

/* "x, weight, bias? -> y" */
static void push_signature(lua_State *L, const rille_op *op) {
  luaL_Buffer text;
  luaL_buffinit(L, &text);
  for (const rille_parameter *each = op->parameters; each->kind != RILLE_END; each++) {
    if (each > op->parameters) {
      luaL_addstring(&text,
                     each->kind == RILLE_RESULT && each[-1].kind != RILLE_RESULT ? " -> " : ", ");
    }
    luaL_addstring(&text, each->name);
    luaL_addstring(&text, (each->flags & RILLE_OPTIONAL) != 0 ? "?" : "");
  }
  luaL_pushresult(&text);
}

static void append_ops(lua_State *L, const rille_op *ops) {
  for (const rille_op *op = ops; op->name != NULL; op++) {
    lua_createtable(L, 0, 3);
    lua_pushstring(L, op->name);
    lua_setfield(L, -2, "name");
    push_signature(L, op);
    lua_setfield(L, -2, "signature");
    lua_pushlightuserdata(L, (void *)op);
    lua_pushcclosure(L, call_op, 1);
    lua_setfield(L, -2, "run");
    lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
  }
}

int rille_open_ops(lua_State *L) {
  lua_newtable(L);
  append_ops(L, rille_general_ops);
  append_ops(L, rille_product_ops);
  append_ops(L, rille_layer_ops);
  append_ops(L, rille_attention_ops);
  append_ops(L, rille_recurrent_ops);
  return 1;
}
