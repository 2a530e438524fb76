/* A Lua state with the host's modules. */
#ifndef RILLE_BIND_STATE_H
#define RILLE_BIND_STATE_H

/** In a new state, calls the function that `module` gives with the list of arguments, which counts
 *  from 0. `home` holds lua/. Returns the exit code. */
int rille_run_main(const char *home, const char *module, int argc, char **argv);

#endif
