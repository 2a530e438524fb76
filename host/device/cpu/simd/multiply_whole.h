/* The matrix product in whole numbers, two steps of depth to a lane.
 *
 * The including file defines `whole_part`, PART_LANES of i32 or of pairs of i16, and whole_of (of
 * an i32), whole_pairs (loads and widens pairs of i8), whole_add_products (adds both products of
 * each pair to a sum) and whole_to_floats. */
#ifndef RILLE_DEVICE_CPU_SIMD_MULTIPLY_WHOLE_H
#define RILLE_DEVICE_CPU_SIMD_MULTIPLY_WHOLE_H
#include "device/cpu/simd/multiply.h"

/* 512 products of at most 32767 * 127 fit in an i32. */
enum { PAIRS_AT_ONCE = 256, PANEL_STEP = 2 * RILLE_LANES };

/* While it runs, a tile prefetches `ahead_step` bytes from `ahead` on at each step. */
INLINE void whole_tile(const int rows, const rille_whole_product *whole, const int16_t *a,
                       const int8_t *b, float *c, uintptr_t ahead, uintptr_t ahead_step) {
  const int64_t a_row = 2 * whole->pairs;
  UNROLLED for (int r = 0; r < rows; r++) {
    store(c + r * whole->c_row, all(0));
  }
  for (int64_t left = whole->pairs; left > 0; left -= PAIRS_AT_ONCE) {
    whole_part sums[RILLE_TILE_ROWS][PARTS];
    UNROLLED for (int r = 0; r < rows; r++) {
      UNROLLED for (int p = 0; p < PARTS; p++) {
        sums[r][p] = whole_of(0);
      }
    }
    int64_t steps = rille_min(left, PAIRS_AT_ONCE);
    do {
      fetch_line(ahead);
      ahead += ahead_step;
      whole_part across[PARTS];
      UNROLLED for (int64_t p = 0; p < PARTS; p++) {
        across[p] = whole_pairs(b + p * 2 * PART_LANES);
      }
      UNROLLED for (int r = 0; r < rows; r++) {
        int32_t pair = 0;
        memcpy(&pair, a + r * a_row, sizeof pair);
        const whole_part down = whole_of(pair);
        UNROLLED for (int p = 0; p < PARTS; p++) {
          sums[r][p] = whole_add_products(down, across[p], sums[r][p]);
#if UNROLLS && defined(__x86_64__)
          __asm__ volatile("" : "+v"(sums[r][p])); /* as in `accumulate` */
#endif
        }
      }
      a += 2;
      b += PANEL_STEP;
    } while (--steps > 0);
    UNROLLED for (int r = 0; r < rows; r++) {
      lanes part_sums;
      UNROLLED for (int p = 0; p < PARTS; p++) {
        part_sums.parts[p] = whole_to_floats(sums[r][p]);
      }
      store(c + r * whole->c_row, add(load(c + r * whole->c_row), part_sums));
    }
  }
}

typedef void whole_tile_function(const rille_whole_product *whole, const int16_t *a,
                                 const int8_t *b, float *c, uintptr_t ahead, uintptr_t ahead_step);

#define WHOLE_TILE(rows)                                                                           \
  static void whole_tile_##rows(const rille_whole_product *whole, const int16_t *a,                \
                                const int8_t *b, float *c, uintptr_t ahead,                        \
                                uintptr_t ahead_step) {                                            \
    whole_tile(rows, whole, a, b, c, ahead, ahead_step);                                           \
  }
#define WHOLE_TILE_ENTRY(rows) whole_tile_##rows,
#define EACH_HEIGHT(X) X(1) X(2) X(3) X(4) X(5) X(6)

EACH_HEIGHT(WHOLE_TILE)

static whole_tile_function *const whole_tiles[RILLE_TILE_ROWS] = {EACH_HEIGHT(WHOLE_TILE_ENTRY)};

static void multiply_whole(const rille_whole_product *whole) {
  const int64_t strips = rille_parts(whole->rows, RILLE_TILE_ROWS);
  const uintptr_t ahead_step = (uintptr_t)rille_parts(PANEL_STEP, rille_max(strips, 1));
  for (int64_t panel = 0; panel < whole->panels; panel++) {
    const int8_t *b = whole->b + panel * whole->pairs * PANEL_STEP;
    uintptr_t ahead = (uintptr_t)(b + whole->pairs * PANEL_STEP);
    for (int64_t strip = 0; strip < strips;
         strip++, ahead += ahead_step * (uintptr_t)whole->pairs) {
      const int64_t row = rille_cut(whole->rows, strips, strip);
      const int16_t *a = whole->a + row * 2 * whole->pairs;
      float *c = whole->c + row * whole->c_row + panel * RILLE_LANES;
      const int64_t rows = rille_cut(whole->rows, strips, strip + 1) - row;
      whole_tiles[rows - 1](whole, a, b, c, ahead, ahead_step);
    }
  }
}

#endif
