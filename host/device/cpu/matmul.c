/* A thread holds a block of A in its level 2 cache and runs B's panels past it, prefetching each
 * while it multiplies the one before. A B that is not in panels is rearranged a part at a time:
 * by each task for itself if there are few rows, or else by all threads for all. */
#include "device/cpu/matmul.h"

enum {
  BLOCK_FLOATS = 49152, /* of A: 192 KiB */
  LONGEST_DEPTH = 896,
  LEAST_ROWS_TO_SHARE = 192,
  SHARED_COLUMNS = 1600,
  SMALLEST_JOB = 3000, /* multiply-adds of vectors; fewer are not worth a second thread */
};

/* A thread's own memory. */
typedef struct workspace {
  _Alignas(64) int64_t row; /* of the block that `a` holds */
  float *a, *b;
} workspace;

/* One part of B. Its tasks are the blocks of rows times the groups of panels. */
typedef struct stage {
  const rille_matmul *whole;
  int64_t step, depth, column, columns;
  int64_t rows, width, groups; /* rows in a block, and panels in a group */
  int64_t a_row;               /* in a workspace; 0 if A is read where it lies */
  int64_t b_panel;             /* in a workspace, or in `shared` */
  float *shared;
  workspace *workspaces;
} stage;

/* Transposes up to 16 by 16; the rest of the 16 by 16 at `to` becomes zeros. */
static void turn(const float *from, int64_t from_row, int64_t rows, int64_t columns, float *to,
                 int64_t to_row) {
  if (rows >= RILLE_LANES && columns >= RILLE_LANES) {
    rille_simd()->transpose(from, from_row, to, to_row);
    return;
  }
  float padded[RILLE_LANES * RILLE_LANES] = {0};
  rille_simd()->copy_rows(from, from_row, padded, RILLE_LANES, rille_min(rows, RILLE_LANES),
                          rille_min(columns, RILLE_LANES));
  rille_simd()->transpose(padded, RILLE_LANES, to, to_row);
}

static void fetch_a(const stage *job, int64_t row, int64_t rows, float *to) {
  const rille_matmul *whole = job->whole;
  if (!whole->a_is_turned) {
    rille_simd()->copy_rows(whole->a + row * whole->depth + job->step, whole->depth, to, job->a_row,
                            rows, job->depth);
    return;
  }
  for (int64_t step = 0; step < job->depth; step += RILLE_LANES) {
    const float *from = whole->a + (job->step + step) * whole->rows + row;
    for (int64_t r = 0; r < rows; r += RILLE_LANES) {
      turn(from + r, whole->rows, job->depth - step, whole->rows - row - r,
           to + r * job->a_row + step, job->a_row);
    }
  }
}

/* Where B has the first of 16 steps of the first of 16 columns. */
static const void *b_at(const rille_matmul *whole, int64_t step, int64_t column) {
  const int64_t size = whole->b_is_bf16 ? sizeof(uint16_t) : sizeof(float);
  const int64_t at =
      whole->b_layout == RILLE_B_PANELS
          ? column * whole->depth + step * RILLE_LANES
          : step * whole->columns + column * (whole->b_layout == RILLE_B_TURNED ? RILLE_LANES : 1);
  return (const char *)whole->b + at * size;
}

/* Rearranges those 16 steps of 16 columns into their place in a panel. */
static void fetch_b(const stage *job, int64_t step, int64_t column, float *panel) {
  const rille_matmul *whole = job->whole;
  const int64_t columns = rille_min(RILLE_LANES, job->columns - column);
  const void *from = b_at(whole, job->step + step, job->column + column);
  float *to = panel + step * RILLE_LANES;
  if (whole->b_layout == RILLE_B_ROW_MAJOR) {
    rille_simd()->copy_rows(from, whole->columns, to, RILLE_LANES,
                            rille_min(RILLE_LANES, job->depth - step), columns);
    return;
  }
  float wide[RILLE_LANES * RILLE_LANES];
  if (whole->b_is_bf16) {
    rille_simd()->widen(from, wide, columns * RILLE_LANES);
    from = wide;
  }
  turn(from, RILLE_LANES, columns, RILLE_LANES, to, RILLE_LANES);
}

