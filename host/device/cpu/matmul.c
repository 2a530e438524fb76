/* A thread holds a block of A in its level 2 cache and runs B's panels past it, prefetching each
 * while it multiplies the one before. What is not in the layout that a tile reads is rearranged
 * then and there, a block or a panel at a time, so nothing large is ever packed. */
#include "device/cpu/matmul.h"

int64_t knobs[16] = {0, 49152, 576, 7, 3000};
#define BLOCK_FLOATS knobs[1]
#define LONGEST_DEPTH knobs[2]
#define PF knobs[3]
#define SMALLEST_JOB knobs[4]

/* A thread's own memory. */
typedef struct workspace {
  _Alignas(64) int64_t row; /* of the block that `a` holds */
  float *a, *b;
} workspace;

/* One stretch of the depth. Its tasks are the blocks of rows times the groups of panels. */
typedef struct stage {
  const rille_matmul *whole;
  int64_t step, depth;
  int64_t rows, width, groups; /* rows in a block, and panels in a group */
  int64_t a_row;               /* in a workspace; 0 if A is read where it lies */
  workspace *workspaces;
} stage;

static int64_t b_size(const rille_matmul *whole) {
  return whole->b_is_bf16 ? sizeof(uint16_t) : sizeof(float);
}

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

static rille_ahead pieces_of(const void *base, int64_t size, int64_t offset, int64_t pieces,
                             int64_t count, int64_t stride) {
  return (rille_ahead){(const char *)base + offset * size, count > 0 ? pieces : 0, count * size,
                       stride * size};
}

/* Where `columns` of B, from `column` on, lie. */
static rille_ahead place_of_b(const stage *job, int64_t column, int64_t columns) {
  const rille_matmul *whole = job->whole;
  const int64_t size = b_size(whole);
  columns = rille_min(columns, whole->columns - column);
  switch (whole->b_layout) {
  case RILLE_B_PANELS:
    return pieces_of(whole->b, size, column * whole->depth + job->step * RILLE_LANES,
                     rille_parts(columns, RILLE_LANES), job->depth * RILLE_LANES,
                     whole->depth * RILLE_LANES);
  case RILLE_B_TURNED:
    return pieces_of(whole->b, size, job->step * whole->columns + column * RILLE_LANES,
                     rille_parts(job->depth, RILLE_LANES), columns * RILLE_LANES,
                     whole->columns * RILLE_LANES);
  default:
    return pieces_of(whole->b, size, job->step * whole->columns + column, job->depth, columns,
                     whole->columns);
  }
}

/* Makes one panel [depth][16] of B. */
static void fetch_b(const stage *job, int64_t column, float *to) {
  const rille_matmul *whole = job->whole;
  const rille_ahead place = place_of_b(job, column, RILLE_LANES);
  const int64_t columns = rille_min(RILLE_LANES, whole->columns - column);
  if (whole->b_layout == RILLE_B_ROW_MAJOR) {
    rille_simd()->copy_rows(place.start, whole->columns, to, RILLE_LANES, job->depth, columns);
    return;
  }
  for (int64_t piece = 0; piece < place.pieces; piece++) {
    const void *from = (const char *)place.start + piece * place.stride;
    float wide[RILLE_LANES * RILLE_LANES];
    if (whole->b_is_bf16) {
      rille_simd()->widen(from, wide, columns * RILLE_LANES);
      from = wide;
    }
    turn(from, RILLE_LANES, columns, RILLE_LANES, to + piece * RILLE_LANES * RILLE_LANES,
         RILLE_LANES);
  }
}

