/* Waiting for other ranks, and saying what went wrong with them. */
#include "comm/exchange.h"
#include "comm/mpi.h"
#include "comm/shm.h"
#include "core/arithmetic.h"
#include "core/clock.h"
#include "device/dtype.h"
#include <inttypes.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A wait spins, then offers its processor to others, then sleeps. Times are in nanoseconds. */
enum {
  SPINS = 200,
  YIELDING = 2000000,
  LONGEST_NAP = 1000000,
  BETWEEN_CHECKS = 20000000,
  ROLL_CALL = 300000000,
  MOST_NAMED = 8,
};

typedef struct phrase {
  char text[200];
} phrase;

static __attribute__((format(printf, 2, 3))) void append(phrase *to, const char *format, ...) {
  const size_t used = strlen(to->text);
  va_list values;
  va_start(values, format);
  vsnprintf(to->text + used, sizeof to->text - used, format, values);
  va_end(values);
}

static int name_of(const rille_exchange *exchange, int rank) {
  return exchange->comm->members[rank].name;
}

/* "reduce (sum, root 0) of 6 f32" */
static phrase call_text(rille_collective_kind kind, rille_label label) {
  const rille_collective told = rille_call_of(label);
  if (told.shape == RILLE_SPLIT_SHAPE) {
    return (phrase){"split"};
  }
  if (told.shape == RILLE_JOIN_SHAPE) {
    return (phrase){"the group's first call on a device"};
  }
  phrase call = {""};
  append(&call, "%s", rille_collective_names[kind]);
  const char *reduction = rille_reduction_names[told.reduction];
  if (kind == RILLE_ALL_REDUCE || kind == RILLE_REDUCE_SCATTER) {
    append(&call, " (%s)", reduction);
  } else if (kind == RILLE_REDUCE) {
    append(&call, " (%s, root %d)", reduction, told.root);
  } else if (rille_is_rooted(kind)) {
    append(&call, " (root %d)", told.root);
  }
  if (told.count < 0) {
    append(&call, " of uneven parts of %s", rille_dtype_names[told.dtype]);
  } else if (kind != RILLE_BARRIER) {
    append(&call, " of %" PRId64 " %s", told.count, rille_dtype_names[told.dtype]);
  }
  return call;
}

static phrase own_call(const rille_exchange *exchange) {
  phrase call = call_text(exchange->call->kind, exchange->label);
  const rille_tensor *tensor = exchange->call->tensor;
  for (int axis = 0; tensor != NULL && tensor->axes > 1 && axis < tensor->axes; axis++) {
    append(&call, "%s%" PRId64 "%s", axis == 0 ? " [" : ", ", tensor->shape[axis],
           axis == tensor->axes - 1 ? "]" : "");
  }
  return call;
}

rille_status rille_refuse_message(const rille_exchange *exchange, const rille_leg *leg,
                                  const rille_message *message, rille_error *err) {
  const int own = name_of(exchange, exchange->comm->group.rank);
  const int peer = name_of(exchange, leg->peer);
  const rille_label label = message->label;
  const bool is_alike = label.count == exchange->label.count &&
                        (uint32_t)label.rest == (uint32_t)exchange->label.rest;
  if (is_alike && label.rest == exchange->label.rest) {
    const int64_t size = (int64_t)rille_dtype_size(exchange->call->dtype);
    rille_describe(err, "rank %d sent %" PRId64 " elements in %s, but rank %d expected %" PRId64,
                   peer, message->total / size, own_call(exchange).text, own, leg->total / size);
  } else {
    rille_describe(err, "rank %d called %s%s, but rank %d called %s", peer,
                   call_text(rille_call_of(label).kind, label).text,
                   is_alike ? " in another shape or layout" : "", own, own_call(exchange).text);
  }
  return rille_comm_fail(exchange->comm, err);
}

rille_status rille_report_gone(const rille_exchange *exchange, const rille_leg *leg,
                               rille_error *err) {
  const char *farewell = leg->channel->methods->farewell(leg->channel);
  if (farewell != NULL && farewell[0] != '\0') {
    rille_describe(err, "%s", farewell);
  } else {
    rille_describe(err, "rank %d died or left while rank %d waited for it in %s",
                   name_of(exchange, leg->peer), name_of(exchange, exchange->comm->group.rank),
                   own_call(exchange).text);
  }
  return rille_comm_fail(exchange->comm, err);
}

/* The receives and then the sends. NULL for one that holds nothing up. */
static const rille_leg *stalled_leg(const rille_exchange *exchange, int index) {
  if (index < exchange->receive_count) {
    const rille_leg *leg = &exchange->receives[index];
    return leg->is_finished || leg->is_posted ? NULL : leg;
  }
  const rille_leg *leg = &exchange->sends[index - exchange->receive_count];
  return leg->is_finished ? NULL : leg;
}

/* "rank 0 waited 5 s for rank 1, rank 3 in barrier". A peer that takes nothing may only be waiting
 * for one that sends nothing, so it is named only if there is none of those. */
static void describe_wait(const rille_exchange *exchange, int64_t waited, rille_error *err) {
  phrase peers = {""};
  int named = 0;
  for (int index = 0; index < exchange->receive_count + exchange->send_count &&
                      !(index == exchange->receive_count && named > 0);
       index++) {
    const rille_leg *leg = stalled_leg(exchange, index);
    if (leg != NULL && ++named <= MOST_NAMED) {
      append(&peers, "%srank %d", named > 1 ? ", " : "", name_of(exchange, leg->peer));
    }
  }
  if (named > MOST_NAMED) {
    append(&peers, " and %d more", named - MOST_NAMED);
  }
  rille_describe(err, "rank %d waited %.1f s for %s in %s",
                 name_of(exchange, exchange->comm->group.rank), (double)waited * 1e-9, peers.text,
                 own_call(exchange).text);
}

