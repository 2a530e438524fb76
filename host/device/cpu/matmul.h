/* One blocked, threaded matrix product, which serves all three forms of `linear`. */
#ifndef RILLE_DEVICE_CPU_MATMUL_H
#define RILLE_DEVICE_CPU_MATMUL_H
#include "device/cpu/kernels.h"

/** How B [depth, columns] lies in memory. */
typedef enum rille_b_layout {
  RILLE_B_PANELS,   /* a packed weight [columns, depth] */
  RILLE_B_TURNED,   /* a packed weight [depth, columns] */
  RILLE_B_ROW_MAJOR /* f32 only */
} rille_b_layout;

/** C [rows, columns] = start + A [rows, depth] times B. C has room for whole panels of columns. */
typedef struct rille_matmul {
  int64_t rows, columns, depth;
  const float *a;   /* row-major */
  bool a_is_turned; /* it holds the transpose */
  const void *b;
  rille_b_layout b_layout;
  bool b_is_bf16;
  float *c;
  int64_t c_row, c_panel;
  const float *start; /* as in rille_product */
  int64_t start_row;
} rille_matmul;

void rille_matmul_run(const rille_matmul *whole, rille_scratch *scratch);

#endif
