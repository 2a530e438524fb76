/* Executing an all-reduce operation: its tensors, its arithmetic on int8, and streams. */
#include "comm/operation.h"
#include "core/arithmetic.h"
#include "device/dtype.h"
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { X, SCALE, OFFSET };
enum { CHANNEL_MULTIPLE = 16, MOST_CHANNELS = 4194304, GATHERED = 1 << 18, RUN = 512 };

struct rille_stream {
  rille_execution *last;
};

/* -1 for a shape that has a negative size, or too many elements. */
static int64_t elements_of(const rille_buffer *tensor) {
  int64_t count = 1;
  for (int axis = 0; axis < tensor->axes; axis++) {
    if (tensor->shape[axis] < 0 || __builtin_mul_overflow(count, tensor->shape[axis], &count)) {
      return -1;
    }
  }
  return count <= (int64_t)1 << 40U ? count : -1;
}

static rille_result check_tensor(const rille_buffer *tensor, const char *name, int dtype,
                                 rille_error *err) {
  if ((unsigned)tensor->dtype > RILLE_F32 || (dtype >= 0 && (int)tensor->dtype != dtype)) {
    return RILLE_FAIL(err, RILLE_ERROR_INVALID_TENSOR_DTYPE, "%s must be %s", name,
                      dtype >= 0 ? rille_dtype_names[dtype] : "of a known dtype");
  }
  if (tensor->axes < 0 || tensor->axes > RILLE_MAX_AXES) {
    return RILLE_FAIL(err, RILLE_ERROR_INVALID_TENSOR_DIM_NUM,
                      "%s has %d axes, and may have up to %d", name, tensor->axes, RILLE_MAX_AXES);
  }
  if (elements_of(tensor) < 0) {
    return RILLE_FAIL(err, RILLE_ERROR_INVALID_TENSOR_DIM,
                      "%s has a negative size, or over 2^40 elements", name);
  }
  return RILLE_SUCCESS;
}

static rille_result check_quantised(const rille_buffer *inputs, bool is_per_channel,
                                    rille_error *err) {
  const rille_buffer *scale = &inputs[SCALE];
  if (inputs[X].axes == 0 || inputs[OFFSET].axes != 1 || scale->axes == 0 ||
      scale->axes > (is_per_channel ? 2 : 1)) {
    return RILLE_FAIL(err, RILLE_ERROR_INVALID_TENSOR_DIM_NUM,
                      "x must be [..., C], scale %s and offset [1]",
                      is_per_channel ? "[C] or [1, C]" : "[1]");
  }
  const int64_t channels = inputs[X].shape[inputs[X].axes - 1];
  if (channels % CHANNEL_MULTIPLE != 0 || (is_per_channel && channels > MOST_CHANNELS)) {
    return RILLE_FAIL(err, RILLE_ERROR_INVALID_TENSOR_DIM,
                      "the last size of x must be a multiple of 16%s, not %" PRId64,
                      is_per_channel ? " up to 4194304" : "", channels);
  }
  const int64_t scales = is_per_channel ? channels : 1;
  if (elements_of(scale) != scales || scale->shape[scale->axes - 1] != scales ||
      inputs[OFFSET].shape[0] != 1) {
    return RILLE_FAIL(err, RILLE_ERROR_INVALID_TENSOR_DIM,
                      "scale must be one row of %" PRId64 ", and offset [1]", scales);
  }
  return RILLE_SUCCESS;
}

rille_result rille_all_reduce_infer(const rille_all_reduce *operation,
                                    rille_all_reduce_tensors *tensors, rille_error *err) {
  static const char *const names[] = {"x", "scale", "offset"};
  const bool is_quantised = operation->quant_type != RILLE_QUANT_NONE;
  const int count = is_quantised ? 3 : 1;
  if (tensors->input_count != count) {
    return RILLE_FAIL(err, RILLE_ERROR_INVALID_IN_TENSOR_NUM, "the inputs are %s, not %d tensors",
                      is_quantised ? "x, scale and offset" : "x alone", tensors->input_count);
  }
  rille_result result = RILLE_SUCCESS;
  for (int index = 0; index < count && result == RILLE_SUCCESS; index++) {
    const int dtype = is_quantised && index == X ? RILLE_I8 : operation->out_dtype;
    result = check_tensor(&tensors->inputs[index], names[index], dtype, err);
  }
  if (is_quantised && result == RILLE_SUCCESS) {
    result =
        check_quantised(tensors->inputs, operation->quant_type == RILLE_QUANT_PER_CHANNEL, err);
  }
  void *data = tensors->output.data;
  tensors->output = tensors->inputs[X];
  tensors->output.data = data;
  tensors->output.dtype = is_quantised ? RILLE_F16 : tensors->output.dtype;
  return result;
}

