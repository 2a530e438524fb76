/* A task takes a block of A's rows, which stays in the level 2 cache, and runs a range of B's
 * panels past it, prefetching each panel while it multiplies the one before. */
#include "device/cpu/matmul.h"

#include <stdlib.h>

static int64_t knob(const char *name, int64_t value) {
  const char *text = getenv(name);
  return text ? atoi(text) : value;
}
static int64_t BLOCK_FLOATS, LONGEST_DEPTH, TASKS_PER_THREAD, SMALLEST_TASK, WEIGHT_ROWS, PF, WD,
    TF;

typedef struct matmul {
  const rille_product *whole;
  const rille_tensor *weight;
  int64_t rows, depth; /* of a block */
  int64_t row_blocks, row_ranges, panel_ranges;
  int64_t width;   /* panels that one tile spans */
  float *gathered; /* if A is a weight: a block for each thread */
} matmul;

/* A block of A, and the panels that it meets. */
typedef struct block {
  int64_t row, rows, step, depth;
  int64_t first, end;
} block;

static block block_at(const matmul *job, block at, int64_t row, int64_t step) {
  at.row = row;
  at.step = step;
  at.rows = rille_min(job->rows, job->whole->rows - row);
  at.depth = rille_min(job->depth, job->whole->depth - step);
  return at;
}

static block block_after(const matmul *job, block at) {
  const bool is_deepest = at.step + at.depth == job->whole->depth;
  return is_deepest ? block_at(job, at, at.row + at.rows, 0)
                    : block_at(job, at, at.row, at.step + at.depth);
}

/* An odd number of cache lines, so that a tile's rows fall into different cache sets. */
static int64_t gathered_row(const matmul *job) {
  return (rille_parts(job->depth, RILLE_LANES) | 1) * RILLE_LANES;
}

/* In pieces of `count` elements, each of `size` bytes. */
static rille_ahead pieces_of(const void *base, int64_t size, int64_t offset, int64_t pieces,
                             int64_t count, int64_t stride) {
  return (rille_ahead){(uintptr_t)base + (uintptr_t)(offset * size), count > 0 ? pieces : 0,
                       count * size, stride * size};
}

static int64_t b_size(const rille_product *whole) {
  return whole->b_is_bf16 ? sizeof(uint16_t) : sizeof(float);
}

static rille_ahead panels_of_b(const matmul *job, block at, int64_t panel) {
  const rille_product *whole = job->whole;
  return pieces_of(whole->b, b_size(whole), panel * whole->b_panel + at.step * RILLE_LANES,
                   at.rows > 0 ? rille_min(job->width, at.end - panel) : 0, at.depth * RILLE_LANES,
                   whole->b_panel);
}

/* Share `index` of `shares` of a block of the weight, where it lies in the weight's panels. */
static rille_ahead share_of_weight(const matmul *job, block at, int64_t shares, int64_t index) {
  const int64_t panel = job->whole->rows * RILLE_LANES;
  const int64_t pieces = rille_parts(at.depth, RILLE_LANES);
  const int64_t first = rille_cut(pieces, shares, index);
  return pieces_of(rille_data(job->weight), (int64_t)rille_dtype_size(job->weight->dtype),
                   (at.step / RILLE_LANES + first) * panel + at.row * RILLE_LANES,
                   rille_cut(pieces, shares, index + 1) - first, at.rows * RILLE_LANES, panel);
}

static const float *gather_weight(const matmul *job, block at, int thread) {
  float *to = job->gathered + thread * job->rows * gathered_row(job);
  const rille_ahead from = share_of_weight(job, at, 1, 0);
  const char *data = rille_data(job->weight);
  for (int64_t piece = 0; piece < from.pieces; piece++) {
    rille_simd()->spread(data + (from.start - (uintptr_t)data) + piece * from.stride,
                         job->weight->dtype == RILLE_BF16, to + piece * RILLE_LANES,
                         gathered_row(job), at.rows);
  }
  return to;
}

