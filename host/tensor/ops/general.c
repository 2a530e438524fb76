/* The ops that work on any dtype and view: their broadcasting and promotion rules. */
#include "tensor/op.h"

#include <inttypes.h>

/* Stretches a view to `target`'s shape, if their trailing axes agree or the view's are 1. */
static bool stretch(rille_tensor *view, const rille_tensor *target) {
  rille_tensor wide = *view;
  wide.axes = target->axes;
  for (int axis = 0; axis < target->axes; axis++) {
    const int own = axis - (target->axes - view->axes);
    const bool repeated = own < 0 || view->shape[own] == 1;
    if (!repeated && view->shape[own] != target->shape[axis]) {
      return false;
    }
    wide.shape[axis] = target->shape[axis];
    wide.stride[axis] = repeated ? 0 : view->stride[own];
  }
  const bool fits = view->axes <= target->axes;
  *view = fits ? wide : *view;
  return fits;
}

/* Allocates `result` with the shape that all inputs stretch to, and stretches them. */
static rille_status broadcast(const rille_call *call, rille_tensor *const inputs[], int count,
                              rille_dtype dtype, rille_tensor *result) {
  rille_tensor common = {.dtype = dtype};
  for (int i = 0; i < count; i++) {
    common.axes = inputs[i]->axes > common.axes ? inputs[i]->axes : common.axes;
  }
  for (int back = 1; back <= common.axes; back++) {
    int64_t *size = &common.shape[common.axes - back];
    const rille_tensor *widest = inputs[0];
    *size = 1;
    for (int i = 0; i < count; i++) {
      const int64_t own = back <= inputs[i]->axes ? inputs[i]->shape[inputs[i]->axes - back] : 1;
      if (own != 1 && *size != 1 && own != *size) {
        return RILLE_FAIL(call->err, RILLE_ERR_SHAPE, "the shapes %s and %s do not broadcast",
                          RILLE_SHAPE(widest), RILLE_SHAPE(inputs[i]));
      }
      if (own != 1) {
        *size = own;
        widest = inputs[i];
      }
    }
  }
  for (int i = 0; i < count; i++) {
    stretch(inputs[i], &common);
  }
  return rille_tensor_allocate(call->device, &common, result, call->err);
}

static int category(rille_dtype dtype) {
  return (dtype > RILLE_BOOL) + rille_is_float(dtype);
}

/* As in PyTorch, a scalar widens the result only if it is of a higher category. */
static rille_dtype promote(const rille_tensor *a, const rille_tensor *b) {
  if ((a->axes == 0) != (b->axes == 0) && category(a->dtype) == category(b->dtype)) {
    return a->axes == 0 ? b->dtype : a->dtype;
  }
  const rille_dtype low = a->dtype < b->dtype ? a->dtype : b->dtype;
  const rille_dtype high = a->dtype < b->dtype ? b->dtype : a->dtype;
  const bool neither_holds_both =
      (low == RILLE_U8 && high == RILLE_I8) || (low == RILLE_F16 && high == RILLE_BF16);
  return neither_holds_both ? high + 1 : high;
}

static rille_status detach_from(rille_tensor *input, const rille_tensor *written,
                                rille_error *err) {
  return input->storage == written->storage ? rille_replace_by_copy(input, input->dtype, false, err)
                                            : RILLE_OK;
}

static rille_status prepare_copy(const rille_call *call) {
  rille_copy_args *args = call->arguments;
  RILLE_TRY(detach_from(&args->from, &args->to, call->err));
  if (!stretch(&args->from, &args->to)) {
    return RILLE_FAIL(call->err, RILLE_ERR_SHAPE, "%s does not fit into %s",
                      RILLE_SHAPE(&args->from), RILLE_SHAPE(&args->to));
  }
  return RILLE_OK;
}

static rille_status prepare_unary(const rille_call *call) {
  rille_unary_args *args = call->arguments;
  rille_dtype dtype = args->x.dtype;
  if (call->variant == RILLE_ISFINITE) {
    dtype = RILLE_BOOL;
  } else if (call->variant >= RILLE_EXP && !rille_is_float(dtype)) {
    dtype = RILLE_F32;
  } else if (dtype == RILLE_BOOL) {
    dtype = RILLE_I64;
  }
  return broadcast(call, (rille_tensor *[]){&args->x}, 1, dtype, &args->result);
}

