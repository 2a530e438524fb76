/* Other programs, and the pipes to them. Buffers, limits and deadlines are rille.process's. */
#include "bind/modules.h"
#include "core/platform.h"
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static const char child_type[] = "rille.Child";

enum { STREAMS = 3 };
enum { MODE_PIPE, MODE_INHERIT, MODE_NULL, MODE_STDOUT };

typedef struct child {
  pid_t pid; /* 0 once reaped, when the number may be another's */
  bool has_group;
  int ends[STREAMS]; /* our ends of its pipes, or -1 */
} child;

typedef struct launch {
  char **arguments, **environment;
  const char *folder;
  int modes[STREAMS], ends[STREAMS];
  bool has_group;
  int orphan_signal;
  pid_t parent;
  volatile int error; /* set by the child, which shares our memory until it executes */
  const char *volatile culprit;
} launch;

static int check_signal(lua_State *L, int index) {
  static const char *const names[] = {"KILL", "TERM", "INT", "HUP", "USR1", "STOP", "CONT", NULL};
  static const int numbers[] = {SIGKILL, SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGSTOP, SIGCONT};
  return numbers[luaL_checkoption(L, index, NULL, names)];
}

/* Pushes a NULL-ended array of the strings in the list at `index`, which keeps them alive. */
static char **push_strings(lua_State *L, int index) {
  luaL_checktype(L, index, LUA_TTABLE);
  const size_t count = lua_rawlen(L, index);
  luaL_argcheck(L, count < INT_MAX, index, "too many strings");
  char **strings = lua_newuserdatauv(L, (count + 1) * sizeof *strings, 0);
  for (size_t i = 0; i < count; i++) {
    size_t length = 0;
    luaL_argexpected(L, lua_rawgeti(L, index, (lua_Integer)i + 1) == LUA_TSTRING, index, "strings");
    strings[i] = (char *)lua_tolstring(L, -1, &length);
    luaL_argcheck(L, strlen(strings[i]) == length, index, "a string holds a zero byte");
    lua_pop(L, 1);
  }
  strings[count] = NULL;
  return strings;
}

static void close_end(int *end) {
  if (*end >= 0) {
    close(*end);
    *end = -1;
  }
}

static void reset_signals(void) {
  struct sigaction standard = {0};
  standard.sa_handler = SIG_DFL;
  for (int number = 1; number < NSIG; number++) {
    sigaction(number, &standard, NULL);
  }
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, NULL);
}

/* Runs in the child, so it may neither allocate nor return. */
static _Noreturn void become(launch *plan) {
  if (plan->has_group) {
    setsid();
  }
  rille_signal_when_orphaned(plan->orphan_signal);
  for (int i = 0; i < STREAMS; i++) {
    if (plan->modes[i] != MODE_INHERIT) {
      dup2(plan->modes[i] == MODE_STDOUT ? STDOUT_FILENO : plan->ends[i], i);
    }
  }
  closefrom(STREAMS);
  reset_signals();
  plan->culprit = plan->folder;
  if (getppid() == plan->parent && (plan->folder == NULL || chdir(plan->folder) == 0)) {
    plan->culprit = NULL;
    execvpe(plan->arguments[0], plan->arguments, plan->environment);
  }
  plan->error = errno;
  _exit(127);
}

static bool open_streams(launch *plan, child *self) {
  for (int i = 0; i < STREAMS; i++) {
    int pair[2];
    if (plan->modes[i] == MODE_PIPE) {
      if (pipe2(pair, O_CLOEXEC) != 0) {
        return false;
      }
      plan->ends[i] = pair[i != STDIN_FILENO];
      self->ends[i] = pair[i == STDIN_FILENO];
      fcntl(self->ends[i], F_SETFL, O_NONBLOCK);
    } else if (plan->modes[i] == MODE_NULL) {
      plan->ends[i] = open("/dev/null", O_RDWR | O_CLOEXEC);
      if (plan->ends[i] < 0) {
        return false;
      }
    }
  }
  return true;
}

