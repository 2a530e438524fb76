/* The fused ops that work on rows: norms, RoPE, activations, log-probs, sampling and AdamW. */
#include "tensor/ops/fused.h"

#include <inttypes.h>

static rille_status prepare_rms_norm(const rille_call *call) {
  rille_rms_norm_args *args = call->arguments;
  REQUIRE_SHAPE(weight, vector(rille_columns(&args->x)));
  return allocate(call, args->x, &args->y);
}

static rille_status prepare_rms_norm_grad(const rille_call *call) {
  rille_rms_norm_args *args = call->arguments;
  REQUIRE_SHAPE(weight, vector(rille_columns(&args->x)));
  REQUIRE_SHAPE(y_grad, args->x);
  RILLE_TRY(allocate(call, args->x, &args->x_grad));
  return allocate(call, args->weight, &args->weight_grad);
}

static rille_status prepare_rope(const rille_call *call) {
  rille_rope_args *args = call->arguments;
  const rille_tensor *x = &args->x;
  const rille_tensor *cos = &args->cos;
  REQUIRE(x->axes == 3 && cos->axes == 2 && cos->shape[0] == x->shape[0] &&
              2 * cos->shape[1] <= x->shape[2],
          "x must be [tokens, heads, width] and cos [tokens, width / 2], not %s and %s",
          RILLE_SHAPE(x), RILLE_SHAPE(cos));
  REQUIRE_SHAPE(sin, *cos);
  return allocate(call, *x, &args->y);
}

#define prepare_geglu prepare_swiglu
#define prepare_geglu_grad prepare_swiglu_grad

static rille_status prepare_swiglu(const rille_call *call) {
  rille_swiglu_args *args = call->arguments;
  REQUIRE_SHAPE(up, args->gate);
  return allocate(call, args->gate, &args->y);
}

static rille_status prepare_swiglu_grad(const rille_call *call) {
  rille_swiglu_args *args = call->arguments;
  REQUIRE_SHAPE(up, args->gate);
  REQUIRE_SHAPE(y_grad, args->gate);
  RILLE_TRY(allocate(call, args->gate, &args->gate_grad));
  return allocate(call, args->gate, &args->up_grad);
}

static rille_status prepare_gelu(const rille_call *call) {
  rille_gelu_args *args = call->arguments;
  return allocate(call, args->x, &args->y);
}

static rille_status prepare_gelu_grad(const rille_call *call) {
  rille_gelu_args *args = call->arguments;
  REQUIRE_SHAPE(y_grad, args->x);
  return allocate(call, args->x, &args->x_grad);
}

static rille_status prepare_dropout(const rille_call *call) {
  rille_dropout_args *args = call->arguments;
  REQUIRE(args->rate >= 0 && args->rate < 1, "the rate must be at least 0 and below 1");
  return allocate(call, args->x, &args->y);
}

static rille_status check_logits(const rille_call *call, const rille_tensor *logits,
                                 int64_t vocabulary) {
  REQUIRE(logits->axes == 2 && vocabulary >= 1 && vocabulary <= logits->shape[1] &&
              vocabulary <= INT32_MAX,
          "logits must be [tokens, at least %" PRId64 "], not %s", vocabulary, RILLE_SHAPE(logits));
  return RILLE_OK;
}

static rille_status check_logprobs(const rille_call *call) {
  const rille_logprobs_args *args = call->arguments;
  RILLE_TRY(check_logits(call, &args->logits, args->vocabulary));
  REQUIRE(args->temperature > 0, "the temperature must be above 0");
  REQUIRE_SHAPE(ids, vector(args->logits.shape[0]));
  return RILLE_OK;
}

static rille_status prepare_logprobs(const rille_call *call) {
  rille_logprobs_args *args = call->arguments;
  RILLE_TRY(check_logprobs(call));
  const rille_tensor per_token = vector(args->logits.shape[0]);
  RILLE_TRY(allocate(call, per_token, &args->logprobs));
  return allocate(call, per_token, &args->entropy);
}

static rille_status prepare_logprobs_grad(const rille_call *call) {
  const rille_logprobs_args *args = call->arguments;
  RILLE_TRY(check_logprobs(call));
  REQUIRE_SHAPE(logprobs_grad, args->ids);
  REQUIRE_SHAPE(entropy_grad, args->ids);
  return RILLE_OK;
}

