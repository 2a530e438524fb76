#include "text/vocabulary.h"

#include "core/random.h"
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

/* Printable Latin-1 bytes stand for themselves. The rest (0-32, 127-160 and 173) take the code
 * points from U+0100 on, in order. */
enum { FIRST_MOVED = 0x100, MOVED_127 = FIRST_MOVED + 33, MOVED_173 = MOVED_127 + 34 };

static int32_t character_of(int32_t byte) {
  if (byte <= 32) {
    return FIRST_MOVED + byte;
  }
  if (byte >= 127 && byte <= 160) {
    return MOVED_127 + byte - 127;
  }
  return byte == 173 ? MOVED_173 : byte;
}

/* -1 if the character stands for no byte. */
static int32_t byte_of(int32_t character) {
  if (character < FIRST_MOVED) {
    return character >= 0 && character_of(character) == character ? character : -1;
  }
  if (character < MOVED_173) {
    return character < MOVED_127 ? character - FIRST_MOVED : character - MOVED_127 + 127;
  }
  return character == MOVED_173 ? 173 : -1;
}

size_t rille_spell(const char *bytes, size_t size, char *out) {
  size_t used = 0;
  for (size_t i = 0; i < size; i++) {
    used += (size_t)utf8proc_encode_char(character_of((uint8_t)bytes[i]), (uint8_t *)out + used);
  }
  return used;
}

size_t rille_unspell(const char *spelling, size_t size, char *out) {
  size_t used = 0;
  for (size_t at = 0; at < size;) {
    int32_t character = -1;
    at += (size_t)utf8proc_iterate((const uint8_t *)spelling + at, (utf8proc_ssize_t)(size - at),
                                   &character);
    const int32_t byte = byte_of(character);
    if (byte < 0) {
      memcpy(out, spelling, size);
      return size;
    }
    out[used++] = (char)byte;
  }
  return used;
}

/* The slot that holds a spelling, or the free one where it belongs. */
static int32_t *token_slot(const rille_vocabulary *vocabulary, const char *spelling, size_t size) {
  uint64_t hash = vocabulary->salt + size;
  for (size_t i = 0; i < size; i++) {
    hash = (hash ^ (uint8_t)spelling[i]) * UINT64_C(0x100000001B3);
  }
  for (size_t at = rille_scramble(hash);; at++) {
    int32_t *slot = &vocabulary->token_slots[at & vocabulary->token_mask];
    if (*slot == 0) {
      return slot;
    }
    const rille_token *token = &vocabulary->tokens[*slot - 1];
    if (token->size == size && memcmp(token->spelling, spelling, size) == 0) {
      return slot;
    }
  }
}

static rille_merge *merge_slot(const rille_vocabulary *vocabulary, int32_t left, int32_t right) {
  const uint64_t pair = (uint64_t)left * RILLE_MAX_TOKENS + (uint64_t)right;
  for (size_t at = rille_scramble(vocabulary->salt + pair);; at++) {
    rille_merge *slot = &vocabulary->merge_slots[at & vocabulary->merge_mask];
    if (slot->rank == 0 || (slot->left == left && slot->right == right)) {
      return slot;
    }
  }
}

int32_t rille_vocabulary_id(const rille_vocabulary *vocabulary, const char *spelling, size_t size) {
  return *token_slot(vocabulary, spelling, size) - 1;
}

rille_merge rille_vocabulary_merge(const rille_vocabulary *vocabulary, int32_t left,
                                   int32_t right) {
  return *merge_slot(vocabulary, left, right);
}

/* One less than a power of two that keeps a table of `count` entries at most half full. */
static size_t slot_mask(size_t count) {
  size_t slots = 2;
  while (slots < 2 * count) {
    slots *= 2;
  }
  return slots - 1;
}

/* Checks the ids, and adds up the sizes of the spellings. */
static rille_status measure_tokens(rille_vocabulary *vocabulary, json_t *vocab, size_t *total,
                                   rille_error *err) {
  for (void *at = json_object_iter(vocab); at != NULL; at = json_object_iter_next(vocab, at)) {
    const json_t *value = json_object_iter_value(at);
    const json_int_t id = json_is_integer(value) ? json_integer_value(value) : -1;
    if (id < 0 || id >= RILLE_MAX_TOKENS) {
      return RILLE_FAIL(err, RILLE_ERR_FORMAT, "the id of \"%.80s\" is not an integer from 0 to %d",
                        json_object_iter_key(at), RILLE_MAX_TOKENS - 1);
    }
    if (id >= vocabulary->size) {
      vocabulary->size = (int32_t)id + 1;
    }
    *total += strlen(json_object_iter_key(at));
  }
  return RILLE_OK;
}

