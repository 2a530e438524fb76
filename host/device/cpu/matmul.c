/* A task takes a block of A's rows, which stays in the level 2 cache, and runs a range of B's
 * panels past it, prefetching each panel while it multiplies the one before. */
#include "device/cpu/matmul.h"

#include <stdlib.h>
#include <string.h>

static int64_t knob(const char *name, int64_t value) {
  const char *text = getenv(name);
  return text ? atoi(text) : value;
}
static int64_t BLOCK_FLOATS, LONGEST_DEPTH, TASKS_PER_THREAD, SMALLEST_TASK, WEIGHT_ROWS, PF;

typedef struct matmul {
  const rille_product *whole;
  int64_t rows, depth; /* of a block */
  int64_t row_blocks, panel_ranges;
  int64_t width;   /* panels that one tile spans */
  float *gathered; /* if A is a weight: a block for each thread */
} matmul;

/* An odd number of cache lines, so that a tile's rows fall into different cache sets. */
static int64_t gathered_row(const matmul *job) {
  return (rille_parts(job->depth, RILLE_LANES) | 1) * RILLE_LANES;
}

static rille_ahead pieces_of(const float *base, int64_t offset, int64_t pieces, int64_t floats,
                             int64_t stride) {
  const int64_t size = sizeof(float);
  return (rille_ahead){(uintptr_t)base + (uintptr_t)(offset * size), floats > 0 ? pieces : 0,
                       floats * size, stride * size};
}

static void gather_weight(const matmul *job, int64_t row, int64_t step, rille_product *block,
                          int thread) {
  const rille_product *whole = job->whole;
  block->a_row = gathered_row(job);
  float *to = job->gathered + thread * job->rows * block->a_row;
  for (int64_t done = 0; done < block->depth; done += RILLE_LANES) {
    const float *from = whole->a + (step + done) * whole->rows + row * RILLE_LANES;
    for (int64_t r = 0; r < block->rows; r++) {
      memcpy(to + r * block->a_row + done, from + r * RILLE_LANES, RILLE_LANES * sizeof(float));
    }
  }
  block->a = to;
}

/* Multiplies one block of A, at `row` and `step`, by the panels from `first` up to `end`. */
static void run_block(const matmul *job, int64_t row, int64_t step, int64_t first, int64_t end,
                      int thread) {
  const rille_product *whole = job->whole;
  rille_product block = *whole;
  block.rows = rille_min(job->rows, whole->rows - row);
  block.depth = rille_min(job->depth, whole->depth - step);
  if (job->gathered != NULL) {
    gather_weight(job, row, step, &block, thread);
  } else {
    block.a += row * whole->a_row + step;
  }
  const float *start = step > 0 ? whole->c : whole->start;
  block.start_row = step > 0 ? whole->c_row : whole->start_row;
  const bool is_last = step + block.depth == whole->depth;
  const int64_t next_step = is_last ? 0 : step + block.depth;
  const int64_t next_depth = rille_min(job->depth, whole->depth - next_step);
  const int64_t groups = rille_parts(end - first, job->width);
  for (int64_t panel = first, group = 0; panel < end; panel += job->width, group++) {
    block.panels = rille_min(job->width, end - panel);
    block.b = whole->b + panel * whole->b_panel + step * RILLE_LANES;
    block.c = whole->c + panel * whole->c_panel + row * whole->c_row;
    block.start = start == NULL ? NULL : start + panel * whole->c_panel + row * block.start_row;
    const int64_t next = panel + block.panels;
    if (next < end) {
      block.ahead[0] =
          pieces_of(block.b, block.panels * whole->b_panel, rille_min(job->width, end - next),
                    block.depth * RILLE_LANES, whole->b_panel);
    } else {
      block.ahead[0] =
          pieces_of(whole->b, first * whole->b_panel + next_step * RILLE_LANES,
                    is_last ? 0 : job->width, next_depth * RILLE_LANES, whole->b_panel);
    }
    if (!PF)
      block.ahead[0].pieces = 0;
    if (job->gathered != NULL) {
      const int64_t next_row = is_last ? row + block.rows : row;
      const int64_t pieces = rille_parts(next_depth, RILLE_LANES);
      const int64_t skipped = rille_cut(pieces, groups, group);
      block.ahead[1] = pieces_of(
          whole->a, (next_step + skipped * RILLE_LANES) * whole->rows + next_row * RILLE_LANES,
          rille_cut(pieces, groups, group + 1) - skipped,
          rille_min(job->rows, whole->rows - next_row) * RILLE_LANES, whole->rows * RILLE_LANES);
    } else if (whole->c_row == RILLE_LANES && next < end) {
      block.ahead[1] = pieces_of(block.c, block.panels * whole->c_panel, block.panels,
                                 block.rows * RILLE_LANES, whole->c_panel);
    } else {
      block.ahead[1].pieces = 0;
    }
    rille_simd()->multiply(&block);
  }
}

