/* Making, viewing and releasing tensors. Knows nothing of Lua; never prints, exits or jumps. */
#ifndef RILLE_TENSOR_TENSOR_H
#define RILLE_TENSOR_TENSOR_H
#include "device/device.h"
#include "device/dtype.h"

/** Gives `*out` new row-major storage with `like`'s dtype and shape and undefined contents. */
RILLE_MUST_CHECK rille_status rille_tensor_allocate(rille_device *device, const rille_tensor *like,
                                                    rille_tensor *out, rille_error *err);

/** The same for a matrix, stored as the device's matmul wants its weights. */
RILLE_MUST_CHECK rille_status rille_tensor_allocate_packed(rille_device *device,
                                                           const rille_tensor *like,
                                                           rille_tensor *out, rille_error *err);

/** Sets all of the tensor's storage to zero. */
RILLE_MUST_CHECK rille_status rille_tensor_clear(const rille_tensor *tensor, rille_error *err);

/** Move `count` elements of a dense tensor, from `first` on. A download waits for the device. */
RILLE_MUST_CHECK rille_status rille_tensor_upload(const rille_tensor *tensor, int64_t first,
                                                  int64_t count, const void *from,
                                                  rille_error *err);
RILLE_MUST_CHECK rille_status rille_tensor_download(const rille_tensor *tensor, int64_t first,
                                                    int64_t count, void *to, rille_error *err);

/** Gives a view the strides that make its shape row-major. */
void rille_set_row_major(rille_tensor *tensor);

/** Checks that a view whose shape, strides and offset came from a script lies in its storage. */
RILLE_MUST_CHECK rille_status rille_tensor_check_view(const rille_tensor *view, rille_error *err);

/** A second reference to the same view. */
rille_tensor rille_tensor_retain(const rille_tensor *tensor);

/** Drops the reference and leaves the tensor absent. Does nothing to an absent one. */
void rille_tensor_release(rille_tensor *tensor);

bool rille_same_shape(const rille_tensor *a, const rille_tensor *b);

/** It is a whole matrix in the device's weight layout. */
bool rille_is_packed(const rille_tensor *tensor);

/** A shape as "[2, 3]", for messages. The text lasts until the end of the statement. */
#define RILLE_SHAPE(tensor) rille_shape_text(tensor).text

struct rille_shape_text {
  char text[RILLE_MAX_AXES * 24];
} rille_shape_text(const rille_tensor *tensor);

#endif
