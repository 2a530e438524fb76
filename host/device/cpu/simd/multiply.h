/* The matrix product, tile by tile. The including file defines ACCUMULATORS. */
#ifndef RILLE_DEVICE_CPU_SIMD_MULTIPLY_H
#define RILLE_DEVICE_CPU_SIMD_MULTIPLY_H
#include "core/arithmetic.h"
#include "device/cpu/simd/lanes.h"

/* Prefetches are spread thinly: a burst would fill the processor's queue of misses and stall the
 * arithmetic. One run of memory is fetched from inside a tile's loop: every other step, a line for
 * each panel of the tallest tile. Pieces are fetched a few lines at a time, between stretches of
 * steps. */
enum { STRETCH = 32, UNROLLED_STEPS = 4, LINE = 64, RUN_LINES = ACCUMULATORS / RILLE_TILE_ROWS };

INLINE void fetch_line(uintptr_t at) {
  __builtin_prefetch((const void *)at, 0, 2); /* NOLINT(performance-no-int-to-ptr) */
}

typedef struct fetcher {
  uintptr_t at, piece_end;
  rille_ahead rest;
  int64_t lines; /* at each stop */
} fetcher;

typedef struct lookahead {
  uintptr_t run, run_step;
  fetcher pieces[2];
} lookahead;

INLINE void fetch_some(fetcher *from) {
  uintptr_t at = from->at;
  for (int64_t line = from->lines; line > 0; line--) {
    fetch_line(at);
    at += LINE;
    if (at >= from->piece_end) {
      if (--from->rest.pieces == 0) {
        from->lines = 0;
        break;
      }
      from->piece_end += (uintptr_t)from->rest.stride;
      at = from->piece_end - (uintptr_t)from->rest.bytes;
    }
  }
  from->at = at;
}

/* With the steps known, a loop's addresses cost almost no instructions. */
typedef enum form { ANY_STEPS, PANELS, BF16_PANELS, FORMS } form;

typedef struct operands {
  const float *a;
  const char *b;
  int64_t a_row, a_step, b_panel, b_step; /* b_step counts bytes */
} operands;

INLINE void take_steps(const int steps, const int rows, const int panels, const form kind,
                       operands *at, lanes sums[RILLE_TILE_ROWS][RILLE_TILE_PANELS]) {
  UNROLLED for (int step = 0; step < steps; step++) {
    lanes across[RILLE_TILE_PANELS];
    UNROLLED for (int p = 0; p < panels; p++) {
      across[p] = load_either(at->b, p * at->b_panel, kind == BF16_PANELS);
    }
    UNROLLED for (int r = 0; r < rows; r++) {
      const lanes down = all(at->a[r * at->a_row]);
      UNROLLED for (int p = 0; p < panels; p++) {
        accumulate(down, across[p], &sums[r][p]);
      }
    }
    at->a += at->a_step;
    at->b += at->b_step;
  }
}

INLINE void tile(const int rows, const int panels, const form kind, const rille_product *whole,
                 int64_t row, int64_t panel, lookahead *ahead) {
  lanes sums[RILLE_TILE_ROWS][RILLE_TILE_PANELS];
  UNROLLED for (int r = 0; r < rows; r++) {
    UNROLLED for (int p = 0; p < panels; p++) {
      const int64_t at = (row + r) * whole->start_row + (panel + p) * whole->c_panel;
      sums[r][p] = whole->start == NULL ? all(0) : load(whole->start + at);
    }
  }
  const int64_t b_size = kind == BF16_PANELS ? sizeof(uint16_t) : sizeof(float);
  operands at = {whole->a + row * whole->a_row,
                 (const char *)whole->b + panel * whole->b_panel * b_size,
                 whole->a_row,
                 kind == ANY_STEPS ? whole->a_step : 1,
                 whole->b_panel,
                 (kind == ANY_STEPS ? whole->b_step : RILLE_LANES) * b_size};
  uintptr_t run = ahead->run;
  const uintptr_t run_step = ahead->run_step;
  int64_t left = whole->depth;
  while (left > 0) {
    if ((ahead->pieces[0].lines | ahead->pieces[1].lines) != 0) {
      fetch_some(&ahead->pieces[0]);
      fetch_some(&ahead->pieces[1]);
    }
    if (left >= STRETCH) {
      _Pragma("GCC unroll 1") for (int turn = 0; turn < STRETCH / UNROLLED_STEPS; turn++) {
        UNROLLED for (int half = 0; half < UNROLLED_STEPS / 2; half++) {
          UNROLLED for (int line = 0; line < RUN_LINES; line++) {
            fetch_line(run);
            run += run_step;
          }
          take_steps(2, rows, panels, kind, &at, sums);
        }
      }
    } else {
      for (int64_t steps = rille_min(left, STRETCH); steps > 0; steps--) {
        take_steps(1, rows, panels, kind, &at, sums);
      }
    }
    left -= STRETCH;
  }
  ahead->run = run;
  float *c = whole->c + row * whole->c_row + panel * whole->c_panel;
  const int64_t c_row = whole->c_row;
  const int64_t c_panel = whole->c_panel;
  UNROLLED for (int r = 0; r < rows; r++) {
    UNROLLED for (int p = 0; p < panels; p++) {
      store(c + r * c_row + p * c_panel, sums[r][p]);
    }
  }
}

