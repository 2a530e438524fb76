/* The routines in AVX2 with FMA: 16 registers of 8 floats. */
#include "device/cpu/simd/x86_transpose.h"

#define ROUTINES rille_avx2_routines
#define ROUTINES_NAME "avx2"
#define ACCUMULATORS 6
#define PART_LANES 8

typedef __m256 part;

#define part_of _mm256_set1_ps
#define part_fma _mm256_fmadd_ps
#define part_sqrt _mm256_sqrt_ps
#define part_max _mm256_max_ps
#define part_min _mm256_min_ps
#define part_if_at_least(x, floor, value) _mm256_and_ps(_mm256_cmp_ps(x, floor, _CMP_GE_OQ), value)
#define part_exponent(x) _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(x), 23))

/* Both halves of a register get all 8, and each picks its own 4: one load and one shuffle. */
static inline part part_bf16(const uint16_t *from) {
  const __m256i places = _mm256_setr_epi16(-1, 0x100, -1, 0x302, -1, 0x504, -1, 0x706, -1, 0x908,
                                           -1, 0xb0a, -1, 0xd0c, -1, 0xf0e);
  return _mm256_castsi256_ps(_mm256_shuffle_epi8(
      _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)from)), places));
}

typedef __m256i whole_part;

#define whole_of _mm256_set1_epi32
#define whole_pairs(from) _mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)(from)))
#define whole_add_products(a, b, sum) _mm256_add_epi32(sum, _mm256_madd_epi16(a, b))
#define whole_to_floats _mm256_cvtepi32_ps

#include "device/cpu/simd/all_routines.h"
