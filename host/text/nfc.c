/* utf8proc_NFC would do, but that it orders combining marks in quadratic time, and that version
 * 2.8 swallows U+1176 after a leading consonant and U+11A7 after a syllable. */
#include "text/nfc.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <utf8proc.h>

enum {
  MOST_PARTS = 4, /* of one character's decomposition; never more than two for each of its bytes */
  CHARACTER_BITS = 21,
  CLASS_SHIFT = 56,
};

static const utf8proc_option_t OPTIONS = UTF8PROC_STABLE | UTF8PROC_COMPOSE;

static int compare_keys(const void *a, const void *b) {
  const uint64_t x = *(const uint64_t *)a;
  const uint64_t y = *(const uint64_t *)b;
  return (x > y) - (x < y);
}

/* Sorts each run of marks by combining class, keeping the order of equals. */
static void order_marks(int32_t *characters, size_t count, uint64_t *keys) {
  size_t marks = 0;
  for (size_t i = 0; i <= count; i++) {
    const int rank = i < count ? utf8proc_get_property(characters[i])->combining_class : 0;
    if (rank != 0) {
      keys[marks] =
          (uint64_t)rank << CLASS_SHIFT | marks << CHARACTER_BITS | (uint32_t)characters[i];
      marks++;
    } else if (marks > 0) {
      qsort(keys, marks, sizeof *keys, compare_keys);
      for (size_t k = 0; k < marks; k++) {
        characters[i - marks + k] = (int32_t)(keys[k] & ((1U << CHARACTER_BITS) - 1));
      }
      marks = 0;
    }
  }
}

static bool decompose(const uint8_t *text, size_t size, int32_t *characters, size_t *count) {
  for (size_t at = 0; at < size;) {
    int32_t character = 0;
    const utf8proc_ssize_t width =
        utf8proc_iterate(text + at, (utf8proc_ssize_t)(size - at), &character);
    if (width < 0) {
      return false;
    }
    at += (size_t)width;
    *count +=
        (size_t)utf8proc_decompose_char(character, characters + *count, MOST_PARTS, OPTIONS, NULL);
  }
  return true;
}

static size_t compose(int32_t *characters, size_t count, uint8_t *out) {
  size_t used = 0;
  for (size_t first = 0, end = 1; end <= count; end++) {
    if (end == count || characters[end] == 0x1176 || characters[end] == 0x11A7) {
      const utf8proc_ssize_t composed =
          utf8proc_normalize_utf32(characters + first, (utf8proc_ssize_t)(end - first), OPTIONS);
      for (size_t i = 0; i < (size_t)composed; i++) {
        used += (size_t)utf8proc_encode_char(characters[first + i], out + used);
      }
      first = end;
    }
  }
  return used;
}

rille_status rille_nfc(const char *text, size_t size, char *out, size_t *out_size,
                       rille_error *err) {
  const size_t room = 2 * size + MOST_PARTS;
  int32_t *characters = malloc(room * sizeof *characters);
  uint64_t *keys = malloc(room * sizeof *keys);
  size_t count = 0;
  rille_status status = RILLE_OK;
  if (characters == NULL || keys == NULL) {
    status = RILLE_FAIL(err, RILLE_ERR_MEMORY, "out of memory");
  } else if (!decompose((const uint8_t *)text, size, characters, &count)) {
    status = RILLE_FAIL(err, RILLE_ERR_FORMAT, "the text is not valid UTF-8");
  } else {
    order_marks(characters, count, keys);
    *out_size = compose(characters, count, (uint8_t *)out);
  }
  free(characters);
  free(keys);
  return status;
}
