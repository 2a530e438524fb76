#include "core/platform.h"

#include <stdlib.h>

bool rille_executable_path(char *path) {
  return realpath("/proc/self/exe", path) != NULL;
}
