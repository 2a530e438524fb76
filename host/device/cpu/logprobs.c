/* Log-probs and entropy of rows of logits, and their gradient. */
#include "device/cpu/kernels.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef struct softmax {
  float scale, top;
  double log_sum, entropy;
} softmax;

static softmax softmax_of(const rille_logprobs_args *args, const float *logits) {
  const float scale = (float)(1 / args->temperature);
  const float top = rille_simd()->largest(logits, args->vocabulary);
  float moment = 0;
  const double sum =
      rille_simd()->exponentiate(logits, top, scale, NULL, &moment, args->vocabulary);
  return (softmax){scale, top, log(sum), log(sum) - moment / sum};
}

static void score_rows(void *context, int64_t begin, int64_t end) {
  const rille_logprobs_args *args = context;
  const int32_t *ids = rille_data(&args->ids);
  for (int64_t row = begin; row < end; row++) {
    const float *logits = rille_floats(&args->logits) + row * args->logits.shape[1];
    const softmax s = softmax_of(args, logits);
    rille_floats(&args->logprobs)[row] =
        (float)(((double)logits[ids[row]] - s.top) * s.scale - s.log_sum);
    rille_floats(&args->entropy)[row] = (float)s.entropy;
  }
}

static void differentiate_rows(void *context, int64_t begin, int64_t end) {
  const rille_logprobs_args *args = context;
  const int32_t *ids = rille_data(&args->ids);
  const float *entropy_grad = rille_floats(&args->entropy_grad);
  const int64_t width = args->logits.shape[1];
  for (int64_t row = begin; row < end; row++) {
    float *logits = rille_floats(&args->logits) + row * width;
    const softmax s = softmax_of(args, logits);
    const rille_softmax_row terms = {
        .scale = s.scale,
        .top = s.top,
        .log_sum = (float)s.log_sum,
        .entropy = (float)s.entropy,
        .logprob_grad = rille_floats(&args->logprobs_grad)[row],
        .entropy_grad = entropy_grad == NULL ? 0 : entropy_grad[row],
    };
    rille_simd()->softmax_grad(&terms, logits, args->vocabulary);
    logits[ids[row]] += terms.logprob_grad * s.scale;
    memset(logits + args->vocabulary, 0, (size_t)(width - args->vocabulary) * sizeof(float));
  }
}

static rille_status for_each_row(const rille_call *call, rille_range_task *task) {
  const rille_logprobs_args *args = call->arguments;
  const int32_t *ids = rille_data(&args->ids);
  for (int64_t row = 0; row < args->ids.shape[0]; row++) {
    if (ids[row] < 0 || ids[row] >= args->vocabulary) {
      return RILLE_FAIL(call->err, RILLE_ERR_ARGUMENT,
                        "token id %d is outside the vocabulary of %" PRId64, ids[row],
                        args->vocabulary);
    }
  }
  rille_parallel_ranges(args->ids.shape[0], args->vocabulary, task, call->arguments);
  return RILLE_OK;
}

rille_status rille_cpu_logprobs(const rille_call *call) {
  return for_each_row(call, score_rows);
}

rille_status rille_cpu_logprobs_grad(const rille_call *call) {
  return for_each_row(call, differentiate_rows);
}
