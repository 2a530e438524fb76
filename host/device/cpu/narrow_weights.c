/* Weights in fewer bits: rounding to bf16, and quantising to i8 and multiplying by the result. */
#include "device/cpu/kernels.h"

#include <math.h>
#include <string.h>

static void round_range(void *context, int64_t begin, int64_t end) {
  const rille_round_weight_args *args = context;
  const uint32_t *from = rille_data(&args->weight);
  uint16_t *to = rille_data(&args->rounded);
  for (int64_t i = begin; i < end; i++) {
    const bool is_nan = (from[i] & 0x7fffffffU) > 0x7f800000U;
    to[i] = (uint16_t)(is_nan ? 0x7fc0U : (from[i] + 0x8000U) >> 16U);
  }
}

rille_status rille_cpu_round_weight(const rille_call *call) {
  const rille_round_weight_args *args = call->arguments;
  rille_parallel_ranges((int64_t)(args->weight.storage->bytes / sizeof(float)), 1, round_range,
                        call->arguments);
  return RILLE_OK;
}

/* Rounds a step of a panel. Adding 1.5 * 2^23 leaves the whole number in the low bits. */
static void encode(const float *restrict values, const float *restrict inverses,
                   int8_t *restrict codes) {
  for (int64_t lane = 0; lane < RILLE_LANES; lane++) {
    const float biased = values[lane] * inverses[lane] + 0x1.8p23F;
    int32_t bits = 0;
    memcpy(&bits, &biased, sizeof bits);
    codes[2 * lane] = (int8_t)bits;
  }
}

static void quantize_panels(void *context, int64_t begin, int64_t end) {
  const rille_quantized_args *args = context;
  const int64_t inputs = args->weight.shape[1];
  const int64_t padded = args->codes.shape[1];
  for (int64_t panel = begin; panel < end; panel++) {
    const float *values = rille_floats(&args->weight) + panel * inputs * RILLE_LANES;
    int8_t *codes = (int8_t *)rille_data(&args->codes) + panel * padded * RILLE_LANES;
    float steps[RILLE_LANES] = {0};
    float inverses[RILLE_LANES];
    for (int64_t at = 0; at < inputs * RILLE_LANES; at += RILLE_LANES) {
      for (int lane = 0; lane < RILLE_LANES; lane++) {
        const float size = fabsf(values[at + lane]);
        steps[lane] = size > steps[lane] ? size : steps[lane];
      }
    }
    for (int lane = 0; lane < RILLE_LANES; lane++) {
      steps[lane] = fmaxf(steps[lane], 0x1p-100F) / INT8_MAX;
      inverses[lane] = 1 / steps[lane];
    }
    static const float zeros[RILLE_LANES];
    for (int64_t k = 0; k < padded; k++) {
      encode(k < inputs ? values + k * RILLE_LANES : zeros, inverses,
             codes + k / 2 * 2 * RILLE_LANES + k % 2);
    }
    const int64_t rows = rille_min(RILLE_LANES, args->weight.shape[0] - panel * RILLE_LANES);
    memcpy(rille_floats(&args->scales) + panel * RILLE_LANES, steps, (size_t)rows * sizeof(float));
  }
}

rille_status rille_cpu_quantize_weight(const rille_call *call) {
  const rille_tensor *codes = &((const rille_quantized_args *)call->arguments)->codes;
  rille_parallel_ranges(codes->shape[0] / RILLE_LANES, codes->shape[1] * RILLE_LANES,
                        quantize_panels, call->arguments);
  return RILLE_OK;
}

enum { BLOCK_ROWS = 96, BLOCK_COLUMNS = 2 * RILLE_LANES };

typedef struct quantized_product {
  const rille_quantized_args *args;
  int64_t rows, inputs, padded; /* of x */
  int64_t ranges;               /* of columns */
  int16_t *x;
  float *steps; /* by row of x */
} quantized_product;

static void quantize_rows(void *context, int64_t begin, int64_t end) {
  const quantized_product *job = context;
  const float *x = rille_floats(&job->args->x);
  for (int64_t row = begin; row < end; row++) {
    int16_t *to = job->x + row * job->padded;
    job->steps[row] = rille_simd()->quantize(x + row * job->inputs, to, job->inputs);
    memset(to + job->inputs, 0, (size_t)(job->padded - job->inputs) * sizeof *to);
  }
}

static void multiply_block(void *context, int64_t index, int thread) {
  (void)thread;
  const quantized_product *job = context;
  const int64_t outputs = rille_elements(&job->args->scales);
  const int64_t row = index / job->ranges * BLOCK_ROWS;
  const int64_t column = index % job->ranges * BLOCK_COLUMNS;
  const int64_t columns = rille_min(BLOCK_COLUMNS, outputs - column);
  _Alignas(64) float sums[BLOCK_ROWS * BLOCK_COLUMNS];
  const rille_whole_product block = {.rows = rille_min(BLOCK_ROWS, job->rows - row),
                                     .panels = rille_parts(columns, RILLE_LANES),
                                     .pairs = job->padded / 2,
                                     .a = job->x + row * job->padded,
                                     .b = (const int8_t *)rille_data(&job->args->codes) +
                                          column * job->padded,
                                     .c = sums,
                                     .c_row = BLOCK_COLUMNS};
  rille_simd()->multiply_whole(&block);
  const float *scales = rille_floats(&job->args->scales) + column;
  const float *bias = rille_floats(&job->args->bias);
  float *y = rille_floats(&job->args->y) + row * outputs + column;
  for (int64_t r = 0; r < block.rows; r++, y += outputs) {
    rille_simd()->normalize(sums + r * BLOCK_COLUMNS, job->steps[row + r], scales, y, columns);
    if (bias != NULL) {
      rille_simd()->add_scaled(bias + column, 1, y, columns);
    }
  }
}

rille_status rille_cpu_linear_quantized(const rille_call *call) {
  const rille_quantized_args *args = call->arguments;
  quantized_product job = {.args = args,
                           .rows = rille_rows(&args->x),
                           .inputs = rille_columns(&args->x),
                           .padded = args->codes.shape[1]};
  job.ranges = rille_parts(args->codes.shape[0], BLOCK_COLUMNS);
  rille_scratch scratch = {.call = call};
  job.x = rille_scratch_take(&scratch, job.rows * job.padded, sizeof(int16_t));
  job.steps = rille_scratch_floats(&scratch, job.rows);
  if (scratch.status == RILLE_OK) {
    rille_parallel_ranges(job.rows, job.inputs, quantize_rows, &job);
    rille_parallel(rille_parts(job.rows, BLOCK_ROWS) * job.ranges, multiply_block, &job);
  }
  return rille_scratch_release(&scratch);
}
