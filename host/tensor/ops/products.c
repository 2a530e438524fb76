/* Matrix products, and weights in fewer bits: the shapes that they take and give. */
#include "tensor/ops/fused.h"

#include <inttypes.h>

static rille_status prepare_linear(const rille_call *call) {
  rille_linear_args *args = call->arguments;
  REQUIRE(rille_columns(&args->x) == args->weight.shape[1],
          "inner sizes differ: x is %s and the weight %s", RILLE_SHAPE(&args->x),
          RILLE_SHAPE(&args->weight));
  REQUIRE_SHAPE(bias, vector(args->weight.shape[0]));
  const rille_tensor like = with_columns(args->x, args->weight.shape[0]);
  if (args->into.storage == NULL) {
    return allocate(call, like, &args->y);
  }
  REQUIRE_SHAPE(into, like);
  args->y = rille_tensor_retain(&args->into);
  return RILLE_OK;
}

static rille_status prepare_linear_input_grad(const rille_call *call) {
  rille_linear_args *args = call->arguments;
  REQUIRE_SHAPE(y, with_columns(args->y, args->weight.shape[0]));
  return allocate(call, with_columns(args->y, args->weight.shape[1]), &args->x);
}

static rille_status prepare_linear_weight_grad(const rille_call *call) {
  const rille_linear_args *args = call->arguments;
  REQUIRE_SHAPE(x, with_columns(args->x, args->weight.shape[1]));
  REQUIRE_SHAPE(y, with_columns(args->x, args->weight.shape[0]));
  return RILLE_OK;
}

/* The shape of a row of `columns` for each of `groups`. */
static rille_tensor per_choice(const rille_grouped_args *args, rille_dtype dtype, int64_t columns) {
  return (rille_tensor){
      .dtype = dtype, .axes = 3, .shape = {args->groups.shape[0], args->groups.shape[1], columns}};
}

static rille_status check_grouped(const rille_call *call) {
  const rille_grouped_args *args = call->arguments;
  REQUIRE(args->groups.axes == 2 && args->groups.shape[1] > 0 &&
              rille_elements(&args->groups) <= INT32_MAX,
          "groups must be [tokens, choices], not %s", RILLE_SHAPE(&args->groups));
  REQUIRE(args->count > 0 && args->count <= UINT16_MAX && args->weight.shape[0] % args->count == 0,
          "the weight %s is not %" PRId64 " matrices, of which there may be 1 to 65535",
          RILLE_SHAPE(&args->weight), args->count);
  rille_tensor inputs = per_choice(args, RILLE_F32, args->weight.shape[1]);
  inputs.shape[1] = args->x.axes == 3 && args->x.shape[1] == 1 ? 1 : inputs.shape[1];
  REQUIRE_SHAPE(x, inputs);
  REQUIRE_SHAPE(y, per_choice(args, RILLE_F32, args->weight.shape[0] / args->count));
  REQUIRE_SHAPE(bias, vector(args->weight.shape[0]));
  return RILLE_OK;
}

static rille_status prepare_grouped_linear(const rille_call *call) {
  rille_grouped_args *args = call->arguments;
  RILLE_TRY(check_grouped(call));
  const int64_t outputs = args->weight.shape[0] / args->count;
  return allocate(call, per_choice(args, args->x.dtype, outputs), &args->y);
}

static rille_status prepare_grouped_linear_input_grad(const rille_call *call) {
  rille_grouped_args *args = call->arguments;
  RILLE_TRY(check_grouped(call));
  return allocate(call, with_columns(args->y, args->weight.shape[1]), &args->x);
}

static rille_status prepare_grouped_linear_weight_grad(const rille_call *call) {
  return check_grouped(call);
}

static rille_status prepare_round_weight(const rille_call *call) {
  rille_round_weight_args *args = call->arguments;
  rille_tensor like = args->weight;
  like.dtype = RILLE_BF16;
  return rille_tensor_allocate_packed(call->device, &like, &args->rounded, call->err);
}

