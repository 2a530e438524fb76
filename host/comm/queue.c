#include "comm/queue.h"

#include "core/threads.h"
#include <string.h>

/* Shared by all queues, so that a job can be waited for after its queue has gone. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

static void *serve(void *context) {
  rille_queue *queue = context;
  pthread_mutex_lock(&lock);
  while (queue->first != NULL || !queue->is_closing) {
    rille_job *job = queue->first;
    if (job == NULL || (job->after != NULL && !job->after->is_done)) {
      pthread_cond_wait(&changed, &lock);
      continue;
    }
    pthread_mutex_unlock(&lock);
    job->status = job->work(job, &job->error);
    pthread_mutex_lock(&lock);
    queue->first = job->next;
    queue->unfinished--;
    job->is_done = true;
    pthread_cond_broadcast(&changed);
  }
  pthread_mutex_unlock(&lock);
  return NULL;
}

rille_status rille_queue_add(rille_queue *queue, rille_job *job, rille_error *err) {
  const int cause = queue->has_thread ? 0 : rille_start_quiet_thread(&queue->thread, serve, queue);
  if (cause != 0) {
    return RILLE_FAIL(err, RILLE_ERR_SYSTEM, "cannot start a thread: %s", strerror(cause));
  }
  queue->has_thread = true;
  job->next = NULL;
  job->is_done = false;
  pthread_mutex_lock(&lock);
  *(queue->first == NULL ? &queue->first : &queue->last->next) = job;
  queue->last = job;
  queue->unfinished++;
  pthread_cond_broadcast(&changed);
  pthread_mutex_unlock(&lock);
  return RILLE_OK;
}

void rille_queue_wait(rille_queue *queue) {
  pthread_mutex_lock(&lock);
  while (queue->unfinished > 0) {
    pthread_cond_wait(&changed, &lock);
  }
  pthread_mutex_unlock(&lock);
}

void rille_queue_close(rille_queue *queue) {
  if (queue->has_thread) {
    pthread_mutex_lock(&lock);
    queue->is_closing = true;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    pthread_join(queue->thread, NULL);
  }
}

rille_status rille_job_wait(const rille_job *job, rille_error *err) {
  pthread_mutex_lock(&lock);
  while (!job->is_done) {
    pthread_cond_wait(&changed, &lock);
  }
  pthread_mutex_unlock(&lock);
  if (job->status != RILLE_OK) {
    *err = job->error;
  }
  return job->status;
}
