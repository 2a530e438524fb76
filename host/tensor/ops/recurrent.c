/* The recurrent ops: the shapes that they take and give. The kernels check the runs. */
#include "tensor/ops/fused.h"

/* `count` of something that is shaped as `each`. */
static rille_tensor stack_of(int64_t count, rille_tensor each) {
  each.shape[0] = count;
  return each;
}

static rille_status check_runs(const rille_call *call, const rille_tensor *runs) {
  REQUIRE(runs->axes == 2 && runs->shape[1] == sizeof(rille_scan_run) / sizeof(int32_t),
          "runs must be [count, 4], not %s", RILLE_SHAPE(runs));
  return RILLE_OK;
}

static rille_status prepare_short_conv(const rille_call *call) {
  const rille_short_conv_args *args = call->arguments;
  RILLE_TRY(check_runs(call, &args->runs));
  REQUIRE(args->x.axes == 2 && args->x.shape[1] > 0 && args->weight.axes == 2 &&
              args->weight.shape[0] > 1 && args->weight.shape[1] == args->x.shape[1],
          "x must be [tokens, channels] and weight [2 or more, channels], not %s and %s",
          RILLE_SHAPE(&args->x), RILLE_SHAPE(&args->weight));
  const rille_tensor states = {
      .axes = 3, .shape = {args->states.shape[0], args->weight.shape[0] - 1, args->x.shape[1]}};
  REQUIRE_SHAPE(states, states);
  REQUIRE_SHAPE(y, args->x);
  return RILLE_OK;
}

static rille_status prepare_short_conv_grad(const rille_call *call) {
  rille_short_conv_args *args = call->arguments;
  RILLE_TRY(prepare_short_conv(call));
  REQUIRE_SHAPE(y_grad, args->x);
  REQUIRE_SHAPE(x_grad, args->x);
  REQUIRE_SHAPE(end_grads, args->states);
  rille_tensor each_run = stack_of(args->runs.shape[0], args->states);
  RILLE_TRY(allocate(call, each_run, &args->start_grads));
  each_run.shape[1]++;
  return allocate(call, each_run, &args->weight_grads);
}

static rille_status prepare_delta_rule(const rille_call *call) {
  const rille_delta_rule_args *args = call->arguments;
  const rille_tensor *q = &args->q;
  const rille_tensor *v = &args->v;
  RILLE_TRY(check_runs(call, &args->runs));
  REQUIRE(q->axes == 3 && v->axes == 3 && v->shape[0] == q->shape[0] && q->shape[1] > 0 &&
              v->shape[1] > 0 && v->shape[1] <= UINT16_MAX && v->shape[1] % q->shape[1] == 0 &&
              q->shape[2] > 0 && v->shape[2] > 0,
          "q and v must be [tokens, heads, width], with q's heads dividing v's, not %s and %s",
          RILLE_SHAPE(q), RILLE_SHAPE(v));
  const rille_tensor states = {
      .axes = 4, .shape = {args->states.shape[0], v->shape[1], q->shape[2], v->shape[2]}};
  REQUIRE_SHAPE(k, *q);
  REQUIRE_SHAPE(gates, with_columns(*v, 2));
  REQUIRE_SHAPE(states, states);
  REQUIRE_SHAPE(out, *v);
  REQUIRE_SHAPE(residual, *v);
  return RILLE_OK;
}

static rille_status prepare_delta_rule_grad(const rille_call *call) {
  rille_delta_rule_args *args = call->arguments;
  RILLE_TRY(prepare_delta_rule(call));
  REQUIRE_SHAPE(end_grads, args->states);
  REQUIRE_SHAPE(q_grad, with_columns(args->v, args->q.shape[2]));
  REQUIRE_SHAPE(k_grad, args->q_grad);
  REQUIRE_SHAPE(gates_grad, args->gates);
  return allocate(call, stack_of(args->runs.shape[0], args->states), &args->start_grads);
}

const rille_op rille_recurrent_ops[] = {
#define ARGS rille_short_conv_args
    OP(short_conv, IS(DENSE, x), IS(DENSE, weight), IS(INDEXES, runs), INTO(DENSE, states),
       INTO(DENSE, y)),
    OP(short_conv_grad, IS(DENSE, x), IS(DENSE, weight), IS(INDEXES, runs), IS(DENSE, states),
       IS(DENSE, y_grad), IS(DENSE, end_grads), INTO(DENSE, x_grad), GIVES(start_grads),
       GIVES(weight_grads)),
#undef ARGS
#define ARGS rille_delta_rule_args
    OP(delta_rule, IS(DENSE, q), IS(DENSE, k), IS(DENSE, v), IS(DENSE, gates), IS(INDEXES, runs),
       INTO(DENSE, states), INTO(DENSE, out), INTO(DENSE, residual)),
    OP(delta_rule_grad, IS(DENSE, q), IS(DENSE, k), IS(DENSE, residual), IS(DENSE, gates),
       IS(INDEXES, runs), IS(DENSE, states), IS(DENSE, out_grad), IS(DENSE, end_grads),
       INTO(DENSE, q_grad), INTO(DENSE, k_grad), INTO(DENSE, v_grad), INTO(DENSE, gates_grad),
       GIVES(start_grads)),
#undef ARGS
    {0},
};
