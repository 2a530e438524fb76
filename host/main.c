/* Finds rille's scripts and hands the command line to them. */
#include "bind/state.h"
#include "core/platform.h"
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* libzmq, and parts of the C library, abort when they are refused memory, even a thread's
 * stack. Any other abort takes its course. */
static void explain_abort(int number) {
  static const char message[] = "rille: out of memory\n";
  if (errno == ENOMEM && write(STDERR_FILENO, message, sizeof message - 1) > 0) {
    _exit(1);
  }
  raise(number);
}

int main(int argc, char **argv) {
  struct sigaction on_abort = {.sa_flags = (int)SA_RESETHAND};
  on_abort.sa_handler = explain_abort;
  sigaction(SIGABRT, &on_abort, NULL);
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
