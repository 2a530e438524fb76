/* Line editing, history and completion on the terminal, through libedit. */
#include "bind/modules.h"
#include "io/library.h"
#include <errno.h>
#include <histedit.h>
#include <locale.h>
#include <signal.h>
#include <stdbool.h>

static const char editor_type[] = "rille.Editor";

enum { SELF = 1, PROMPT, COMPLETE };
enum { HISTORY_LINES = 1000 };

static struct {
  EditLine *(*open)(const char *, FILE *, FILE *, FILE *);
  void (*close)(EditLine *);
  int (*set)(EditLine *, int, ...);
  int (*set_wide)(EditLine *, int, ...);
  int (*get)(EditLine *, int, ...);
  int (*source)(EditLine *, const char *);
  void (*resize)(EditLine *);
  const char *(*read)(EditLine *, int *);
  const LineInfo *(*line)(EditLine *);
  int (*insert)(EditLine *, const char *);
  History *(*open_history)(void);
  void (*close_history)(History *);
  int (*history)(History *, HistEvent *, int, ...);
} edit;

static const rille_symbol symbols[] = {
    {"el_init", &edit.open},
    {"el_end", &edit.close},
    {"el_set", &edit.set},
    {"el_wset", &edit.set_wide},
    {"el_get", &edit.get},
    {"el_source", &edit.source},
    {"el_resize", &edit.resize},
    {"el_gets", &edit.read},
    {"el_line", &edit.line},
    {"el_insertstr", &edit.insert},
    {"history_init", &edit.open_history},
    {"history_end", &edit.close_history},
    {"history", &edit.history},
    {NULL, NULL},
};

typedef struct editor {
  EditLine *line;
  History *history;
  locale_t utf8;     /* in force only inside libedit, so that Lua's patterns keep their meaning */
  lua_State *reader; /* while a line is read; its stack has the prompt and the completer */
  struct sigaction outer_handler;
} editor;

static editor *editor_of(EditLine *line) {
  void *self = NULL;
  edit.get(line, EL_CLIENTDATA, &self);
  return self;
}

static const char *give_prompt(EditLine *line) {
  lua_State *L = editor_of(line)->reader;
  return L != NULL ? lua_tostring(L, PROMPT) : "";
}

static int ask_completer(lua_State *L) {
  const LineInfo *typed = lua_touserdata(L, 1);
  lua_pushlstring(L, typed->buffer, (size_t)(typed->cursor - typed->buffer));
  lua_call(L, 1, 2);
  luaL_checkstring(L, 2);
  luaL_checkstring(L, 3);
  return 2;
}

/* No error may jump over libedit. */
static unsigned char complete(EditLine *line, int key) {
  (void)key;
  lua_State *L = editor_of(line)->reader;
  unsigned char result = CC_ERROR;
  lua_pushcfunction(L, ask_completer);
  lua_pushlightuserdata(L, (void *)edit.line(line));
  lua_pushvalue(L, COMPLETE);
  if (lua_pcall(L, 2, 2, 0) == LUA_OK) {
    if (lua_rawlen(L, -1) > 0) {
      fprintf(stderr, "\n%s\n", lua_tostring(L, -1));
      result = CC_REDISPLAY;
    } else if (edit.insert(line, lua_tostring(L, -2)) == 0) {
      result = CC_REFRESH;
    }
  }
  lua_settop(L, COMPLETE);
  return result;
}

static void break_read(int number) {
  (void)number;
}

