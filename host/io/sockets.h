/* ZeroMQ, loaded on first use, with one context for all threads. */
#ifndef RILLE_IO_SOCKETS_H
#define RILLE_IO_SOCKETS_H
#include "core/error.h"
#include <zmq.h>

/* The library's functions, valid after `rille_zmq_load`. */
typedef struct rille_zmq_functions {
  void *(*new_context)(void);
  int (*end_context)(void *);
  void *(*socket)(void *, int);
  int (*close)(void *);
  int (*set)(void *, int, const void *, size_t);
  int (*get)(void *, int, void *, size_t *);
  int (*bind)(void *, const char *);
  int (*connect)(void *, const char *);
  int (*monitor)(void *, const char *, int);
  int (*send)(void *, const void *, size_t, int);
  int (*poll)(zmq_pollitem_t *, int, long);
  int (*open_frame)(zmq_msg_t *);
  int (*receive_frame)(zmq_msg_t *, void *, int);
  void *(*frame_bytes)(zmq_msg_t *);
  size_t (*frame_size)(const zmq_msg_t *);
  int (*frame_has_more)(const zmq_msg_t *);
  int (*close_frame)(zmq_msg_t *);
  int (*key_pair)(char *, char *);
  uint8_t *(*decode_key)(uint8_t *, const char *);
  const char *(*explain)(int);
} rille_zmq_functions;

extern rille_zmq_functions rille_zmq;

/** Loads the library, unless that is done. */
RILLE_MUST_CHECK rille_status rille_zmq_load(rille_error *err);

/** Opens a socket of a ZMQ_ type, loading the library if need be. */
RILLE_MUST_CHECK rille_status rille_zmq_open(int type, void **socket, rille_error *err);

/** Closes a socket. Closing the last one waits until what lingers is sent. */
void rille_zmq_close(void *socket);

#endif
