/* What a back end gives the host, and the tensors that its kernels receive. */
#ifndef RILLE_DEVICE_BACKEND_H
#define RILLE_DEVICE_BACKEND_H
#include "core/error.h"
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RILLE_BACKEND_VERSION 1
#define RILLE_MAX_AXES 8

/** In the order of promotion: an op on two types computes in the later one. */
typedef enum rille_dtype {
  RILLE_BOOL,
  RILLE_U8,
  RILLE_I8,
  RILLE_I16,
  RILLE_I32,
  RILLE_I64,
  RILLE_F16,
  RILLE_BF16,
  RILLE_F32,
} rille_dtype;

typedef struct rille_device rille_device;
typedef struct rille_block rille_block;

/** Counted memory on one device.
 *  With `panel_columns` K above 0 it holds a matrix [N, K] in panels of P = `panel_rows` rows:
 *  element n * K + k lies at (n / P * K + k) * P + n % P, and zeros fill the last panel. */
typedef struct rille_storage {
  void *data;
  rille_device *device;
  rille_block *block;
  int64_t elements; /* without the filling */
  size_t bytes;     /* with it */
  int64_t panel_columns;
  int64_t references;
  int64_t version; /* rises at every write */
} rille_storage;

/** A strided view. Offset and strides count elements. An absent tensor has no storage. */
typedef struct rille_tensor {
  rille_storage *storage;
  rille_dtype dtype;
  int axes;
  int64_t offset;
  int64_t shape[RILLE_MAX_AXES];
  int64_t stride[RILLE_MAX_AXES];
} rille_tensor;

/** One run of an op. The host has checked types and shapes and allocated the results; a kernel
 *  checks what only it can see, the contents of index tensors. */
typedef struct rille_call {
  void *arguments; /* the op's struct in device/kernels.h */
  int variant;     /* which function, for a kernel that serves several ops */
  rille_device *device;
  void *stream;
  rille_error *err;
} rille_call;

typedef rille_status rille_kernel(const rille_call *call);

typedef struct rille_backend {
  int version; /* RILLE_BACKEND_VERSION */
  const char *name;
  int panel_rows; /* 0 if weights stay row-major */
  int (*device_count)(void);

  /** Memory for the host's pool, aligned to 256 bytes. NULL when there is none. */
  void *(*reserve)(int device, size_t bytes);
  void (*release)(int device, void *memory, size_t bytes);

  /** Work on one stream runs in order. Host memory may be reused once a copy has returned. */
  rille_status (*open_stream)(int device, void **stream, rille_error *err);
  rille_status (*synchronize)(void *stream, rille_error *err);
  rille_status (*clear)(void *stream, void *memory, size_t bytes, rille_error *err);
  rille_status (*upload)(void *stream, void *to, const void *from, size_t bytes, rille_error *err);
  rille_status (*download)(void *stream, void *to, const void *from, size_t bytes,
                           rille_error *err);

  /** NULL if the back end lacks that kernel. */
  rille_kernel *(*find_kernel)(const char *name);
} rille_backend;

#endif
