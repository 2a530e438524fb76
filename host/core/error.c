#include "core/error.h"

#include <stdarg.h>
#include <stdio.h>

void rille_describe(rille_error *err, const char *format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(err->message, sizeof err->message, format, values);
  va_end(values);
}
