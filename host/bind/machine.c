/* The machine around the process: its name, environment and disks. */
#include "bind/modules.h"
#include "core/platform.h"
#include <stdlib.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>
#include <unistd.h>

static int machine_identity(lua_State *L) {
  struct utsname names = {0};
  uname(&names);
  lua_pushstring(L, names.nodename);
  lua_pushfstring(L, "%s %s on %s", names.sysname, names.release, names.machine);
  return 2;
}

static int machine_set_variable(lua_State *L) {
  const char *name = luaL_checkstring(L, 1);
  return luaL_fileresult(L, setenv(name, luaL_checkstring(L, 2), 1) == 0, name);
}

static int machine_disk(lua_State *L) {
  const char *path = rille_check_path(L, 1);
  struct statvfs disk;
  if (statvfs(path, &disk) != 0) {
    return luaL_fileresult(L, 0, path);
  }
  lua_createtable(L, 0, 3);
  lua_pushnumber(L, (double)disk.f_bavail * (double)disk.f_frsize);
  lua_setfield(L, -2, "free");
  lua_pushboolean(L, access(path, W_OK) == 0);
  lua_setfield(L, -2, "is_writable");
  lua_pushboolean(L, rille_is_in_memory(path));
  lua_setfield(L, -2, "is_in_memory");
  return 1;
}

int rille_open_machine(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"identity", machine_identity},
      {"set_variable", machine_set_variable},
      {"disk", machine_disk},
      {NULL, NULL},
  };
  luaL_newlib(L, functions);
  return 1;
}