static rille_status prepare_sample(const rille_call *call) {
  rille_sample_args *args = call->arguments;
  RILLE_TRY(check_logits(call, &args->logits, args->vocabulary));
  rille_tensor per_token = vector(args->logits.shape[0]);
  REQUIRE_SHAPE(draws, per_token);
  REQUIRE_SHAPE(banned, with_columns(args->logits, rille_columns(&args->banned)));
  REQUIRE(args->temperature >= 0 && args->top_k >= 0 && args->top_p > 0 && args->top_p <= 1 &&
              args->min_p >= 0 && args->min_p <= 1,
          "temperature and top_k must be at least 0, top_p in (0, 1] and min_p in [0, 1]");
  per_token.dtype = RILLE_I32;
  return allocate(call, per_token, &args->ids);
}

static rille_status prepare_adamw(const rille_call *call) {
  const rille_adamw_args *args = call->arguments;
  REQUIRE_SHAPE(grad, args->weight);
  REQUIRE_SHAPE(mean, args->weight);
  REQUIRE_SHAPE(variance, args->weight);
  const bool dense = rille_is_dense(&args->weight);
  REQUIRE((args->grad.storage == NULL || rille_is_dense(&args->grad) == dense) &&
              rille_is_dense(&args->mean) == dense && rille_is_dense(&args->variance) == dense,
          "the gradient and moments must have the weight's layout; make them with empty_like");
  REQUIRE(args->step >= 1 && args->eps > 0, "steps count from 1, and eps must be above 0");
  return RILLE_OK;
}

static rille_status prepare_sum_squares(const rille_call *call) {
  rille_sum_squares_args *args = call->arguments;
  return allocate(call, (rille_tensor){.dtype = RILLE_F32}, &args->result);
}

const rille_op rille_layer_ops[] = {
#define ARGS rille_rms_norm_args
    OP(rms_norm, IS(REAL, x), IS(DENSE, weight), IS(NUMBER, eps), GIVES(y)),
    OP(rms_norm_grad, IS(REAL, y_grad), IS(REAL, x), IS(DENSE, weight), IS(NUMBER, eps),
       GIVES(x_grad), GIVES(weight_grad)),
#undef ARGS
#define ARGS rille_rope_args
    OP(rope, IS(REAL, x), IS(DENSE, cos), IS(DENSE, sin), IS(BOOLEAN, inverse), GIVES(y)),
#undef ARGS
#define ARGS rille_swiglu_args
    OP(swiglu, IS(REAL, gate), IS(REAL, up), GIVES(y)),
    OP(swiglu_grad, IS(REAL, y_grad), IS(REAL, gate), IS(REAL, up), GIVES(gate_grad),
       GIVES(up_grad)),
    OP(geglu, IS(REAL, gate), IS(REAL, up), GIVES(y)),
    OP(geglu_grad, IS(REAL, y_grad), IS(REAL, gate), IS(REAL, up), GIVES(gate_grad),
       GIVES(up_grad)),
#undef ARGS
#define ARGS rille_gelu_args
    OP(gelu, IS(REAL, x), GIVES(y)),
    OP(gelu_grad, IS(REAL, y_grad), IS(REAL, x), GIVES(x_grad)),
#undef ARGS
#define ARGS rille_dropout_args
    OP(dropout, IS(REAL, x), IS(NUMBER, rate), IS(INTEGER, key), GIVES(y)),
#undef ARGS
#define ARGS rille_logprobs_args
    OP(logprobs, IS(REAL, logits), IS(INDEXES, ids), IS(NUMBER, temperature),
       IS(INTEGER, vocabulary), GIVES(logprobs), GIVES(entropy)),
    OP(logprobs_grad, INTO(REAL, logits), IS(INDEXES, ids), IS(NUMBER, temperature),
       IS(INTEGER, vocabulary), IS(DENSE, logprobs_grad), MAYBE(DENSE, entropy_grad)),
#undef ARGS
#define ARGS rille_sample_args
    OP(sample, IS(REAL, logits), IS(BITS, draws), IS(NUMBER, temperature), IS(INTEGER, vocabulary),
       IS(INTEGER, top_k), IS(NUMBER, top_p), IS(NUMBER, min_p), MAYBE(INDEXES, banned),
       GIVES(ids)),
#undef ARGS
#define ARGS rille_adamw_args
    OP(adamw, INTO(WHOLE, weight), MAYBE(WHOLE, grad), INTO(WHOLE, mean), INTO(WHOLE, variance),
       IS(INTEGER, step), IS(NUMBER, lr), IS(NUMBER, beta1), IS(NUMBER, beta2), IS(NUMBER, eps),
       IS(NUMBER, weight_decay), IS(NUMBER, grad_scale)),
#undef ARGS
#define ARGS rille_sum_squares_args
    OP(sum_squares, IS(WHOLE, x), GIVES(result)),
#undef ARGS
    {0},
};
