/* Attention: the shapes that it takes and gives. The kernels check what a forest holds. */
#include "tensor/ops/fused.h"

static rille_status check_attention_each(const rille_call *call) {
  const rille_attention_each_args *args = call->arguments;
  REQUIRE(args->q.axes == 4 && args->k.axes == 4 && args->k.shape[1] > 0 && args->scale > 0,
          "q and k must be [sequences, tokens, heads, width], with some keys and a scale above 0");
  rille_tensor like = args->q;
  like.shape[1] = args->k.shape[1];
  REQUIRE_SHAPE(k, like);
  REQUIRE_SHAPE(v, with_columns(like, rille_columns(&args->v)));
  REQUIRE_SHAPE(out_grad, with_columns(args->q, rille_columns(&args->v)));
  return RILLE_OK;
}

static rille_status prepare_attention_each(const rille_call *call) {
  rille_attention_each_args *args = call->arguments;
  RILLE_TRY(check_attention_each(call));
  return allocate(call, with_columns(args->q, rille_columns(&args->v)), &args->out);
}

static rille_status prepare_attention_each_grad(const rille_call *call) {
  rille_attention_each_args *args = call->arguments;
  RILLE_TRY(check_attention_each(call));
  RILLE_TRY(allocate(call, args->q, &args->q_grad));
  RILLE_TRY(allocate(call, args->k, &args->k_grad));
  return allocate(call, args->v, &args->v_grad);
}

static rille_status check_attention(const rille_call *call) {
  const rille_attention_args *args = call->arguments;
  const rille_tensor *q = &args->q;
  const rille_tensor *k = &args->k;
  REQUIRE(q->axes == 3 && k->axes == 3 && k->shape[0] == q->shape[0] && k->shape[1] > 0 &&
              q->shape[1] > 0 && q->shape[1] <= UINT16_MAX && q->shape[1] % k->shape[1] == 0 &&
              k->shape[2] == q->shape[2] && k->shape[2] > 0,
          "q and k must be [tokens, heads, width], with k's heads dividing q's, not %s and %s",
          RILLE_SHAPE(q), RILLE_SHAPE(k));
  REQUIRE_SHAPE(v, with_columns(*k, rille_max(rille_columns(&args->v), 1)));
  REQUIRE(args->selected.storage == NULL ||
              (args->selected.axes == 2 && args->selected.shape[0] == q->shape[0] &&
               args->selected.shape[1] > 0 && args->selected.shape[1] <= INT32_MAX),
          "selected must be [tokens, places], not %s", RILLE_SHAPE(&args->selected));
  REQUIRE(args->segments.axes == 2 &&
              args->segments.shape[1] == sizeof(rille_segment) / sizeof(int32_t),
          "segments must be [count, 5], not %s", RILLE_SHAPE(&args->segments));
  REQUIRE(args->scale > 0 && args->window >= 0, "scale must be above 0, and window at least 0");
  return RILLE_OK;
}

static rille_tensor cache_for(const rille_tensor *heads, int64_t pages) {
  return (rille_tensor){
      .axes = 4,
      .shape = {heads->shape[1], pages, RILLE_PAGE_TOKENS, rille_round_up(heads->shape[2], 16)}};
}

static rille_tensor per_head(rille_tensor q) {
  q.axes = 2;
  q.dtype = RILLE_F32;
  return q;
}

static rille_status check_cached_attention(const rille_call *call) {
  const rille_attention_args *args = call->arguments;
  RILLE_TRY(check_attention(call));
  const bool cached = args->pages.storage != NULL, has_values = args->value_cache.storage != NULL;
  REQUIRE(cached == (args->key_cache.storage != NULL) && (cached || !has_values),
          "pages, key_cache and value_cache go together");
  REQUIRE(!cached || has_values || args->v.shape[2] <= args->k.shape[2],
          "without a value_cache, v must be the first columns of k");
  REQUIRE_SHAPE(key_cache, cache_for(&args->k, args->key_cache.shape[1]));
  REQUIRE_SHAPE(value_cache, cache_for(&args->v, args->key_cache.shape[1]));
  return RILLE_OK;
}

static rille_status prepare_select_keys(const rille_call *call) {
  rille_attention_args *args = call->arguments;
  args->scale = 1;
  args->causal = 1;
  RILLE_TRY(check_cached_attention(call));
  REQUIRE(args->k.shape[1] == 1 && args->count > 0 && args->count <= INT32_MAX,
          "k must have one head, and count must be above 0");
  REQUIRE_SHAPE(head_weights, per_head(args->q));
  const rille_tensor places = {
      .dtype = RILLE_I32, .axes = 2, .shape = {args->q.shape[0], args->count}};
  return allocate(call, places, &args->selected);
}

static rille_status prepare_attention(const rille_call *call) {
  rille_attention_args *args = call->arguments;
  RILLE_TRY(check_cached_attention(call));
  RILLE_TRY(allocate(call, with_columns(args->q, args->v.shape[2]), &args->out));
  return allocate(call, per_head(args->q), &args->logsumexp);
}

static rille_status prepare_attention_grad(const rille_call *call) {
  rille_attention_args *args = call->arguments;
  RILLE_TRY(check_attention(call));
  REQUIRE_SHAPE(out, with_columns(args->q, args->v.shape[2]));
  REQUIRE_SHAPE(out_grad, args->out);
  REQUIRE_SHAPE(logsumexp, per_head(args->q));
  REQUIRE_SHAPE(logsumexp_grad, per_head(args->q));
  RILLE_TRY(allocate(call, args->q, &args->q_grad));
  RILLE_TRY(allocate(call, args->k, &args->k_grad));
  return allocate(call, args->v, &args->v_grad);
}

const rille_op rille_attention_ops[] = {
#define ARGS rille_attention_each_args
    OP(attention_each, IS(DENSE, q), IS(DENSE, k), IS(DENSE, v), IS(NUMBER, scale), GIVES(out)),
    OP(attention_each_grad, IS(DENSE, out_grad), IS(DENSE, q), IS(DENSE, k), IS(DENSE, v),
       IS(NUMBER, scale), GIVES(q_grad), GIVES(k_grad), GIVES(v_grad)),
#undef ARGS
#define ARGS rille_attention_args
    OP(attention, IS(REAL, q), IS(REAL, k), IS(REAL, v), IS(INDEXES, segments), IS(NUMBER, scale),
       IS(INTEGER, window), IS(BOOLEAN, causal), MAYBE(INDEXES, pages), MAYBE_INTO(REAL, key_cache),
       MAYBE_INTO(REAL, value_cache), MAYBE(INDEXES, selected), GIVES(out), GIVES(logsumexp)),
    OP(select_keys, IS(REAL, q), IS(REAL, k), IS(DENSE, head_weights), IS(INDEXES, segments),
       IS(INTEGER, count), MAYBE(INDEXES, pages), MAYBE_INTO(REAL, key_cache), GIVES(selected)),
    OP(attention_grad, IS(REAL, q), IS(REAL, k), IS(REAL, v), IS(INDEXES, segments),
       IS(NUMBER, scale), IS(INTEGER, window), IS(BOOLEAN, causal), IS(REAL, out),
       IS(DENSE, logsumexp), IS(REAL, out_grad), MAYBE(DENSE, logsumexp_grad),
       MAYBE(INDEXES, selected), GIVES(q_grad), GIVES(k_grad), GIVES(v_grad)),
#undef ARGS
    {0},
};
