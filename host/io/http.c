#include "io/http.h"

#include "io/library.h"
#include <curl/curl.h>

static struct {
  CURL *(*open)(void);
  CURLcode (*set)(CURL *, CURLoption, ...);
  CURLcode (*perform)(CURL *);
  void (*close)(CURL *);
  const char *(*explain)(CURLcode);
  struct curl_slist *(*append)(struct curl_slist *, const char *);
  void (*free_list)(struct curl_slist *);
} curl;

static rille_status load_curl(rille_error *err) {
  static bool is_loaded;
  if (is_loaded) {
    return RILLE_OK;
  }
  const rille_symbol functions[] = {
      {"curl_easy_init", &curl.open},           {"curl_easy_setopt", &curl.set},
      {"curl_easy_perform", &curl.perform},     {"curl_easy_cleanup", &curl.close},
      {"curl_easy_strerror", &curl.explain},    {"curl_slist_append", &curl.append},
      {"curl_slist_free_all", &curl.free_list}, {NULL, NULL},
  };
  RILLE_TRY(rille_load_library("libcurl.so.4", functions, "downloads need", err));
  is_loaded = true;
  return RILLE_OK;
}

static size_t pass_header(char *bytes, size_t one, size_t size, void *from) {
  const rille_http_request *request = from;
  return request->on_header(request->context, bytes, one * size) ? size : 0;
}

static size_t pass_body(char *bytes, size_t one, size_t size, void *from) {
  const rille_http_request *request = from;
  return request->on_body(request->context, bytes, one * size) ? size : 0;
}

static CURLcode perform(CURL *handle, const rille_http_request *request, struct curl_slist *headers,
                        char *cause) {
  curl.set(handle, CURLOPT_ERRORBUFFER, cause);
  curl.set(handle, CURLOPT_URL, request->url);
  curl.set(handle, CURLOPT_NOBODY, (long)request->head_only);
  curl.set(handle, CURLOPT_HTTPHEADER, headers);
  curl.set(handle, CURLOPT_NOSIGNAL, 1L);
  curl.set(handle, CURLOPT_BUFFERSIZE, 1L << 18);
  curl.set(handle, CURLOPT_CONNECTTIMEOUT, request->timeout);
  curl.set(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl.set(handle, CURLOPT_LOW_SPEED_TIME, request->timeout);
  curl.set(handle, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  curl.set(handle, CURLOPT_HEADERFUNCTION, pass_header);
  curl.set(handle, CURLOPT_HEADERDATA, request);
  curl.set(handle, CURLOPT_WRITEFUNCTION, pass_body);
  curl.set(handle, CURLOPT_WRITEDATA, request);
  if (request->certificates != NULL) {
    curl.set(handle, CURLOPT_CAINFO, request->certificates);
  }
  return curl.perform(handle);
}

static bool is_broken_connection(CURLcode code) {
  return code == CURLE_OPERATION_TIMEDOUT || code == CURLE_PARTIAL_FILE ||
         code == CURLE_GOT_NOTHING || code == CURLE_SEND_ERROR || code == CURLE_RECV_ERROR ||
         code == CURLE_SSL_CONNECT_ERROR || code == CURLE_HTTP2 || code == CURLE_HTTP2_STREAM;
}

rille_status rille_http_send(const rille_http_request *request, bool *is_transient,
                             rille_error *err) {
  *is_transient = false;
  RILLE_TRY(load_curl(err));
  CURL *handle = curl.open();
  CURLcode code = handle != NULL ? CURLE_OK : CURLE_FAILED_INIT;
  struct curl_slist *headers = NULL;
  for (size_t i = 0; i < request->header_count && code == CURLE_OK; i++) {
    struct curl_slist *longer = curl.append(headers, request->headers[i]);
    headers = longer != NULL ? longer : headers;
    code = longer != NULL ? CURLE_OK : CURLE_OUT_OF_MEMORY;
  }
  char cause[CURL_ERROR_SIZE] = "";
  if (code == CURLE_OK) {
    code = perform(handle, request, headers, cause);
  }
  curl.close(handle);
  curl.free_list(headers);
  if (code != CURLE_OK) {
    *is_transient = is_broken_connection(code);
    return RILLE_FAIL(err, RILLE_ERR_SYSTEM, "%s", cause[0] != '\0' ? cause : curl.explain(code));
  }
  return RILLE_OK;
}
