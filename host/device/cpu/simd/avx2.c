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

#include "device/cpu/simd/all_routines.h"