/* fork would copy a trainer's page tables, and posix_spawn cannot tie the child's life to ours. */
static pid_t start(launch *plan) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const pid_t pid = vfork(); /* NOLINT(clang-analyzer-security.insecureAPI.vfork) */
  if (pid == 0) {
    become(plan); /* NOLINT(clang-analyzer-unix.Vfork) */
  } else if (pid < 0) {
    plan->error = errno;
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return pid < 0 ? 0 : pid;
}

static void send_signal(const child *self, int number) {
  if (self->pid > 0) {
    kill(self->has_group ? -self->pid : self->pid, number);
  }
}

/* The group is killed while its leader is unreaped, so its number is still ours. */
static void reap(child *self) {
  send_signal(self, SIGKILL);
  while (self->pid > 0 && waitpid(self->pid, NULL, 0) < 0 && errno == EINTR) {
  }
  self->pid = 0;
}

static int child_close(lua_State *L) {
  child *self = luaL_checkudata(L, 1, child_type);
  reap(self);
  for (int i = 0; i < STREAMS; i++) {
    close_end(&self->ends[i]);
  }
  return 0;
}

static int process_spawn(lua_State *L) {
  static const char *const modes[] = {"pipe", "inherit", "null", "stdout", NULL};
  launch plan = {.ends = {-1, -1, -1}, .parent = getpid()};
  plan.folder = luaL_opt(L, rille_check_path, 3, NULL);
  for (int i = 0; i < STREAMS; i++) {
    plan.modes[i] = luaL_checkoption(L, 4 + i, NULL, modes);
  }
  plan.has_group = lua_toboolean(L, 7);
  plan.orphan_signal = check_signal(L, 8);
  plan.arguments = push_strings(L, 1);
  plan.environment = push_strings(L, 2);
  if (plan.arguments[0] == NULL) {
    return luaL_argerror(L, 1, "no program is named");
  }
  child *self = lua_newuserdatauv(L, sizeof *self, 0);
  *self = (child){.has_group = plan.has_group, .ends = {-1, -1, -1}};
  luaL_setmetatable(L, child_type);
  fflush(stdout);
  if (open_streams(&plan, self)) {
    self->pid = start(&plan);
  } else {
    plan.error = errno;
  }
  for (int i = 0; i < STREAMS; i++) {
    close_end(&plan.ends[i]);
    if (plan.error != 0) {
      close_end(&self->ends[i]);
    }
  }
  if (plan.error != 0) {
    reap(self);
    errno = plan.error;
    return luaL_fileresult(L, 0, plan.culprit);
  }
  lua_pushinteger(L, self->pid);
  return 2;
}

static int child_read(lua_State *L) {
  child *self = luaL_checkudata(L, 1, child_type);
  int *end = &self->ends[luaL_checkinteger(L, 2) == 1 ? 1 : 2];
  char bytes[1 << 16];
  const ssize_t count = *end < 0 ? 0 : read(*end, bytes, sizeof bytes);
  if (count > 0) {
    lua_pushlstring(L, bytes, (size_t)count);
    return 1;
  }
  if (count == 0 || (errno != EAGAIN && errno != EINTR)) {
    close_end(end);
  }
  return 0;
}

