#include "device/dtype.h"

#include <math.h>
#include <string.h>

const char *const rille_dtype_names[] = {"bool", "u8",  "i8",   "i16", "i32",
                                         "i64",  "f16", "bf16", "f32", NULL};

size_t rille_dtype_size(rille_dtype dtype) {
  static const size_t sizes[] = {1, 1, 1, 2, 4, 8, 2, 2, 4};
  return sizes[dtype];
}

static uint32_t bits_of(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static float float_of(uint32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static float from_bf16(uint16_t half) {
  return float_of((uint32_t)half << 16U);
}

static uint16_t to_bf16(float value) {
  const uint32_t bits = bits_of(value);
  return (uint16_t)(isnan(value) ? 0x7fc0U : (bits + 0x7fffU + ((bits >> 16U) & 1U)) >> 16U);
}

static float from_f16(uint16_t half) {
  const uint32_t rest = half & 0x7fffU;
  float size = (float)rest * 0x1p-24F; /* subnormal */
  if (rest >= 0x400U) {
    size = float_of((rest << 13U) + (rest >= 0x7c00U ? 0x70000000U : 0x38000000U));
  }
  return (half & 0x8000U) != 0 ? -size : size;
}

static uint16_t to_f16(float value) {
  const uint32_t rest = bits_of(value) & 0x7fffffffU;
  const float size = fabsf(value);
  uint32_t half = isnan(value) ? 0x7e00U : 0x7c00U;
  if (size < 0x1p-14F) {
    half = (uint32_t)nearbyintf(size * 0x1p24F);
  } else if (size < 65520.0F) {
    half = (rest - 0x38000000U + 0xfffU + ((rest >> 13U) & 1U)) >> 13U;
  }
  return (uint16_t)(signbit(value) ? half | 0x8000U : half);
}

static int64_t to_integer(float value) {
  if (fabsf(value) < 0x1p63F) {
    return (int64_t)value;
  }
  if (isnan(value)) {
    return 0;
  }
  return value > 0 ? INT64_MAX : INT64_MIN;
}

/* The step of 1 is a loop of its own, so that the compiler vectorises it. */
#define READ(type, convert)                                                                        \
  if (from.step == 1) {                                                                            \
    for (int64_t i = 0; i < from.count; i++) {                                                     \
      to[i] = convert(((const type *)from.data)[i]);                                               \
    }                                                                                              \
  } else {                                                                                         \
    for (int64_t i = 0; i < from.count; i++) {                                                     \
      to[i] = convert(((const type *)from.data)[i * from.step]);                                   \
    }                                                                                              \
  }                                                                                                \
  break

#define WRITE(type, value)                                                                         \
  for (int64_t i = 0; i < to.count; i++) {                                                         \
    ((type *)to.data)[i * to.step] = (type)(value);                                                \
  }                                                                                                \
  break

void rille_read_integers(rille_run from, int64_t *to) {
  switch (from.dtype) {
  case RILLE_BOOL:
    READ(uint8_t, 0 !=);
  case RILLE_U8:
    READ(uint8_t, (int64_t));
  case RILLE_I8:
    READ(int8_t, (int64_t));
  case RILLE_I16:
    READ(int16_t, (int64_t));
  case RILLE_I32:
    READ(int32_t, (int64_t));
  default:
    READ(int64_t, (int64_t));
  }
}

void rille_write_integers(rille_run to, const int64_t *from) {
  switch (to.dtype) {
  case RILLE_BOOL:
    WRITE(uint8_t, from[i] != 0);
  case RILLE_U8:
  case RILLE_I8:
    WRITE(uint8_t, from[i]);
  case RILLE_I16:
    WRITE(uint16_t, from[i]);
  case RILLE_I32:
    WRITE(uint32_t, from[i]);
  default:
    WRITE(int64_t, from[i]);
  }
}

static rille_run element_of(rille_run run, int64_t index) {
  char *at = (char *)run.data + (size_t)(index * run.step) * rille_dtype_size(run.dtype);
  return (rille_run){at, run.dtype, 1, 1};
}

static float from_bool(uint8_t byte) {
  return byte != 0 ? 1.0F : 0.0F;
}

void rille_read_floats(rille_run from, float *to) {
  switch (from.dtype) {
  case RILLE_F32:
    READ(float, (float));
  case RILLE_BF16:
    READ(uint16_t, from_bf16);
  case RILLE_F16:
    READ(uint16_t, from_f16);
  case RILLE_I64:
    READ(int64_t, (float));
  case RILLE_I32:
    READ(int32_t, (float));
  case RILLE_I16:
    READ(int16_t, (float));
  case RILLE_I8:
    READ(int8_t, (float));
  case RILLE_U8:
    READ(uint8_t, (float));
  case RILLE_BOOL:
    READ(uint8_t, from_bool);
  }
}

void rille_write_floats(rille_run to, const float *from) {
  if (to.dtype == RILLE_F32 && to.step == 1) {
    memmove(to.data, from, (size_t)to.count * sizeof(float));
    return;
  }
  switch (to.dtype) {
  case RILLE_F32:
    WRITE(float, from[i]);
  case RILLE_BF16:
    WRITE(uint16_t, to_bf16(from[i]));
  case RILLE_F16:
    WRITE(uint16_t, to_f16(from[i]));
  case RILLE_BOOL:
    WRITE(uint8_t, from[i] != 0);
  default:
    for (int64_t i = 0; i < to.count; i++) {
      const int64_t whole = to_integer(from[i]);
      rille_write_integers(element_of(to, i), &whole);
    }
  }
}
