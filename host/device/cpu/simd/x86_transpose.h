/* Transposing 16 by 16 with AVX, for both of x86's instruction sets. */
#ifndef RILLE_DEVICE_CPU_SIMD_X86_TRANSPOSE_H
#define RILLE_DEVICE_CPU_SIMD_X86_TRANSPOSE_H
#include <immintrin.h>
#include <stdint.h>

/* Turns 8 rows of 4 into 4 rows of 8. Rows r and r + 4 are loaded as the halves of one register,
 * so no shuffle has to cross between halves. */
static inline void transpose_8_by_4(const float *from, int64_t from_row, float *to,
                                    int64_t to_row) {
  __m256 rows[4];
#pragma GCC unroll 4
  for (int64_t r = 0; r < 4; r++) {
    rows[r] = _mm256_loadu2_m128(from + (r + 4) * from_row, from + r * from_row);
  }
  const __m256 front01 = _mm256_unpacklo_ps(rows[0], rows[1]);
  const __m256 back01 = _mm256_unpackhi_ps(rows[0], rows[1]);
  const __m256 front23 = _mm256_unpacklo_ps(rows[2], rows[3]);
  const __m256 back23 = _mm256_unpackhi_ps(rows[2], rows[3]);
  _mm256_storeu_ps(to, _mm256_shuffle_ps(front01, front23, _MM_SHUFFLE(1, 0, 1, 0)));
  _mm256_storeu_ps(to + to_row, _mm256_shuffle_ps(front01, front23, _MM_SHUFFLE(3, 2, 3, 2)));
  _mm256_storeu_ps(to + 2 * to_row, _mm256_shuffle_ps(back01, back23, _MM_SHUFFLE(1, 0, 1, 0)));
  _mm256_storeu_ps(to + 3 * to_row, _mm256_shuffle_ps(back01, back23, _MM_SHUFFLE(3, 2, 3, 2)));
}

static void transpose(const float *from, int64_t from_row, float *to, int64_t to_row) {
  for (int64_t column = 0; column < 16; column += 4) {
    transpose_8_by_4(from + column, from_row, to + column * to_row, to_row);
    transpose_8_by_4(from + 8 * from_row + column, from_row, to + column * to_row + 8, to_row);
  }
}

#endif