static void share_steps(void *context, int64_t index, int thread) {
  (void)thread;
  const stage *job = context;
  for (int64_t panel = 0; panel * RILLE_LANES < job->columns; panel++) {
    fetch_b(job, index * RILLE_LANES, panel * RILLE_LANES, job->shared + panel * job->b_panel);
  }
}

static rille_ahead pieces_of(const void *start, int64_t size, int64_t pieces, int64_t count,
                             int64_t stride) {
  return (rille_ahead){start, count > 0 ? pieces : 0, count * size, stride * size};
}

/* The memory that a group of panels, from `panel` on, is read from. */
static rille_ahead source_of(const stage *job, int64_t panel) {
  const rille_matmul *whole = job->whole;
  const int64_t size = whole->b_is_bf16 ? sizeof(uint16_t) : sizeof(float);
  const int64_t columns = rille_min(job->width * RILLE_LANES, job->columns - panel * RILLE_LANES);
  const int64_t panels = rille_parts(columns, RILLE_LANES);
  const void *start = b_at(whole, job->step, job->column + panel * RILLE_LANES);
  if (job->shared != NULL) {
    return pieces_of(job->shared + panel * job->b_panel, sizeof(float), panels,
                     job->depth * RILLE_LANES, job->b_panel);
  }
  switch (whole->b_layout) {
  case RILLE_B_PANELS:
    return pieces_of(start, size, panels, job->depth * RILLE_LANES, whole->depth * RILLE_LANES);
  case RILLE_B_TURNED:
    return pieces_of(start, size, rille_parts(job->depth, RILLE_LANES), columns * RILLE_LANES,
                     whole->columns * RILLE_LANES);
  default:
    return pieces_of(start, size, job->depth, columns, whole->columns);
  }
}

static void set_a(const stage *job, int64_t row, workspace *own, rille_product *product) {
  const rille_matmul *whole = job->whole;
  product->rows = rille_min(job->rows, whole->rows - row);
  product->a = job->a_row == 0 ? whole->a + row * whole->depth : own->a;
  product->a_row = job->a_row == 0 ? whole->depth : job->a_row;
  if (job->a_row > 0 && own->row != row) {
    own->row = row;
    fetch_a(job, row, product->rows, own->a);
  }
}

static void set_b(const stage *job, int64_t panel, const workspace *own, rille_product *product) {
  const rille_matmul *whole = job->whole;
  const bool in_place = whole->b_layout == RILLE_B_PANELS;
  product->panels = rille_min(job->width, rille_parts(job->columns, RILLE_LANES) - panel);
  product->b = in_place || job->shared != NULL ? source_of(job, panel).start : own->b;
  product->b_panel = in_place ? whole->depth * RILLE_LANES : job->b_panel;
  product->b_is_bf16 = in_place && whole->b_is_bf16;
  for (int64_t step = 0; product->b == own->b && step < job->depth; step += RILLE_LANES) {
    for (int64_t p = 0; p < product->panels; p++) {
      fetch_b(job, step, (panel + p) * RILLE_LANES, own->b + p * job->b_panel);
    }
  }
}

static void run_task(void *context, int64_t index, int thread) {
  const stage *job = context;
  const rille_matmul *whole = job->whole;
  const int64_t row = index / job->groups * job->rows;
  const int64_t group = index % job->groups;
  const int64_t across = (job->column / RILLE_LANES + group * job->width) * whole->c_panel;
  const float *start = job->step > 0 ? whole->c : whole->start;
  rille_product product = {.depth = job->depth,
                           .a_step = 1,
                           .b_step = RILLE_LANES,
                           .c = whole->c + row * whole->c_row + across,
                           .c_row = whole->c_row,
                           .c_panel = whole->c_panel,
                           .start_row = job->step > 0 ? whole->c_row : whole->start_row};
  product.start = start == NULL ? NULL : start + row * product.start_row + across;
  set_a(job, row, &job->workspaces[thread], &product);
  set_b(job, group * job->width, &job->workspaces[thread], &product);
  /* One strip reads B once, in order, and the processor's own prefetcher does that better. */
  const bool streams = whole->rows <= RILLE_TILE_ROWS && whole->b_layout == RILLE_B_PANELS;
  if (group + 1 < job->groups && !streams) {
    const float *next_c = product.c + job->width * whole->c_panel;
    product.ahead[0] = source_of(job, (group + 1) * job->width);
    product.ahead[1] = whole->c_row == RILLE_LANES
                           ? pieces_of(next_c, sizeof(float), job->width,
                                       product.rows * RILLE_LANES, whole->c_panel)
                           : pieces_of(next_c, sizeof(float), product.rows,
                                       job->width * RILLE_LANES, whole->c_row);
  } else if (row + product.rows < whole->rows) {
    product.ahead[0] = source_of(job, 0);
  }
  rille_simd()->multiply(&product);
}

