/* Open MPI's own collectives, untouched: what the benchmarks compare with. */
#include "comm/mpi.h"
#include "device/dtype.h"
#include "io/library.h"
#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* A buffer, its count and its type. */
#define IN const void *, int, void *
#define OUT void *, int, void *

static struct {
  int (*Comm_group)(void *, void **);
  int (*Group_incl)(void *, int, const int *, void **);
  int (*Group_free)(void **);
  int (*Comm_create_group)(void *, void *, int, void **);
  int (*Allreduce)(const void *, OUT, void *, void *);
  int (*Reduce)(const void *, OUT, void *, int, void *);
  int (*Reduce_scatter_block)(const void *, OUT, void *, void *);
  int (*Allgather)(IN, OUT, void *);
  int (*Allgatherv)(IN, void *, const int *, const int *, void *, void *);
  int (*Alltoall)(IN, OUT, void *);
  int (*Alltoallv)(const void *, const int *, const int *, void *, void *, const int *, const int *,
                   void *, void *);
  int (*Bcast)(OUT, int, void *);
  int (*Gather)(IN, OUT, int, void *);
  int (*Scatter)(IN, OUT, int, void *);
  int (*Barrier)(void *);
  int (*Send)(IN, int, int, void *);
  int (*Recv)(OUT, int, int, void *, void *);
  int (*Sendrecv)(IN, int, int, OUT, int, int, void *, void *);
  int (*Sendrecv_replace)(OUT, int, int, int, int, void *, void *);
  void *types[RILLE_F32 + 1], *ops[RILLE_REDUCE_AVG];
} mpi;

