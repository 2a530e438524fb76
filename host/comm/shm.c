#include "comm/shm.h"

#include "core/clock.h"
#include "core/platform.h"
#include <stdlib.h>
#include <unistd.h>

enum { MOST_AT_ONCE = 4 << 20, NAP = 100000 /* nanoseconds */ };

static bool offer(rille_channel *channel, const rille_label *label, int64_t total,
                  const void *data) {
  rille_shm *self = (rille_shm *)channel;
  rille_message *message = rille_shm_claim(self);
  if (message != NULL) {
    rille_fill_message(message, label, total, NULL, (const void *)&data, sizeof data);
    message->offset = 0;
    atomic_store_explicit(&message->number, ++self->posted, memory_order_release);
    self->has_offer = true;
  }
  return message != NULL;
}

static bool is_flushed(rille_channel *channel) {
  rille_shm *self = (rille_shm *)channel;
  self->has_offer = self->has_offer && rille_shm_unreleased(self, 0) > 0;
  return !self->has_offer;
}

static const char *farewell(rille_channel *channel) {
  const rille_shm *self = (rille_shm *)channel;
  const bool has_ended = rille_segment_process(self->segment, self->peer) == 0;
  const rille_seat *seat = &self->segment->seats[self->peer];
  return seat->state == RILLE_SEAT_LEFT ? seat->farewell.message : has_ended ? "" : NULL;
}

/* A peer may have seen this rank present and then stalled, and must not write when it wakes, for
 * the memory will be reused. Its system call is emptied, or waited for if it may have begun. */
static void revoke_write(const rille_shm *self) {
  rille_ring *ring = self->out;
  for (int thread = ring->writer; thread != 0; thread = ring->writer) {
    __atomic_store_n(&ring->written.iov_len, 0, __ATOMIC_SEQ_CST);
    if (!rille_may_be_copying(self->process, thread)) {
      return;
    }
    rille_nap(NAP);
  }
}

static void leave(rille_channel *channel, const char *text) {
  const rille_shm *self = (rille_shm *)channel;
  rille_seat *seat = &self->segment->seats[self->own];
  if (seat->state != RILLE_SEAT_LEFT) {
    rille_describe(&seat->farewell, "%s", text);
    seat->state = RILLE_SEAT_LEFT;
  }
  revoke_write(self);
}

static bool is_peer_present(const rille_shm *self) {
  return self->segment->seats[self->peer].state != RILLE_SEAT_LEFT;
}

static bool reach(const rille_shm *self, void *here, const struct iovec *there, size_t bytes,
                  bool writes) {
#ifdef __SANITIZE_THREAD__ /* it cannot see what the kernel copies */
  if (self->process == getpid()) {
    return memcpy(writes ? there->iov_base : here, writes ? here : there->iov_base, bytes) != NULL;
  }
#endif
  return rille_copy_with_process(self->process, here, there, bytes, writes);
}

static bool read_part(const rille_shm *self, void *here, void *there, size_t bytes) {
  return reach(self, here, &(struct iovec){there, bytes}, bytes, false);
}

/* It announces the write before it looks at the seat, and a peer that leaves does the reverse, so
 * one of the two sees the other. */
static bool write_part(const rille_shm *self, void *here, void *there, size_t bytes) {
  rille_ring *ring = self->in;
  ring->written.iov_base = there;
  __atomic_store_n(&ring->written.iov_len, bytes, __ATOMIC_RELAXED);
  ring->writer = rille_thread_id();
  const bool is_written = is_peer_present(self) && reach(self, here, &ring->written, bytes, true);
  atomic_store_explicit(&ring->writer, 0, memory_order_release);
  return is_written;
}

/* A peer that has given up may have reused its memory. */
static bool copy(rille_channel *channel, void *here, void *there, size_t bytes, bool writes) {
  const rille_shm *self = (rille_shm *)channel;
  for (size_t done = 0; done < bytes; done += MOST_AT_ONCE) {
    const size_t part = bytes - done < MOST_AT_ONCE ? bytes - done : MOST_AT_ONCE;
    if (!(writes ? write_part : read_part)(self, (char *)here + done, (char *)there + done, part)) {
      return false;
    }
  }
  return is_peer_present(self);
}

