/* One blocked, threaded matrix product, which serves all three forms of `linear`. */
#ifndef RILLE_DEVICE_CPU_MATMUL_H
#define RILLE_DEVICE_CPU_MATMUL_H
#include "device/cpu/kernels.h"

/** Computes `whole`, whose B is in panels [panels][depth][16] and whose A has unit steps.
 *  If `a_is_weight`, A is instead the transpose of a packed weight [depth, rows]. */
void rille_matmul(const rille_product *whole, bool a_is_weight, rille_scratch *scratch);

#endif
