/* Moving elements between contiguous tensors and Lua lists, strings, open files or other devices.
 */
#include "bind/handle.h"
#include "core/arithmetic.h"
#include <errno.h>
#include <string.h>

enum { BUFFER_BYTES = 1 << 17, BATCH = 1024 };

/* Pushes a second handle that nothing else can reach, so that no finaliser frees it meanwhile. */
static rille_tensor *push_pinned(lua_State *L, int index) {
  rille_recall(L, index, index);
  rille_handle *handle = rille_push_handle(L);
  rille_disown(handle);
  const rille_tensor *tensor = rille_check_tensor(L, index);
  luaL_argcheck(L, rille_is_dense(tensor), index, "the tensor must be contiguous");
  handle->tensor = rille_tensor_retain(tensor);
  return &handle->tensor;
}

static void move(lua_State *L, const rille_tensor *tensor, int64_t first, int64_t count,
                 void *buffer, bool uploads) {
  rille_error err;
  rille_check_status(L, "copy",
                     uploads ? rille_tensor_upload(tensor, first, count, buffer, &err)
                             : rille_tensor_download(tensor, first, count, buffer, &err),
                     &err);
}

static void take_element(lua_State *L, rille_dtype dtype, float *real, int64_t *whole) {
  const bool is_number = lua_type(L, -1) == LUA_TNUMBER;
  if (!is_number && !lua_isboolean(L, -1)) {
    luaL_error(L, "a tensor holds numbers or booleans, not a %s value",
               luaL_testudata(L, -1, RILLE_TENSOR_TYPE) != NULL ? "tensor" : luaL_typename(L, -1));
  }
  int is_integer = 1;
  *whole = is_number ? lua_tointegerx(L, -1, &is_integer) : lua_toboolean(L, -1);
  *real = is_number ? (float)lua_tonumber(L, -1) : (float)*whole;
  if (!rille_is_float(dtype)) {
    int64_t stored = 0;
    int64_t read = 0;
    rille_write_integers((rille_run){&stored, dtype, 1, 1}, whole);
    rille_read_integers((rille_run){&stored, dtype, 1, 1}, &read);
    if (!is_integer || read != *whole) {
      luaL_error(L, "%s does not fit in %s", luaL_tolstring(L, -1, NULL), rille_dtype_names[dtype]);
    }
  }
  lua_pop(L, 1);
}

/* set_list(tensor, list) */
static int set_list(lua_State *L) {
  luaL_checktype(L, 2, LUA_TTABLE);
  rille_tensor *tensor = push_pinned(L, 1);
  const int64_t total = rille_elements(tensor);
  for (int64_t first = 0; first < total; first += BATCH) {
    float reals[BATCH];
    int64_t wholes[BATCH];
    int64_t buffer[BATCH];
    const rille_run run = {buffer, tensor->dtype, 1, rille_min(BATCH, total - first)};
    for (int64_t i = 0; i < run.count; i++) {
      lua_rawgeti(L, 2, first + i + 1);
      take_element(L, tensor->dtype, &reals[i], &wholes[i]);
    }
    if (rille_is_float(tensor->dtype)) {
      rille_write_floats(run, reals);
    } else {
      rille_write_integers(run, wholes);
    }
    move(L, tensor, first, run.count, buffer, true);
  }
  rille_tensor_release(tensor);
  return 0;
}

static int get_list(lua_State *L) {
  rille_tensor *tensor = push_pinned(L, 1);
  const int64_t total = rille_elements(tensor);
  lua_createtable(L, (int)rille_min(total, INT32_MAX), 0);
  for (int64_t first = 0; first < total; first += BATCH) {
    float reals[BATCH];
    int64_t wholes[BATCH];
    int64_t buffer[BATCH];
    const rille_run run = {buffer, tensor->dtype, 1, rille_min(BATCH, total - first)};
    const bool is_float = rille_is_float(run.dtype);
    move(L, tensor, first, run.count, buffer, false);
    if (is_float) {
      rille_read_floats(run, reals);
    } else {
      rille_read_integers(run, wholes);
    }
    for (int64_t i = 0; i < run.count; i++) {
      if (is_float) {
        lua_pushnumber(L, reals[i]);
      } else if (run.dtype == RILLE_BOOL) {
        lua_pushboolean(L, wholes[i] != 0);
      } else {
        lua_pushinteger(L, wholes[i]);
      }
      lua_rawseti(L, -2, first + i + 1);
    }
  }
  rille_tensor_release(tensor);
  return 1;
}

