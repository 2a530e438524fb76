/* A device's memory pool: best fit inside large chunks, with free neighbours joined, so that steps
 * of changing sizes reuse the same pages. Its records live on the host. */
#ifndef RILLE_DEVICE_POOL_H
#define RILLE_DEVICE_POOL_H
#include "device/backend.h"

enum { RILLE_POOL_CLASSES = 64 };

typedef struct rille_pool {
  const rille_backend *backend;
  int device;
  size_t allocated, reserved, peak;
  /* By [small or large][highest bit of the size]. Small blocks have chunks of their own, or a
   * long-lived one would cut a large range in two. */
  rille_block *free[2][RILLE_POOL_CLASSES];
} rille_pool;

/** NULL when the device is out of memory. The contents are whatever was there. */
rille_block *rille_pool_take(rille_pool *pool, size_t bytes);
void rille_pool_give(rille_pool *pool, rille_block *block);
void *rille_block_data(const rille_block *block);

/** Hands the chunks that are wholly free back to the back end. */
void rille_pool_trim(rille_pool *pool);

#endif