static rille_status load_tokens(rille_vocabulary *vocabulary, json_t *vocab, rille_error *err) {
  char *next = vocabulary->spellings;
  for (void *at = json_object_iter(vocab); at != NULL; at = json_object_iter_next(vocab, at)) {
    const int32_t id = (int32_t)json_integer_value(json_object_iter_value(at));
    rille_token *token = &vocabulary->tokens[id];
    if (token->spelling != NULL) {
      return RILLE_FAIL(err, RILLE_ERR_FORMAT, "two tokens in model.vocab have the id %d", id);
    }
    *token = (rille_token){next, strlen(json_object_iter_key(at))};
    memcpy(next, json_object_iter_key(at), token->size);
    next += token->size;
    *token_slot(vocabulary, token->spelling, token->size) = id + 1;
  }
  for (int byte = 0; byte < 256; byte++) {
    char spelling[4];
    const size_t size = rille_spell(&(char){(char)byte}, 1, spelling);
    vocabulary->byte_ids[byte] = rille_vocabulary_id(vocabulary, spelling, size);
  }
  return RILLE_OK;
}

/* Reads a merge in either form: "a b" or ["a", "b"]. */
static bool read_pair(const json_t *merge, rille_token pair[2]) {
  if (json_is_string(merge)) {
    const char *text = json_string_value(merge);
    const size_t first = strcspn(text, " ");
    pair[0] = (rille_token){text, first};
    pair[1] = (rille_token){text + first + 1, json_string_length(merge) - first - 1};
    return text[first] == ' ';
  }
  for (size_t i = 0; i < 2; i++) {
    const json_t *part = json_array_get(merge, i);
    pair[i] = (rille_token){json_string_value(part), json_string_length(part)};
  }
  return json_array_size(merge) == 2 && pair[0].spelling != NULL && pair[1].spelling != NULL;
}

/* `joined` has room for any two spellings. */
static rille_status load_merges(rille_vocabulary *vocabulary, const json_t *merges, char *joined,
                                rille_error *err) {
  for (size_t i = 0; i < json_array_size(merges); i++) {
    rille_token pair[2];
    if (!read_pair(json_array_get(merges, i), pair)) {
      return RILLE_FAIL(err, RILLE_ERR_FORMAT, "merge %zu is not a pair of tokens", i + 1);
    }
    rille_merge merge = {rille_vocabulary_id(vocabulary, pair[0].spelling, pair[0].size),
                         rille_vocabulary_id(vocabulary, pair[1].spelling, pair[1].size),
                         RILLE_NO_TOKEN, (uint32_t)i + 1};
    if (merge.left != RILLE_NO_TOKEN && merge.right != RILLE_NO_TOKEN) {
      memcpy(joined, pair[0].spelling, pair[0].size);
      memcpy(joined + pair[0].size, pair[1].spelling, pair[1].size);
      merge.result = rille_vocabulary_id(vocabulary, joined, pair[0].size + pair[1].size);
    }
    if (merge.result == RILLE_NO_TOKEN) {
      return RILLE_FAIL(err, RILLE_ERR_FORMAT, "merge %zu needs a token that model.vocab lacks",
                        i + 1);
    }
    *merge_slot(vocabulary, merge.left, merge.right) = merge;
  }
  return RILLE_OK;
}

rille_status rille_vocabulary_load(rille_vocabulary *vocabulary, json_t *vocab,
                                   const json_t *merges, rille_error *err) {
  if (json_object_size(vocab) == 0 || !json_is_array(merges)) {
    return RILLE_FAIL(err, RILLE_ERR_FORMAT, "model.vocab or model.merges is missing");
  }
  size_t total = 1;
  RILLE_TRY(measure_tokens(vocabulary, vocab, &total, err));
  vocabulary->salt = rille_scramble((uintptr_t)vocabulary); /* an address differs in each run */
  vocabulary->token_mask = slot_mask(json_object_size(vocab));
  vocabulary->merge_mask = slot_mask(json_array_size(merges));
  vocabulary->tokens = calloc((size_t)vocabulary->size + 1, sizeof(rille_token));
  vocabulary->spellings = malloc(total);
  vocabulary->token_slots = calloc(vocabulary->token_mask + 1, sizeof(int32_t));
  vocabulary->merge_slots = calloc(vocabulary->merge_mask + 1, sizeof(rille_merge));
  char *joined = malloc(2 * total);
  rille_status status = RILLE_OK;
  if (vocabulary->tokens == NULL || vocabulary->spellings == NULL ||
      vocabulary->token_slots == NULL || vocabulary->merge_slots == NULL || joined == NULL) {
    status = RILLE_FAIL(err, RILLE_ERR_MEMORY, "out of memory");
  } else {
    status = load_tokens(vocabulary, vocab, err);
  }
  if (status == RILLE_OK) {
    status = load_merges(vocabulary, merges, joined, err);
  }
  free(joined);
  return status;
}

void rille_vocabulary_free(rille_vocabulary *vocabulary) {
  free(vocabulary->tokens);
  free(vocabulary->spellings);
  free(vocabulary->token_slots);
  free(vocabulary->merge_slots);
  *vocabulary = (rille_vocabulary){0};
}
