#include "device/device.h"

#include "device/cpu/cpu.h"
#include <stdio.h>
#include <string.h>

enum { MAX_DEVICES = 64 };
static rille_device devices[MAX_DEVICES];
static int device_count;

static void add_devices(const rille_backend *backend) {
  const int count = backend->version == RILLE_BACKEND_VERSION ? backend->device_count() : 0;
  for (int index = 0; index < count && device_count < MAX_DEVICES; index++) {
    rille_device *device = &devices[device_count++];
    *device = (rille_device){.backend = backend, .index = index, .pool = {backend, index}};
    snprintf(device->name, sizeof device->name, count == 1 ? "%s" : "%s:%d", backend->name, index);
  }
}

int rille_device_count(void) {
  if (device_count == 0) {
    add_devices(&rille_cpu_backend);
  }
  return device_count;
}

rille_device *rille_device_by_id(int id) {
  return &devices[id];
}

static bool is_called(const rille_device *device, const char *name) {
  char in_full[sizeof device->name + 16];
  snprintf(in_full, sizeof in_full, "%s:%d", device->backend->name, device->index);
  return strcmp(name, in_full) == 0 ||
         (device->index == 0 && strcmp(name, device->backend->name) == 0);
}

rille_status rille_device_open(const char *name, rille_device **out, rille_error *err) {
  char known[256] = "";
  for (int id = 0; id < rille_device_count(); id++) {
    rille_device *device = &devices[id];
    if (strcmp(name, device->name) == 0 || is_called(device, name)) {
      if (!device->is_open) {
        RILLE_TRY(device->backend->open_stream(device->index, &device->stream, err));
        device->is_open = true;
      }
      *out = device;
      return RILLE_OK;
    }
    const size_t used = strlen(known);
    snprintf(known + used, sizeof known - used, "%s%.31s", id > 0 ? ", " : "", device->name);
  }
  return RILLE_FAIL(err, RILLE_ERR_ARGUMENT, "there is no device '%s'; this machine has: %s", name,
                    known);
}

rille_status rille_device_take(rille_device *device, size_t bytes, rille_block **out,
                               rille_error *err) {
  *out = rille_pool_take(&device->pool, bytes);
  if (*out == NULL) {
    return RILLE_FAIL(err, RILLE_ERR_MEMORY, "%s is out of memory: %zu MiB asked, %zu MiB in use",
                      device->name, bytes >> 20U, device->pool.allocated >> 20U);
  }
  return RILLE_OK;
}
