/* The three forms of `linear`. The weight and its gradient stay in their panels; activations are
 * rearranged to suit them. */
#include "device/cpu/matmul.h"

#include <string.h>

/* A matrix cut into blocks of 16 by 16, and where those lie. */
typedef struct blocks {
  float *data;
  int64_t row;          /* between a block's rows */
  int64_t down, across; /* between blocks */
  bool is_padded;       /* blocks at the edges are whole */
} blocks;

static blocks row_major(const float *data, int64_t columns) {
  return (blocks){(float *)data, columns, RILLE_LANES * columns, RILLE_LANES, false};
}

/* [columns / 16][rows][16] */
static blocks in_panels(float *data, int64_t rows) {
  return (blocks){data, RILLE_LANES, (int64_t)RILLE_LANES * RILLE_LANES, rows * RILLE_LANES, true};
}

typedef struct rearrangement {
  blocks from, to;
  int64_t rows, columns; /* of `from` */
  bool transposes;
} rearrangement;

static void copy_block(const float *from, int64_t from_row, float *to, int64_t to_row, int64_t rows,
                       int64_t columns) {
  for (int64_t r = 0; r < rows; r++) {
    if (columns == RILLE_LANES) {
      memcpy(to + r * to_row, from + r * from_row, RILLE_LANES * sizeof(float));
    } else {
      memcpy(to + r * to_row, from + r * from_row, (size_t)columns * sizeof(float));
    }
  }
}

static void move_block(const rearrangement *job, int64_t down, int64_t across) {
  const int64_t rows = rille_min(RILLE_LANES, job->rows - down * RILLE_LANES);
  const int64_t columns = rille_min(RILLE_LANES, job->columns - across * RILLE_LANES);
  const float *from = job->from.data + down * job->from.down + across * job->from.across;
  float *to = job->to.data + (job->transposes ? across * job->to.down + down * job->to.across
                                              : down * job->to.down + across * job->to.across);
  if (rows == RILLE_LANES && columns == RILLE_LANES) {
    if (job->transposes) {
      rille_simd()->transpose(from, job->from.row, to, job->to.row);
    } else {
      copy_block(from, job->from.row, to, job->to.row, RILLE_LANES, RILLE_LANES);
    }
    return;
  }
  float padded[RILLE_LANES * RILLE_LANES] = {0};
  float turned[RILLE_LANES * RILLE_LANES];
  copy_block(from, job->from.row, padded, RILLE_LANES, rows, columns);
  if (job->transposes) {
    rille_simd()->transpose(padded, RILLE_LANES, turned, RILLE_LANES);
    copy_block(turned, RILLE_LANES, to, job->to.row, columns,
               job->to.is_padded ? RILLE_LANES : rows);
  } else {
    copy_block(padded, RILLE_LANES, to, job->to.row, rows,
               job->to.is_padded ? RILLE_LANES : columns);
  }
}

static void move_blocks(void *context, int64_t begin, int64_t end) {
  const rearrangement *job = context;
  const int64_t across = rille_parts(job->columns, RILLE_LANES);
  for (int64_t index = begin; index < end; index++) {
    move_block(job, index / across, index % across);
  }
}

static void rearrange(const rille_scratch *scratch, rearrangement job) {
  const int64_t count = rille_parts(job.rows, RILLE_LANES) * rille_parts(job.columns, RILLE_LANES);
  if (scratch->status == RILLE_OK) {
    rille_parallel_ranges(count, (int64_t)RILLE_LANES * RILLE_LANES, move_blocks, &job);
  }
}

static rille_product by_panels(int64_t rows, int64_t columns, int64_t depth, const void *b) {
  return (rille_product){.rows = rows,
                         .panels = rille_parts(columns, RILLE_LANES),
                         .depth = depth,
                         .a_step = 1,
                         .b = b,
                         .b_panel = depth * RILLE_LANES,
                         .b_step = RILLE_LANES,
                         .c_row = RILLE_LANES,
                         .c_panel = rows * RILLE_LANES};
}

