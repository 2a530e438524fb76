/* Creating an all-reduce operation: its parameters, and the group that they describe. */
#include "comm/operation.h"

#include "device/dtype.h"
#include <stdlib.h>
#include <string.h>

#define REFUSE(...) RILLE_FAIL(err, RILLE_ERR_ARGUMENT, __VA_ARGS__)

typedef rille_all_reduce_parameters settings;

static bool is_given(const char *text) {
  return text != NULL && text[0] != '\0';
}

/* -1 if it is not there. */
static int index_in(const char *const *names, const char *name) {
  for (int index = 0; names[index] != NULL; index++) {
    if (strcmp(names[index], name) == 0) {
      return index;
    }
  }
  return -1;
}

static rille_status check_group(const settings *given, rille_error *err) {
  static const uint8_t zeros[sizeof given->reserved];
  if (given->rank_size < 1) {
    return REFUSE("rank_size must be 1 or more, not %d", given->rank_size);
  }
  if (given->rank < 0 || given->rank >= given->rank_size) {
    return REFUSE("rank must be from 0 to %d, not %d", given->rank_size - 1, given->rank);
  }
  if (given->rank_root < 0 || given->rank_root >= given->rank_size) {
    return REFUSE("rank_root must be from 0 to %d, not %d", given->rank_size - 1, given->rank_root);
  }
  if (given->comm_mode != RILLE_COMM_MULTI_PROCESS && given->comm_mode != RILLE_COMM_MULTI_THREAD) {
    return REFUSE("comm_mode must be 0 (processes) or 1 (threads), not %d", given->comm_mode);
  }
  if (is_given(given->comm_domain) && strlen(given->comm_domain) > RILLE_MAX_DOMAIN) {
    return REFUSE("comm_domain has at most %d bytes", RILLE_MAX_DOMAIN);
  }
  if (given->comm != NULL && given->timeout != 0) {
    return REFUSE("a caller's communicator keeps its own time-out; leave timeout out");
  }
  return memcmp(given->reserved, zeros, sizeof zeros) == 0
             ? RILLE_OK
             : REFUSE("the reserved bytes must be zeros");
}

static rille_status read_arithmetic(const settings *given, rille_all_reduce *self,
                                    rille_error *err) {
  const int reduction = is_given(given->all_reduce_type)
                            ? index_in(rille_reduction_names, given->all_reduce_type)
                            : 0;
  if (reduction < 0 || reduction == RILLE_REDUCE_AVG) {
    return REFUSE("all_reduce_type must be sum, prod, max or min, not '%s'",
                  given->all_reduce_type);
  }
  self->reduction = (rille_reduction)reduction;
  self->quant_type = given->quant_type;
  self->out_dtype =
      is_given(given->out_data_type) ? index_in(rille_dtype_names, given->out_data_type) : -1;
  if (is_given(given->out_data_type) && self->out_dtype < 0) {
    return REFUSE("out_data_type must be a dtype, such as f16, not '%s'", given->out_data_type);
  }
  if (given->quant_type < RILLE_QUANT_NONE || given->quant_type > RILLE_QUANT_PER_CHANNEL) {
    return REFUSE("quant_type must be 0 (none), 1 (per tensor) or 2 (per channel), not %d",
                  given->quant_type);
  }
  if (given->quant_type != RILLE_QUANT_NONE &&
      (reduction != RILLE_REDUCE_SUM || self->out_dtype != RILLE_F16)) {
    return REFUSE("a quantised all-reduce needs all_reduce_type sum and out_data_type f16");
  }
  return RILLE_OK;
}

static rille_status read_backend(const settings *given, rille_route *route, rille_error *err) {
  static const char *const names[] = {"hccl", "mpi", "lccl", "shm", "auto", NULL};
  static const rille_route routes[] = {RILLE_ROUTE_MPI, RILLE_ROUTE_MPI, RILLE_ROUTE_SHM,
                                       RILLE_ROUTE_SHM, RILLE_ROUTE_AUTO};
  const int index = is_given(given->backend) ? index_in(names, given->backend) : 0;
  if (index < 0) {
    return REFUSE("backend must be shm (or lccl), mpi (or hccl) or auto, not '%s'", given->backend);
  }
  *route = routes[index];
  return RILLE_OK;
}

