/* Ops. An op declares its parameters and prepares a call: it checks shapes and allocates results.
 * The device's kernel then computes. */
#ifndef RILLE_TENSOR_OP_H
#define RILLE_TENSOR_OP_H
#include "device/kernels.h"
#include "tensor/tensor.h"

/** What a parameter holds. An input in another layout is copied into the one that is named. */
typedef enum rille_kind {
  RILLE_END,
  RILLE_NUMBER,
  RILLE_INTEGER,
  RILLE_BOOLEAN, /* stored as an integer */
  RILLE_ANY,     /* any tensor; this and all that follow are tensors */
  RILLE_DENSE,   /* f32 */
  RILLE_REAL,    /* f32 or bf16, dense; all have the dtype of the op's first parameter */
  RILLE_WEIGHT,  /* f32, packed */
  RILLE_FACTOR,  /* f32 or bf16, packed */
  RILLE_WHOLE,   /* f32, dense or packed */
  RILLE_INDEXES, /* i32, dense */
  RILLE_BITS,    /* i64, dense */
  RILLE_RESULT,
} rille_kind;

enum {
  RILLE_OPTIONAL = 1,
  RILLE_WRITTEN = 2, /* changed in place, so it is never copied */
  RILLE_OR_F32 = 4,  /* of a REAL: it may be f32 beside bf16 ones */
};

typedef struct rille_parameter {
  const char *name;
  size_t offset;
  rille_kind kind;
  unsigned flags;
} rille_parameter;

#define RILLE_PARAMETER(args, member, kind, flags)                                                 \
  { #member, offsetof(args, member), RILLE_##kind, flags }

typedef struct rille_op {
  const char *name;
  const char *kernel;
  int variant;
  rille_status (*prepare)(const rille_call *call);
  const rille_parameter *parameters; /* inputs, then results, then RILLE_END */
} rille_op;

/** The lists in ops/. Each ends with an op that has no name. */
extern const rille_op rille_general_ops[], rille_product_ops[], rille_layer_ops[],
    rille_attention_ops[], rille_recurrent_ops[];

/** Room for any op's arguments. */
typedef union rille_arguments {
  rille_attention_args largest;
  char bytes[sizeof(rille_attention_args)];
} rille_arguments;

static inline void *rille_argument(rille_arguments *arguments, const rille_parameter *parameter) {
  return arguments->bytes + parameter->offset;
}

/** The tensor that `parameter` holds; NULL if it is no tensor or is absent. */
rille_tensor *rille_tensor_argument(rille_arguments *arguments, const rille_parameter *parameter);

/** Runs a prepared call on f32 copies of its bf16 activations, and rounds what it wrote. */
RILLE_MUST_CHECK rille_status rille_run_widened(const rille_op *op, rille_kernel *kernel,
                                                const rille_call *call);

/** Runs an op. Its inputs are borrowed, its results absent; afterwards the inputs are absent. On
 *  success the caller owns the results, and on failure there is nothing to free. */
RILLE_MUST_CHECK rille_status rille_op_run(const rille_op *op, rille_arguments *arguments,
                                           rille_error *err);

/** Copies, converting the dtype and broadcasting `from`. */
RILLE_MUST_CHECK rille_status rille_copy(const rille_tensor *to, const rille_tensor *from,
                                         rille_error *err);

/** Replaces an owned tensor by a copy of it in `dtype`, dense or packed. */
RILLE_MUST_CHECK rille_status rille_replace_by_copy(rille_tensor *tensor, rille_dtype dtype,
                                                    bool packed, rille_error *err);

#endif
