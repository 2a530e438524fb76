/* One blocked, threaded matrix product, which serves all three forms of `linear`. */
#ifndef RILLE_DEVICE_CPU_MATMUL_H
#define RILLE_DEVICE_CPU_MATMUL_H
#include "device/cpu/kernels.h"

/** Computes `whole`, whose B is in panels [panels][depth][16] and whose A has unit steps.
 *  If there is a `weight`, packed [depth, rows], A is its transpose instead. */
void rille_matmul(const rille_product *whole, const rille_tensor *weight, rille_scratch *scratch);

#endif