static int child_write(lua_State *L) {
  child *self = luaL_checkudata(L, 1, child_type);
  size_t size = 0;
  const char *text = luaL_checklstring(L, 2, &size);
  const size_t skipped = (size_t)luaL_checkinteger(L, 3);
  luaL_argcheck(L, skipped <= size, 3, "past the end");
  /* A reader that has left must not end this process, nor look like a closed `| head`. */
  sigset_t broken_pipe;
  sigset_t before;
  sigemptyset(&broken_pipe);
  sigaddset(&broken_pipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
  const ssize_t count = write(self->ends[0], text + skipped, size - skipped);
  const bool is_closed = count < 0 && errno != EAGAIN && errno != EINTR;
  if (is_closed) {
    sigtimedwait(&broken_pipe, NULL, &(struct timespec){0});
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  lua_pushinteger(L, count < 0 ? 0 : count);
  return is_closed ? 0 : 1;
}

static int child_close_input(lua_State *L) {
  close_end(&((child *)luaL_checkudata(L, 1, child_type))->ends[0]);
  return 0;
}

static int child_signal(lua_State *L) {
  send_signal(luaL_checkudata(L, 1, child_type), check_signal(L, 2));
  return 0;
}

static int child_status(lua_State *L) {
  child *self = luaL_checkudata(L, 1, child_type);
  siginfo_t info = {0};
  if (self->pid == 0 || waitid(P_PID, (id_t)self->pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0) {
    self->pid = 0;
    return luaL_error(L, "the process was already waited for");
  }
  if (info.si_pid == 0) {
    return 0;
  }
  reap(self);
  lua_pushinteger(L, info.si_status);
  lua_pushboolean(L, info.si_code != CLD_EXITED);
  return 2;
}

static int process_wait(lua_State *L) {
  luaL_checktype(L, 1, LUA_TTABLE);
  luaL_checktype(L, 2, LUA_TTABLE);
  const double seconds = luaL_checknumber(L, 3);
  luaL_argcheck(L, seconds >= 0 && seconds <= 1e6, 3, "seconds must be from 0 to 1e6");
  const size_t count = lua_rawlen(L, 1);
  luaL_argcheck(L, count < INT_MAX, 1, "too many processes");
  struct pollfd *watched = lua_newuserdatauv(L, count * STREAMS * sizeof *watched, 0);
  nfds_t used = 0;
  for (size_t i = 1; i <= count; i++) {
    lua_rawgeti(L, 1, (lua_Integer)i);
    lua_rawgeti(L, 2, (lua_Integer)i);
    const child *self = luaL_checkudata(L, -2, child_type);
    for (int stream = lua_toboolean(L, -1) ? 0 : 1; stream < STREAMS; stream++) {
      if (self->ends[stream] >= 0) {
        watched[used++] = (struct pollfd){self->ends[stream], stream == 0 ? POLLOUT : POLLIN, 0};
      }
    }
    lua_pop(L, 2);
  }
  lua_pushboolean(L, poll(watched, used, (int)(seconds * 1000) + (seconds > 0)) > 0);
  return 1;
}

static int process_exec(lua_State *L) {
  luaL_checktype(L, 2, LUA_TTABLE);
  char **arguments = push_strings(L, 1);
  char **environment = push_strings(L, 2);
  if (arguments[0] == NULL) {
    return luaL_argerror(L, 1, "no program is named");
  }
  fflush(NULL);
  execvpe(arguments[0], arguments, environment);
  return luaL_fileresult(L, 0, NULL);
}

static int process_environment(lua_State *L) {
  lua_newtable(L);
  for (int i = 0; environ != NULL && environ[i] != NULL; i++) {
    lua_pushstring(L, environ[i]);
    lua_rawseti(L, -2, i + 1);
  }
  return 1;
}

static int process_is_program(lua_State *L) {
  lua_pushboolean(L, access(rille_check_path(L, 1), X_OK) == 0);
  return 1;
}

static int process_executable(lua_State *L) {
  char path[PATH_MAX];
  if (!rille_executable_path(path)) {
    return luaL_fileresult(L, 0, NULL);
  }
  lua_pushstring(L, path);
  return 1;
}

static int process_processors(lua_State *L) {
  lua_pushinteger(L, rille_usable_processors());
  return 1;
}

int rille_open_process(lua_State *L) {
  static const luaL_Reg methods[] = {
      {"read", child_read},
      {"write", child_write},
      {"close_input", child_close_input},
      {"signal", child_signal},
      {"status", child_status},
      {"close", child_close},
      {"__gc", child_close},
      {NULL, NULL},
  };
  static const luaL_Reg functions[] = {
      {"spawn", process_spawn},
      {"wait", process_wait},
      {"exec", process_exec},
      {"environment", process_environment},
      {"is_program", process_is_program},
      {"executable", process_executable},
      {"processors", process_processors},
      {NULL, NULL},
  };
  rille_define_type(L, child_type, methods);
  luaL_newlib(L, functions);
  return 1;
}
