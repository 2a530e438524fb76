#include "device/pool.h"

#include <stdlib.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define GUARD_BYTES 256
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) ((void)0)
#define GUARD_BYTES 0
#endif

static const size_t alignment = 256;
static const size_t largest_small_block = (size_t)64 << 10U;
static const size_t small_chunk = (size_t)2 << 20U;
static const size_t large_chunk = (size_t)128 << 20U;

struct rille_block {
  char *data;
  size_t bytes;
  bool is_free, is_large;
  rille_block *before, *after;  /* neighbours in the chunk */
  rille_block *previous, *next; /* in the free list */
};

static size_t round_up(size_t bytes, size_t multiple) {
  return (bytes + multiple - 1) / multiple * multiple;
}

static int size_class(size_t bytes) {
  return 63 - __builtin_clzll(bytes);
}

static void list_as_free(rille_pool *pool, rille_block *block) {
  rille_block **head = &pool->free[block->is_large][size_class(block->bytes)];
  block->is_free = true;
  block->previous = NULL;
  block->next = *head;
  if (*head != NULL) {
    (*head)->previous = block;
  }
  *head = block;
}

static void unlist(rille_pool *pool, rille_block *block) {
  block->is_free = false;
  if (block->previous != NULL) {
    block->previous->next = block->next;
  } else {
    pool->free[block->is_large][size_class(block->bytes)] = block->next;
  }
  if (block->next != NULL) {
    block->next->previous = block->previous;
  }
}

static rille_block *take_best_fit(rille_pool *pool, size_t bytes, bool is_large) {
  enum { CANDIDATES = 32 }; /* keeps a search short however many blocks are free */
  for (int list = size_class(bytes); list < RILLE_POOL_CLASSES; list++) {
    rille_block *best = NULL;
    rille_block *block = pool->free[is_large][list];
    for (int seen = 0; block != NULL && (is_large || seen < CANDIDATES); seen++) {
      if (block->bytes >= bytes && (best == NULL || block->bytes < best->bytes)) {
        best = block;
      }
      block = block->bytes == bytes ? NULL : block->next;
    }
    if (best != NULL) {
      unlist(pool, best);
      return best;
    }
  }
  return NULL;
}

static rille_block *reserve_chunk(rille_pool *pool, size_t bytes, bool is_large) {
  if (bytes > large_chunk) {
    rille_pool_trim(pool); /* or ever larger requests would each leave a chunk behind */
  }
  const size_t needed = round_up(bytes, small_chunk);
  size_t size = is_large && needed < large_chunk ? large_chunk : needed;
  char *data = pool->backend->reserve(pool->device, size);
  if (data == NULL) {
    rille_pool_trim(pool);
    size = needed;
    data = pool->backend->reserve(pool->device, size);
  }
  rille_block *chunk = data == NULL ? NULL : malloc(sizeof *chunk);
  if (chunk == NULL) {
    if (data != NULL) {
      pool->backend->release(pool->device, data, size);
    }
    return NULL;
  }
  *chunk = (rille_block){.data = data, .bytes = size, .is_large = is_large};
  ASAN_POISON_MEMORY_REGION(data, size);
  pool->reserved += size;
  return chunk;
}

static void free_the_excess(rille_pool *pool, rille_block *block, size_t bytes) {
  rille_block *rest = block->bytes > bytes ? malloc(sizeof *rest) : NULL;
  if (rest == NULL) {
    return;
  }
  *rest = (rille_block){.data = block->data + bytes,
                        .bytes = block->bytes - bytes,
                        .is_large = block->is_large,
                        .before = block,
                        .after = block->after};
  if (block->after != NULL) {
    block->after->before = rest;
  }
  block->after = rest;
  block->bytes = bytes;
  list_as_free(pool, rest);
}

rille_block *rille_pool_take(rille_pool *pool, size_t bytes) {
  const size_t size = round_up(bytes + GUARD_BYTES + (bytes == 0), alignment);
  const bool is_large = size > largest_small_block;
  rille_block *block = take_best_fit(pool, size, is_large);
  if (block == NULL) {
    block = reserve_chunk(pool, size, is_large);
  }
  if (block == NULL) {
    return NULL;
  }
  free_the_excess(pool, block, size);
  ASAN_UNPOISON_MEMORY_REGION(block->data, bytes);
  pool->allocated += block->bytes;
  pool->peak = pool->allocated > pool->peak ? pool->allocated : pool->peak;
  return block;
}

static void absorb_next(rille_block *block) {
  rille_block *next = block->after;
  block->bytes += next->bytes;
  block->after = next->after;
  if (block->after != NULL) {
    block->after->before = block;
  }
  free(next);
}

void rille_pool_give(rille_pool *pool, rille_block *block) {
  ASAN_POISON_MEMORY_REGION(block->data, block->bytes);
  pool->allocated -= block->bytes;
  if (block->after != NULL && block->after->is_free) {
    unlist(pool, block->after);
    absorb_next(block);
  }
  if (block->before != NULL && block->before->is_free) {
    block = block->before;
    unlist(pool, block);
    absorb_next(block);
  }
  list_as_free(pool, block);
}

void *rille_block_data(const rille_block *block) {
  return block->data;
}

void rille_pool_trim(rille_pool *pool) {
  for (int list = 0; list < 2 * RILLE_POOL_CLASSES; list++) {
    rille_block *next = pool->free[list / RILLE_POOL_CLASSES][list % RILLE_POOL_CLASSES];
    while (next != NULL) {
      rille_block *block = next;
      next = block->next;
      if (block->before == NULL && block->after == NULL) {
        unlist(pool, block);
        ASAN_UNPOISON_MEMORY_REGION(block->data, block->bytes);
        pool->backend->release(pool->device, block->data, block->bytes);
        pool->reserved -= block->bytes;
        free(block);
      }
    }
  }
}
