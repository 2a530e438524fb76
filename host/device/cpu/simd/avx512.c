/* The routines in AVX-512: 32 registers of 16 floats. */
#include "device/cpu/simd/x86_transpose.h"

#define ROUTINES rille_avx512_routines
#define ROUTINES_NAME "avx512"
#define ACCUMULATORS 24
#define PART_LANES 16

typedef __m512 part;

#define part_of _mm512_set1_ps
#define part_fma _mm512_fmadd_ps
#define part_sqrt _mm512_sqrt_ps
#define part_max _mm512_max_ps
#define part_min _mm512_min_ps
#define part_if_at_least(x, floor, value)                                                          \
  _mm512_maskz_mov_ps(_mm512_cmp_ps_mask(x, floor, _CMP_GE_OQ), value)
#define part_exponent(x) _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_castps_si512(x), 23))

static inline part part_bf16(const uint16_t *from) {
  return _mm512_castsi512_ps(
      _mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)from)), 16));
}

typedef __m512i whole_part;

#define whole_of _mm512_set1_epi32
#define whole_pairs(from) _mm512_cvtepi8_epi16(_mm256_loadu_si256((const void *)(from)))
#define whole_add_products(a, b, sum) _mm512_add_epi32(sum, _mm512_madd_epi16(a, b))
#define whole_to_floats _mm512_cvtepi32_ps

#include "device/cpu/simd/all_routines.h"
