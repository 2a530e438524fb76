/* The tokens and merges of a BPE model.
 *
 * A token's *spelling* is its form in tokenizer.json.
 * A byte-level model has a printable character there for each byte. */
#ifndef RILLE_TEXT_VOCABULARY_H
#define RILLE_TEXT_VOCABULARY_H
#include "core/error.h"
#include <jansson.h>
#include <stdint.h>

enum { RILLE_NO_TOKEN = -1, RILLE_MAX_TOKENS = 1 << 22 };

typedef struct rille_merge {
  int32_t left, right, result;
  uint32_t rank; /* from 1; 0 marks a free slot */
} rille_merge;

typedef struct rille_token {
  const char *spelling; /* NULL for an id that has no token */
  size_t size;
} rille_token;

typedef struct rille_vocabulary {
  int32_t size; /* the highest id + 1 */
  int32_t byte_ids[256];
  rille_token *tokens;
  char *spellings;
  int32_t *token_slots; /* open addressing by spelling: id + 1, or 0 */
  rille_merge *merge_slots;
  size_t token_mask, merge_mask;
  uint64_t salt; /* of the hashes, so that no file can aim all of its entries at one slot */
} rille_vocabulary;

/** Fills a zeroed vocabulary from `model.vocab` and `model.merges`. Free it even on failure. */
RILLE_MUST_CHECK rille_status rille_vocabulary_load(rille_vocabulary *vocabulary, json_t *vocab,
                                                    const json_t *merges, rille_error *err);
void rille_vocabulary_free(rille_vocabulary *vocabulary);

/** The id of a spelling, or RILLE_NO_TOKEN. */
int32_t rille_vocabulary_id(const rille_vocabulary *vocabulary, const char *spelling, size_t size);

/** The merge of two adjacent tokens. Its rank is 0 if there is none. */
rille_merge rille_vocabulary_merge(const rille_vocabulary *vocabulary, int32_t left, int32_t right);

/** Spells bytes into `out`, of 2 * `size` bytes. Returns the size of the spelling. */
size_t rille_spell(const char *bytes, size_t size, char *out);

/** The reverse, into `out` of `size` bytes. A spelling with a character that stands for no byte is
 *  plain text, and is copied. */
size_t rille_unspell(const char *spelling, size_t size, char *out);

#endif