static void configure(editor *self) {
  HistEvent event;
  edit.history(self->history, &event, H_SETSIZE, HISTORY_LINES);
  edit.history(self->history, &event, H_SETUNIQUE, 1);
  edit.set(self->line, EL_CLIENTDATA, self);
  edit.set(self->line, EL_PROMPT, give_prompt);
  edit.set(self->line, EL_EDITOR, "emacs");
  edit.set(self->line, EL_HIST, edit.history, self->history);
  /* The narrow form leaks its copies of the two texts. */
  edit.set_wide(self->line, EL_ADDFN, L"complete", L"Completes a name", complete);
  static const char *const keys[][2] = {{"^I", "complete"},
                                        {"^R", "em-inc-search-prev"},
                                        {"^W", "ed-delete-prev-word"},
                                        {"\\e[3~", "ed-delete-next-char"},
                                        {"\\e[1~", "ed-move-to-beg"},
                                        {"\\e[4~", "ed-move-to-end"},
                                        {"\\e[1;5C", "em-next-word"},
                                        {"\\e[1;5D", "ed-prev-word"}};
  for (size_t i = 0; i < sizeof keys / sizeof keys[0]; i++) {
    edit.set(self->line, EL_BIND, keys[i][0], keys[i][1], NULL);
  }
  edit.source(self->line, NULL);
}

static int editor_open(lua_State *L) {
  rille_error err;
  if (rille_load_library("libedit.so.2", symbols, "line editing needs", &err) != RILLE_OK) {
    return rille_push_problem(L, &err);
  }
  editor *self = lua_newuserdatauv(L, sizeof *self, 0);
  *self = (editor){.utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0)};
  luaL_setmetatable(L, editor_type);
  locale_t before = uselocale(self->utf8);
  self->history = edit.open_history();
  self->line = self->history != NULL ? edit.open("rille", stdin, stderr, stderr) : NULL;
  if (self->line != NULL) {
    configure(self);
    struct sigaction action = {.sa_flags = 0};
    action.sa_handler = break_read;
    sigemptyset(&action.sa_mask);
    sigaction(SIGINT, &action, &self->outer_handler);
  }
  uselocale(before);
  return self->line != NULL ? 1 : luaL_error(L, "not enough memory");
}

static editor *check_idle(lua_State *L) {
  editor *self = luaL_checkudata(L, SELF, editor_type);
  luaL_argcheck(L, self->line != NULL && self->reader == NULL, SELF, "closed, or in use");
  return self;
}

static int editor_read(lua_State *L) {
  editor *self = check_idle(L);
  luaL_checkstring(L, PROMPT);
  luaL_checktype(L, COMPLETE, LUA_TFUNCTION);
  locale_t before = uselocale(self->utf8);
  edit.resize(self->line);
  self->reader = L;
  int count = 0;
  const char *text = edit.read(self->line, &count);
  const bool is_interrupted = count < 0 && errno == EINTR;
  self->reader = NULL;
  uselocale(before);
  if (is_interrupted) {
    lua_pushboolean(L, 0);
  } else {
    lua_pushstring(L, text);
  }
  return 1;
}

static int editor_remember(lua_State *L) {
  const editor *self = check_idle(L);
  HistEvent event;
  edit.history(self->history, &event, H_ENTER, luaL_checkstring(L, 2));
  return 0;
}

static int editor_close(lua_State *L) {
  editor *self = luaL_checkudata(L, SELF, editor_type);
  if (self->reader != NULL) {
    return 0;
  }
  if (self->line != NULL) {
    edit.close(self->line);
    sigaction(SIGINT, &self->outer_handler, NULL);
  }
  if (self->history != NULL) {
    edit.close_history(self->history);
  }
  if (self->utf8 != (locale_t)0) {
    freelocale(self->utf8);
  }
  *self = (editor){.line = NULL};
  return 0;
}

int rille_open_editor(lua_State *L) {
  static const luaL_Reg methods[] = {{"read", editor_read},
                                     {"remember", editor_remember},
                                     {"__close", editor_close},
                                     {"__gc", editor_close},
                                     {NULL, NULL}};
  static const luaL_Reg functions[] = {{"open", editor_open}, {NULL, NULL}};
  rille_define_type(L, editor_type, methods);
  luaL_newlib(L, functions);
  return 1;
}