/* The processes of a job that name one domain form a group. */
static rille_status join_in_job(const settings *given, const char *domain, rille_route route,
                                rille_comm **out, rille_error *err) {
  rille_comm *world = NULL;
  RILLE_TRY(rille_comm_open_world(route, given->timeout, &world, err));
  const int64_t colour = (int64_t)(rille_digest(0, domain, strlen(domain)) >> 1U);
  const rille_status status = rille_comm_split(world, colour, given->rank, out, err);
  rille_comm_close(world);
  return status;
}

static rille_status join(const settings *given, rille_route route, rille_all_reduce *self,
                         rille_error *err) {
  rille_rank_table table = {given->rank_size, 1, -1};
  if (is_given(given->rank_table_file)) {
    RILLE_TRY(rille_read_rank_table(given->rank_table_file, given->rank, &table, err));
  }
  if (table.ranks != given->rank_size) {
    return REFUSE("rank_size is %d, but the rank table %s has %d ranks", given->rank_size,
                  given->rank_table_file, table.ranks);
  }
  self->device = table.device;
  self->owns_comm = true;
  int rank = 0;
  int launched = 0;
  rille_launched_as(&rank, &launched);
  const char *domain = is_given(given->comm_domain) ? given->comm_domain : "";
  const bool of_threads = given->comm_mode == RILLE_COMM_MULTI_THREAD;
  const bool can_use_mpi = launched > 1 && !of_threads;
  if (can_use_mpi && route != RILLE_ROUTE_SHM) {
    return join_in_job(given, domain, route, &self->comm, err);
  }
  if (table.servers > 1) {
    return REFUSE("the rank table %s has %d servers, which need the backend mpi or auto, and "
                  "processes that mpirun or srun started",
                  given->rank_table_file, table.servers);
  }
  if (route == RILLE_ROUTE_MPI && given->rank_size > 1) {
    return REFUSE("the backend mpi (hccl) needs processes that mpirun or srun started; give the "
                  "backend shm (lccl), or a communicator");
  }
  return rille_comm_open_domain(domain, given->rank, given->rank_size, of_threads, given->timeout,
                                &self->comm, err);
}

static rille_status create(const settings *given, rille_all_reduce *self, rille_error *err) {
  rille_route route = RILLE_ROUTE_AUTO;
  RILLE_TRY(check_group(given, err));
  RILLE_TRY(read_arithmetic(given, self, err));
  RILLE_TRY(read_backend(given, &route, err));
  if (given->comm == NULL) {
    RILLE_TRY(join(given, route, self, err));
  }
  const rille_comm_info group = rille_comm_describe(self->comm);
  if (group.rank != given->rank || group.size != given->rank_size) {
    return REFUSE("rank and rank_size are %d and %d, but in its group this is rank %d of %d",
                  given->rank, given->rank_size, group.rank, group.size);
  }
  return RILLE_OK;
}

rille_result rille_all_reduce_create(const settings *parameters, rille_all_reduce **out,
                                     rille_error *err) {
  rille_all_reduce *self = malloc(sizeof *self);
  *out = NULL;
  if (self == NULL) {
    return RILLE_FAIL(err, RILLE_ERROR_FAILED, "out of memory");
  }
  *self = (rille_all_reduce){.comm = parameters->comm, .device = -1};
  const rille_status status = create(parameters, self, err);
  if (status == RILLE_OK) {
    *out = self;
  } else {
    rille_all_reduce_destroy(self);
  }
  return rille_result_of(status);
}

int rille_all_reduce_device(const rille_all_reduce *operation) {
  return operation->device;
}

void rille_all_reduce_destroy(rille_all_reduce *operation) {
  if (operation != NULL && operation->owns_comm) {
    rille_comm_close(operation->comm);
  }
  free(operation);
}
