/* JSON reading, by jansson. */
#ifndef RILLE_TEXT_JSON_H
#define RILLE_TEXT_JSON_H
#include "core/error.h"
#include <jansson.h>

/** Parses any JSON value, after a byte order mark if there is one, and gives the caller one
 *  reference to `*out`. An integer beyond 64 bits becomes a real; a repeated key is an error. */
RILLE_MUST_CHECK rille_status rille_json_parse(const char *text, size_t size, json_t **out,
                                               rille_error *err);

#endif
