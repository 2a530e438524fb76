/* Shared libraries that load on first use, since linking them would slow every start. */
#ifndef RILLE_IO_LIBRARY_H
#define RILLE_IO_LIBRARY_H
#include "core/error.h"

typedef struct rille_symbol {
  const char *name;
  void *slot; /* a function pointer */
} rille_symbol;

/** Fills the slots of `symbols`, which end with a null name, from the library `file`.
 *  `purpose` begins the message of a failure: "downloads need". */
RILLE_MUST_CHECK rille_status rille_load_library(const char *file, const rille_symbol *symbols,
                                                 const char *purpose, rille_error *err);

#endif
