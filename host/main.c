/* Finds rille's scripts and hands the command line to them. */
#include "bind/state.h"
#include "core/platform.h"
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
  char executable[PATH_MAX] = "";
  char expected[PATH_MAX + 32];
  const char *chosen_home = getenv("RILLE_HOME");
  if (chosen_home != NULL && chosen_home[0] != '\0') {
    snprintf(expected, sizeof expected, "%s/lua", chosen_home);
  } else {
    const char *folder = rille_executable_path(executable) ? dirname(executable) : ".";
    snprintf(expected, sizeof expected, "%s/../share/rille/lua", folder);
  }
  char library[PATH_MAX];
  if (realpath(expected, library) == NULL) {
    fprintf(stderr, "rille: no library at %s; set RILLE_HOME to the folder that holds lua/\n",
            expected);
    return 1;
  }
  return rille_run_main(dirname(library), "rille.main", argc, argv);
}
