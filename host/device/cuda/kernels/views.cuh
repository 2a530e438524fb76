/* Tensors of any dtype and strides, for the general kernels. */
#ifndef RILLE_DEVICE_CUDA_KERNELS_VIEWS_CUH
#define RILLE_DEVICE_CUDA_KERNELS_VIEWS_CUH
#include "device/cuda/kernels/chunks.cuh"
#include <cuda_fp16.h>

namespace rille {

/** Elements convert as in device/dtype.h. */
struct View {
  void *data;
  rille_dtype dtype;
  int64_t stride[RILLE_MAX_AXES];

  __host__ __device__ bool is_float() const { return dtype >= RILLE_F16; }
  __host__ __device__ Reals reals() const { return {data, dtype == RILLE_BF16}; }
  template <typename T> RILLE_DEVICE T &at(int64_t i) const { return static_cast<T *>(data)[i]; }

  RILLE_DEVICE int64_t whole(int64_t i) const {
    switch (dtype) {
    case RILLE_BOOL:
      return at<uint8_t>(i) != 0;
    case RILLE_U8:
      return at<uint8_t>(i);
    case RILLE_I8:
      return at<int8_t>(i);
    case RILLE_I16:
      return at<int16_t>(i);
    case RILLE_I32:
      return at<int32_t>(i);
    default:
      return at<int64_t>(i);
    }
  }

  RILLE_DEVICE float real(int64_t i) const {
    if (dtype == RILLE_F16) {
      return __half2float(at<__half>(i));
    }
    return is_float() ? reals().get(i) : static_cast<float>(whole(i));
  }

  RILLE_DEVICE void set_whole(int64_t i, int64_t value) const {
    if (dtype <= RILLE_I8) {
      at<uint8_t>(i) = static_cast<uint8_t>(dtype == RILLE_BOOL ? value != 0 : value);
    } else if (dtype == RILLE_I16) {
      at<uint16_t>(i) = static_cast<uint16_t>(value);
    } else if (dtype == RILLE_I32) {
      at<uint32_t>(i) = static_cast<uint32_t>(value);
    } else {
      at<int64_t>(i) = value;
    }
  }

  RILLE_DEVICE void set_real(int64_t i, float value) const {
    if (dtype == RILLE_F32) {
      at<float>(i) = value;
    } else if (dtype == RILLE_BF16) {
      at<bf16>(i) = narrowed(value);
    } else if (dtype == RILLE_F16) {
      at<__half>(i) = __float2half_rn(value);
    } else if (dtype == RILLE_BOOL) {
      set_whole(i, value != 0);
    } else if (fabsf(value) < 0x1p63F) {
      set_whole(i, static_cast<int64_t>(value));
    } else {
      set_whole(i, value > 0 ? INT64_MAX : value < 0 ? INT64_MIN : 0);
    }
  }
};

inline View view_of(const rille_tensor &tensor) {
  View view = {rille_data(&tensor), tensor.dtype, {}};
  for (int axis = 0; axis < tensor.axes; axis++) {
    view.stride[axis] = tensor.stride[axis];
  }
  return view;
}

/** The elements of N views of one shape, in row-major order. Its axes run from the innermost, and
 *  are as few as the strides allow. */
template <int N> struct Walk {
  View views[N];
  int64_t shape[RILLE_MAX_AXES];
  int axes = 0;
  int64_t count = 1;
  int64_t run = 0; /* the innermost size, if it goes by chunks */

  Walk(const rille_tensor &like, const View (&given)[N]) {
    for (int i = 0; i < N; i++) {
      views[i] = {given[i].data, given[i].dtype, {}};
    }
    for (int axis = like.axes - 1; axis >= 0; axis--) {
      count *= like.shape[axis];
      if (like.shape[axis] > 1) {
        add_axis(like.shape[axis], given, axis);
      }
    }
  }

  /** Tells whether a view is f32 or bf16 and has no gaps along the innermost axis. */
  bool has_chunks(int view) const {
    return views[view].dtype >= RILLE_BF16 && views[view].stride[0] == 1;
  }

  /** From now on, an item is a chunk along the innermost axis. */
  void go_by_chunks() {
    run = shape[0];
    shape[0] = parts(run, CHUNK);
    count = count / run * shape[0];
    for (View &view : views) {
      view.stride[0] *= CHUNK;
    }
  }

  /** Finds an item in each view. For a chunk, gives how many elements are left in its run. */
  RILLE_DEVICE int64_t locate(int64_t item, int64_t (&offsets)[N]) const {
    int64_t left = 0;
    RILLE_UNROLLED for (int i = 0; i < N; i++) {
      offsets[i] = 0;
    }
    for (int axis = 0; axis < axes; axis++) {
      const int64_t outer = axis + 1 < axes ? quotient(item, shape[axis]) : 0;
      const int64_t place = item - outer * shape[axis];
      RILLE_UNROLLED for (int i = 0; i < N; i++) {
        offsets[i] += place * views[i].stride[axis];
      }
      left = axis == 0 ? run - place * CHUNK : left;
      item = outer;
    }
    return left;
  }

private:
  void add_axis(int64_t size, const View (&given)[N], int axis) {
    bool joins = axes > 0;
    for (int i = 0; i < N && joins; i++) {
      joins = given[i].stride[axis] == views[i].stride[axes - 1] * shape[axes - 1];
    }
    if (joins) {
      shape[axes - 1] *= size;
      return;
    }
    for (int i = 0; i < N; i++) {
      views[i].stride[axes] = given[i].stride[axis];
    }
    shape[axes++] = size;
  }
};

} // namespace rille

#endif