rille_result rille_all_reduce_setup(const rille_all_reduce *operation,
                                    const rille_all_reduce_tensors *tensors,
                                    size_t *workspace_bytes, rille_error *err) {
  rille_all_reduce_tensors inferred = *tensors;
  rille_result result = rille_all_reduce_infer(operation, &inferred, err);
  const rille_buffer *given = &tensors->output;
  const rille_buffer *wanted = &inferred.output;
  if (result == RILLE_SUCCESS) {
    result = check_tensor(given, "the output", (int)wanted->dtype, err);
  }
  if (result != RILLE_SUCCESS) {
    return result;
  }
  if (given->axes != wanted->axes ||
      memcmp(given->shape, wanted->shape, (size_t)given->axes * sizeof(int64_t)) != 0) {
    result = given->axes != wanted->axes ? RILLE_ERROR_INVALID_TENSOR_DIM_NUM
                                         : RILLE_ERROR_INVALID_TENSOR_DIM;
    return RILLE_FAIL(err, result, "the output must have the shape of x");
  }
  const int64_t each =
      operation->quant_type != RILLE_QUANT_NONE ? rille_min(elements_of(given), GATHERED) : 0;
  *workspace_bytes = (size_t)(each * rille_comm_describe(operation->comm).size);
  return RILLE_SUCCESS;
}

static float half_at(const rille_buffer *tensor, int64_t index) {
  float value = 0;
  rille_read_floats((rille_run){(uint16_t *)tensor->data + index, RILLE_F16, 1, 1}, &value);
  return value;
}

/* An inexact result gets an odd last bit, so that rounding it again is as good as rounding once. */
static float rounded_to_odd(double value) {
  const float nearest = (float)value;
  uint32_t bits = 0;
  memcpy(&bits, &nearest, sizeof bits);
  return nearest == value || (bits & 1U) != 0 || isnan(value)
             ? nearest
             : nextafterf(nearest, value > nearest ? INFINITY : -INFINITY);
}

/* Writes the elements from `start`, of which the workspace has `count` from each rank. */
static void dequantise(const rille_execution *self, int64_t start, int64_t count) {
  const int ranks = self->ranks;
  const rille_buffer *inputs = self->tensors.inputs;
  const int64_t scale_count = elements_of(&inputs[SCALE]);
  const double offset = (double)half_at(&inputs[OFFSET], 0) * ranks;
  for (int64_t done = 0, length = 0; done < count; done += length) {
    const int64_t channel = (start + done) % scale_count;
    length = rille_min(rille_min(RUN, count - done), scale_count > 1 ? scale_count - channel : RUN);
    int32_t sums[RUN] = {0};
    for (int rank = 0; rank < ranks; rank++) {
      const int8_t *values = (int8_t *)self->workspace + rank * count + done;
      for (int64_t i = 0; i < length; i++) {
        sums[i] += values[i];
      }
    }
    float results[RUN];
    rille_read_floats(
        (rille_run){(uint16_t *)inputs[SCALE].data + channel, RILLE_F16, scale_count > 1, length},
        results);
    for (int64_t i = 0; i < length; i++) {
      results[i] = rounded_to_odd((sums[i] + offset) * results[i]);
    }
    rille_write_floats(
        (rille_run){(uint16_t *)self->tensors.output.data + start + done, RILLE_F16, 1, length},
        results);
  }
}