static void run_block(const matmul *job, block at, block next, int thread) {
  const rille_product *whole = job->whole;
  const float *start = at.step > 0 ? whole->c : whole->start;
  rille_product product = *whole;
  product.rows = at.rows;
  product.depth = at.depth;
  product.a = job->weight != NULL ? gather_weight(job, at, thread)
                                  : whole->a + at.row * whole->a_row + at.step;
  product.a_row = job->weight != NULL ? gathered_row(job) : whole->a_row;
  product.start_row = at.step > 0 ? whole->c_row : whole->start_row;
  const int64_t groups = rille_parts(at.end - at.first, job->width);
  for (int64_t group = 0; group < groups; group++) {
    const int64_t panel = at.first + group * job->width;
    product.panels = rille_min(job->width, at.end - panel);
    product.b =
        (const char *)whole->b + (panel * whole->b_panel + at.step * RILLE_LANES) * b_size(whole);
    product.c = whole->c + panel * whole->c_panel + at.row * whole->c_row;
    product.start =
        start == NULL ? NULL : start + panel * whole->c_panel + at.row * product.start_row;
    const bool is_last = group + 1 == groups;
    product.ahead[0] =
        is_last ? panels_of_b(job, next, next.first) : panels_of_b(job, at, panel + job->width);
    if (!(PF & 1))
      product.ahead[0].pieces = 0;
    product.ahead[1].pieces = 0;
    if (job->weight != NULL) {
      if (PF & 2)
        product.ahead[1] = share_of_weight(job, next, groups, group);
    } else if (whole->c_row == RILLE_LANES && !is_last && (PF & 4)) {
      product.ahead[1] = pieces_of(product.c, sizeof(float), job->width * whole->c_panel,
                                   job->width, at.rows * RILLE_LANES, whole->c_panel);
    }
    rille_simd()->multiply(&product);
  }
}

static void run_task(void *context, int64_t index, int thread) {
  const matmul *job = context;
  const int64_t groups = rille_parts(job->whole->panels, job->width);
  const int64_t across = index / job->row_ranges;
  const int64_t down = index % job->row_ranges;
  const int64_t end = rille_min(rille_cut(job->row_blocks, job->row_ranges, down + 1) * job->rows,
                                job->whole->rows);
  block at = {.first = rille_cut(groups, job->panel_ranges, across) * job->width,
              .end = rille_min(rille_cut(groups, job->panel_ranges, across + 1) * job->width,
                               job->whole->panels)};
  at = block_at(job, at, rille_cut(job->row_blocks, job->row_ranges, down) * job->rows, 0);
  while (at.row < end) {
    block next = block_after(job, at);
    next.rows = next.row < end ? next.rows : 0;
    run_block(job, at, next, thread);
    at = next;
  }
}

/* The size of nearly equal parts of at most about `limit`, in whole multiples. */
static int64_t even_size(int64_t total, int64_t limit, int64_t multiple) {
  total = rille_max(total, 1);
  return rille_round_up(rille_parts(total, rille_parts(total, rille_max(limit, 1))), multiple);
}

void rille_matmul(const rille_product *whole, const rille_tensor *weight, rille_scratch *scratch) {
  if (BLOCK_FLOATS == 0) {
    BLOCK_FLOATS = knob("BF", 49152);
    LONGEST_DEPTH = knob("LD", 768);
    TASKS_PER_THREAD = knob("TT", 8);
    SMALLEST_TASK = knob("ST", 100000);
    WEIGHT_ROWS = knob("WR", 48);
    PF = knob("PF", 7);
    WD = knob("WD", 576);
    TF = knob("TF", 1);
  }
  if (whole->rows == 0 || whole->panels == 0) {
    return;
  }
  matmul job = {.whole = whole, .weight = weight};
  job.depth = even_size(whole->depth,
                        weight != NULL ? WD : rille_max(LONGEST_DEPTH, BLOCK_FLOATS / whole->rows),
                        RILLE_LANES);
  job.rows = even_size(whole->rows, weight != NULL ? WEIGHT_ROWS : BLOCK_FLOATS / job.depth,
                       RILLE_TILE_ROWS);
  job.row_blocks = rille_parts(whole->rows, job.rows);
  job.width = rille_min(RILLE_TILE_PANELS,
                        rille_simd()->accumulators / rille_min(whole->rows, RILLE_TILE_ROWS));
  /* Reading B costs as much as several rows of arithmetic, however few rows there are. */
  const int64_t work = rille_max(whole->rows, 8) * whole->panels * whole->depth;
  const int64_t threads = rille_threads();
  const int64_t tasks =
      threads * rille_max(1, rille_min(TASKS_PER_THREAD, work / SMALLEST_TASK / threads));
  /* Rows are shared out first, since tasks with the same rows each fetch them. */
  job.row_ranges =
      rille_min(job.row_blocks, weight != NULL && whole->panels < 16 ? threads : tasks);
  job.row_ranges =
      job.row_blocks % threads == 0 || job.row_blocks >= tasks ? job.row_ranges : job.row_blocks;
  const bool is_even = job.row_ranges % threads == 0 && (weight != NULL || TF);
  job.panel_ranges =
      rille_min(rille_parts(whole->panels, job.width),
                is_even ? 1 : rille_round_up(rille_parts(tasks, job.row_ranges), threads));
  if (weight != NULL) {
    job.gathered = rille_scratch_floats(scratch, threads * job.rows * gathered_row(&job));
  }
  if (scratch->status == RILLE_OK) {
    rille_parallel(job.row_ranges * job.panel_ranges, run_task, &job);
  }
}