static rille_status prepare_binary(const rille_call *call) {
  rille_binary_args *args = call->arguments;
  rille_dtype dtype = promote(&args->a, &args->b);
  if (call->variant >= RILLE_EQ) {
    dtype = RILLE_BOOL;
  } else if (call->variant >= RILLE_DIV && !rille_is_float(dtype)) {
    dtype = RILLE_F32;
  } else if (call->variant <= RILLE_SUB && dtype == RILLE_BOOL) {
    dtype = RILLE_I64;
  }
  return broadcast(call, (rille_tensor *[]){&args->a, &args->b}, 2, dtype, &args->result);
}

static rille_status prepare_where(const rille_call *call) {
  rille_where_args *args = call->arguments;
  return broadcast(call, (rille_tensor *[]){&args->condition, &args->a, &args->b}, 3,
                   promote(&args->a, &args->b), &args->result);
}

static rille_status prepare_reduce(const rille_call *call) {
  rille_reduce_args *args = call->arguments;
  const int variant = call->variant;
  const bool adds = variant == RILLE_SUM || variant == RILLE_CUMSUM;
  const bool picks = variant >= RILLE_MAX && variant <= RILLE_ARGMIN;
  if (args->x.axes == 0 || (picks && rille_columns(&args->x) == 0)) {
    return RILLE_FAIL(call->err, RILLE_ERR_SHAPE, "%s has nothing to reduce",
                      RILLE_SHAPE(&args->x));
  }
  rille_tensor like = args->x;
  like.axes -= variant < RILLE_CUMSUM;
  if (adds ? !rille_is_float(like.dtype) : variant >= RILLE_ARGMAX) {
    like.dtype = RILLE_I64;
  }
  return rille_tensor_allocate(call->device, &like, &args->result, call->err);
}

/* Also turns the axis from Lua's counting into the kernel's. */
static rille_status check_index(const rille_call *call) {
  rille_gather_args *args = call->arguments;
  if (args->axis < 1 || args->axis > args->table.axes) {
    return RILLE_FAIL(call->err, RILLE_ERR_SHAPE, "%s has no axis %" PRId64,
                      RILLE_SHAPE(&args->table), args->axis);
  }
  if (category(args->index.dtype) != category(RILLE_I64)) {
    return RILLE_FAIL(call->err, RILLE_ERR_ARGUMENT, "the index must hold integers, not %s",
                      rille_dtype_names[args->index.dtype]);
  }
  args->axis--;
  rille_tensor expected = args->table;
  expected.shape[args->axis] = args->index.shape[args->axis];
  if (!rille_same_shape(&args->index, &expected)) {
    return RILLE_FAIL(call->err, RILLE_ERR_SHAPE,
                      "the index %s must match %s on every axis but %" PRId64,
                      RILLE_SHAPE(&args->index), RILLE_SHAPE(&args->table), args->axis + 1);
  }
  return RILLE_OK;
}

static rille_status prepare_gather(const rille_call *call) {
  rille_gather_args *args = call->arguments;
  RILLE_TRY(check_index(call));
  rille_tensor like = args->index;
  like.dtype = args->table.dtype;
  return rille_tensor_allocate(call->device, &like, &args->values, call->err);
}

static rille_status prepare_scatter_add(const rille_call *call) {
  rille_gather_args *args = call->arguments;
  RILLE_TRY(check_index(call));
  RILLE_TRY(detach_from(&args->index, &args->table, call->err));
  RILLE_TRY(detach_from(&args->values, &args->table, call->err));
  if (category(args->values.dtype) > category(args->table.dtype)) {
    return RILLE_FAIL(call->err, RILLE_ERR_ARGUMENT, "cannot add %s values to a table of %s",
                      rille_dtype_names[args->values.dtype], rille_dtype_names[args->table.dtype]);
  }
  if (!stretch(&args->values, &args->index)) {
    return RILLE_FAIL(call->err, RILLE_ERR_SHAPE, "the values %s do not fit the index %s",
                      RILLE_SHAPE(&args->values), RILLE_SHAPE(&args->index));
  }
  return RILLE_OK;
}

static rille_status prepare_sequence(const rille_call *call) {
  const rille_sequence_args *args = call->arguments;
  if (!rille_is_dense(&args->to) || args->to.dtype != (call->variant ? RILLE_F32 : RILLE_I64)) {
    return RILLE_FAIL(call->err, RILLE_ERR_ARGUMENT, "it fills a contiguous tensor of %s",
                      call->variant == RILLE_COUNT ? "i64" : "f32");
  }
  return RILLE_OK;
}

