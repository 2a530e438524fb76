#include "io/library.h"

#include <dlfcn.h>
#include <string.h>

rille_status rille_load_library(const char *file, const rille_symbol *symbols, const char *purpose,
                                rille_error *err) {
  void *library = dlopen(file, RTLD_LAZY | RTLD_LOCAL);
  for (; symbols->name != NULL; symbols++) {
    void *address = library != NULL ? dlsym(library, symbols->name) : NULL;
    if (address == NULL) {
      return RILLE_FAIL(err, RILLE_ERR_SYSTEM, "%s %s", purpose, dlerror());
    }
    memcpy(symbols->slot, &address, sizeof address);
  }
  return RILLE_OK;
}
