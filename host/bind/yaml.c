/* libyaml's events, one at a time. rille.yaml builds values from them. */
#include "bind/modules.h"
#include <stdbool.h>
#include <yaml.h>

static const char reader_type[] = "rille.YamlReader";

typedef struct reader {
  yaml_parser_t parser;
  yaml_event_t event; /* owned here, since pushing its strings may raise */
  bool is_open;
  bool is_busy; /* so that a finaliser cannot replace the event while it is described */
} reader;

static int close_reader(lua_State *L) {
  reader *closed = luaL_checkudata(L, 1, reader_type);
  if (closed->is_open) {
    closed->is_open = false;
    yaml_event_delete(&closed->event);
    yaml_parser_delete(&closed->parser);
  }
  return 0;
}

static void set_text(lua_State *L, const char *key, const void *text) {
  lua_pushstring(L, text);
  lua_setfield(L, -2, key);
}

static void set_count(lua_State *L, const char *key, size_t from_zero) {
  lua_pushinteger(L, (lua_Integer)from_zero + 1);
  lua_setfield(L, -2, key);
}

static void set_node(lua_State *L, const char *kind, const void *anchor, const void *tag) {
  set_text(L, "kind", kind);
  set_text(L, "anchor", anchor);
  set_text(L, "tag", tag);
}

static void describe_problem(lua_State *L, const yaml_parser_t *parser) {
  set_text(L, "kind", "problem");
  set_text(L, "text", parser->problem != NULL ? parser->problem : "out of memory");
  if (parser->error == YAML_READER_ERROR) {
    set_count(L, "position", parser->problem_offset);
    return;
  }
  set_count(L, "line", parser->problem_mark.line);
  set_text(L, "context", parser->context);
  set_count(L, "context_line", parser->context_mark.line);
}

static void describe_event(lua_State *L, const yaml_event_t *event) {
  set_count(L, "line", event->start_mark.line);
  switch (event->type) {
  case YAML_SCALAR_EVENT:
    set_node(L, "scalar", event->data.scalar.anchor, event->data.scalar.tag);
    lua_pushlstring(L, (const char *)event->data.scalar.value, event->data.scalar.length);
    lua_setfield(L, -2, "text");
    lua_pushboolean(L, event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE);
    lua_setfield(L, -2, "is_plain");
    break;
  case YAML_SEQUENCE_START_EVENT:
    set_node(L, "list", event->data.sequence_start.anchor, event->data.sequence_start.tag);
    break;
  case YAML_MAPPING_START_EVENT:
    set_node(L, "map", event->data.mapping_start.anchor, event->data.mapping_start.tag);
    break;
  case YAML_ALIAS_EVENT:
    set_node(L, "alias", event->data.alias.anchor, NULL);
    break;
  case YAML_STREAM_START_EVENT:
  case YAML_DOCUMENT_START_EVENT:
    set_text(L, "kind", "start");
    break;
  default:
    set_text(L, "kind", "end");
  }
}

static int next_event(lua_State *L) {
  reader *from = luaL_checkudata(L, lua_upvalueindex(1), reader_type);
  lua_newtable(L);
  luaL_argcheck(L, from->is_open && !from->is_busy, 1, "the reader is closed, or in use");
  from->is_busy = true;
  yaml_event_delete(&from->event);
  if (yaml_parser_parse(&from->parser, &from->event)) {
    describe_event(L, &from->event);
  } else {
    describe_problem(L, &from->parser);
  }
  from->is_busy = false;
  return 1;
}

static int yaml_events(lua_State *L) {
  size_t length = 0;
  const char *text = luaL_checklstring(L, 1, &length);
  reader *made = lua_newuserdatauv(L, sizeof *made, 1);
  *made = (reader){.is_open = false};
  luaL_setmetatable(L, reader_type);
  lua_pushvalue(L, 1); /* the parser borrows the text */
  lua_setiuservalue(L, -2, 1);
  if (!yaml_parser_initialize(&made->parser)) {
    return luaL_error(L, "out of memory");
  }
  made->is_open = true;
  yaml_parser_set_input_string(&made->parser, (const unsigned char *)text, length);
  lua_pushcclosure(L, next_event, 1);
  return 1;
}

int rille_open_yaml(lua_State *L) {
  static const luaL_Reg functions[] = {{"events", yaml_events}, {NULL, NULL}};
  rille_define_type(L, reader_type, (const luaL_Reg[]){{"__gc", close_reader}, {NULL, NULL}});
  luaL_newlib(L, functions);
  return 1;
}