static void run_stage(stage *job) {
  job->groups = rille_parts(job->columns, job->width * RILLE_LANES);
  for (int thread = 0; thread < rille_threads(); thread++) {
    job->workspaces[thread].row = -1;
  }
  if (job->shared != NULL) {
    rille_parallel(rille_parts(job->depth, RILLE_LANES), share_steps, job);
  }
  /* Reading B costs as much as a tile's arithmetic, however few rows there are. */
  const int64_t work =
      rille_max(job->whole->rows, RILLE_TILE_ROWS) * job->groups * job->width * job->depth;
  (work < SMALLEST_JOB ? rille_serial : rille_parallel)(
      rille_parts(job->whole->rows, job->rows) * job->groups, run_task, job);
}

/* The size of nearly equal parts of at most about `limit`, in whole multiples. */
static int64_t even_size(int64_t total, int64_t limit, int64_t multiple) {
  total = rille_max(total, 1);
  return rille_round_up(rille_parts(total, rille_parts(total, rille_max(limit, 1))), multiple);
}

void rille_matmul_run(const rille_matmul *whole, rille_scratch *scratch) {
  if (whole->rows == 0 || whole->columns == 0) {
    return;
  }
  const bool in_place = whole->b_layout == RILLE_B_PANELS;
  const bool shares = !in_place && whole->rows >= LEAST_ROWS_TO_SHARE;
  const int64_t depth =
      even_size(whole->depth, rille_max(LONGEST_DEPTH, in_place ? BLOCK_FLOATS / whole->rows : 0),
                RILLE_LANES);
  const int64_t columns =
      shares ? even_size(whole->columns, SHARED_COLUMNS, RILLE_LANES) : whole->columns;
  stage job = {.whole = whole,
               .rows = even_size(whole->rows, BLOCK_FLOATS / depth, RILLE_TILE_ROWS)};
  job.width = rille_min(RILLE_TILE_PANELS,
                        rille_simd()->accumulators / rille_min(whole->rows, RILLE_TILE_ROWS));
  /* Odd numbers of cache lines, so that rows and panels fall into all cache sets. */
  job.a_row =
      whole->a_is_turned || depth < whole->depth ? (depth / RILLE_LANES | 1) * RILLE_LANES : 0;
  job.b_panel = (depth + RILLE_LANES + 1) * RILLE_LANES;
  const int64_t a_floats = rille_round_up(job.rows, RILLE_LANES) * job.a_row;
  const int64_t floats = a_floats + job.width * job.b_panel;
  float *memory = rille_scratch_floats(scratch, rille_threads() * floats);
  job.shared = shares ? rille_scratch_floats(scratch, columns / RILLE_LANES * job.b_panel) : NULL;
  job.workspaces = rille_scratch_take(scratch, rille_threads(), sizeof(workspace));
  if (scratch->status != RILLE_OK) {
    return;
  }
  for (int thread = 0; thread < rille_threads(); thread++) {
    job.workspaces[thread] =
        (workspace){.a = memory + thread * floats, .b = memory + thread * floats + a_floats};
  }
  for (job.column = 0; job.column < whole->columns; job.column += columns) {
    job.columns = rille_min(columns, whole->columns - job.column);
    for (job.step = 0; job.step == 0 || job.step < whole->depth; job.step += depth) {
      job.depth = rille_min(depth, whole->depth - job.step);
      run_stage(&job);
    }
  }
}
