/* What the fused ops are declared with. `prepare_NAME` checks the shapes of a call and allocates
 * its results, and a line `OP(NAME, ...)` lists its parameters, which are members of `ARGS`. */
#ifndef RILLE_TENSOR_OPS_FUSED_H
#define RILLE_TENSOR_OPS_FUSED_H
#include "core/arithmetic.h"
#include "tensor/op.h"

#define REQUIRE(condition, ...)                                                                    \
  RILLE_TRY((condition) ? RILLE_OK : RILLE_FAIL(call->err, RILLE_ERR_SHAPE, __VA_ARGS__))

/* An absent tensor fits any shape. */
#define REQUIRE_SHAPE(member, like) RILLE_TRY(check_shape(&args->member, #member, like, call->err))

static inline rille_status check_shape(const rille_tensor *tensor, const char *name,
                                       rille_tensor like, rille_error *err) {
  if (tensor->storage != NULL && !rille_same_shape(tensor, &like)) {
    return RILLE_FAIL(err, RILLE_ERR_SHAPE, "%s is %s, but must be %s", name, RILLE_SHAPE(tensor),
                      RILLE_SHAPE(&like));
  }
  return RILLE_OK;
}

static inline rille_tensor vector(int64_t size) {
  return (rille_tensor){.dtype = RILLE_F32, .axes = 1, .shape = {size}};
}

static inline rille_tensor with_columns(rille_tensor tensor, int64_t columns) {
  tensor.axes = tensor.axes > 0 ? tensor.axes : 1;
  tensor.shape[tensor.axes - 1] = columns;
  return tensor;
}

static inline rille_status allocate(const rille_call *call, rille_tensor like,
                                    rille_tensor *result) {
  return rille_tensor_allocate(call->device, &like, result, call->err);
}

#define IS(kind, member) RILLE_PARAMETER(ARGS, member, kind, 0)
#define MAYBE(kind, member) RILLE_PARAMETER(ARGS, member, kind, RILLE_OPTIONAL)
#define INTO(kind, member) RILLE_PARAMETER(ARGS, member, kind, RILLE_WRITTEN)
#define MAYBE_INTO(kind, member) RILLE_PARAMETER(ARGS, member, kind, RILLE_OPTIONAL | RILLE_WRITTEN)
#define GIVES(member) RILLE_PARAMETER(ARGS, member, RESULT, 0)
/* clang-format off */
#define OP(name, ...) {#name, #name, 0, prepare_##name, (const rille_parameter[]){__VA_ARGS__, {0}}}
/* clang-format on */

#endif
