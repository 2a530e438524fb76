#include "io/image.h"

#include "io/library.h"
#include <stb/stb_image.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { OPAQUE = 255 };

static struct {
  __typeof__(stbi_info_from_memory) *info;
  __typeof__(stbi_load_from_callbacks) *load;
  __typeof__(stbi_failure_reason) *reason;
  __typeof__(stbi_zlib_decode_buffer) *inflate, *inflate_bare;
  __typeof__(stbi_image_free) *free;
} stb;

static rille_status load_stb(rille_error *err) {
  static const rille_symbol symbols[] = {{"stbi_info_from_memory", &stb.info},
                                         {"stbi_load_from_callbacks", &stb.load},
                                         {"stbi_failure_reason", &stb.reason},
                                         {"stbi_zlib_decode_buffer", &stb.inflate},
                                         {"stbi_zlib_decode_noheader_buffer", &stb.inflate_bare},
                                         {"stbi_image_free", &stb.free},
                                         {NULL, NULL}};
  return stb.free != NULL ? RILLE_OK
                          : rille_load_library("libstb.so.0", symbols, "images need", err);
}

static bool starts_with(const uint8_t *file, size_t size, const char *mark) {
  return size >= strlen(mark) && memcmp(file, mark, strlen(mark)) == 0;
}

static bool is_jpeg(const uint8_t *file, size_t size) {
  return starts_with(file, size, "\xFF\xD8");
}

/* stb knows more formats, but is not safe with damaged files of those. */
static rille_status size_by_stb(const uint8_t *file, size_t size, int sides[2], rille_error *err) {
  if (!starts_with(file, size, "\x89PNG") && !starts_with(file, size, "GIF8") &&
      !starts_with(file, size, "BM")) {
    return RILLE_FAIL(err, RILLE_ERR_FORMAT, "it is not a PNG, JPEG, GIF or BMP file");
  }
  RILLE_TRY(load_stb(err));
  if (!stb.info(file, (int)size, &sides[1], &sides[0], NULL) || sides[0] == INT32_MIN) {
    return RILLE_FAIL(err, RILLE_ERR_FORMAT, "its header is damaged, or gives too large a size");
  }
  sides[0] = sides[0] < 0 ? -sides[0] : sides[0]; /* a BMP that is stored from the top */
  return RILLE_OK;
}

rille_status rille_image_size(const uint8_t *file, size_t size, int sides[2], rille_error *err) {
  if (size > RILLE_IMAGE_MAX_BYTES) {
    return RILLE_FAIL(err, RILLE_ERR_FORMAT, "it is over the limit of %d bytes",
                      RILLE_IMAGE_MAX_BYTES);
  }
  RILLE_TRY(is_jpeg(file, size) ? rille_jpeg_read(file, size, sides, NULL, err)
                                : size_by_stb(file, size, sides, err));
  if (sides[0] < 1 || sides[1] < 1 || (int64_t)sides[0] * sides[1] > RILLE_IMAGE_MAX_PIXELS) {
    return RILLE_FAIL(err, RILLE_ERR_FORMAT, "it has %d x %d pixels, and the limit is %d", sides[1],
                      sides[0], RILLE_IMAGE_MAX_PIXELS);
  }
  return RILLE_OK;
}

static void lay_on_white(uint8_t *rgba, ptrdiff_t count) {
  for (uint8_t *pixel = rgba; pixel < rgba + RILLE_RGBA * count; pixel += RILLE_RGBA) {
    const int alpha = pixel[3];
    for (int channel = 0; channel < 3 && alpha != OPAQUE; channel++) {
      const int sum = pixel[channel] * alpha + OPAQUE * (OPAQUE - alpha);
      pixel[channel] = (uint8_t)((sum + OPAQUE / 2) / OPAQUE);
    }
  }
}

static rille_pixels mirrored(rille_pixels view) {
  view.first += (view.width - 1) * view.column_step;
  view.column_step = -view.column_step;
  return view;
}

static rille_pixels upright(rille_pixels view, int orientation) {
  const int flips = (orientation - 1) % 4;
  view = orientation > 4 ? rille_transposed(view) : view;
  view = flips == 1 || flips == 2 ? mirrored(view) : view;
  return flips >= 2 ? rille_transposed(mirrored(rille_transposed(view))) : view;
}

/* stb takes zeros for what a GIF or BMP lacks, so it reads through this, which notices. */
typedef struct source {
  const uint8_t *next;
  size_t left;
  bool is_cut;
} source;

static void skip_bytes(void *context, int count) {
  source *from = context;
  const size_t taken = (size_t)count < from->left ? (size_t)count : from->left;
  from->next += taken;
  from->left -= taken;
}

