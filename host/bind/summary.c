/* A tensor in a few numbers, with a digest of its bits. */
#include "bind/handle.h"
#include "core/arithmetic.h"
#include <math.h>

enum { BATCH = 8192 };

typedef struct summary {
  uint64_t digest;
  double min, max, sum, squares;
  int64_t nans, infinities;
} summary;

/* Each round can be inverted, so a change within one word always changes the digest. */
static void add_bits(summary *total, const uint64_t *words, size_t count) {
  for (size_t i = 0; i < count; i++) {
    total->digest = (total->digest ^ words[i]) * 0x9e3779b97f4a7c15U + 1;
    total->digest ^= total->digest >> 32U;
  }
}

static void add_values(summary *total, const float *values, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    const double value = values[i];
    if (isfinite(value)) {
      total->min = value < total->min ? value : total->min;
      total->max = value > total->max ? value : total->max;
      total->sum += value;
      total->squares += value * value;
    } else {
      total->nans += isnan(value) != 0;
      total->infinities += isnan(value) == 0;
    }
  }
}

static void set_number(lua_State *L, const char *name, double value) {
  lua_pushnumber(L, value);
  lua_setfield(L, -2, name);
}

static void set_integer(lua_State *L, const char *name, int64_t value) {
  lua_pushinteger(L, value);
  lua_setfield(L, -2, name);
}

static __attribute__((noinline)) summary summary_of(lua_State *L, const rille_tensor *tensor) {
  const size_t size = rille_dtype_size(tensor->dtype);
  const int64_t elements = rille_elements(tensor);
  summary total = {.min = INFINITY, .max = -INFINITY};
  for (int64_t first = 0; first < elements; first += BATCH) {
    uint64_t words[BATCH];
    float values[BATCH];
    const rille_run run = {words, tensor->dtype, 1, rille_min(BATCH, elements - first)};
    const size_t bytes = (size_t)run.count * size;
    const size_t used = (bytes + sizeof words[0] - 1) / sizeof words[0];
    rille_error err;
    words[used - 1] = 0;
    rille_check_status(L, "summary", rille_tensor_download(tensor, first, run.count, words, &err),
                       &err);
    add_bits(&total, words, used);
    rille_read_floats(run, values);
    add_values(&total, values, run.count);
  }
  return total;
}

static int summarise(lua_State *L) {
  rille_recall(L, 1, 1);
  const rille_tensor *tensor = rille_check_tensor(L, 1);
  luaL_argcheck(L, rille_is_dense(tensor), 1, "the tensor must be contiguous");
  const int64_t elements = rille_elements(tensor);
  const summary total = summary_of(L, tensor);
  lua_createtable(L, 0, 7);
  set_integer(L, "digest", (int64_t)total.digest);
  set_integer(L, "nans", total.nans);
  set_integer(L, "infinities", total.infinities);
  set_number(L, "min", total.min);
  set_number(L, "max", total.max);
  set_number(L, "mean", total.sum / (double)(elements - total.nans - total.infinities));
  set_number(L, "norm", sqrt(total.squares));
  return 1;
}

int rille_open_summary(lua_State *L) {
  lua_pushcfunction(L, summarise);
  return 1;
}
