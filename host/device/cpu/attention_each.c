/* Attention within short sequences. A head of a few tokens fills no vector, so 16 heads lie side by
 * side, one in each lane, and no lane ever meets another. */
#include "device/cpu/kernels.h"

typedef struct attention {
  const rille_attention_each_args *args;
  int64_t heads, floats; /* of all sequences; and of a thread's working memory */
  float *working;
} attention;

/* The heads of one task, and the working memory that is still free. */
typedef struct bundle {
  int64_t first, count;
  float *free;
} bundle;

static rille_lane_matrix take(bundle *heads, int64_t rows, int64_t columns) {
  const rille_lane_matrix matrix = {heads->free, rows, columns, columns, 1};
  heads->free += rows * columns * RILLE_LANES;
  return matrix;
}

static rille_lane_matrix turned(rille_lane_matrix m) {
  return (rille_lane_matrix){m.data, m.columns, m.rows, m.column, m.row};
}

/* Where each lane's head starts. Lanes past the last head repeat it. */
static void locate(const bundle *heads, const rille_tensor *x, float *starts[RILLE_LANES]) {
  float *data = rille_floats(x);
  for (int64_t lane = 0; lane < RILLE_LANES; lane++) {
    const int64_t head = heads->first + rille_min(lane, heads->count - 1);
    const int64_t sequence = head / x->shape[2];
    starts[lane] = data + (sequence * (x->shape[1] - 1) * x->shape[2] + head) * x->shape[3];
  }
}

static rille_lane_matrix gather(bundle *heads, const rille_tensor *x) {
  float *starts[RILLE_LANES];
  locate(heads, x, starts);
  const rille_lane_matrix matrix = take(heads, x->shape[1], x->shape[3]);
  const int64_t per_token = x->shape[2] * x->shape[3];
  float *to = matrix.data;
  for (int64_t token = 0; token < matrix.rows; token++) {
    for (int64_t at = token * per_token; at < token * per_token + matrix.columns; at++) {
      for (int lane = 0; lane < RILLE_LANES; lane++) {
        *to++ = starts[lane][at];
      }
    }
  }
  return matrix;
}

static rille_lane_matrix product(bundle *heads, rille_lane_matrix a, rille_lane_matrix b) {
  const rille_lane_matrix c = take(heads, a.rows, b.columns);
  rille_simd()->multiply_lanes(a, b, c);
  return c;
}

/* It takes a copy of the bundle, so the product's memory is free again afterwards. */
static void give_product(bundle heads, rille_lane_matrix a, rille_lane_matrix b,
                         const rille_tensor *result) {
  float *starts[RILLE_LANES];
  locate(&heads, result, starts);
  const float *from = product(&heads, a, b).data;
  const int64_t per_token = result->shape[2] * result->shape[3];
  for (int64_t token = 0; token < a.rows; token++) {
    for (int64_t at = token * per_token; at < token * per_token + b.columns; at++) {
      for (int lane = 0; lane < RILLE_LANES; lane++) {
        starts[lane][at] = *from++;
      }
    }
  }
}

static void attend(void *context, int64_t index, int thread) {
  const attention *job = context;
  const rille_attention_each_args *args = job->args;
  const bool is_grad = args->out_grad.storage != NULL;
  bundle heads = {index * RILLE_LANES, rille_min(RILLE_LANES, job->heads - index * RILLE_LANES),
                  job->working + thread * job->floats};
  const rille_lane_matrix q = gather(&heads, &args->q);
  const rille_lane_matrix k = gather(&heads, &args->k);
  const rille_lane_matrix v = gather(&heads, &args->v);
  const rille_lane_matrix shares = product(&heads, q, turned(k));
  const rille_lane_matrix out_grad = is_grad ? gather(&heads, &args->out_grad) : v;
  const rille_lane_matrix grad = is_grad ? product(&heads, out_grad, turned(v)) : shares;
  for (int64_t at = 0; at < q.rows * k.rows * RILLE_LANES; at += k.rows * RILLE_LANES) {
    rille_simd()->softmax_lanes(shares.data + at, is_grad ? grad.data + at : NULL,
                                (float)args->scale, k.rows);
  }
  if (is_grad) {
    give_product(heads, grad, k, &args->q_grad);
    give_product(heads, turned(grad), q, &args->k_grad);
    give_product(heads, turned(shares), out_grad, &args->v_grad);
  } else {
    give_product(heads, shares, v, &args->out);
  }
}

rille_status rille_cpu_attention_each(const rille_call *call) {
  const rille_attention_each_args *args = call->arguments;
  const int64_t queries = args->q.shape[1];
  const int64_t keys = args->k.shape[1];
  const int64_t widths = args->q.shape[3] + args->v.shape[3];
  attention job = {.args = args, .heads = args->q.shape[0] * args->q.shape[2]};
  if (rille_elements(&args->q) + rille_elements(&args->k) + rille_elements(&args->v) == 0) {
    return RILLE_OK;
  }
  /* In double first, since only the sizes of tensors are known not to overflow. */
  const double vectors =
      2 * ((double)queries * (double)keys + (double)(queries + keys) * (double)widths);
  if (vectors > 0x1p32) {
    return RILLE_FAIL(call->err, RILLE_ERR_SHAPE, "these sequences are too long; use attention");
  }
  job.floats = (int64_t)vectors * RILLE_LANES;
  rille_scratch scratch = {.call = call};
  job.working = rille_scratch_floats(&scratch, rille_threads() * job.floats);
  if (scratch.status == RILLE_OK) {
    rille_parallel(rille_parts(job.heads, RILLE_LANES), attend, &job);
  }
  return rille_scratch_release(&scratch);
}

rille_status rille_cpu_attention_each_grad(const rille_call *call) {
  return rille_cpu_attention_each(call);
}
