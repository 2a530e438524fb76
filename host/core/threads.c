#include "core/threads.h"

#include "core/arithmetic.h"
#include "core/clock.h"
#include "core/platform.h"
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>

/* A waiting thread spins, then offers its processor to others, then sleeps. The caller of a job
 * waits only for tasks that were taken, never for a worker to turn up, so a worker that a busy
 * machine leaves unscheduled costs nothing. */
enum { SPINS = 1000, YIELDS = 2000, SMALLEST_RANGE_COST = 8192, RANGES_PER_THREAD = 16 };

static struct {
  _Alignas(64) atomic_int_fast64_t unfinished;
  _Alignas(64) atomic_uint_fast64_t jobs; /* how many have been posted */
  rille_task *task;
  void *context;
  atomic_int sleepers;
  atomic_bool busy;
  atomic_bool stopping;
  int wanted;
  atomic_int started; /* beside the caller, which is thread 0 */
  struct worker {
    /* Its share of the job: the end << 32 | the next index. Others take from it once idle. */
    _Alignas(64) atomic_uint_fast64_t tickets;
    pthread_t handle;
  } workers[RILLE_MAX_THREADS];
} pool;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

static bool worker_is_needed(uint64_t jobs_seen) {
  return pool.jobs != jobs_seen || pool.stopping;
}

static bool job_is_done(uint64_t unused) {
  (void)unused;
  return pool.unfinished == 0;
}

static void wait_until(bool (*ready)(uint64_t), uint64_t argument) {
  for (int turn = 0; turn < SPINS + YIELDS; turn++) {
    if (ready(argument)) {
      return;
    }
    if (turn < SPINS) {
      rille_relax();
    } else {
      sched_yield();
    }
  }
  pthread_mutex_lock(&lock);
  pool.sleepers++;
  while (!ready(argument)) {
    pthread_cond_wait(&changed, &lock);
  }
  pool.sleepers--;
  pthread_mutex_unlock(&lock);
}

static void wake_sleepers(void) {
  if (pool.sleepers > 0) {
    pthread_mutex_lock(&lock);
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
  }
}

/* A ticket that is taken belongs to the job under way, which cannot end before it is counted. */
static void take_tasks(int thread) {
  const int threads = pool.started + 1;
  int64_t done = 0;
  for (int turn = 0; turn < threads; turn++) {
    atomic_uint_fast64_t *share = &pool.workers[(thread + turn) % threads].tickets;
    uint_fast64_t tickets = *share;
    while ((tickets & UINT32_MAX) < tickets >> 32U) {
      if (atomic_compare_exchange_weak(share, &tickets, tickets + 1)) {
        pool.task(pool.context, (int64_t)(tickets & UINT32_MAX), thread);
        done++;
        tickets = *share;
      }
    }
  }
  if (done > 0 && atomic_fetch_sub(&pool.unfinished, done) == done && thread != 0) {
    wake_sleepers();
  }
}

static void *work(void *self) {
  while (!pool.stopping) {
    const uint64_t jobs_seen = pool.jobs;
    take_tasks((int)((struct worker *)self - pool.workers));
    wait_until(worker_is_needed, jobs_seen);
  }
  return NULL;
}

int rille_start_quiet_thread(pthread_t *thread, void *(*run)(void *), void *context) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const int cause = pthread_create(thread, NULL, run, context);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return cause;
}

/* If the system refuses a thread, those that did start share the work. */
static void start_workers(void) {
  while (pool.started + 1 < pool.wanted) {
    struct worker *next = &pool.workers[pool.started + 1];
    if (rille_start_quiet_thread(&next->handle, work, next) != 0) {
      pool.wanted = pool.started + 1;
      break;
    }
    pool.started++;
  }
}

int rille_threads(void) {
  if (pool.wanted == 0) {
    pool.wanted = (int)rille_min(rille_usable_processors(), RILLE_MAX_THREADS);
  }
  return pool.wanted;
}

void rille_set_threads(int count) {
  pool.stopping = true;
  wake_sleepers();
  while (pool.started > 0) {
    pthread_join(pool.workers[pool.started--].handle, NULL);
  }
  pool.stopping = false;
  pool.wanted = count;
}

void rille_serial(int64_t count, rille_task *task, void *context) {
  for (int64_t index = 0; index < count; index++) {
    task(context, index, 0);
  }
}

void rille_parallel(int64_t count, rille_task *task, void *context) {
  if (count < 2 || count > INT32_MAX || rille_threads() == 1 || atomic_exchange(&pool.busy, true)) {
    rille_serial(count, task, context);
    return;
  }
  if (pool.started + 1 < pool.wanted) {
    start_workers();
  }
  pool.task = task;
  pool.context = context;
  pool.unfinished = count;
  const int threads = pool.started + 1;
  for (int thread = 0; thread < threads; thread++) {
    const uint64_t end = (uint64_t)rille_cut(count, threads, thread + 1);
    pool.workers[thread].tickets = end << 32U | (uint64_t)rille_cut(count, threads, thread);
  }
  pool.jobs++;
  wake_sleepers();
  take_tasks(0);
  wait_until(job_is_done, 0);
  pool.context = NULL;
  pool.busy = false;
}

typedef struct ranges {
  rille_range_task *task;
  void *context;
  int64_t count, parts;
} ranges;

static void run_range(void *context, int64_t index, int thread) {
  (void)thread;
  const ranges *job = context;
  job->task(job->context, rille_cut(job->count, job->parts, index),
            rille_cut(job->count, job->parts, index + 1));
}

void rille_parallel_ranges(int64_t count, int64_t cost, rille_range_task *task, void *context) {
  const int64_t smallest = rille_parts(SMALLEST_RANGE_COST, rille_max(cost, 1));
  const int64_t most = (int64_t)rille_threads() * RANGES_PER_THREAD;
  ranges job = {task, context, count, rille_min(rille_max(count / smallest, 1), most)};
  rille_parallel(count > 0 ? job.parts : 0, run_range, &job);
}
