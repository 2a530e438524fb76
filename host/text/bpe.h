/* BPE: regular expressions cut text into pieces, and merges turn each into tokens. */
#ifndef RILLE_TEXT_BPE_H
#define RILLE_TEXT_BPE_H
#include "text/vocabulary.h"
#include <stdbool.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum { RILLE_MAX_SPLITS = 16, RILLE_MAX_TEXT_BYTES = 1 << 28, RILLE_SPLIT_STEPS_A_BYTE = 1000 };

/** Whether a match is a piece of its own, or part of the piece on one side. */
typedef enum rille_joining { RILLE_ALONE, RILLE_WITH_PREVIOUS, RILLE_WITH_NEXT } rille_joining;

typedef struct rille_split {
  pcre2_code *code;
  pcre2_match_data *match;
  bool keeps_gaps; /* whether the text between matches makes pieces too */
  rille_joining joining;
} rille_split;

typedef struct rille_bpe {
  rille_vocabulary vocabulary;
  bool ignore_merges; /* a piece that is a token is taken whole */
  bool by_characters; /* merges start from characters, and tokens are spelt as they read */
  bool fuses_unknown; /* adjacent unknown characters make one token */
  int32_t unknown_id; /* or RILLE_NO_TOKEN, which drops them */
  size_t split_count;
  rille_split splits[RILLE_MAX_SPLITS];
} rille_bpe;

/** Adds a step that cuts each piece of the steps before it at the matches of a PCRE2 pattern.
 *  Its callouts count the work: one step each, and one for 16 bytes between two of them. */
RILLE_MUST_CHECK rille_status rille_bpe_add_split(rille_bpe *bpe, const char *pattern, size_t size,
                                                  bool keeps_gaps, rille_joining joining,
                                                  rille_error *err);

/** Makes it start from characters, not bytes. With `byte_fallback`, one that is no token becomes
 * the tokens of its bytes, such as <0xC3>, if they all exist. */
void rille_bpe_use_characters(rille_bpe *bpe, bool byte_fallback, int32_t unknown_id,
                              bool fuses_unknown);

/** Encodes UTF-8 text of at most RILLE_MAX_TEXT_BYTES into `ids`, which has room for one a byte. */
RILLE_MUST_CHECK rille_status rille_bpe_encode(rille_bpe *bpe, const char *text, size_t size,
                                               int32_t *ids, size_t *count, rille_error *err);

void rille_bpe_free(rille_bpe *bpe);

#endif