#define FUNCTION(name)                                                                             \
  { "MPI_" #name, (void *)&mpi.name }
#define TYPE(dtype, name)                                                                          \
  { "ompi_mpi_" name, (void *)&mpi.types[dtype] }
#define OP(reduction, name)                                                                        \
  { "ompi_mpi_op_" name, (void *)&mpi.ops[reduction] }

static const rille_symbol symbols[] = {FUNCTION(Comm_group),
                                       FUNCTION(Group_incl),
                                       FUNCTION(Group_free),
                                       FUNCTION(Comm_create_group),
                                       FUNCTION(Allreduce),
                                       FUNCTION(Reduce),
                                       FUNCTION(Reduce_scatter_block),
                                       FUNCTION(Allgather),
                                       FUNCTION(Allgatherv),
                                       FUNCTION(Alltoall),
                                       FUNCTION(Alltoallv),
                                       FUNCTION(Bcast),
                                       FUNCTION(Gather),
                                       FUNCTION(Scatter),
                                       FUNCTION(Barrier),
                                       FUNCTION(Send),
                                       FUNCTION(Recv),
                                       FUNCTION(Sendrecv),
                                       FUNCTION(Sendrecv_replace),
                                       TYPE(RILLE_BOOL, "uint8_t"),
                                       TYPE(RILLE_U8, "uint8_t"),
                                       TYPE(RILLE_I8, "int8_t"),
                                       TYPE(RILLE_I16, "int16_t"),
                                       TYPE(RILLE_I32, "int32_t"),
                                       TYPE(RILLE_I64, "int64_t"),
                                       TYPE(RILLE_F16, "uint16_t"),
                                       TYPE(RILLE_BF16, "uint16_t"),
                                       TYPE(RILLE_F32, "float"),
                                       OP(RILLE_REDUCE_SUM, "sum"),
                                       OP(RILLE_REDUCE_PROD, "prod"),
                                       OP(RILLE_REDUCE_MAX, "max"),
                                       OP(RILLE_REDUCE_MIN, "min"),
                                       {NULL, NULL}};

static void *const in_place = (void *)1; /* NOLINT(performance-no-int-to-ptr): MPI_IN_PLACE */

typedef struct native {
  void *comm;
  int rank, size;
  int numbers[]; /* four for each rank */
} native;

static rille_status open_native(rille_group *group, const rille_device *device, void **state,
                                rille_error *err) {
  (void)device;
  const rille_comm *comm = (rille_comm *)group;
  RILLE_TRY(rille_mpi_load(symbols, err));
  native *self = malloc(sizeof *self + 4 * (size_t)group->size * sizeof(int));
  if (self == NULL) {
    return RILLE_FAIL(err, RILLE_ERR_MEMORY, "out of memory");
  }
  *self = (native){NULL, group->rank, group->size};
  for (int rank = 0; rank < group->size; rank++) {
    self->numbers[rank] = comm->members[rank].name;
  }
  void *all = NULL;
  void *chosen = NULL;
  mpi.Comm_group(comm->network, &all);
  mpi.Group_incl(all, group->size, self->numbers, &chosen);
  const int code = mpi.Comm_create_group(comm->network, chosen, 0, &self->comm);
  mpi.Group_free(&chosen);
  mpi.Group_free(&all);
  *state = self;
  return rille_mpi_check(code, err);
}

/* Writes the ranks' counts, and then where their parts start. */
static rille_status list_parts(const native *self, const int64_t *counts, int *list,
                               rille_error *err) {
  int64_t start = 0;
  for (int rank = 0; counts != NULL && rank < self->size; start += counts[rank++]) {
    if (start + counts[rank] > INT_MAX) {
      return RILLE_FAIL(err, RILLE_ERR_UNSUPPORTED, "Open MPI's counts end at 2^31 - 1");
    }
    list[rank] = (int)counts[rank];
    list[self->size + rank] = (int)start;
  }
  return RILLE_OK;
}

static rille_status run_unevenly(native *self, const rille_collective *call, rille_error *err) {
  int *sent = self->numbers;
  int *received = sent + (ptrdiff_t)2 * self->size;
  void *type = mpi.types[call->dtype];
  if (call->kind != RILLE_ALL_GATHER && call->kind != RILLE_ALL_TO_ALL) {
    return RILLE_FAIL(err, RILLE_ERR_UNSUPPORTED,
                      "open_mpi has uneven parts only in all_gather and all_to_all");
  }
  RILLE_TRY(list_parts(self, call->receive_counts, received, err));
  if (call->kind == RILLE_ALL_GATHER) {
    return rille_mpi_check(mpi.Allgatherv(call->send, received[self->rank], type, call->receive,
                                          received, received + self->size, type, self->comm),
                           err);
  }
  RILLE_TRY(list_parts(self, call->send_counts, sent, err));
  return rille_mpi_check(mpi.Alltoallv(call->send, sent, sent + self->size, type, call->receive,
                                       received, received + self->size, type, self->comm),
                         err);
}

static int call_library(const native *self, const rille_collective *call) {
  const int count = (int)call->count;
  const int root = call->root;
  const char *send = call->send;
  char *receive = call->receive;
  void *type = mpi.types[call->dtype];
  void *op = mpi.ops[call->reduction];
  void *comm = self->comm;
  const bool is_root = root == self->rank;
  const size_t bytes = (size_t)count * rille_dtype_size(call->dtype);
  const bool sends_own_part = (uintptr_t)send == (uintptr_t)receive + (size_t)self->rank * bytes;
  const bool keeps_own_part = (uintptr_t)receive == (uintptr_t)send + (size_t)self->rank * bytes;
  const void *input = send == receive ? in_place : send;
  int code = 0;
  switch (call->kind) {
  case RILLE_ALL_REDUCE:
    return mpi.Allreduce(input, receive, count, type, op, comm);
  case RILLE_ALL_GATHER:
    return mpi.Allgather(sends_own_part ? in_place : send, count, type, receive, count, type, comm);
  case RILLE_REDUCE_SCATTER:
    if (!keeps_own_part) {
      return mpi.Reduce_scatter_block(send, receive, count, type, op, comm);
    }
    code = mpi.Reduce_scatter_block(in_place, (void *)send, count, type, op, comm);
    if (receive != send) { /* MPI leaves the result at the start */
      memcpy(receive, send, bytes);
    }
    return code;
  case RILLE_ALL_TO_ALL:
    return mpi.Alltoall(input, count, type, receive, count, type, comm);
  case RILLE_BROADCAST:
    code = mpi.Bcast(is_root ? (void *)send : receive, count, type, root, comm);
    if (is_root && receive != send && bytes > 0) {
      memcpy(receive, send, bytes);
    }
    return code;
  case RILLE_REDUCE:
    return mpi.Reduce(is_root ? input : send, receive, count, type, op, root, comm);
  case RILLE_GATHER:
    return mpi.Gather(is_root && sends_own_part ? in_place : send, count, type, receive, count,
                      type, root, comm);
  case RILLE_SCATTER:
    return mpi.Scatter(send, count, type, is_root && keeps_own_part ? in_place : receive, count,
                       type, root, comm);
  case RILLE_BARRIER:
    return mpi.Barrier(comm);
  case RILLE_SEND:
    return mpi.Send(send, count, type, call->to, 0, comm);
  case RILLE_RECEIVE:
    return mpi.Recv(receive, count, type, call->from, 0, comm, NULL);
  default:
    return send == receive
               ? mpi.Sendrecv_replace(receive, count, type, call->to, 0, call->from, 0, comm, NULL)
               : mpi.Sendrecv(send, count, type, call->to, 0, receive, count, type, call->from, 0,
                              comm, NULL);
  }
}

static rille_status run_native(void *state, const rille_collective *call, rille_error *err) {
  const rille_collective_kind kind = call->kind;
  const bool reduces =
      kind == RILLE_ALL_REDUCE || kind == RILLE_REDUCE_SCATTER || kind == RILLE_REDUCE;
  if (call->reduction == RILLE_REDUCE_AVG ||
      (reduces &&
       (call->dtype == RILLE_F16 || call->dtype == RILLE_BF16 || call->dtype == RILLE_BOOL))) {
    return RILLE_FAIL(err, RILLE_ERR_UNSUPPORTED, "Open MPI has no %s of %s",
                      rille_reduction_names[call->reduction], rille_dtype_names[call->dtype]);
  }
  if (call->send_counts != NULL || call->receive_counts != NULL) {
    return run_unevenly(state, call, err);
  }
  if (call->count > INT_MAX) {
    return RILLE_FAIL(err, RILLE_ERR_UNSUPPORTED, "Open MPI's counts end at 2^31 - 1");
  }
  const int code = call_library(state, call);
  return code == 0 ? RILLE_OK : rille_mpi_check(code, err);
}

/* Freeing an MPI_Comm is a collective call, so that is left to MPI's end. */
const rille_transport rille_open_mpi_transport = {
    .name = "open_mpi", .open = open_native, .run = run_native, .close = free};