/* Only int8 travels. Sums of it would not fit, so each rank gathers it and adds it up. */
static rille_status sum_quantised(const rille_pending *pending, rille_error *err) {
  const rille_execution *self = (const rille_execution *)pending;
  const int64_t total = pending->call.count;
  rille_collective gather = pending->call;
  gather.kind = RILLE_ALL_GATHER;
  gather.receive = self->workspace;
  gather.shape = (uint32_t)rille_digest(gather.shape, &total, sizeof total);
  int64_t start = 0;
  do {
    gather.count = rille_min(GATHERED, total - start);
    gather.send = total > 0 ? (const int8_t *)pending->call.send + start : NULL;
    RILLE_TRY(rille_comm_run_now(pending->comm, &gather, err));
    dequantise(self, start, gather.count);
    start += gather.count;
  } while (start < total);
  return RILLE_OK;
}

rille_result rille_execution_start(const rille_all_reduce *operation,
                                   const rille_all_reduce_tensors *tensors, void *workspace,
                                   size_t workspace_bytes, const rille_job *after,
                                   rille_execution *out, rille_error *err) {
  size_t needed = 0;
  const rille_result result = rille_all_reduce_setup(operation, tensors, &needed, err);
  if (result != RILLE_SUCCESS) {
    return result;
  }
  if (needed > (workspace != NULL ? workspace_bytes : 0)) {
    return RILLE_FAIL(err, RILLE_ERROR_INVALID_PARAM,
                      "the workspace must have the %zu bytes that setup gives", needed);
  }
  const rille_buffer *x = &tensors->inputs[X];
  for (int index = 0; index <= tensors->input_count; index++) {
    const rille_buffer *tensor =
        index < tensors->input_count ? &tensors->inputs[index] : &tensors->output;
    if (tensor->data == NULL && elements_of(tensor) > 0) {
      return RILLE_FAIL(err, RILLE_ERROR_INVALID_PARAM, "a tensor has no data");
    }
  }
  *out = (rille_execution){.tensors = *tensors,
                           .workspace = workspace,
                           .ranks = rille_comm_describe(operation->comm).size};
  out->pending.job.after = after;
  out->pending.steps = operation->quant_type != RILLE_QUANT_NONE ? sum_quantised : NULL;
  out->pending.call = (rille_collective){RILLE_ALL_REDUCE,
                                         x->dtype,
                                         operation->reduction,
                                         .send = x->data,
                                         .receive = tensors->output.data,
                                         .count = elements_of(x),
                                         .shape = rille_shape_digest(0, x->shape, x->axes)};
  return rille_result_of(rille_comm_start(operation->comm, &out->pending, err));
}

rille_result rille_all_reduce_execute(const rille_all_reduce *operation,
                                      const rille_all_reduce_tensors *tensors, void *workspace,
                                      size_t workspace_bytes, rille_stream *stream,
                                      rille_error *err) {
  if (stream == NULL) {
    return RILLE_FAIL(err, RILLE_ERROR_INVALID_PARAM, "an execution needs a stream");
  }
  rille_execution *execution = malloc(sizeof *execution);
  if (execution == NULL) {
    return RILLE_FAIL(err, RILLE_ERROR_FAILED, "out of memory");
  }
  const rille_job *after = stream->last != NULL ? &stream->last->pending.job : NULL;
  const rille_result result =
      rille_execution_start(operation, tensors, workspace, workspace_bytes, after, execution, err);
  if (result == RILLE_SUCCESS) {
    execution->earlier = stream->last;
    stream->last = execution;
  } else {
    free(execution);
  }
  return result;
}

rille_result rille_stream_create(rille_stream **out, rille_error *err) {
  *out = calloc(1, sizeof **out);
  return *out != NULL ? RILLE_SUCCESS : RILLE_FAIL(err, RILLE_ERROR_FAILED, "out of memory");
}

static rille_result wait_for_all(rille_stream *stream, rille_error *err) {
  rille_result result = RILLE_SUCCESS;
  while (stream->last != NULL) { /* from the last, so the first failure is the one that stays */
    rille_execution *execution = stream->last;
    result = rille_job_wait(&execution->pending.job, err) == RILLE_OK ? result : RILLE_ERROR_FAILED;
    stream->last = execution->earlier;
    free(execution);
  }
  return result;
}

rille_result rille_stream_synchronize(rille_stream *stream, rille_error *err) {
  return wait_for_all(stream, err);
}

void rille_stream_destroy(rille_stream *stream) {
  rille_error unheard;
  if (stream != NULL) {
    wait_for_all(stream, &unheard);
  }
  free(stream);
}
