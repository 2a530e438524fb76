/* Arithmetic on sizes. */
#ifndef RILLE_CORE_ARITHMETIC_H
#define RILLE_CORE_ARITHMETIC_H
#include <stdint.h>

static inline int64_t rille_min(int64_t a, int64_t b) {
  return a < b ? a : b;
}

static inline int64_t rille_max(int64_t a, int64_t b) {
  return a > b ? a : b;
}

/** How many parts of `size` it takes to hold `total`. */
static inline int64_t rille_parts(int64_t total, int64_t size) {
  return (total + size - 1) / size;
}

static inline int64_t rille_round_up(int64_t total, int64_t multiple) {
  return rille_parts(total, multiple) * multiple;
}

/** Where part `index` starts when `total` is cut into `parts` nearly equal ones. */
static inline int64_t rille_cut(int64_t total, int64_t parts, int64_t index) {
  return total / parts * index + rille_min(index, total % parts);
}

#endif