static void run_task(void *context, int64_t index, int thread) {
  const matmul *job = context;
  const rille_product *whole = job->whole;
  const int64_t range = index % job->panel_ranges;
  const int64_t groups = rille_parts(whole->panels, job->width);
  const int64_t first = rille_cut(groups, job->panel_ranges, range) * job->width;
  const int64_t end =
      rille_min(rille_cut(groups, job->panel_ranges, range + 1) * job->width, whole->panels);
  const int64_t blocks = rille_parts(whole->rows, job->rows);
  const int64_t part = index / job->panel_ranges;
  for (int64_t block = rille_cut(blocks, job->row_blocks, part);
       block < rille_cut(blocks, job->row_blocks, part + 1); block++) {
    int64_t step = 0;
    do {
      run_block(job, block * job->rows, step, first, end, thread);
      step += job->depth;
    } while (step < whole->depth);
  }
}

/* The size of nearly equal parts of at most about `limit`, in whole multiples. */
static int64_t even_size(int64_t total, int64_t limit, int64_t multiple) {
  total = rille_max(total, 1);
  return rille_round_up(rille_parts(total, rille_parts(total, rille_max(limit, 1))), multiple);
}

void rille_matmul(const rille_product *whole, bool a_is_weight, rille_scratch *scratch) {
  if (BLOCK_FLOATS == 0) {
    BLOCK_FLOATS = knob("BF", 49152);
    LONGEST_DEPTH = knob("LD", 768);
    TASKS_PER_THREAD = knob("TT", 4);
    SMALLEST_TASK = knob("ST", 16384);
    WEIGHT_ROWS = knob("WR", 1000);
    PF = knob("PF", 1);
  }
  if (whole->rows == 0 || whole->panels == 0) {
    return;
  }
  matmul job = {.whole = whole};
  const int64_t deepest = rille_max(LONGEST_DEPTH, BLOCK_FLOATS / whole->rows);
  job.depth = even_size(whole->depth, deepest, RILLE_LANES);
  job.rows = even_size(whole->rows,
                       rille_min(BLOCK_FLOATS / job.depth, a_is_weight ? WEIGHT_ROWS : 1 << 20),
                       RILLE_TILE_ROWS);
  job.width = rille_min(RILLE_TILE_PANELS,
                        rille_simd()->accumulators / rille_min(whole->rows, RILLE_TILE_ROWS));
  /* Reading B costs as much as several rows of arithmetic, however few rows there are. */
  const int64_t work = rille_max(whole->rows, 8) * whole->panels * whole->depth;
  const int64_t threads = rille_threads();
  const int64_t tasks =
      threads * rille_max(1, rille_min(TASKS_PER_THREAD, work / SMALLEST_TASK / threads));
  const int64_t blocks = rille_parts(whole->rows, job.rows);
  job.row_blocks = blocks;
  job.panel_ranges = rille_min(
      rille_parts(whole->panels, job.width),
      blocks >= tasks ? 1 : rille_round_up(rille_parts(tasks, blocks), a_is_weight ? 1 : threads));
  if (a_is_weight) {
    job.gathered = rille_scratch_floats(scratch, threads * job.rows * gathered_row(&job));
  }
  if (scratch->status == RILLE_OK) {
    rille_parallel(job.row_blocks * job.panel_ranges, run_task, &job);
  }
}