static void close_channel(rille_channel *channel) {
  free(channel);
}

static const rille_channel_methods methods = {rille_shm_post,    is_flushed, rille_shm_peek,
                                              rille_shm_release, farewell,   leave,
                                              close_channel,     offer,      copy};

bool rille_shm_has_finished(const rille_channel *channel) {
  const rille_shm *self = (const rille_shm *)channel;
  const rille_seat *seat = channel->methods == &methods ? &self->segment->seats[self->peer] : NULL;
  return seat != NULL && seat->state == RILLE_SEAT_LEFT && seat->farewell.message[0] == '\0';
}

/* A container or a security module may forbid it. */
bool rille_shm_reaches_all(const rille_comm *comm) {
  bool reaches = getenv("RILLE_COMM_NO_SINGLE_COPY") == NULL;
  for (int rank = 0; rank < comm->group.size && reaches; rank++) {
    const rille_shm *self = (rille_shm *)comm->channels[RILLE_COLLECTIVE_LANE][rank];
    if (self != NULL && self->base.methods == &methods) {
      const rille_seat *seat = &self->segment->seats[self->peer];
      uint64_t token = ~seat->token;
      reaches = self->process > 0 &&
                read_part(self, &token, (void *)seat->token_address, sizeof token) &&
                token == seat->token;
    }
  }
  return reaches;
}

/* The rings grow as the square of the ranks, so a large group has short ones. */
static unsigned slots_for(const rille_comm *comm) {
  return comm->local_size <= 4 ? 32 : comm->local_size <= RILLE_MOST_WITH_LONG_RINGS ? 16 : 2;
}

static size_t ring_bytes(const rille_comm *comm) {
  return sizeof(rille_ring) + slots_for(comm) * sizeof(rille_message);
}

/* Two ranks have a ring each way for each lane, and then their trays. */
static size_t pair_bytes(const rille_comm *comm) {
  return ring_bytes(comm) * 2 * RILLE_LANES + (size_t)RILLE_TRAYS * RILLE_PIECE;
}

static rille_shm channel_to(const rille_comm *comm, int seat, size_t lane) {
  const bool is_first = comm->local_rank < seat;
  const size_t first = (size_t)(is_first ? comm->local_rank : seat);
  const size_t second = (size_t)(is_first ? seat : comm->local_rank);
  char *pair = comm->segment->room + (second * (second - 1) / 2 + first) * pair_bytes(comm);
  char *trays = pair + ring_bytes(comm) * 2 * RILLE_LANES;
  rille_shm self = {.base = {.methods = &methods},
                    .segment = comm->segment,
                    .own = comm->local_rank,
                    .peer = seat,
                    .process = rille_segment_process(comm->segment, seat),
                    .out = (rille_ring *)(pair + (2 * lane + is_first) * ring_bytes(comm)),
                    .in = (rille_ring *)(pair + (2 * lane + !is_first) * ring_bytes(comm)),
                    .slots = slots_for(comm)};
  for (size_t tray = is_first; lane == RILLE_COLLECTIVE_LANE && tray < RILLE_TRAYS; tray += 2) {
    self.trays[self.tray_count++] = trays + tray * RILLE_PIECE;
  }
  return self;
}

rille_status rille_shm_connect(rille_comm *comm, uint64_t name, const char *what,
                               rille_error *err) {
  const size_t pairs = (size_t)comm->local_size * (size_t)(comm->local_size - 1) / 2;
  RILLE_TRY(rille_segment_join(comm, name, pairs * pair_bytes(comm), what, err));
  for (int rank = 0, seat = 0; rank < comm->group.size; rank++) {
    const bool is_here = comm->members[rank].host == comm->members[comm->group.rank].host;
    for (size_t lane = 0; is_here && rank != comm->group.rank && lane < RILLE_LANES; lane++) {
      rille_shm *self = malloc(sizeof *self);
      if (self == NULL) {
        return RILLE_FAIL(err, RILLE_ERR_MEMORY, "out of memory");
      }
      *self = channel_to(comm, seat, lane);
      comm->channels[lane][rank] = &self->base;
    }
    seat += is_here;
  }
  return RILLE_OK;
}
