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

static part part_bf16(const uint16_t *from) {
  const uint32_t bits = (uint32_t)*from << 16U;
  part value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

typedef union whole_part {
  int32_t sum;
  int16_t pair[2];
} whole_part;

#define whole_of(value) ((whole_part){.sum = (value)})
#define whole_pairs(from) ((whole_part){.pair = {(from)[0], (from)[1]}})
#define whole_to_floats(whole) ((float)(whole).sum)

static whole_part whole_add_products(whole_part a, whole_part b, whole_part sum) {
  return whole_of((int32_t)((int64_t)sum.sum + (int64_t)a.pair[0] * b.pair[0] +
                            (int64_t)a.pair[1] * b.pair[1]));
}

static void transpose(const float *from, int64_t from_row, float *to, int64_t to_row) {
  for (int64_t row = 0; row < RILLE_LANES; row++) {
    for (int64_t column = 0; column < RILLE_LANES; column++) {
      to[column * to_row + row] = from[row * from_row + column];
    }
  }
}

#include "device/cpu/simd/all_routines.h"
