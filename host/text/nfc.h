/* Unicode normalisation form C, over utf8proc. */
#ifndef RILLE_TEXT_NFC_H
#define RILLE_TEXT_NFC_H
#include "core/error.h"
#include <stddef.h>

/** The most times longer that NFC makes UTF-8 text. */
enum { RILLE_NFC_GROWTH = 3 };

/** Normalises UTF-8 text into `out`, of RILLE_NFC_GROWTH * `size` bytes. */
RILLE_MUST_CHECK rille_status rille_nfc(const char *text, size_t size, char *out, size_t *out_size,
                                        rille_error *err);

#endif