/* Tells whether all of it was read or written. */
static __attribute__((noinline)) bool move_with_file(lua_State *L, const rille_tensor *tensor,
                                                     FILE *file, bool reads) {
  const size_t size = rille_dtype_size(tensor->dtype);
  const int64_t total = rille_elements(tensor);
  if (tensor->storage->device == rille_device_by_id(0) && tensor->storage->block != NULL) {
    tensor->storage->version += reads;
    return (reads ? fread(rille_data(tensor), size, (size_t)total, file)
                  : fwrite(rille_data(tensor), size, (size_t)total, file)) == (size_t)total;
  }
  const int64_t batch = BUFFER_BYTES / (int64_t)size;
  bool whole = true;
  for (int64_t first = 0; first < total && whole; first += batch) {
    char buffer[BUFFER_BYTES];
    const size_t count = (size_t)rille_min(batch, total - first);
    whole = !reads || fread(buffer, size, count, file) == count;
    move(L, tensor, first, whole ? (int64_t)count : 0, buffer, reads);
    whole = whole && (reads || fwrite(buffer, size, count, file) == count);
  }
  return whole;
}

/* Gives true, or as Lua's own file functions do, nil and the cause. */
static int transfer_file(lua_State *L, bool reads) {
  const luaL_Stream *stream = luaL_checkudata(L, 2, LUA_FILEHANDLE);
  rille_tensor *tensor = push_pinned(L, 1);
  luaL_argcheck(L, stream->closef != NULL, 2, "the file is closed");
  const bool whole = move_with_file(L, tensor, stream->f, reads);
  const int cause = errno;
  rille_tensor_release(tensor);
  if (whole) {
    lua_pushboolean(L, 1);
    return 1;
  }
  const char *message = ferror(stream->f) ? strerror(cause) : "the file ends too soon";
  luaL_pushfail(L);
  lua_pushstring(L, message);
  return 2;
}

static int read_file(lua_State *L) {
  return transfer_file(L, true);
}

static int write_file(lua_State *L) {
  return transfer_file(L, false);
}

static size_t bytes_in(const rille_tensor *tensor) {
  return (size_t)rille_elements(tensor) * rille_dtype_size(tensor->dtype);
}

static int get_bytes(lua_State *L) {
  rille_tensor *tensor = push_pinned(L, 1);
  const size_t size = bytes_in(tensor);
  luaL_Buffer buffer;
  move(L, tensor, 0, rille_elements(tensor), luaL_buffinitsize(L, &buffer, size), false);
  rille_tensor_release(tensor);
  luaL_pushresultsize(&buffer, size);
  return 1;
}

/* set_bytes(tensor, bytes) */
static int set_bytes(lua_State *L) {
  size_t size = 0;
  const char *bytes = luaL_checklstring(L, 2, &size);
  rille_tensor *tensor = push_pinned(L, 1);
  luaL_argcheck(L, size == bytes_in(tensor), 2, "the sizes differ");
  move(L, tensor, 0, rille_elements(tensor), (void *)bytes, true);
  rille_tensor_release(tensor);
  return 0;
}

/* send(to, from) */
static int send_tensor(lua_State *L) {
  lua_settop(L, 2);
  rille_tensor *to = push_pinned(L, 1);
  rille_tensor *from = push_pinned(L, 2);
  const int64_t total = rille_elements(from);
  const rille_device *cpu = rille_device_by_id(0);
  luaL_argcheck(L, to->dtype == from->dtype && rille_elements(to) == total, 2, "the sizes differ");
  rille_error err;
  rille_check_status(L, "copy", rille_check_resident(to->storage, &err), &err);
  rille_check_status(L, "copy", rille_check_resident(from->storage, &err), &err);
  if (from->storage->device == cpu) {
    move(L, to, 0, total, rille_data(from), true);
  } else {
    luaL_argcheck(L, to->storage->device == cpu, 1, "one of the two must be on the CPU");
    to->storage->version++;
    move(L, from, 0, total, rille_data(to), false);
  }
  rille_tensor_release(to);
  rille_tensor_release(from);
  return 0;
}

void rille_add_transfer_functions(lua_State *L) {
  static const luaL_Reg functions[] = {{"set_list", set_list},   {"get_list", get_list},
                                       {"read", read_file},      {"write", write_file},
                                       {"get_bytes", get_bytes}, {"set_bytes", set_bytes},
                                       {"send", send_tensor},    {NULL, NULL}};
  luaL_setfuncs(L, functions, 0);
}