#define IN(args, member) RILLE_PARAMETER(rille_##args##_args, member, ANY, 0)
#define INTO(args, member) RILLE_PARAMETER(rille_##args##_args, member, ANY, RILLE_WRITTEN)
#define INTEGER(args, member) RILLE_PARAMETER(rille_##args##_args, member, INTEGER, 0)
#define OUT(args, member) RILLE_PARAMETER(rille_##args##_args, member, RESULT, 0)

static const rille_parameter copy[] = {INTO(copy, to), IN(copy, from), {0}};
static const rille_parameter unary[] = {IN(unary, x), OUT(unary, result), {0}};
static const rille_parameter binary[] = {IN(binary, a), IN(binary, b), OUT(binary, result), {0}};
static const rille_parameter where[] = {
    IN(where, condition), IN(where, a), IN(where, b), OUT(where, result), {0}};
static const rille_parameter reduce[] = {IN(reduce, x), OUT(reduce, result), {0}};
static const rille_parameter gather[] = {
    IN(gather, table), INTEGER(gather, axis), IN(gather, index), OUT(gather, values), {0}};
static const rille_parameter scatter_add[] = {
    INTO(gather, table), INTEGER(gather, axis), IN(gather, index), IN(gather, values), {0}};
static const rille_parameter count[] = {INTO(sequence, to), {0}};
static const rille_parameter draws[] = {INTO(sequence, to), INTEGER(sequence, key), {0}};

#define OP(name, kernel, variant)                                                                  \
  { #name, #kernel, variant, prepare_##kernel, kernel }

const rille_op rille_general_ops[] = {
    OP(copy, copy, 0), /* first, for rille_copy */
    OP(neg, unary, RILLE_NEG),
    OP(abs, unary, RILLE_ABS),
    OP(sign, unary, RILLE_SIGN),
    OP(floor, unary, RILLE_FLOOR),
    OP(ceil, unary, RILLE_CEIL),
    OP(round, unary, RILLE_ROUND),
    OP(exp, unary, RILLE_EXP),
    OP(expm1, unary, RILLE_EXPM1),
    OP(log, unary, RILLE_LOG),
    OP(log1p, unary, RILLE_LOG1P),
    OP(sqrt, unary, RILLE_SQRT),
    OP(rsqrt, unary, RILLE_RSQRT),
    OP(tanh, unary, RILLE_TANH),
    OP(sigmoid, unary, RILLE_SIGMOID),
    OP(sin, unary, RILLE_SIN),
    OP(cos, unary, RILLE_COS),
    OP(erf, unary, RILLE_ERF),
    OP(isfinite, unary, RILLE_ISFINITE),
    OP(add, binary, RILLE_ADD),
    OP(sub, binary, RILLE_SUB),
    OP(mul, binary, RILLE_MUL),
    OP(idiv, binary, RILLE_IDIV),
    OP(mod, binary, RILLE_MOD),
    OP(minimum, binary, RILLE_MINIMUM),
    OP(maximum, binary, RILLE_MAXIMUM),
    OP(div, binary, RILLE_DIV),
    OP(pow, binary, RILLE_POW),
    OP(eq, binary, RILLE_EQ),
    OP(ne, binary, RILLE_NE),
    OP(lt, binary, RILLE_LT),
    OP(le, binary, RILLE_LE),
    OP(gt, binary, RILLE_GT),
    OP(ge, binary, RILLE_GE),
    OP(where, where, 0),
    OP(sum, reduce, RILLE_SUM),
    OP(max, reduce, RILLE_MAX),
    OP(min, reduce, RILLE_MIN),
    OP(argmax, reduce, RILLE_ARGMAX),
    OP(argmin, reduce, RILLE_ARGMIN),
    OP(cumsum, reduce, RILLE_CUMSUM),
    OP(argsort, reduce, RILLE_ARGSORT),
    OP(gather, gather, 0),
    OP(scatter_add, scatter_add, 0),
    {"fill_count", "sequence", RILLE_COUNT, prepare_sequence, count},
    {"fill_uniform", "sequence", RILLE_UNIFORM, prepare_sequence, draws},
    {"fill_normal", "sequence", RILLE_NORMAL, prepare_sequence, draws},
    {0},
};

rille_status rille_copy(const rille_tensor *to, const rille_tensor *from, rille_error *err) {
  rille_arguments arguments = {0};
  *(rille_copy_args *)&arguments = (rille_copy_args){*to, *from};
  return rille_op_run(&rille_general_ops[0], &arguments, err);
}
