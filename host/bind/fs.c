/* The file system calls that Lua lacks. Each fails as `io.open` does: nil, message, errno. */
#include "bind/modules.h"
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static const char listing_type[] = "rille.Listing";

static int fs_stat(lua_State *L) {
  const char *path = rille_check_path(L, 1);
  struct stat status;
  if ((lua_toboolean(L, 2) ? lstat(path, &status) : stat(path, &status)) != 0) {
    return luaL_fileresult(L, 0, path);
  }
  lua_createtable(L, 0, 4);
  lua_pushboolean(L, S_ISREG(status.st_mode));
  lua_setfield(L, -2, "is_file");
  lua_pushboolean(L, S_ISDIR(status.st_mode));
  lua_setfield(L, -2, "is_folder");
  lua_pushinteger(L, status.st_size);
  lua_setfield(L, -2, "size");
  lua_pushnumber(L, (double)status.st_mtim.tv_sec + ((double)status.st_mtim.tv_nsec * 1e-9));
  lua_setfield(L, -2, "modified");
  return 1;
}

static int close_listing(lua_State *L) {
  DIR **listing = (DIR **)luaL_checkudata(L, 1, listing_type);
  if (*listing != NULL) {
    closedir(*listing);
    *listing = NULL;
  }
  return 0;
}

static int fs_list(lua_State *L) {
  const char *path = rille_check_path(L, 1);
  DIR **listing = (DIR **)lua_newuserdatauv(L, sizeof(DIR *), 0);
  *listing = NULL;
  luaL_setmetatable(L, listing_type);
  lua_toclose(L, -1);
  *listing = opendir(path);
  if (*listing == NULL) {
    return luaL_fileresult(L, 0, path);
  }
  lua_newtable(L);
  lua_Integer count = 0;
  for (const struct dirent *entry = readdir(*listing); entry != NULL; entry = readdir(*listing)) {
    if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0) {
      lua_pushstring(L, entry->d_name);
      lua_rawseti(L, -2, ++count);
    }
  }
  return 1;
}

static int fs_make_folder(lua_State *L) {
  const char *path = rille_check_path(L, 1);
  return luaL_fileresult(L, mkdir(path, (mode_t)luaL_optinteger(L, 2, 0777)) == 0, path);
}

static int fs_symlink(lua_State *L) {
  const char *target = rille_check_path(L, 1);
  const char *path = rille_check_path(L, 2);
  return luaL_fileresult(L, symlink(target, path) == 0, path);
}

static int fs_sync(lua_State *L) {
  const char *path = rille_check_path(L, 1);
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) {
    return luaL_fileresult(L, 0, path);
  }
  /* EINVAL: this file system has nothing to sync for this kind of file. */
  const int synced = fsync(file) == 0 || errno == EINVAL;
  const int cause = errno;
  close(file);
  errno = cause;
  return luaL_fileresult(L, synced, path);
}

static int fs_truncate(lua_State *L) {
  const char *path = rille_check_path(L, 1);
  return luaL_fileresult(L, truncate(path, (off_t)luaL_checkinteger(L, 2)) == 0, path);
}

static int fs_real_path(lua_State *L) {
  const char *path = rille_check_path(L, 1);
  char resolved[PATH_MAX];
  if (realpath(path, resolved) == NULL) {
    return luaL_fileresult(L, 0, path);
  }
  lua_pushstring(L, resolved);
  return 1;
}

static int fs_lock(lua_State *L) {
  const char *path = rille_check_path(L, 1);
  const int mode = lua_toboolean(L, 2) ? LOCK_EX : LOCK_EX | LOCK_NB;
  luaL_Stream *file = rille_push_file(L);
  /* "e": a child that outlives this process must not keep the lock. */
  FILE *stream = fopen(path, "a+e");
  if (stream == NULL) {
    return luaL_fileresult(L, 0, path);
  }
  if (flock(fileno(stream), mode) == 0) {
    rille_own_file(file, stream);
    return 1;
  }
  const int cause = errno;
  fclose(stream);
  if (cause == EWOULDBLOCK) {
    lua_pushboolean(L, 0);
    return 1;
  }
  errno = cause;
  return luaL_fileresult(L, 0, path);
}

static int fs_enter(lua_State *L) {
  const char *path = rille_check_path(L, 1);
  return luaL_fileresult(L, chdir(path) == 0, path);
}

int rille_open_fs(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"stat", fs_stat},
      {"list", fs_list},
      {"make_folder", fs_make_folder},
      {"symlink", fs_symlink},
      {"sync", fs_sync},
      {"truncate", fs_truncate},
      {"real_path", fs_real_path},
      {"lock", fs_lock},
      {"enter", fs_enter},
      {NULL, NULL},
  };
  rille_define_type(L, listing_type, (const luaL_Reg[]){{"__close", close_listing}, {NULL, NULL}});
  luaL_newlib(L, functions);
  return 1;
}
