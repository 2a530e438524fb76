/* Channels in shared memory: a ring of messages each way. A receiver polls the line that holds a
 * message's number, label and first bytes, so a short one costs one trip between caches.
 *
 * Longer ones travel on a tray if the sender has one, and their receiver keeps the tray for its own
 * next message. It then writes to lines that it has just taken into its cache, which saves a second
 * trip: more than half the time, between cores that share no cache. */
#ifndef RILLE_COMM_SHM_H
#define RILLE_COMM_SHM_H
#include "comm/segment.h"
#include <sys/uio.h>

enum {
  RILLE_TRAYS = 4,
  RILLE_MOST_IN_SLOT = 256,
  RILLE_CACHE_LINE = 64,
  RILLE_MOST_WITH_LONG_RINGS = 16
};

typedef struct rille_ring {
  _Alignas(128) atomic_uint released;
  atomic_int writer;    /* the receiver's thread that is about to write the sender's memory, or 0 */
  struct iovec written; /* where; it lies here so that the sender can empty it */
  _Alignas(128) rille_message slots[];
} rille_ring;

typedef struct rille_shm {
  rille_channel base;
  rille_ring *out, *in;
  unsigned slots; /* a power of 2 */
  unsigned posted, known_released, taken;
  bool has_offer; /* one that may not have been fetched */
  int tray_count; /* always 0 in a lane that two threads may use */
  char *trays[RILLE_TRAYS];
  const rille_segment *segment;
  int own, peer; /* seats */
  int process;
} rille_shm;

/** Joins a segment, and gives the communicator channels to the other ranks of its host. */
RILLE_MUST_CHECK rille_status rille_shm_connect(rille_comm *comm, uint64_t name, const char *what,
                                                rille_error *err);

/** Whether this rank can copy from and to the memory of all the others on its host. */
bool rille_shm_reaches_all(const rille_comm *comm);

/** The messages that the peer may still need. Asks it only if they seem more than `wanted`. */
static inline unsigned rille_shm_unreleased(rille_shm *self, unsigned wanted) {
  if (self->posted - self->known_released > wanted) {
    self->known_released = atomic_load_explicit(&self->out->released, memory_order_acquire);
  }
  return self->posted - self->known_released;
}

static inline rille_message *rille_shm_claim(rille_shm *self) {
  const bool is_full = rille_shm_unreleased(self, self->slots - 1) == self->slots;
  return is_full ? NULL : &self->out->slots[self->posted & (self->slots - 1)];
}

static inline void rille_prefetch(const char *line, bool to_write) {
  if (!to_write) {
    __builtin_prefetch(line);
    return;
  }
#if defined(__x86_64__) /* the built-in needs a flag, though every such processor takes this */
  __asm__ volatile("prefetchw %0" : : "m"(*line));
#else
  __builtin_prefetch(line, 1);
#endif
}

/** Starts to bring a slot's lines into the cache, all at once, for a message of `bytes`. */
static inline void rille_shm_prefetch(const rille_shm *self, bool to_write, unsigned ahead,
                                      int64_t bytes) {
  const unsigned index = ((to_write ? self->posted : self->taken) + ahead) & (self->slots - 1);
  const rille_message *slot = &(to_write ? self->out : self->in)->slots[index];
  const bool is_in_slot = bytes > (int64_t)sizeof slot->few && bytes <= RILLE_MOST_IN_SLOT;
  rille_prefetch((const char *)slot, to_write);
  for (int64_t at = 0; is_in_slot && at < bytes; at += RILLE_CACHE_LINE) {
    rille_prefetch(slot->many + at, to_write);
  }
}

/* The channel's methods that short calls use in line. */

static inline bool rille_shm_post(rille_channel *channel, const rille_label *label, int64_t total,
                                  const void *data, size_t bytes) {
  rille_shm *self = (rille_shm *)channel;
  rille_message *message = rille_shm_claim(self);
  if (message == NULL) {
    return false;
  }
  const bool takes_tray = bytes > RILLE_MOST_IN_SLOT && self->tray_count > 0;
  char *room = takes_tray ? self->trays[--self->tray_count] : message->many;
  rille_fill_message(message, label, total, room, data, bytes);
  atomic_store_explicit(&message->number, ++self->posted, memory_order_release);
  return true;
}

static inline const rille_message *rille_shm_peek(rille_channel *channel) {
  const rille_shm *self = (rille_shm *)channel;
  const rille_message *message = &self->in->slots[self->taken & (self->slots - 1)];
  const unsigned number = atomic_load_explicit(&message->number, memory_order_acquire);
  return number == self->taken + 1 ? message : NULL;
}

static inline void rille_shm_release(rille_channel *channel) {
  rille_shm *self = (rille_shm *)channel;
  const rille_message *message = &self->in->slots[self->taken & (self->slots - 1)];
  if (message->offset > (int32_t)offsetof(rille_message, many)) {
    self->trays[self->tray_count++] = (char *)rille_message_bytes(message);
  }
  atomic_store_explicit(&self->in->released, ++self->taken, memory_order_release);
}

/** Whether a channel is in shared memory, and its peer has left in good order. */
bool rille_shm_has_finished(const rille_channel *channel);

#endif
