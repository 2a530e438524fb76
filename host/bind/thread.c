/* A thread with a Lua state of its own. It shares no Lua value with any other. */
#include "bind/modules.h"
#include "bind/state.h"
#include "core/threads.h"
#include <stdbool.h>
#include <string.h>

static const char thread_type[] = "rille.Thread";

enum { HOME = 1, MODULE, ARGUMENT };

typedef struct thread {
  pthread_t id;
  bool is_running;
  const char *texts[ARGUMENT + 1]; /* kept alive as the user values */
} thread;

static void *run_thread(void *context) {
  const thread *self = context;
  char *arguments[] = {"rille", (char *)self->texts[ARGUMENT]};
  rille_run_main(self->texts[HOME], self->texts[MODULE], 2, arguments);
  return NULL;
}

static int thread_start(lua_State *L) {
  lua_settop(L, ARGUMENT);
  thread *self = lua_newuserdatauv(L, sizeof *self, ARGUMENT);
  self->is_running = false;
  luaL_setmetatable(L, thread_type);
  for (int index = HOME; index <= ARGUMENT; index++) {
    self->texts[index] = luaL_checkstring(L, index);
    lua_pushvalue(L, index);
    lua_setiuservalue(L, -2, index);
  }
  const int cause = rille_start_quiet_thread(&self->id, run_thread, self);
  if (cause != 0) {
    return luaL_error(L, "cannot start a thread: %s", strerror(cause));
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

int rille_open_thread(lua_State *L) {
  static const luaL_Reg methods[] = {{"join", thread_join}, {"__gc", thread_join}, {NULL, NULL}};
  static const luaL_Reg functions[] = {{"start", thread_start}, {NULL, NULL}};
  rille_define_type(L, thread_type, methods);
  luaL_newlib(L, functions);
  return 1;
}