static rille_tensor codes_for(int64_t outputs, int64_t inputs) {
  return (rille_tensor){.dtype = RILLE_I8,
                        .axes = 2,
                        .shape = {rille_round_up(outputs, 16), rille_round_up(inputs, 2)}};
}

static rille_status prepare_quantize_weight(const rille_call *call) {
  rille_quantized_args *args = call->arguments;
  RILLE_TRY(allocate(call, codes_for(args->weight.shape[0], args->weight.shape[1]), &args->codes));
  return allocate(call, vector(args->weight.shape[0]), &args->scales);
}

static rille_status prepare_linear_quantized(const rille_call *call) {
  rille_quantized_args *args = call->arguments;
  const int64_t outputs = rille_elements(&args->scales);
  REQUIRE(args->codes.dtype == RILLE_I8 && rille_is_dense(&args->codes),
          "codes must be as quantize_weight gave them");
  REQUIRE_SHAPE(codes, codes_for(outputs, rille_columns(&args->x)));
  REQUIRE_SHAPE(bias, vector(outputs));
  return allocate(call, with_columns(args->x, outputs), &args->y);
}

static rille_status unpack(rille_tensor *view, rille_error *err) {
  return view->storage->panel_columns > 0 ? rille_replace_by_copy(view, view->dtype, false, err)
                                          : RILLE_OK;
}

static rille_status prepare_matmul_each(const rille_call *call) {
  rille_matmul_each_args *args = call->arguments;
  const rille_tensor *a = &args->a;
  const rille_tensor *b = &args->b;
  REQUIRE(a->axes == 3 && b->axes == 3 && a->shape[0] == b->shape[0] && a->shape[2] == b->shape[1],
          "a and b must be [B, M, K] and [B, K, N], not %s and %s", RILLE_SHAPE(a), RILLE_SHAPE(b));
  REQUIRE(a->dtype == RILLE_F32 && b->dtype == RILLE_F32, "a and b must be f32");
  RILLE_TRY(unpack(&args->a, call->err));
  RILLE_TRY(unpack(&args->b, call->err));
  return allocate(call, with_columns(*a, b->shape[2]), &args->c);
}

const rille_op rille_product_ops[] = {
#define ARGS rille_linear_args
    OP(linear, IS(REAL, x), IS(FACTOR, weight), MAYBE(DENSE, bias),
       RILLE_PARAMETER(ARGS, into, REAL, RILLE_OPTIONAL | RILLE_WRITTEN | RILLE_OR_F32), GIVES(y)),
    OP(linear_input_grad, IS(REAL, y), IS(FACTOR, weight), GIVES(x)),
    OP(linear_weight_grad, IS(REAL, y), IS(REAL, x), INTO(WEIGHT, weight), IS(BOOLEAN, accumulate)),
#undef ARGS
#define ARGS rille_grouped_args
    OP(grouped_linear, IS(REAL, x), IS(FACTOR, weight), IS(INDEXES, groups), IS(INTEGER, count),
       MAYBE(DENSE, bias), GIVES(y)),
    OP(grouped_linear_input_grad, IS(REAL, y), IS(FACTOR, weight), IS(INDEXES, groups),
       IS(INTEGER, count), GIVES(x)),
    OP(grouped_linear_weight_grad, IS(REAL, y), IS(REAL, x), INTO(WEIGHT, weight),
       IS(BOOLEAN, accumulate), IS(INDEXES, groups), IS(INTEGER, count)),
#undef ARGS
#define ARGS rille_round_weight_args
    OP(round_weight, IS(WEIGHT, weight), GIVES(rounded)),
#undef ARGS
#define ARGS rille_quantized_args
    OP(quantize_weight, IS(WEIGHT, weight), GIVES(codes), GIVES(scales)),
    OP(linear_quantized, IS(REAL, x), IS(ANY, codes), IS(DENSE, scales), MAYBE(DENSE, bias),
       GIVES(y)),
#undef ARGS
#define ARGS rille_matmul_each_args
    OP(matmul_each, IS(ANY, a), IS(ANY, b), GIVES(c)),
#undef ARGS
    {0},
};
