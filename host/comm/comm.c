/* Checks a call, finds its turn, and hands it to what carries it. */
#include "comm/brief.h"
#include "comm/mpi.h"
#include <stdlib.h>
#include <string.h>

#define MOST_ELEMENTS ((int64_t)1 << 42U)

const char *const rille_route_names[] = {"auto", "shm", "mpi", "open_mpi", NULL};
const char *const rille_reduction_names[] = {"sum", "prod", "max", "min", "avg", NULL};
const char *const rille_collective_names[] = {
    "all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast",    "reduce", "gather",
    "scatter",    "barrier",    "send",           "receive",    "send_receive", NULL};

uint64_t rille_digest(uint64_t digest, const void *bytes, size_t count) {
  for (size_t i = 0; i < count; i++) {
    digest = (digest + ((const uint8_t *)bytes)[i] + 1) * 0x9e3779b97f4a7c15U;
    digest ^= digest >> 29U;
  }
  return digest;
}

inline void rille_comm_extents(const rille_comm *comm, const rille_collective *call, int64_t *sent,
                               int64_t *received) {
  const rille_collective_kind kind = call->kind;
  const int rank = comm->group.rank;
  const int64_t *counts = call->send_counts != NULL ? call->send_counts : call->receive_counts;
  const int64_t own = kind == RILLE_BARRIER ? 0 : counts != NULL ? counts[rank] : call->count;
  *sent = *received = own;
  if (rille_sends_parts(kind)) {
    const rille_part last = rille_part_of(own, call->send_counts, comm->group.size - 1);
    *sent = last.start + last.count;
  }
  if (rille_receives_parts(kind)) {
    const rille_part last = rille_part_of(own, call->receive_counts, comm->group.size - 1);
    *received = last.start + last.count;
  }
  const bool is_leaf = call->root != rank;
  if (kind == RILLE_RECEIVE || (is_leaf && (kind == RILLE_BROADCAST || kind == RILLE_SCATTER))) {
    *sent = 0;
  }
  if (kind == RILLE_SEND || (is_leaf && (kind == RILLE_REDUCE || kind == RILLE_GATHER))) {
    *received = 0;
  }
}

static bool is_count(int64_t count) {
  return count >= 0 && count <= MOST_ELEMENTS;
}

static rille_status check_counts(const rille_comm *comm, const rille_collective *call,
                                 rille_error *err) {
  const int64_t *sent = call->send_counts;
  const int64_t *received = call->receive_counts;
  if ((sent != NULL) != rille_sends_parts(call->kind) ||
      (received != NULL) != rille_receives_parts(call->kind)) {
    return RILLE_FAIL(err, RILLE_ERR_ARGUMENT, "counts go with each side that has a part a rank");
  }
  for (int rank = 0; rank < comm->group.size; rank++) {
    if ((sent != NULL && !is_count(sent[rank])) ||
        (received != NULL && !is_count(received[rank]))) {
      return RILLE_FAIL(err, RILLE_ERR_ARGUMENT, "the count for rank %d is not from 0 to 2^42",
                        rank);
    }
  }
  if (sent != NULL && received != NULL && sent[comm->group.rank] != received[comm->group.rank]) {
    return RILLE_FAIL(err, RILLE_ERR_ARGUMENT, "a rank must receive from itself what it sends");
  }
  return RILLE_OK;
}

static inline rille_status check(const rille_comm *comm, const rille_collective *call,
                                 rille_error *err) {
  const int rank = comm->group.rank;
  const int named[] = {call->root, call->to, call->from};
  for (size_t i = 0; i < sizeof named / sizeof *named; i++) {
    if ((unsigned)named[i] >= (unsigned)comm->group.size) {
      return RILLE_FAIL(err, RILLE_ERR_ARGUMENT, "there is no rank %d; the ranks are 0 to %d",
                        named[i], comm->group.size - 1);
    }
  }
  if (rille_is_between_two(call->kind) && (call->kind != RILLE_RECEIVE && call->to == rank) !=
                                              (call->kind != RILLE_SEND && call->from == rank)) {
    return RILLE_FAIL(err, RILLE_ERR_ARGUMENT,
                      "rank %d can be its own peer only as both peers of a send_receive", rank);
  }
  if (!is_count(call->count)) {
    return RILLE_FAIL(err, RILLE_ERR_ARGUMENT, "the count is not from 0 to 2^42");
  }
  return call->send_counts != NULL || call->receive_counts != NULL ? check_counts(comm, call, err)
                                                                   : RILLE_OK;
}

static inline bool is_in_place(const rille_comm *comm, const rille_collective *call) {
  const bool sends = rille_sends_parts(call->kind);
  if (sends == rille_receives_parts(call->kind)) {
    return call->send == call->receive && (call->send_counts == NULL || comm->group.size == 1);
  }
  const int64_t *counts = sends ? call->send_counts : call->receive_counts;
  const size_t start = (size_t)rille_part_of(call->count, counts, comm->group.rank).start;
  const uintptr_t whole = (uintptr_t)(sends ? call->send : call->receive);
  return whole + (start << rille_shift_of(call->dtype)) ==
         (uintptr_t)(sends ? call->receive : call->send);
}

/* For buffers that do not overlap, or are in place. */
static rille_status run_apart(rille_comm *comm, const rille_collective *call, rille_error *err) {
  if (rille_is_brief(comm, call)) {
    return rille_run_briefly(comm, call, err);
  }
  if (!rille_is_between_two(call->kind)) {
    RILLE_TRY(rille_collect_owed(comm, 0, err));
  }
  return rille_run_over_channels(comm, call, err);
}