#if UNROLLS
typedef void tile_function(const rille_product *whole, int64_t row, int64_t panel,
                           lookahead *ahead);

/* A function for each shape and form, so that each gets all the registers. */
#define TILE(rows, panels, kind)                                                                   \
  static void tile_##rows##_##panels##_##kind(const rille_product *whole, int64_t row,             \
                                              int64_t panel, lookahead *ahead) {                   \
    if ((rows) * (panels) <= ACCUMULATORS) {                                                       \
      tile(rows, panels, kind, whole, row, panel, ahead);                                          \
    }                                                                                              \
  }
#define TILE_ENTRY(rows, panels, kind)                                                             \
  [(rows)-1][(panels)-1][kind] = tile_##rows##_##panels##_##kind,
#define EACH_FORM(X, rows, panels)                                                                 \
  X(rows, panels, ANY_STEPS) X(rows, panels, PANELS) X(rows, panels, BF16_PANELS)
#define EACH_WIDTH(X, rows)                                                                        \
  EACH_FORM(X, rows, 1) EACH_FORM(X, rows, 2) EACH_FORM(X, rows, 3) EACH_FORM(X, rows, 4)
#define EACH_TILE(X)                                                                               \
  EACH_WIDTH(X, 1)                                                                                 \
  EACH_WIDTH(X, 2) EACH_WIDTH(X, 3) EACH_WIDTH(X, 4) EACH_WIDTH(X, 5) EACH_WIDTH(X, 6)

EACH_TILE(TILE)

static tile_function *const tiles[RILLE_TILE_ROWS][RILLE_TILE_PANELS][FORMS] = {
    EACH_TILE(TILE_ENTRY)};

#define RUN_TILE(rows, panels, kind, ...) tiles[(rows)-1][(panels)-1][kind](__VA_ARGS__)
#else
#define RUN_TILE(rows, panels, ...) tile((int)(rows), (int)(panels), __VA_ARGS__)
#endif

static lookahead plan_ahead(const rille_product *whole, int64_t tile_count) {
  lookahead ahead = {.run = (uintptr_t)whole->b};
  const int64_t stops = tile_count * rille_parts(whole->depth, STRETCH);
  const int64_t turns = tile_count * (whole->depth / STRETCH) * STRETCH / 2 * RUN_LINES;
  for (int i = 0; i < 2; i++) {
    const rille_ahead wanted = whole->ahead[i];
    const uintptr_t start = (uintptr_t)wanted.start;
    const int64_t lines = wanted.pieces * rille_parts(wanted.bytes, LINE);
    if (i == 0 && lines > 0 && lines <= turns &&
        (wanted.pieces == 1 || wanted.stride == wanted.bytes)) {
      ahead.run = start;
      ahead.run_step = (uintptr_t)rille_parts(lines * LINE, turns);
    } else if (lines > 0 && stops > 0) {
      ahead.pieces[i] =
          (fetcher){start, start + (uintptr_t)wanted.bytes, wanted, rille_parts(lines, stops)};
    }
  }
  return ahead;
}

/* Rows go in nearly equal strips: 16 as 6, 5 and 5, since 4 would leave the multipliers idle. */
static void multiply(const rille_product *whole) {
  if (whole->rows == 0) {
    return;
  }
  const int64_t strips = rille_parts(whole->rows, RILLE_TILE_ROWS);
  const int64_t low = whole->rows / strips;
  const int64_t taller = whole->rows % strips;
  const int64_t width = rille_min(RILLE_TILE_PANELS, ACCUMULATORS / (low + (taller > 0)));
  const bool has_unit_steps = whole->a_step == 1 && whole->b_step == RILLE_LANES;
  const form kind = has_unit_steps ? PANELS + whole->b_is_bf16 : ANY_STEPS;
  lookahead ahead = plan_ahead(whole, strips * rille_parts(whole->panels, width));
  for (int64_t panel = 0; panel < whole->panels; panel += width) {
    const int64_t panels = rille_min(width, whole->panels - panel);
    for (int64_t strip = 0, row = 0; strip < strips; strip++) {
      const int64_t rows = low + (strip < taller);
      RUN_TILE(rows, panels, kind, whole, row, panel, &ahead);
      row += rows;
    }
  }
}

static double exercise(int64_t rounds) {
  enum { CHAINS = ACCUMULATORS < 16 ? ACCUMULATORS : 16 };
  volatile float unknown = 0;
  const lanes factor = all(unknown);
  lanes sums[CHAINS];
  UNROLLED for (int i = 0; i < CHAINS; i++) {
    float distinct[RILLE_LANES]; /* or the compiler would compute one part and copy it */
    for (int lane = 0; lane < RILLE_LANES; lane++) {
      distinct[lane] = unknown;
    }
    sums[i] = load(distinct);
  }
  for (int64_t round = 0; round < rounds; round++) {
    UNROLLED for (int i = 0; i < CHAINS; i++) {
      sums[i] = fused(factor, factor, sums[i]);
    }
  }
  UNROLLED for (int i = 0; i < CHAINS; i++) {
    unknown = total(sums[i]);
  }
  return (double)rounds * CHAINS * RILLE_LANES * 2;
}

#endif
