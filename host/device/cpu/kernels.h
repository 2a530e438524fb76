/* The CPU's kernels and what they share. */
#ifndef RILLE_DEVICE_CPU_KERNELS_H
#define RILLE_DEVICE_CPU_KERNELS_H
#include "core/arithmetic.h"
#include "core/threads.h"
#include "device/cpu/simd/routines.h"
#include "device/device.h"
#include "device/dtype.h"
#include "device/kernels.h"

/* clang-format off */
#define RILLE_CPU_KERNELS(X) \
  X(linear) X(rms_norm) X(rope) X(swiglu) X(attention) X(binary) X(copy) X(unary) X(where) \
  X(reduce) X(gather) X(scatter_add) X(sequence) X(linear_input_grad) X(linear_weight_grad) \
  X(geglu) X(geglu_grad) X(short_conv) X(short_conv_grad) X(delta_rule) X(delta_rule_grad) \
  X(rms_norm_grad) X(swiglu_grad) X(attention_grad) X(logprobs) X(logprobs_grad) X(sample) \
  X(adamw) X(linear_quantized) X(quantize_weight) X(round_weight) X(sum_squares) \
  X(gelu) X(gelu_grad) X(dropout) X(matmul_each) X(select_keys) \
  X(attention_each) X(attention_each_grad) \
  X(grouped_linear) X(grouped_linear_input_grad) X(grouped_linear_weight_grad)
/* clang-format on */

#define RILLE_DECLARE_KERNEL(name) rille_kernel rille_cpu_##name;
RILLE_CPU_KERNELS(RILLE_DECLARE_KERNEL)
#undef RILLE_DECLARE_KERNEL

/** The inner loops, in the instruction set in use. */
const rille_routines *rille_simd(void);

/** Working memory of one kernel, in parts that are all released together. After a part could not
 *  be had, `status` is the failure and further parts are NULL. */
typedef struct rille_scratch {
  const rille_call *call;
  rille_status status;
  int count;
  rille_block *blocks[24];
} rille_scratch;

void *rille_scratch_take(rille_scratch *scratch, int64_t count, size_t size);

static inline float *rille_scratch_floats(rille_scratch *scratch, int64_t count) {
  return rille_scratch_take(scratch, count, sizeof(float));
}

/** Gives `status`. */
rille_status rille_scratch_release(rille_scratch *scratch);

/** Sets memory to zero, on all threads. */
void rille_cpu_clear(void *memory, size_t bytes);

static inline float *rille_floats(const rille_tensor *tensor) {
  return rille_data(tensor);
}

#endif
