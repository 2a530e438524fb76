#include "io/sockets.h"

#include "core/platform.h"
#include "io/library.h"
#include <pthread.h>
#include <stdbool.h>

rille_zmq_functions rille_zmq;

static const rille_symbol symbols[] = {
    {"zmq_ctx_new", &rille_zmq.new_context},
    {"zmq_ctx_term", &rille_zmq.end_context},
    {"zmq_socket", &rille_zmq.socket},
    {"zmq_close", &rille_zmq.close},
    {"zmq_setsockopt", &rille_zmq.set},
    {"zmq_getsockopt", &rille_zmq.get},
    {"zmq_bind", &rille_zmq.bind},
    {"zmq_connect", &rille_zmq.connect},
    {"zmq_socket_monitor", &rille_zmq.monitor},
    {"zmq_send", &rille_zmq.send},
    {"zmq_poll", &rille_zmq.poll},
    {"zmq_msg_init", &rille_zmq.open_frame},
    {"zmq_msg_recv", &rille_zmq.receive_frame},
    {"zmq_msg_data", &rille_zmq.frame_bytes},
    {"zmq_msg_size", &rille_zmq.frame_size},
    {"zmq_msg_more", &rille_zmq.frame_has_more},
    {"zmq_msg_close", &rille_zmq.close_frame},
    {"zmq_curve_keypair", &rille_zmq.key_pair},
    {"zmq_z85_decode", &rille_zmq.decode_key},
    {"zmq_strerror", &rille_zmq.explain},
    {NULL, NULL},
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool is_loaded;
static void *context;
static int socket_count;

rille_status rille_zmq_load(rille_error *err) {
  pthread_mutex_lock(&lock);
  const rille_status status =
      is_loaded ? RILLE_OK
                : rille_load_library("libzmq.so.5", symbols, "attach and the dock need", err);
  is_loaded = status == RILLE_OK;
  pthread_mutex_unlock(&lock);
  return status;
}

/* libzmq aborts if it gets no memory for its threads, so this looks for the room first. */
static void *new_context(void) {
  const size_t needed = (size_t)32 << 20U;
  void *room = rille_map_memory(needed);
  if (room == NULL) {
    return NULL;
  }
  rille_unmap_memory(room, needed);
  return rille_zmq.new_context();
}

rille_status rille_zmq_open(int type, void **socket, rille_error *err) {
  RILLE_TRY(rille_zmq_load(err));
  pthread_mutex_lock(&lock);
  context = context != NULL ? context : new_context();
  *socket = context != NULL ? rille_zmq.socket(context, type) : NULL;
  const int cause = errno;
  socket_count += *socket != NULL;
  pthread_mutex_unlock(&lock);
  if (*socket == NULL) {
    return RILLE_FAIL(err, RILLE_ERR_SYSTEM, "cannot open a socket: %s", rille_zmq.explain(cause));
  }
  return RILLE_OK;
}

void rille_zmq_close(void *socket) {
  pthread_mutex_lock(&lock);
  rille_zmq.close(socket);
  if (--socket_count == 0) {
    while (rille_zmq.end_context(context) != 0 && errno == EINTR) {
    }
    context = NULL;
  }
  pthread_mutex_unlock(&lock);
}