static void run_task(void *context, int64_t index, int thread) {
  const stage *job = context;
  const rille_matmul *whole = job->whole;
  workspace *own = &job->workspaces[thread];
  const int64_t row = index / job->groups * job->rows;
  const int64_t panel = index % job->groups * job->width;
  const int64_t panels = rille_parts(whole->columns, RILLE_LANES);
  const bool continues = job->step > 0;
  rille_product product = {.rows = rille_min(job->rows, whole->rows - row),
                           .panels = rille_min(job->width, panels - panel),
                           .depth = job->depth,
                           .a = own->a,
                           .a_row = job->a_row,
                           .a_step = 1,
                           .b = own->b,
                           .b_panel = rille_round_up(job->depth, RILLE_LANES) * RILLE_LANES,
                           .b_step = RILLE_LANES,
                           .c = whole->c + row * whole->c_row + panel * whole->c_panel,
                           .c_row = whole->c_row,
                           .c_panel = whole->c_panel,
                           .start_row = continues ? whole->c_row : whole->start_row};
  if (continues || whole->start != NULL) {
    product.start =
        (continues ? whole->c : whole->start) + row * product.start_row + panel * whole->c_panel;
  }
  if (job->a_row == 0) {
    product.a = whole->a + row * whole->depth;
    product.a_row = whole->depth;
  } else if (own->row != row) {
    own->row = row;
    fetch_a(job, row, product.rows, own->a);
  }
  if (whole->b_layout == RILLE_B_PANELS) {
    product.b = place_of_b(job, panel * RILLE_LANES, 0).start;
    product.b_panel = whole->depth * RILLE_LANES;
    product.b_is_bf16 = whole->b_is_bf16;
  }
  for (int64_t p = 0; p < product.panels && whole->b_layout != RILLE_B_PANELS; p++) {
    fetch_b(job, (panel + p) * RILLE_LANES, own->b + p * product.b_panel);
  }
  const int64_t next = (panel + product.panels) % panels;
  if (PF & 1)
    if (next > 0 || row + product.rows < whole->rows) {
      product.ahead[0] = place_of_b(job, next * RILLE_LANES, job->width * RILLE_LANES);
    }
  const int64_t c_at = row * whole->c_row + next * whole->c_panel;
  if (next > 0 && whole->c_row == RILLE_LANES) {
    if (PF & 2)
      product.ahead[1] = pieces_of(whole->c, sizeof(float), c_at, job->width,
                                   product.rows * RILLE_LANES, whole->c_panel);
  } else if (next > 0 && (PF & 4)) {
    product.ahead[1] = pieces_of(whole->c, sizeof(float), c_at, product.rows,
                                 job->width * RILLE_LANES, whole->c_row);
  }
  rille_simd()->multiply(&product);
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
  const int64_t deepest = whole->b_layout == RILLE_B_PANELS
                              ? rille_max(LONGEST_DEPTH, BLOCK_FLOATS / whole->rows)
                              : LONGEST_DEPTH;
  const int64_t depth = even_size(whole->depth, deepest, RILLE_LANES);
  stage job = {.whole = whole,
               .rows = even_size(whole->rows, BLOCK_FLOATS / depth, RILLE_TILE_ROWS)};
  job.width = rille_min(RILLE_TILE_PANELS,
                        rille_simd()->accumulators / rille_min(whole->rows, RILLE_TILE_ROWS));
  job.groups = rille_parts(whole->columns, job.width * RILLE_LANES);
  if (whole->a_is_turned || depth < whole->depth) {
    job.a_row = (depth / RILLE_LANES | 1) * RILLE_LANES; /* odd, so that rows use all cache sets */
  }
  const int threads = rille_threads();
  const int64_t a_floats = rille_round_up(job.rows, RILLE_LANES) * job.a_row;
  const int64_t floats =
      a_floats + (whole->b_layout == RILLE_B_PANELS ? 0 : job.width * depth * RILLE_LANES);
  float *memory = rille_scratch_floats(scratch, threads * floats);
  job.workspaces = rille_scratch_take(scratch, threads, sizeof(workspace));
  const int64_t tasks = rille_parts(whole->rows, job.rows) * job.groups;
  const bool is_small =
      rille_max(whole->rows, RILLE_TILE_ROWS) * whole->columns / RILLE_LANES * depth < SMALLEST_JOB;
  while (scratch->status == RILLE_OK && (job.step == 0 || job.step < whole->depth)) {
    job.depth = rille_min(depth, whole->depth - job.step);
    for (int thread = 0; thread < threads; thread++) {
      job.workspaces[thread] =
          (workspace){-1, memory + thread * floats, memory + thread * floats + a_floats};
    }
    (is_small ? rille_serial : rille_parallel)(tasks, run_task, &job);
    job.step += depth;
  }
}