static int read_bytes(void *context, char *to, int count) {
  source *from = context;
  const uint8_t *first = from->next;
  from->is_cut |= from->left == 0;
  skip_bytes(from, count);
  memcpy(to, first, (size_t)(from->next - first));
  return (int)(from->next - first);
}

static int is_at_end(void *context) {
  return ((const source *)context)->left == 0;
}

static rille_status read_jpeg(const uint8_t *file, size_t size, int sides[2], uint8_t **rgba,
                              rille_error *err) {
  *rgba = calloc((size_t)sides[0] * (size_t)sides[1], RILLE_RGBA);
  if (*rgba == NULL) {
    return RILLE_FAIL(err, RILLE_ERR_MEMORY, "out of memory");
  }
  return rille_jpeg_read(file, size, sides, *rgba, err);
}

/* Joins a PNG's compressed pixels in `out`. Gives their size, or -1 if a chunk is cut short. Those
 * of Apple's variant are bare of zlib's header. */
static int join_pixel_chunks(source from, char *out, bool *is_bare) {
  enum { SIGNATURE = 8, FRAME = 12 };
  size_t size = 0;
  for (skip_bytes(&from, SIGNATURE); from.left >= FRAME;) {
    const uint8_t *at = from.next;
    const size_t length = (size_t)at[0] << 24 | (size_t)at[1] << 16 | (size_t)at[2] << 8 | at[3];
    if (memcmp(at + 4, "IEND", 4) == 0) {
      return (int)size;
    }
    if (length > from.left - FRAME) {
      break;
    }
    if (memcmp(at + 4, "IDAT", 4) == 0) {
      memcpy(out + size, at + 8, length);
      size += length;
    }
    *is_bare |= memcmp(at + 4, "CgBI", 4) == 0;
    skip_bytes(&from, (int)length + FRAME);
  }
  return -1;
}

/* stb inflates all of a PNG's data, however little its pixels need. So it first does that here, in
 * room that cannot grow. */
static rille_status check_png_data(source from, const int sides[2], rille_error *err) {
  enum { WIDEST_PIXEL = 8, MOST_FILTER_BYTES_A_ROW = 2, SLACK = 1 << 20 };
  const int room = sides[0] * (sides[1] * WIDEST_PIXEL + MOST_FILTER_BYTES_A_ROW) + SLACK;
  char *packed = malloc(from.left + (size_t)room);
  if (packed == NULL) {
    return RILLE_FAIL(err, RILLE_ERR_MEMORY, "out of memory");
  }
  bool is_bare = false;
  const int size = join_pixel_chunks(from, packed, &is_bare);
  const bool fits = size >= 0 && (is_bare ? stb.inflate_bare : stb.inflate)(packed + size, room,
                                                                            packed, size) >= 0;
  free(packed);
  return fits ? RILLE_OK
              : RILLE_FAIL(err, RILLE_ERR_FORMAT,
                           "it is damaged or cut short, or inflates to more than its pixels need");
}

static rille_status read_by_stb(source from, int sides[2], uint8_t **rgba, rille_error *err) {
  static const stbi_io_callbacks reader = {read_bytes, skip_bytes, is_at_end};
  if (starts_with(from.next, from.left, "\x89PNG")) {
    RILLE_TRY(check_png_data(from, sides, err));
  }
  *rgba = stb.load(&reader, &from, &sides[1], &sides[0], NULL, RILLE_RGBA);
  if (*rgba == NULL || from.is_cut) {
    const char *reason = from.is_cut ? "it ends early" : stb.reason();
    return RILLE_FAIL(err, RILLE_ERR_FORMAT, "it is damaged or cut short (%s)",
                      reason != NULL ? reason : "no cause is known");
  }
  return RILLE_OK;
}

rille_status rille_image_read(const uint8_t *file, size_t size, int orientation, rille_pixels out,
                              rille_error *err) {
  int sides[2];
  RILLE_TRY(rille_image_size(file, size, sides, err));
  uint8_t *rgba = NULL;
  rille_status status = is_jpeg(file, size)
                            ? read_jpeg(file, size, sides, &rgba, err)
                            : read_by_stb((source){file, size, false}, sides, &rgba, err);
  if (status == RILLE_OK) {
    const rille_pixels in = {rgba, sides[0], sides[1], (ptrdiff_t)RILLE_RGBA * sides[1],
                             RILLE_RGBA};
    lay_on_white(rgba, in.height * in.width);
    status = rille_resize(upright(in, orientation), out, err);
  }
  (is_jpeg(file, size) ? free : stb.free)(rgba);
  return status;
}
