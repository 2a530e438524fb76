/* The Lua state that runs rille's scripts. */
#ifndef RILLE_BIND_STATE_H
#define RILLE_BIND_STATE_H

/** Runs `rille.main` on the command line, with the library under `home`. Gives the exit code. */
int rille_run_main(const char *home, int argc, char **argv);

#endif
