/* Element types, and runs of elements converted to and from the two types that ops compute in. */
#ifndef RILLE_DEVICE_DTYPE_H
#define RILLE_DEVICE_DTYPE_H
#include "device/backend.h"

/** No tensor, nor any axis of one, has more elements. It keeps size arithmetic inside 64 bits. */
#define RILLE_MAX_ELEMENTS ((int64_t)1 << 40U)

/** By rille_dtype, and ended by NULL. */
extern const char *const rille_dtype_names[];

static inline bool rille_is_float(rille_dtype dtype) {
  return dtype >= RILLE_F16;
}

/** Elements in host memory, `step` elements apart. */
typedef struct rille_run {
  void *data;
  rille_dtype dtype;
  int64_t step;
  int64_t count;
} rille_run;

/* Floats narrow to the nearest, ties to even, and to integers towards zero, saturating at 64 bits.
 * Integers narrow by wrapping. */
void rille_read_floats(rille_run from, float *to);
void rille_write_floats(rille_run to, const float *from);

/* For the integer types and bool only. */
void rille_read_integers(rille_run from, int64_t *to);
void rille_write_integers(rille_run to, const int64_t *from);

#endif
