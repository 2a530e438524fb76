/* A persistent pool of worker threads. Workers see C data only, never a Lua state. */
#ifndef RILLE_CORE_THREADS_H
#define RILLE_CORE_THREADS_H
#include <pthread.h>
#include <stdint.h>

#define RILLE_MAX_THREADS 1024

/** `thread` is below rille_threads(), and no two running tasks share it: it picks scratch. */
typedef void rille_task(void *context, int64_t index, int thread);

/** Handles the items from `begin` up to `end`. */
typedef void rille_range_task(void *context, int64_t begin, int64_t end);

/** As pthread_create, for a thread that leaves all signals to the one that owns the Lua state.
 *  comm/transport.h declares it too, for back ends. */
// NOLINTNEXTLINE(readability-redundant-declaration)
int rille_start_quiet_thread(pthread_t *thread, void *(*run)(void *), void *context);

/** How many threads work on a job, the caller included. By default, the usable processors. */
int rille_threads(void);

/** `count` is from 1 to RILLE_MAX_THREADS. Not to be called during a job. */
void rille_set_threads(int count);

/** Runs `task` for each index below `count`, and returns when all are done. Each thread goes
 * through its own run of indexes in order, and then helps with the others' runs. */
void rille_parallel(int64_t count, rille_task *task, void *context);

/** The same on the caller alone, for a job too small to share. */
void rille_serial(int64_t count, rille_task *task, void *context);

/** Shares out `count` items, which each cost about as much as moving `cost` numbers. */
void rille_parallel_ranges(int64_t count, int64_t cost, rille_range_task *task, void *context);

#endif