static rille_status check_peers(rille_wait *wait, const rille_exchange *exchange,
                                rille_error *err) {
  rille_comm *comm = exchange->comm;
  if (comm->has_failed) {
    return RILLE_FAIL(err, RILLE_ERR_SYSTEM, "%s", comm->failure.message);
  }
  if (wait->gone != NULL) { /* since the last check, so nothing of its is still on the way */
    return rille_report_gone(exchange, wait->gone, err);
  }
  for (int index = 0; index < exchange->receive_count + exchange->send_count; index++) {
    const rille_leg *leg = stalled_leg(exchange, index);
    if (leg != NULL && leg->channel->methods->farewell(leg->channel) != NULL) {
      wait->gone = leg;
      return RILLE_OK;
    }
  }
  const int64_t waited = wait->checked - wait->started;
  if ((double)waited * 1e-9 >= comm->group.timeout) {
    rille_error cause;
    describe_wait(exchange, waited, &cause);
    rille_describe(err, "%s, and timed out", cause.message);
    return rille_comm_fail(comm, err);
  }
  if (comm->network != NULL && rille_mpi_was_signalled()) {
    describe_wait(exchange, waited, err);
    fprintf(stderr, "rille: %s, when a signal came\n", err->message);
  }
  return RILLE_OK;
}

rille_status rille_wait_pause(rille_wait *wait, const rille_exchange *exchange, rille_error *err) {
  if (wait->turns < SPINS && !exchange->comm->is_crowded) {
    wait->turns++;
    rille_relax();
    return RILLE_OK;
  }
  wait->turns = SPINS;
  const int64_t now = rille_nanoseconds();
  if (wait->started == 0) {
    wait->started = wait->checked = now;
  }
  if (now - wait->started < YIELDING) {
    sched_yield();
  } else {
    rille_nap(rille_min((now - wait->started) / 32, LONGEST_NAP));
  }
  if (now - wait->checked < BETWEEN_CHECKS) {
    return RILLE_OK;
  }
  wait->checked = now;
  return check_peers(wait, exchange, err);
}

/* Lists, as receives, the ranks that a call involves and that have gone, or that have not. One
 * that left in good order has done its part, unless that was to receive a send. */
static void list_peers(rille_exchange *exchange, bool have_gone) {
  const rille_collective *call = exchange->call;
  const rille_comm *comm = exchange->comm;
  exchange->receive_count = 0;
  for (int rank = 0; rank < comm->group.size; rank++) {
    rille_channel *channel = comm->channels[RILLE_COLLECTIVE_LANE][rank];
    const bool is_involved = !rille_is_between_two(call->kind) ||
                             (call->kind != RILLE_RECEIVE && call->to == rank) ||
                             (call->kind != RILLE_SEND && call->from == rank);
    if (channel != NULL && is_involved &&
        (call->kind == RILLE_SEND || !rille_shm_has_finished(channel)) &&
        (channel->methods->farewell(channel) != NULL) == have_gone) {
      exchange->receives[exchange->receive_count++] = (rille_leg){.channel = channel, .peer = rank};
    }
  }
}

/* A device cannot say whom it waits for. So a rank that gives up tells the others, those that wait
 * too do the same, and the ones that stay silent are to blame. */
static rille_status find_cause(rille_exchange *exchange, double seconds, rille_error *err) {
  rille_comm *comm = exchange->comm;
  const bool is_late = seconds >= comm->group.timeout;
  list_peers(exchange, !is_late);
  if (!is_late && exchange->receive_count == 0) {
    return RILLE_OK;
  }
  if (!is_late) {
    const rille_status status = rille_report_gone(exchange, exchange->receives, err);
    rille_nap(ROLL_CALL); /* or the launcher might end the rank that is taking one */
    return status;
  }
  rille_error cause;
  describe_wait(exchange, (int64_t)(seconds * 1e9), &cause);
  rille_describe(err, "%s, and timed out", cause.message);
  rille_comm_leave(comm, err->message);
  rille_nap(ROLL_CALL);
  list_peers(exchange, false);
  if (exchange->receive_count == 0) {
    list_peers(exchange, true);
  }
  describe_wait(exchange, (int64_t)(seconds * 1e9), &cause);
  rille_describe(err, "%s, and timed out", cause.message);
  return rille_comm_fail(comm, err);
}

rille_status rille_group_check_progress(rille_group *group, const rille_collective *call,
                                        double seconds, const char *fault, rille_error *err) {
  rille_comm *comm = (rille_comm *)group;
  rille_exchange exchange = {.comm = comm, .call = call, .label = rille_label_of(call)};
  /* A peer may finish its part and leave while its data is still on the way. */
  if (fault == NULL && seconds < 1 && seconds < group->timeout) {
    return RILLE_OK;
  }
  if (comm->has_failed) {
    return RILLE_FAIL(err, RILLE_ERR_SYSTEM, "%s", comm->failure.message);
  }
  exchange.receives = malloc((size_t)group->size * sizeof *exchange.receives);
  const rille_status status =
      exchange.receives != NULL ? find_cause(&exchange, seconds, err) : RILLE_OK;
  free(exchange.receives);
  if (status != RILLE_OK || fault == NULL) {
    return status;
  }
  rille_describe(err, "rank %d failed in %s: %s", name_of(&exchange, group->rank),
                 own_call(&exchange).text, fault);
  return rille_comm_fail(comm, err);
}

void rille_wait_end(rille_wait *wait, rille_comm *comm) {
  if (wait->started != 0) {
    comm->waited += rille_nanoseconds() - wait->started;
  }
  *wait = (rille_wait){0};
}