rille_status rille_cpu_linear(const rille_call *call) {
  const rille_linear_args *args = call->arguments;
  const int64_t tokens = rille_rows(&args->x);
  const int64_t outputs = args->weight.shape[0];
  const int64_t padded = rille_round_up(outputs, RILLE_LANES);
  rille_product y = by_panels(tokens, outputs, args->weight.shape[1], rille_data(&args->weight));
  y.b_is_bf16 = args->weight.dtype == RILLE_BF16;
  y.a = rille_floats(&args->x);
  y.a_row = y.depth;
  y.c = rille_floats(&args->y);
  y.c_row = padded;
  y.c_panel = RILLE_LANES;
  y.start = rille_floats(&args->bias);
  rille_scratch scratch = {.call = call};
  if (padded > outputs) {
    y.c = rille_scratch_floats(&scratch, tokens * padded);
  }
  if (padded > outputs && y.start != NULL) {
    float *bias = rille_scratch_floats(&scratch, padded);
    rearrange(&scratch,
              (rearrangement){row_major(y.start, outputs), in_panels(bias, 1), 1, outputs, false});
    y.start = bias;
  }
  rille_matmul(&y, NULL, &scratch);
  if (padded > outputs) {
    rearrange(&scratch,
              (rearrangement){row_major(y.c, padded), row_major(rille_floats(&args->y), outputs),
                              tokens, outputs, false});
  }
  return rille_scratch_release(&scratch);
}

/* The weight's panels run along the outputs, which this product sums over. So it computes the
 * transpose, with tokens in the vectors' lanes. */
rille_status rille_cpu_linear_input_grad(const rille_call *call) {
  const rille_linear_args *args = call->arguments;
  const int64_t tokens = rille_rows(&args->y);
  const int64_t outputs = args->weight.shape[0];
  const int64_t inputs = args->weight.shape[1];
  const int64_t padded = rille_round_up(tokens, RILLE_LANES);
  rille_scratch scratch = {.call = call};
  float *y_turned = rille_scratch_floats(&scratch, padded * outputs);
  rille_product x_turned = by_panels(inputs, tokens, outputs, y_turned);

  x_turned.c = rille_scratch_floats(&scratch, padded * inputs);
  rearrange(&scratch, (rearrangement){row_major(rille_floats(&args->y), outputs),
                                      in_panels(y_turned, outputs), tokens, outputs, true});
  rille_matmul(&x_turned, &args->weight, &scratch);
  rearrange(&scratch,
            (rearrangement){in_panels(x_turned.c, inputs),
                            row_major(rille_floats(&args->x), inputs), inputs, tokens, true});
  return rille_scratch_release(&scratch);
}

/* The transpose of x times y is the gradient's transpose, whose panels are the gradient's own. */
rille_status rille_cpu_linear_weight_grad(const rille_call *call) {
  const rille_linear_args *args = call->arguments;
  const int64_t tokens = rille_rows(&args->y);
  const int64_t outputs = args->weight.shape[0];
  const int64_t inputs = args->weight.shape[1];
  const int64_t turned_row = (rille_parts(tokens, RILLE_LANES) | 1) * RILLE_LANES;
  rille_scratch scratch = {.call = call};
  float *x_turned = rille_scratch_floats(&scratch, inputs * turned_row);
  float *y_panels = rille_scratch_floats(&scratch, tokens * rille_round_up(outputs, RILLE_LANES));
  rearrange(&scratch, (rearrangement){row_major(rille_floats(&args->x), inputs),
                                      row_major(x_turned, turned_row), tokens, inputs, true});
  rearrange(&scratch, (rearrangement){row_major(rille_floats(&args->y), outputs),
                                      in_panels(y_panels, tokens), tokens, outputs, false});
  rille_product grad = by_panels(inputs, outputs, tokens, y_panels);
  grad.a = x_turned;
  grad.a_row = turned_row;
  grad.c = rille_floats(&args->weight);
  grad.start = args->accumulate != 0 ? grad.c : NULL;
  grad.start_row = grad.c_row;
  rille_matmul(&grad, NULL, &scratch);
  return rille_scratch_release(&scratch);
}
