/* Files and folders that only their owner can use. Each call fails as `io.open` does. */
#include "bind/modules.h"
#include "core/platform.h"
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static int private_make_folder(lua_State *L) {
  const char *prefix = rille_check_path(L, 1);
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%sXXXXXX", prefix);
  if (mkdtemp(path) == NULL) {
    return luaL_fileresult(L, 0, prefix);
  }
  lua_pushstring(L, path);
  return 1;
}

static int private_make_file(lua_State *L) {
  const char *path = rille_check_path(L, 1);
  size_t size = 0;
  const char *text = luaL_checklstring(L, 2, &size);
  const int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (file < 0) {
    return luaL_fileresult(L, 0, path);
  }
  errno = ENOSPC; /* a short write sets none */
  const int is_whole = write(file, text, size) == (ssize_t)size;
  if (close(file) == 0 && is_whole) {
    return luaL_fileresult(L, 1, path);
  }
  const int cause = errno;
  unlink(path);
  errno = cause;
  return luaL_fileresult(L, 0, path);
}

static int private_open_unlinked(lua_State *L) {
  const char *folder = rille_check_path(L, 1);
  luaL_Stream *opened = rille_push_file(L);
  const int file = rille_unlinked_file(folder);
  FILE *stream = file < 0 ? NULL : fdopen(file, "r+b");
  if (stream == NULL) {
    const int results = luaL_fileresult(L, 0, folder);
    if (file >= 0) {
      close(file);
    }
    return results;
  }
  rille_own_file(opened, stream);
  return 1;
}

static int private_is_private(lua_State *L) {
  const char *path = rille_check_path(L, 1);
  struct stat status;
  if (stat(path, &status) != 0) {
    return luaL_fileresult(L, 0, path);
  }
  lua_pushboolean(L, status.st_uid == geteuid() && (status.st_mode & (S_IRWXG | S_IRWXO)) == 0);
  return 1;
}

int rille_open_private(lua_State *L) {
  static const luaL_Reg functions[] = {{"make_folder", private_make_folder},
                                       {"make_file", private_make_file},
                                       {"open_unlinked", private_open_unlinked},
                                       {"is_private", private_is_private},
                                       {NULL, NULL}};
  luaL_newlib(L, functions);
  return 1;
}
