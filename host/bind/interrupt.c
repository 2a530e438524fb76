/* Stops Lua code from outside. A standing hook would halve Lua's speed, so a signal sets one, on
 * whichever coroutine is running. It raises at every instruction of the user's code, which no pcall
 * outlasts, and spares the library, whose clean-up must run. */
#include "bind/modules.h"
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

/* Ignored by default, so one that comes late does nothing. */
enum { REQUEST_SIGNAL = SIGURG };

typedef struct guard {
  lua_State *volatile running;
  lua_Integer ticket; /* 0 if Ctrl-C interrupts it */
  volatile sig_atomic_t is_requested;
  volatile sig_atomic_t is_forced; /* raises once, even in the library */
  bool has_raised;
} guard;

static _Thread_local guard *volatile innermost;
static pthread_t guarded_thread;
static atomic_llong requested_ticket;
static atomic_bool is_prepared;
static char library_prefix[PATH_MAX + 8];

static int raise_interruption(lua_State *L) {
  innermost->has_raised = true;
  innermost->is_forced = 0;
  lua_pushliteral(L, "interrupted");
  return lua_error(L);
}

static bool is_requested(void) {
  return innermost != NULL && innermost->is_requested;
}

static void on_instruction(lua_State *L, lua_Debug *frame) {
  if (!is_requested()) {
    lua_sethook(L, NULL, 0, 0);
    return;
  }
  lua_getinfo(L, "S", frame);
  if (innermost->is_forced || strncmp(frame->source, library_prefix, strlen(library_prefix)) != 0) {
    raise_interruption(L);
  }
}

static void switch_to(lua_State *L) {
  if (innermost != NULL) {
    innermost->running = L;
  }
  if (is_requested()) {
    lua_sethook(L, on_instruction, LUA_MASKCOUNT, 1);
  }
}

static void on_signal(int number) {
  guard *active = innermost;
  if (active != NULL && (number == SIGINT || active->ticket == requested_ticket)) {
    active->is_forced = number == SIGINT && active->is_requested;
    active->is_requested = 1;
    switch_to(active->running);
  }
}

/* Calls upvalue 1, which runs the coroutine that is upvalue 2 or else the first argument. */
static int call_tracked(lua_State *L) {
  lua_State *coroutine = lua_tothread(L, lua_upvalueindex(2));
  if (coroutine == NULL) {
    luaL_checktype(L, 1, LUA_TTHREAD);
    coroutine = lua_tothread(L, 1);
  }
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_insert(L, 1);
  switch_to(coroutine);
  const int status = lua_pcall(L, lua_gettop(L) - 1, LUA_MULTRET, 0);
  switch_to(L);
  return status == LUA_OK ? lua_gettop(L) : lua_error(L);
}

static int wrap_tracked(lua_State *L) {
  luaL_checktype(L, 1, LUA_TFUNCTION);
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_pushvalue(L, 1);
  lua_call(L, 1, 1);
  if (lua_getupvalue(L, -1, 1) != NULL) {
    lua_pushcclosure(L, call_tracked, 2);
  }
  return 1;
}

static void track(lua_State *L, const char *name, lua_CFunction tracker) {
  lua_getfield(L, -1, name);
  lua_pushcclosure(L, tracker, 1);
  lua_setfield(L, -2, name);
}

/* Lua cannot say which coroutine is running, so the functions that switch must tell. */
static void prepare(lua_State *L) {
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  lua_getfield(L, -1, "rille.home");
  snprintf(library_prefix, sizeof library_prefix, "@%s/lua/", luaL_checkstring(L, -1));
  luaL_getsubtable(L, -2, "coroutine");
  track(L, "resume", call_tracked);
  track(L, "close", call_tracked);
  track(L, "wrap", wrap_tracked);
  guarded_thread = pthread_self();
  is_prepared = true;
}

static int interrupt_guard(lua_State *L) {
  luaL_checktype(L, 1, LUA_TFUNCTION);
  guard active = {.running = L, .ticket = luaL_optinteger(L, 2, 0)};
  if (!is_prepared) {
    prepare(L);
  }
  lua_settop(L, 1);
  const int number = active.ticket != 0 ? REQUEST_SIGNAL : SIGINT;
  struct sigaction action = {.sa_flags = active.ticket != 0 ? SA_RESTART : 0};
  struct sigaction before;
  action.sa_handler = on_signal;
  sigemptyset(&action.sa_mask);
  guard *outer = innermost;
  innermost = &active;
  sigaction(number, &action, &before);
  const int status = lua_pcall(L, 0, 0, 0);
  sigaction(number, &before, NULL);
  innermost = outer;
  switch_to(L);
  if (status != LUA_OK && !active.has_raised) {
    return lua_error(L);
  }
  lua_pushboolean(L, active.has_raised);
  return 1;
}

static int interrupt_check(lua_State *L) {
  return is_requested() ? raise_interruption(L) : 0;
}

static int interrupt_request(lua_State *L) {
  requested_ticket = luaL_checkinteger(L, 1);
  if (is_prepared) {
    pthread_kill(guarded_thread, REQUEST_SIGNAL);
  }
  return 0;
}

int rille_open_interrupt(lua_State *L) {
  static const luaL_Reg functions[] = {{"guard", interrupt_guard},
                                       {"check", interrupt_check},
                                       {"request", interrupt_request},
                                       {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