static rille_status run_on_host(rille_comm *comm, const rille_collective *call, rille_error *err) {
  int64_t sent = 0;
  int64_t received = 0;
  rille_comm_extents(comm, call, &sent, &received);
  const size_t size = (size_t)1 << rille_shift_of(call->dtype);
  const uintptr_t from = (uintptr_t)call->send;
  const uintptr_t to = (uintptr_t)call->receive;
  const bool overlaps = sent > 0 && received > 0 && from < to + (size_t)received * size &&
                        to < from + (size_t)sent * size;
  if (!overlaps || is_in_place(comm, call)) {
    return run_apart(comm, call, err);
  }
  void *copy = malloc((size_t)sent * size);
  if (copy == NULL) {
    return RILLE_FAIL(err, RILLE_ERR_MEMORY, "out of memory for a copy of the input");
  }
  rille_collective apart = *call;
  apart.send = memcpy(copy, call->send, (size_t)sent * size);
  const rille_status status = run_apart(comm, &apart, err);
  free(copy);
  return status;
}

rille_status rille_group_run_on_host(rille_group *group, const rille_collective *call,
                                     rille_error *err) {
  RILLE_TRY(check((rille_comm *)group, call, err));
  return run_on_host((rille_comm *)group, call, err);
}

rille_status rille_comm_run_now(rille_comm *comm, const rille_collective *call, rille_error *err) {
  if (comm->has_failed) {
    return RILLE_FAIL(err, RILLE_ERR_SYSTEM, "%s", comm->failure.message);
  }
  return comm->route == RILLE_ROUTE_OPEN_MPI
             ? comm->transport->run(comm->transport_state, call, err)
             : run_on_host(comm, call, err);
}

/* A send_receive stands in the sends' queue, and so must not overtake a receive, nor be overtaken.
 */
static inline rille_queue *find_turn(rille_comm *comm, rille_collective_kind kind) {
  const rille_turn turn = kind == RILLE_RECEIVE        ? RILLE_RECEIVES
                          : rille_is_between_two(kind) ? RILLE_SENDS
                                                       : RILLE_COLLECTIVES;
  if (turn != RILLE_COLLECTIVES && comm->has_device_pairs) {
    rille_queue_drain(&comm->queues[RILLE_COLLECTIVES]);
    comm->has_device_pairs = false;
  }
  if ((kind == RILLE_RECEIVE || kind == RILLE_SEND_RECEIVE) && comm->receiver != turn) {
    rille_queue_drain(&comm->queues[comm->receiver]);
    comm->receiver = turn;
  }
  return &comm->queues[turn];
}

rille_status rille_comm_run(rille_comm *comm, const rille_collective *call, rille_error *err) {
  RILLE_TRY(check(comm, call, err));
  if (call->device != NULL) {
    return rille_run_on_device(comm, call, err);
  }
  rille_queue_drain(find_turn(comm, call->kind));
  return rille_comm_run_now(comm, call, err);
}

rille_status rille_comm_settle(rille_comm *comm, rille_error *err) {
  rille_queue_drain(&comm->queues[RILLE_COLLECTIVES]);
  if (comm->has_failed) {
    return RILLE_FAIL(err, RILLE_ERR_SYSTEM, "%s", comm->failure.message);
  }
  return rille_collect_owed(comm, 0, err);
}

static rille_status run_pending(rille_job *job, rille_error *err) {
  const rille_pending *pending = (rille_pending *)job;
  if (pending->steps != NULL) {
    return pending->steps(pending, err);
  }
  RILLE_TRY(rille_comm_run_now(pending->comm, &pending->call, err));
  return rille_is_rooted(pending->call.kind) ? rille_collect_owed(pending->comm, 0, err) : RILLE_OK;
}

rille_status rille_comm_start(rille_comm *comm, rille_pending *pending, rille_error *err) {
  pending->comm = comm;
  if (comm->route == RILLE_ROUTE_OPEN_MPI) {
    return RILLE_FAIL(err, RILLE_ERR_UNSUPPORTED, "the open_mpi transport has only blocking calls");
  }
  RILLE_TRY(check(comm, &pending->call, err));
  if (pending->call.device != NULL) {
    return rille_start_on_device(comm, pending, err);
  }
  pending->job.work = run_pending;
  return rille_queue_add(find_turn(comm, pending->call.kind), &pending->job, err);
}

void rille_comm_leave(rille_comm *comm, const char *farewell) {
  if (atomic_exchange(&comm->has_left, true)) {
    return;
  }
  for (int lane = 0; lane < RILLE_LANES; lane++) {
    for (int rank = 0; comm->channels[lane] != NULL && rank < comm->group.size; rank++) {
      rille_channel *channel = comm->channels[lane][rank];
      if (channel != NULL) {
        channel->methods->leave(channel, farewell);
      }
    }
  }
}

rille_status rille_comm_fail(rille_comm *comm, const rille_error *err) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&lock);
  if (!comm->has_failed) {
    comm->failure = *err;
    rille_comm_leave(comm, comm->failure.message);
    comm->has_failed = true; /* last, since a call that sees it gives its buffers back */
    if (comm->network != NULL) {
      rille_mpi_abandon();
    }
  }
  pthread_mutex_unlock(&lock);
  return RILLE_ERR_SYSTEM;
}
