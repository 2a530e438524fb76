/* The routines in NEON: 32 registers of 4 floats. */
#include <arm_neon.h>
#include <stdint.h>

#define ROUTINES rille_neon_routines
#define ROUTINES_NAME "neon"
#define ACCUMULATORS 6
#define PART_LANES 4

typedef float32x4_t part;

#define part_of vdupq_n_f32
#define part_fma(a, b, c) vfmaq_f32(c, a, b)
#define part_sqrt vsqrtq_f32
/* Not vmaxq and vminq, which treat NaN otherwise than the other sets do. */
#define part_max(a, b) vbslq_f32(vcgtq_f32(a, b), a, b)
#define part_min(a, b) vbslq_f32(vcltq_f32(a, b), a, b)
#define part_if_at_least(x, floor, value) vbslq_f32(vcgeq_f32(x, floor), value, vdupq_n_f32(0))
#define part_exponent(x) vreinterpretq_f32_u32(vshlq_n_u32(vreinterpretq_u32_f32(x), 23))

#define part_bf16(from) vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(from), 16))

typedef int32x4_t whole_part;

#define whole_of vdupq_n_s32
#define whole_pairs(from) vreinterpretq_s32_s16(vmovl_s8(vld1_s8(from)))
#define whole_to_floats vcvtq_f32_s32

static inline whole_part whole_add_products(whole_part a, whole_part b, whole_part sum) {
  const int16x8_t x = vreinterpretq_s16_s32(a);
  const int16x8_t y = vreinterpretq_s16_s32(b);
  return vaddq_s32(sum,
                   vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
}

static void transpose(const float *from, int64_t from_row, float *to, int64_t to_row) {
  for (int64_t block = 0; block < 16; block++) {
    const float *in = from + block % 4 * 4 * from_row + block / 4 * 4;
    float *out = to + block / 4 * 4 * to_row + block % 4 * 4;
    const float32x4x2_t even = vzipq_f32(vld1q_f32(in), vld1q_f32(in + 2 * from_row));
    const float32x4x2_t odd = vzipq_f32(vld1q_f32(in + from_row), vld1q_f32(in + 3 * from_row));
    for (int64_t half = 0; half < 2; half++) {
      vst1q_f32(out + 2 * half * to_row, vzip1q_f32(even.val[half], odd.val[half]));
      vst1q_f32(out + (2 * half + 1) * to_row, vzip2q_f32(even.val[half], odd.val[half]));
    }
  }
}

#include "device/cpu/simd/all_routines.h"
