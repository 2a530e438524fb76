/* The devices of all back ends, by id. */
#ifndef RILLE_DEVICE_DEVICE_H
#define RILLE_DEVICE_DEVICE_H
#include "device/pool.h"

struct rille_device {
  const rille_backend *backend;
  int index; /* among its back end's devices */
  char name[32];
  bool is_open;
  void *stream;
  rille_pool pool;
};

int rille_device_count(void);

/** `id` is below rille_device_count(); 0 is the CPU. */
rille_device *rille_device_by_id(int id);

/** Finds "NAME" or "NAME:INDEX" and makes it ready for work. */
RILLE_MUST_CHECK rille_status rille_device_open(const char *name, rille_device **out,
                                                rille_error *err);

/** Takes memory from the device's pool; rille_pool_give hands it back. */
RILLE_MUST_CHECK rille_status rille_device_take(rille_device *device, size_t bytes,
                                                rille_block **out, rille_error *err);

#endif
