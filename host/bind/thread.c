/* A thread with a Lua state of its own. It shares no Lua value with any other. */
#include "bind/modules.h"
#include "bind/state.h"
#include "core/threads.h"
#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

static const char thread_type[] = "rille.Thread";

enum { HOME = 1, MODULE, ARGUMENT };

typedef struct thread {
  pthread_t id;
  bool is_running;
  atomic_bool has_ended;
  const char *texts[ARGUMENT + 1]; /* kept alive as the user values */
} thread;

static void *run_thread(void *context) {
  thread *self = context;
  char *arguments[] = {"rille", (char *)self->texts[ARGUMENT]};
  rille_run_main(self->texts[HOME], self->texts[MODULE], 2, arguments);
  self->has_ended = true;
  return NULL;
}

static int thread_start(lua_State *L) {
  lua_settop(L, ARGUMENT);
  thread *self = lua_newuserdatauv(L, sizeof *self, ARGUMENT);
  self->is_running = false;
  atomic_init(&self->has_ended, false);
  luaL_setmetatable(L, thread_type);
  for (int index = HOME; index <= ARGUMENT; index++) {
    self->texts[index] = luaL_checkstring(L, index);
    lua_pushvalue(L, index);
    lua_setiuservalue(L, -2, index);
  }
  const int cause = rille_start_quiet_thread(&self->id, run_thread, self);
  if (cause != 0) {
    return luaL_error(L, "cannot start a thread: %s",
                      cause == EAGAIN ? "too many, or out of memory" : strerror(cause));
  }
  self->is_running = true;
  return 1;
}

static int thread_join(lua_State *L) {
  thread *self = luaL_checkudata(L, 1, thread_type);
  if (self->is_running) {
    self->is_running = false;
    pthread_join(self->id, NULL);
  }
  return 0;
}

static int thread_has_ended(lua_State *L) {
  const thread *self = luaL_checkudata(L, 1, thread_type);
  lua_pushboolean(L, self->has_ended);
  return 1;
}

int rille_open_thread(lua_State *L) {
  static const luaL_Reg methods[] = {
      {"join", thread_join}, {"has_ended", thread_has_ended}, {"__gc", thread_join}, {NULL, NULL}};
  static const luaL_Reg functions[] = {{"start", thread_start}, {NULL, NULL}};
  rille_define_type(L, thread_type, methods);
  luaL_newlib(L, functions);
  return 1;
}
