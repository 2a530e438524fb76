#include "text/json.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum {
  FLAGS = JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES,
  INT64_DIGITS = 19,
};

/* jansson's lexer drops a byte for which it gets no room, and goes on. If it then got memory again,
 * it would give a wrong value or read past its buffer. So one refusal ends a parse's supply. */
static _Thread_local enum { IDLE, PARSING, STARVED } supply;

static void *allocate(size_t bytes) {
  void *memory = supply == STARVED ? NULL : malloc(bytes);
  if (memory == NULL && supply == PARSING) {
    supply = STARVED;
  }
  return memory;
}

static void set_allocator(void) {
  json_set_alloc_funcs(allocate, free);
}

static bool is_number_part(char c) {
  return (c >= '0' && c <= '9') || c == '-' || c == '+' || c == '.' || c == 'e' || c == 'E';
}

static bool is_huge_integer(const char *number, size_t size) {
  const size_t sign = number[0] == '-';
  const char *limit = sign ? "9223372036854775808" : "9223372036854775807";
  for (size_t i = sign; i < size; i++) {
    if (number[i] < '0' || number[i] > '9') {
      return false;
    }
  }
  return size - sign > INT64_DIGITS ||
         (size - sign == INT64_DIGITS && memcmp(number + sign, limit, INT64_DIGITS) > 0);
}

/* The end of the string or number that starts at `at`, or else of that one byte. */
static size_t token_end(const char *text, size_t size, size_t at) {
  size_t end = at + 1;
  if (text[at] == '"') {
    while (end < size && text[end] != '"') {
      end += text[end] == '\\' ? 2 : 1;
    }
    return end < size ? end + 1 : size;
  }
  while (is_number_part(text[at]) && end < size && is_number_part(text[end])) {
    end++;
  }
  return end;
}

/* jansson refuses integers beyond 64 bits, yet transformers writes 10^30 in full for "no length
 * limit". This parses a copy in which each has ".0" appended. */
static json_t *parse_with_huge_integers(const char *text, size_t size, json_error_t *problem) {
  char *copy = allocate(size + 2 * (size / INT64_DIGITS) + 1);
  if (copy == NULL) {
    return NULL;
  }
  size_t used = 0;
  for (size_t at = 0, end = 0; at < size; at = end) {
    end = token_end(text, size, at);
    memcpy(copy + used, text + at, end - at);
    used += end - at;
    if (is_huge_integer(text + at, end - at)) {
      copy[used++] = '.';
      copy[used++] = '0';
    }
  }
  json_t *value = json_loadb(copy, used, FLAGS, problem);
  free(copy);
  return value;
}

rille_status rille_json_parse(const char *text, size_t size, json_t **out, rille_error *err) {
  if (size >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0) {
    text += 3;
    size -= 3;
  }
  json_error_t problem;
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, set_allocator);
  supply = PARSING;
  *out = json_loadb(text, size, FLAGS, &problem);
  if (*out == NULL && json_error_code(&problem) == json_error_numeric_overflow) {
    *out = parse_with_huge_integers(text, size, &problem);
  }
  const bool is_starved = supply == STARVED;
  supply = IDLE;
  if (is_starved) {
    json_decref(*out);
    *out = NULL;
    return RILLE_FAIL(err, RILLE_ERR_MEMORY, "out of memory for %zu bytes of JSON", size);
  }
  if (*out != NULL) {
    return RILLE_OK;
  }
  if (memchr(text, '\n', size) == NULL) {
    return RILLE_FAIL(err, RILLE_ERR_FORMAT, "invalid JSON at column %d: %s", problem.column,
                      problem.text);
  }
  return RILLE_FAIL(err, RILLE_ERR_FORMAT, "invalid JSON at line %d, column %d: %s", problem.line,
                    problem.column, problem.text);
}
