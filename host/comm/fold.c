#include "comm/fold.h"

#include "core/arithmetic.h"
#include "device/dtype.h"
#include <math.h>

enum { BLOCK = 1024 };

/* Which NaN an instruction gives depends on the processor and on the compiler's operand order. */
static inline float settled(float value) {
  return isnan(value) ? NAN : value;
}

/* The output is an input or apart from both, so no element depends on another. */
#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep") _Pragma("GCC unroll 4")
#endif

#define EACH(type, value)                                                                          \
  INDEPENDENT for (int64_t i = 0; i < count; i++) {                                                \
    const type a = ((const type *)left)[i];                                                        \
    const type b = ((const type *)right)[i];                                                       \
    ((type *)out)[i] = (type)(value);                                                              \
  }                                                                                                \
  return

#define BY_REDUCTION(type, sum, product, most, least)                                              \
  switch (reduction) {                                                                             \
  case RILLE_REDUCE_PROD:                                                                          \
    EACH(type, product);                                                                           \
  case RILLE_REDUCE_MAX:                                                                           \
    EACH(type, most);                                                                              \
  case RILLE_REDUCE_MIN:                                                                           \
    EACH(type, least);                                                                             \
  default:                                                                                         \
    EACH(type, sum);                                                                               \
  }

#define INTEGERS(type)                                                                             \
  BY_REDUCTION(type, (uint64_t)a + (uint64_t)b, (uint64_t)a * (uint64_t)b, b > a ? b : a,          \
               b < a ? b : a)

#define PAIR_PARAMETERS                                                                            \
  rille_dtype dtype, rille_reduction reduction, const void *left, const void *right, void *out,    \
      int64_t count

static inline __attribute__((always_inline)) void pair_loops(PAIR_PARAMETERS) {
  switch (dtype) {
  case RILLE_F32:
    BY_REDUCTION(float, settled(a + b), settled(a * b), ((b > a) | (b != b)) ? b : a,
                 ((b < a) | (b != b)) ? b : a)
  case RILLE_I64:
    INTEGERS(int64_t)
  case RILLE_I32:
    INTEGERS(int32_t)
  case RILLE_I16:
    INTEGERS(int16_t)
  case RILLE_I8:
    INTEGERS(int8_t)
  default:
    INTEGERS(uint8_t)
  }
}

#if defined(__x86_64__)
static __attribute__((target("avx2"))) void pair_in_avx2(PAIR_PARAMETERS) {
  pair_loops(dtype, reduction, left, right, out, count);
}
#endif

/* For f32 and the integers. */
static void pair(PAIR_PARAMETERS) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2")) {
    pair_in_avx2(dtype, reduction, left, right, out, count);
    return;
  }
#endif
  pair_loops(dtype, reduction, left, right, out, count);
}

typedef union block {
  float floats[BLOCK];
  int64_t integers[BLOCK];
} block;

/* The elements as `wide`: where they are if they have that type, and else in `room`. */
static const void *widened(rille_run from, rille_dtype wide, block *room) {
  if (from.dtype == wide) {
    return from.data;
  }
  if (wide == RILLE_F32) {
    rille_read_floats(from, room->floats);
  } else {
    rille_read_integers(from, room->integers);
  }
  return room;
}

static void narrow(block *from, int divisor, rille_run to) {
  if (rille_is_float(to.dtype)) {
    for (int64_t i = 0; divisor > 1 && i < to.count; i++) {
      from->floats[i] /= (float)divisor;
    }
    rille_write_floats(to, from->floats);
  } else {
    for (int64_t i = 0; i < to.count; i++) {
      from->integers[i] /= divisor;
    }
    rille_write_integers(to, from->integers);
  }
}

static void fold_blocks(rille_dtype dtype, rille_reduction reduction, rille_dtype wide,
                        const void *const *sources, int source_count, char *out, int64_t count) {
  const bool is_mean = reduction == RILLE_REDUCE_AVG;
  const bool narrows = is_mean || wide != dtype;
  for (int64_t start = 0; start < count; start += BLOCK) {
    const size_t offset = (size_t)start * rille_dtype_size(dtype);
    rille_run run = {(char *)sources[0] + offset, dtype, 1, rille_min(BLOCK, count - start)};
    block total;
    block next;
    const void *so_far = widened(run, wide, &total);
    for (int source = 1; source < source_count; source++, so_far = &total) {
      run.data = (char *)sources[source] + offset;
      void *into = source == source_count - 1 && !narrows ? (void *)(out + offset) : &total;
      pair(wide, reduction, so_far, widened(run, wide, &next), into, run.count);
    }
    if (narrows) {
      run.data = out + offset;
      narrow(&total, is_mean ? source_count : 1, run);
    }
  }
}

void rille_fold(rille_dtype dtype, rille_reduction reduction, const void *const *sources,
                int source_count, void *out, int64_t count) {
  if (dtype == RILLE_BOOL) {
    const bool is_any = reduction == RILLE_REDUCE_SUM || reduction == RILLE_REDUCE_MAX;
    reduction = is_any ? RILLE_REDUCE_MAX : RILLE_REDUCE_MIN;
  }
  const bool is_mean = reduction == RILLE_REDUCE_AVG;
  const rille_dtype wide = rille_is_float(dtype) ? RILLE_F32 : is_mean ? RILLE_I64 : dtype;
  if (source_count == 2 && wide == dtype && !is_mean) {
    pair(dtype, reduction, sources[0], sources[1], out, count);
  } else if (source_count >= 2) {
    fold_blocks(dtype, reduction, wide, sources, source_count, out, count);
  }
}
