/* Drawing tokens. Each filter is a floor on a token's weight, exp((logit - top) / T), so nothing is
 * sorted, and tokens that tie at a filter's edge are all kept. */
#include "core/random.h"
#include "device/cpu/kernels.h"

#include <float.h>
#include <math.h>
#include <stdatomic.h>
#include <string.h>

enum { TOKENS_PER_BLOCK = 256 };

typedef struct sampling {
  const rille_sample_args *args;
  float *weights; /* a row for each thread */
  atomic_bool failed;
} sampling;

/* The highest floor above which the weights, or their number, reach `wanted`. Positive floats are
 * ordered as their bits are, so it can be found one bit at a time. */
static float highest_floor(const float *weights, int64_t count, bool counts, float wanted) {
  uint32_t found = 0;
  float floor = 0;
  for (uint32_t bit = 1U << 29U; bit > 0; bit >>= 1U) {
    const uint32_t tried = found | bit;
    memcpy(&floor, &tried, sizeof floor);
    found = rille_simd()->total_from(weights, floor, counts, count) >= wanted ? tried : found;
  }
  memcpy(&floor, &found, sizeof floor);
  return floor;
}

static float filter_floor(const rille_sample_args *args, const float *weights) {
  const int64_t count = args->vocabulary;
  float floor = FLT_MIN;
  if (args->top_k > 0 && args->top_k < count) {
    floor = fmaxf(floor, highest_floor(weights, count, true, (float)args->top_k));
  }
  if (args->top_p < 1) {
    const float wanted =
        (float)args->top_p * rille_simd()->total_from(weights, floor, false, count);
    floor = fmaxf(floor, highest_floor(weights, count, false, fmaxf(wanted, FLT_MIN)));
  }
  return fmaxf(floor, (float)args->min_p);
}

static double block_weight(const float *weights, int64_t first, int64_t count, float floor) {
  return rille_simd()->total_from(weights + first, floor, false,
                                  rille_min(TOKENS_PER_BLOCK, count - first));
}

/* Finds the block, then the token, where the running weight passes `share` of the whole. Should
 * rounding leave it short, the last token with weight is taken. */
static int64_t pick(const float *weights, int64_t count, float floor, double share) {
  double left = 0;
  for (int64_t first = 0; first < count; first += TOKENS_PER_BLOCK) {
    left += block_weight(weights, first, count, floor);
  }
  left *= share;
  int64_t block = 0;
  double within = 0;
  for (int64_t first = 0; first < count && left >= 0; first += TOKENS_PER_BLOCK) {
    const double weight = block_weight(weights, first, count, floor);
    if (weight > 0) {
      block = first;
      within = left;
      left -= weight;
    }
  }
  int64_t token = block;
  for (int64_t i = block; i < rille_min(block + TOKENS_PER_BLOCK, count) && within >= 0; i++) {
    if (weights[i] >= floor) {
      token = i;
      within -= weights[i];
    }
  }
  return token;
}

static void sample_row(void *context, int64_t row, int thread) {
  sampling *job = context;
  const rille_sample_args *args = job->args;
  const int64_t count = args->vocabulary;
  float *logits = job->weights + thread * count;
  memcpy(logits, rille_floats(&args->logits) + row * args->logits.shape[1],
         (size_t)count * sizeof(float));
  const int32_t *banned = rille_data(&args->banned);
  const int64_t bans = banned == NULL ? 0 : args->banned.shape[1];
  for (int64_t i = row * bans; i < (row + 1) * bans; i++) {
    if (banned[i] >= 0 && banned[i] < count) {
      logits[banned[i]] = -INFINITY;
    }
  }
  const float top = rille_simd()->largest(logits, count);
  const bool greedy = args->temperature == 0;
  const float scale = greedy ? 1 : (float)fmin(1 / args->temperature, FLT_MAX);
  int64_t token = 0;
  if (!(rille_simd()->exponentiate(logits, top, scale, greedy ? NULL : logits, NULL, count) >= 1)) {
    job->failed = true;
  } else if (greedy) {
    while (logits[token] != top) {
      token++;
    }
  } else {
    const uint64_t bits = (uint64_t)((const int64_t *)rille_data(&args->draws))[row];
    token = pick(logits, count, filter_floor(args, logits), rille_unit_interval(bits));
  }
  ((int32_t *)rille_data(&args->ids))[row] = (int32_t)token;
}

rille_status rille_cpu_sample(const rille_call *call) {
  const rille_sample_args *args = call->arguments;
  rille_scratch scratch = {.call = call};
  sampling job = {.args = args,
                  .weights = rille_scratch_floats(&scratch, rille_threads() * args->vocabulary)};
  if (scratch.status == RILLE_OK) {
    rille_parallel(args->logits.shape[0], sample_row, &job);
  }
  if (job.failed) {
    scratch.status = RILLE_FAIL(call->err, RILLE_ERR_ARGUMENT,
                                "the logits are not finite, or every token is banned");
  }
  return rille_scratch_release(&scratch);
}
