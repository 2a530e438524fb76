/* What rille needs from Linux beyond POSIX. A port replaces platform.c. */
#ifndef RILLE_CORE_PLATFORM_H
#define RILLE_CORE_PLATFORM_H
#include <stdbool.h>
#include <stddef.h>

/** Writes the running program's absolute path into `path`, of PATH_MAX bytes. */
bool rille_executable_path(char *path);

#endif
