/* The three forms of `linear`. The weight and its gradient stay in their panels throughout. */
#include "device/cpu/matmul.h"

#include <string.h>

/* Tiles write whole panels, so a result of another width goes through scratch memory. */
static rille_status multiply_into(const rille_call *call, rille_matmul product,
                                  const rille_tensor *result) {
  const int64_t padded = rille_round_up(product.columns, RILLE_LANES);
  const bool is_ragged = padded > product.columns;
  rille_scratch scratch = {.call = call};
  product.c = is_ragged ? rille_scratch_floats(&scratch, (product.rows + 1) * padded)
                        : rille_floats(result);
  product.c_row = padded;
  product.c_panel = RILLE_LANES;
  RILLE_TRY(scratch.status);
  if (is_ragged && product.start != NULL) {
    float *bias = product.c + product.rows * padded;
    rille_simd()->copy_rows(product.start, 0, bias, 0, 1, product.columns);
    product.start = bias;
  }
  rille_matmul_run(&product, &scratch);
  for (int64_t row = 0; is_ragged && row < product.rows; row++) {
    memcpy(rille_floats(result) + row * product.columns, product.c + row * padded,
           (size_t)product.columns * sizeof(float));
  }
  return rille_scratch_release(&scratch);
}

static rille_matmul by_weight(const rille_tensor *a, const rille_tensor *weight,
                              rille_b_layout layout) {
  return (rille_matmul){.rows = rille_rows(a),
                        .columns = weight->shape[layout == RILLE_B_TURNED],
                        .depth = rille_columns(a),
                        .a = rille_floats(a),
                        .b = rille_data(weight),
                        .b_layout = layout,
                        .b_is_bf16 = weight->dtype == RILLE_BF16};
}

rille_status rille_cpu_linear(const rille_call *call) {
  const rille_linear_args *args = call->arguments;
  rille_matmul product = by_weight(&args->x, &args->weight, RILLE_B_PANELS);
  product.start = rille_floats(&args->bias);
  return multiply_into(call, product, &args->y);
}

rille_status rille_cpu_linear_input_grad(const rille_call *call) {
  const rille_linear_args *args = call->arguments;
  return multiply_into(call, by_weight(&args->y, &args->weight, RILLE_B_TURNED), &args->x);
}

/* The transpose of x times y is the gradient's transpose, whose panels are the gradient's own. */
rille_status rille_cpu_linear_weight_grad(const rille_call *call) {
  const rille_linear_args *args = call->arguments;
  float *grad = rille_floats(&args->weight);
  const rille_matmul product = {.rows = args->weight.shape[1],
                                .columns = args->weight.shape[0],
                                .depth = rille_rows(&args->y),
                                .a = rille_floats(&args->x),
                                .a_is_turned = true,
                                .b = rille_data(&args->y),
                                .b_layout = RILLE_B_ROW_MAJOR,
                                .c = grad,
                                .c_row = RILLE_LANES,
                                .c_panel = args->weight.shape[1] * RILLE_LANES,
                                .start = args->accumulate != 0 ? grad : NULL,
                                .start_row = RILLE_LANES};
  rille_scratch scratch = {.call = call};
  rille_matmul_run(&product, &scratch);
  return rille_scratch_release(&scratch);
}
