/* The process: its clock, terminal, memory and signals. */
#include "bind/modules.h"
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

static volatile sig_atomic_t pending_signal;

static int system_now(lua_State *L) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  lua_pushnumber(L, (double)now.tv_sec + ((double)now.tv_nsec * 1e-9));
  return 1;
}

static int system_sleep(lua_State *L) {
  const double seconds = luaL_checknumber(L, 1);
  luaL_argcheck(L, seconds >= 0 && seconds <= 1e9, 1, "seconds must be from 0 to 1e9");
  const time_t whole = (time_t)seconds;
  const struct timespec span = {whole, (long)((seconds - (double)whole) * 1e9)};
  nanosleep(&span, NULL);
  return 0;
}

static int system_is_terminal(lua_State *L) {
  lua_pushboolean(L, isatty((int)luaL_checkinteger(L, 1)));
  return 1;
}

static int system_terminal_width(lua_State *L) {
  struct winsize size = {0};
  const int known = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  lua_pushinteger(L, known ? size.ws_col : 100);
  return 1;
}

static int system_pid(lua_State *L) {
  lua_pushinteger(L, getpid());
  return 1;
}

static int system_peak_memory(lua_State *L) {
  struct rusage usage = {0};
  getrusage(RUSAGE_SELF, &usage);
  lua_pushinteger(L, (lua_Integer)usage.ru_maxrss * 1024);
  return 1;
}

static void note_signal(int number) {
  /* The signal that stops a job also ends its `| tee`, so a closed pipe may be only its echo. */
  if (number != SIGPIPE || pending_signal == 0) {
    pending_signal = number;
  }
}

static void handle(int number, void (*handler)(int), int flags) {
  struct sigaction action = {.sa_flags = SA_RESTART | flags};
  action.sa_handler = handler;
  sigemptyset(&action.sa_mask);
  sigaction(number, &action, NULL);
}

/* With SA_RESETHAND, so that the signal then takes its course. */
static void explain_closed_pipe(int number) {
  static const char message[] = "rille: the reader of the output has closed the pipe\n";
  const ssize_t written = write(STDERR_FILENO, message, sizeof message - 1);
  (void)written;
  raise(number);
}

static int system_catch_signals(lua_State *L) {
  void (*handler)(int) = lua_toboolean(L, 1) ? note_signal : SIG_DFL;
  pending_signal = 0;
  handle(SIGINT, handler, (int)SA_RESETHAND); /* so a second Ctrl-C kills */
  handle(SIGTERM, handler, 0);
  handle(SIGUSR1, handler, 0);
  if (lua_toboolean(L, 1)) {
    handle(SIGPIPE, note_signal, 0);
  } else {
    handle(SIGPIPE, explain_closed_pipe, (int)SA_RESETHAND);
  }
  struct sigaction hangup;
  if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN) { /* not under nohup */
    handle(SIGHUP, handler, 0);
  }
  return 0;
}

static int system_outlive_closed_pipes(lua_State *L) {
  (void)L;
  handle(SIGPIPE, note_signal, 0); /* SIG_IGN would pass to other programs */
  return 0;
}

static int system_pending_signal(lua_State *L) {
  static const char *const names[] = {[SIGINT] = "SIGINT",
                                      [SIGTERM] = "SIGTERM",
                                      [SIGUSR1] = "SIGUSR1",
                                      [SIGPIPE] = "SIGPIPE",
                                      [SIGHUP] = "SIGHUP"};
  lua_pushstring(L, names[pending_signal]); /* nil for none */
  return 1;
}

static int system_prepare_output(lua_State *L) {
  (void)L;
  handle(SIGPIPE, explain_closed_pipe, (int)SA_RESETHAND);
  handle(SIGXFSZ, SIG_IGN, 0);
  /* Or the next file would take a closed stream's number, and messages would land in it. */
  for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++) {
    if (fcntl(stream, F_GETFD) < 0) {
      (void)open("/dev/null", stream == STDERR_FILENO ? O_WRONLY : O_RDONLY);
    }
  }
  return 0;
}

static int system_flush_output(lua_State *L) {
  lua_pushboolean(L, fflush(stdout) == 0 && !ferror(stdout));
  return 1;
}

int rille_open_system(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"now", system_now},
      {"sleep", system_sleep},
      {"is_terminal", system_is_terminal},
      {"terminal_width", system_terminal_width},
      {"pid", system_pid},
      {"peak_memory", system_peak_memory},
      {"catch_signals", system_catch_signals},
      {"outlive_closed_pipes", system_outlive_closed_pipes},
      {"pending_signal", system_pending_signal},
      {"prepare_output", system_prepare_output},
      {"flush_output", system_flush_output},
      {NULL, NULL},
  };
  luaL_newlib(L, functions);
  return 1;
}
