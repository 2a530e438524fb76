/* The built-in back end. */
#ifndef RILLE_DEVICE_CPU_CPU_H
#define RILLE_DEVICE_CPU_CPU_H
#include "device/backend.h"

extern const rille_backend rille_cpu_backend;

/** The instruction sets that this processor can run, fastest first; NULL past the last. */
const char *rille_cpu_instruction_set(int index);

/** The one in use: the fastest, until another is chosen. All give the same bits. */
const char *rille_cpu_current_instruction_set(void);
bool rille_cpu_use_instruction_set(const char *name);

/** Has every thread do `rounds` of fused multiply-adds in registers, to measure the processor's
 *  peak. Gives the floating-point operations done. */
double rille_cpu_exercise(int64_t rounds);

#endif
