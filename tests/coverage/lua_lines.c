/* Marks each line of Lua that runs, in the build of `make coverage`, whose linker sends two of
 * Lua's functions here. A script under ROOT has a file under MARKS with a byte for each line. All
 * processes map the same files, so even one that is killed counts. */
#include <fcntl.h>
#include <lauxlib.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST_LINES = 4096, SLOTS = 1021, LONGEST_NAME = 128 };

typedef struct script {
  char name[LONGEST_NAME];
  unsigned char *marks;
} script;

static unsigned char *map_marks(const char *name) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", MARKS, name);
  const int file = open(path, O_RDWR | O_CLOEXEC);
  void *marks = mmap(NULL, MOST_LINES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  return marks == MAP_FAILED ? NULL : marks;
}

/* The address of Lua's copy of the name serves as its hash. */
static unsigned char *marks_of(const char *name) {
  static _Thread_local script scripts[SLOTS];
  script *slot = &scripts[(uintptr_t)name % SLOTS];
  for (int tries = 0; slot->name[0] != '\0' && tries < SLOTS; tries++) {
    if (strcmp(slot->name, name) == 0) {
      return slot->marks;
    }
    slot = &scripts[(slot - scripts + 1) % SLOTS];
  }
  snprintf(slot->name, sizeof slot->name, "%s", name);
  slot->marks = map_marks(name);
  return slot->marks;
}

static void mark_line(lua_State *L, lua_Debug *frame) {
  static const char prefix[] = "@" ROOT "/";
  lua_getinfo(L, "S", frame);
  if (frame->currentline > 0 && frame->currentline < MOST_LINES &&
      strncmp(frame->source, prefix, sizeof prefix - 1) == 0) {
    unsigned char *marks = marks_of(frame->source + sizeof prefix - 1);
    if (marks != NULL && marks[frame->currentline] == 0) {
      marks[frame->currentline] = 1;
    }
  }
}

lua_State *__real_luaL_newstate(void);
void __real_lua_sethook(lua_State *L, lua_Hook hook, int mask, int count);

/* An interrupt borrows the hook. */
void __wrap_lua_sethook(lua_State *L, lua_Hook hook, int mask, int count) {
  __real_lua_sethook(L, hook != NULL ? hook : mark_line, hook != NULL ? mask : LUA_MASKLINE, count);
}

lua_State *__wrap_luaL_newstate(void) {
  lua_State *L = __real_luaL_newstate();
  if (L != NULL) {
    __wrap_lua_sethook(L, NULL, 0, 0);
  }
  return L;
}
