/* The routines in plain C, one float at a time. */
#include "device/cpu/simd/routines.h"
#include <math.h>
#include <string.h>

#define ROUTINES rille_plain_routines
#define ROUTINES_NAME "plain"
#define ACCUMULATORS 6
#define PART_LANES 1

typedef float part;

#define part_of(value) (value)
#define part_fma fmaf
#define part_sqrt sqrtf
#define part_max(a, b) ((a) > (b) ? (a) : (b))
#define part_min(a, b) ((a) < (b) ? (a) : (b))
#define part_if_at_least(x, floor, value) ((x) >= (floor) ? (value) : 0)

static part part_exponent(part x) {
  uint32_t bits = 0;
  memcpy(&bits, &x, sizeof bits);
  bits <<= 23U;
  memcpy(&x, &bits, sizeof x);
  return x;
}

static void transpose(const float *from, int64_t from_row, float *to, int64_t to_row) {
  for (int64_t row = 0; row < RILLE_LANES; row++) {
    for (int64_t column = 0; column < RILLE_LANES; column++) {
      to[column * to_row + row] = from[row * from_row + column];
    }
  }
}

#include "device/cpu/simd/all_routines.h"
