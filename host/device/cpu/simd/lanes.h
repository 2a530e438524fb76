/* Vectors of 16 floats, built from an instruction set's registers.
 *
 * The including file defines `part`, a float or a vector of PART_LANES floats that takes C's
 * arithmetic operators, and part_of, part_fma, part_sqrt, part_max (a > b ? a : b), part_min
 * (a < b ? a : b), part_if_at_least (x >= floor ? value : 0) part_exponent (the bits shifted
 * left by 23) and part_bf16 (loads that many bf16). */
#ifndef RILLE_DEVICE_CPU_SIMD_LANES_H
#define RILLE_DEVICE_CPU_SIMD_LANES_H
#include "device/cpu/simd/routines.h"
#include <string.h>

enum { PARTS = RILLE_LANES / PART_LANES };

typedef struct lanes {
  part parts[PARTS];
} lanes;

typedef part unaligned_part __attribute__((aligned(4), may_alias));

/* Registers hold a vector's parts, and a tile's sums, only if every loop over them is unrolled. The
 * plain set has too many parts for that, and a sanitizer would take minutes to compile it. */
#if PART_LANES > 1 && !defined(__SANITIZE_ADDRESS__)
#define UNROLLS 1
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#else
#define UNROLLS 0
#define INLINE static __attribute__((noinline, unused))
#define UNROLLED
#endif

#define BY_PARTS(expression)                                                                       \
  lanes result;                                                                                    \
  UNROLLED for (int64_t p = 0; p < PARTS; p++) {                                                   \
    result.parts[p] = (expression);                                                                \
  }                                                                                                \
  return result

INLINE lanes all(float value) {
  BY_PARTS(part_of(value));
}
INLINE lanes load(const float *from) {
  BY_PARTS(((const unaligned_part *)from)[p]);
}
INLINE lanes add(lanes a, lanes b) {
  BY_PARTS(a.parts[p] + b.parts[p]);
}
INLINE lanes sub(lanes a, lanes b) {
  BY_PARTS(a.parts[p] - b.parts[p]);
}
INLINE lanes mul(lanes a, lanes b) {
  BY_PARTS(a.parts[p] * b.parts[p]);
}
INLINE lanes divide(lanes a, lanes b) {
  BY_PARTS(a.parts[p] / b.parts[p]);
}
INLINE lanes root(lanes a) {
  BY_PARTS(part_sqrt(a.parts[p]));
}
INLINE lanes larger(lanes a, lanes b) {
  BY_PARTS(part_max(a.parts[p], b.parts[p]));
}
INLINE lanes smaller(lanes a, lanes b) {
  BY_PARTS(part_min(a.parts[p], b.parts[p]));
}
INLINE lanes as_exponent(lanes a) {
  BY_PARTS(part_exponent(a.parts[p]));
}

/** a * b + c, rounded once. */
INLINE lanes fused(lanes a, lanes b, lanes c) {
  BY_PARTS(part_fma(a.parts[p], b.parts[p], c.parts[p]));
}

/** sum += a * b. On x86 the instruction is spelt out: left to itself, the compiler reorders an
 *  unrolled tile, and moves its sums about, until it runs out of registers. */
INLINE void accumulate(lanes a, lanes b, lanes *sum) {
#if UNROLLS && defined(__x86_64__)
  UNROLLED for (int p = 0; p < PARTS; p++) {
    __asm__ volatile("vfmadd231ps %2, %1, %0"
                     : "+v"(sum->parts[p])
                     : "v"(a.parts[p]), "vm"(b.parts[p]));
  }
#else
  *sum = fused(a, b, *sum);
#endif
}

INLINE lanes if_at_least(lanes x, lanes floor, lanes value) {
  BY_PARTS(part_if_at_least(x.parts[p], floor.parts[p], value.parts[p]));
}

INLINE void store(float *to, lanes values) {
  UNROLLED for (int64_t p = 0; p < PARTS; p++) {
    ((unaligned_part *)to)[p] = values.parts[p];
  }
}

INLINE lanes load_bf16(const uint16_t *from) {
  BY_PARTS(part_bf16(from + p * PART_LANES));
}

INLINE lanes load_either(const void *from, int64_t at, bool is_bf16) {
  return is_bf16 ? load_bf16((const uint16_t *)from + at) : load((const float *)from + at);
}

/** Loads at most `count` floats; the other lanes get `filler`. */
INLINE lanes load_or(const float *from, int64_t count, float filler) {
  if (count >= RILLE_LANES) {
    return load(from);
  }
  float padded[RILLE_LANES];
  store(padded, all(filler));
  memcpy(padded, from, (size_t)count * sizeof(float));
  return load(padded);
}

INLINE lanes load_some(const float *from, int64_t count) {
  return load_or(from, count, 0);
}

INLINE void store_some(float *to, int64_t count, lanes values) {
  if (count >= RILLE_LANES) {
    store(to, values);
    return;
  }
  float padded[RILLE_LANES];
  store(padded, values);
  memcpy(to, padded, (size_t)count * sizeof(float));
}

/** Runs a block for each vector of `count` floats, with its start `i` and its floats in `some`.
 *  Whole vectors get a loop of their own, free of the last one's special handling. */
#define EACH_VECTOR(count, ...)                                                                    \
  do {                                                                                             \
    int64_t i = 0;                                                                                 \
    for (; i + RILLE_LANES <= (count); i += RILLE_LANES) {                                         \
      const int64_t some = RILLE_LANES;                                                            \
      __VA_ARGS__                                                                                  \
    }                                                                                              \
    if (i < (count)) {                                                                             \
      const int64_t some = ((count)-i) & (RILLE_LANES - 1);                                        \
      __VA_ARGS__                                                                                  \
    }                                                                                              \
  } while (0)

/** Adds the lanes in one fixed tree. */
INLINE float total(lanes values) {
  float each[RILLE_LANES];
  store(each, values);
  UNROLLED for (int half = RILLE_LANES / 2; half > 0; half /= 2) {
    UNROLLED for (int i = 0; i < half; i++) {
      each[i] += each[i + half];
    }
  }
  return each[0];
}

#define EXP_LIMIT 88.0F

/** exp within 2 ulp, for x up to EXP_LIMIT; exactly 0 from -EXP_LIMIT down. NaN stays NaN. */
INLINE lanes exponential(lanes x) {
  x = larger(all(-EXP_LIMIT), smaller(all(EXP_LIMIT), x));
  /* Adding 1.5 * 2^23 rounds to a whole n and leaves n + 127 in the low bits. */
  const lanes magic = all(0x1.8p23F + 127);
  const lanes biased = fused(x, all(1.44269504F), magic);
  const lanes n = sub(biased, magic);
  const lanes r = fused(n, all(2.12194440e-4F), fused(n, all(-0.693359375F), x)); /* x - n ln 2 */
  lanes series = fused(r, all(1.0F / 5040), all(1.0F / 720));
  series = fused(r, series, all(1.0F / 120));
  series = fused(r, series, all(1.0F / 24));
  series = fused(r, series, all(1.0F / 6));
  series = fused(r, series, all(0.5F));
  series = fused(r, series, all(1));
  return mul(fused(r, series, all(1)), as_exponent(biased));
}

#endif
