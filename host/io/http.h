/* One HTTP exchange, through libcurl. The library is loaded on first use, because it and the thirty
 * that it needs would slow every start. */
#ifndef RILLE_IO_HTTP_H
#define RILLE_IO_HTTP_H
#include "core/error.h"
#include <stdbool.h>
#include <stddef.h>

/** Takes some bytes of an answer. Returns false to abandon the exchange. */
typedef bool rille_http_sink(void *context, const char *bytes, size_t size);

typedef struct rille_http_request {
  const char *url;
  bool head_only;
  const char *const *headers; /* "Name: value" each */
  size_t header_count;
  const char *certificates;   /* a file of trusted certificates, or NULL for the system's */
  long timeout;               /* seconds to connect, and seconds of silence afterwards */
  rille_http_sink *on_header; /* gets the status line and each header, whole */
  rille_http_sink *on_body;
  void *context;
} rille_http_request;

/** Sends a request and passes on its answer, whatever the status. Follows no redirect.
 *  After a failure, `*is_transient` tells whether the same request might work if sent again. */
RILLE_MUST_CHECK rille_status rille_http_send(const rille_http_request *request, bool *is_transient,
                                              rille_error *err);

#endif
