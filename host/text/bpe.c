#include "text/bpe.h"

#include <stdio.h>
#include <stdlib.h>

enum { BYTES_A_STEP = 16, MOST_MATCH_KIB = 1 << 16 };

/* A token of the piece in hand, in a list that merges shorten. Links are -1 at the ends. */
typedef struct symbol {
  int32_t id, previous, next;
} symbol;

typedef struct encoder {
  rille_bpe *bpe;
  symbol *symbols;
  int32_t symbol_count;
  /* A min-heap of rank << 32 | position, which keeps a long piece at n log n. */
  uint64_t *candidates;
  size_t candidate_count;
  char *spelling;
  int32_t *ids;
  size_t id_count;
  pcre2_match_context *context;
  int64_t work_left; /* of the split patterns, in bytes passed over */
  size_t position;   /* where they were last seen */
} encoder;

static rille_merge merge_at(const encoder *e, int32_t at) {
  if (at < 0 || e->symbols[at].next < 0) {
    return (rille_merge){0};
  }
  return rille_vocabulary_merge(&e->bpe->vocabulary, e->symbols[at].id,
                                e->symbols[e->symbols[at].next].id);
}

static void offer_merge(encoder *e, int32_t at) {
  const uint32_t rank = merge_at(e, at).rank;
  if (rank == 0) {
    return;
  }
  const uint64_t key = (uint64_t)rank << 32 | (uint32_t)at;
  size_t hole = e->candidate_count++;
  for (; hole > 0 && e->candidates[(hole - 1) / 2] > key; hole = (hole - 1) / 2) {
    e->candidates[hole] = e->candidates[(hole - 1) / 2];
  }
  e->candidates[hole] = key;
}

static uint64_t take_candidate(encoder *e) {
  uint64_t *heap = e->candidates;
  const uint64_t best = heap[0];
  const uint64_t last = heap[--e->candidate_count];
  size_t hole = 0;
  for (size_t child = 1; child < e->candidate_count; child = 2 * hole + 1) {
    child += child + 1 < e->candidate_count && heap[child + 1] < heap[child];
    if (last <= heap[child]) {
      break;
    }
    heap[hole] = heap[child];
    hole = child;
  }
  heap[hole] = last;
  return best;
}

static void merge_symbols(encoder *e, int32_t count) {
  symbol *symbols = e->symbols;
  for (int32_t at = 0; at < count; at++) {
    offer_merge(e, at);
  }
  while (e->candidate_count > 0) {
    const uint64_t candidate = take_candidate(e);
    const int32_t at = (int32_t)(candidate & UINT32_MAX);
    const rille_merge merge = merge_at(e, at);
    if (merge.rank != candidate >> 32) {
      continue; /* an earlier merge took one of the pair */
    }
    symbol *absorbed = &symbols[symbols[at].next];
    symbols[at].id = merge.result;
    symbols[at].next = absorbed->next;
    if (absorbed->next >= 0) {
      symbols[absorbed->next].previous = at;
    }
    absorbed->next = -1;
    offer_merge(e, symbols[at].previous);
    offer_merge(e, at);
  }
}

static size_t next_character(const char *text, size_t size, size_t at) {
  do {
    at++;
  } while (at < size && (text[at] & 0xC0) == 0x80);
  return at;
}

static void add_symbol(encoder *e, int32_t id) {
  if (id != RILLE_NO_TOKEN) {
    const int32_t at = e->symbol_count++;
    e->symbols[at] = (symbol){id, at - 1, at + 1};
  }
}

static void add_bytes(encoder *e, const char *bytes, size_t size) {
  for (size_t i = 0; i < size; i++) {
    add_symbol(e, e->bpe->vocabulary.byte_ids[(uint8_t)bytes[i]]);
  }
}

static bool has_bytes(const rille_vocabulary *vocabulary, const char *bytes, size_t size) {
  for (size_t i = 0; i < size; i++) {
    if (vocabulary->byte_ids[(uint8_t)bytes[i]] == RILLE_NO_TOKEN) {
      return false;
    }
  }
  return true;
}

/* As in the tokenizers library, an unknown token waits for the next character that is not given as
 * bytes. */
static void add_characters(encoder *e, const char *piece, size_t size) {
  const rille_bpe *bpe = e->bpe;
  int32_t waiting = RILLE_NO_TOKEN;
  for (size_t at = 0, end = 0; at < size; at = end) {
    end = next_character(piece, size, at);
    const int32_t id = rille_vocabulary_id(&bpe->vocabulary, piece + at, end - at);
    if (id == RILLE_NO_TOKEN && has_bytes(&bpe->vocabulary, piece + at, end - at)) {
      add_bytes(e, piece + at, end - at);
      continue;
    }
    add_symbol(e, id == RILLE_NO_TOKEN && bpe->fuses_unknown ? RILLE_NO_TOKEN : waiting);
    add_symbol(e, id);
    waiting = id == RILLE_NO_TOKEN ? bpe->unknown_id : RILLE_NO_TOKEN;
  }
  add_symbol(e, waiting);
}

static void encode_piece(encoder *e, const char *piece, size_t size) {
  const rille_bpe *bpe = e->bpe;
  if (bpe->ignore_merges) {
    const int32_t whole = bpe->by_characters
                              ? rille_vocabulary_id(&bpe->vocabulary, piece, size)
                              : rille_vocabulary_id(&bpe->vocabulary, e->spelling,
                                                    rille_spell(piece, size, e->spelling));
    if (whole != RILLE_NO_TOKEN) {
      e->ids[e->id_count++] = whole;
      return;
    }
  }
  e->symbol_count = 0;
  (bpe->by_characters ? add_characters : add_bytes)(e, piece, size);
  const int32_t count = e->symbol_count;
  if (count == 0) {
    return;
  }
  e->symbols[count - 1].next = -1;
  merge_symbols(e, count);
  for (int32_t at = 0; at >= 0; at = e->symbols[at].next) {
    e->ids[e->id_count++] = e->symbols[at].id;
  }
}

static rille_status pattern_failure(int code, rille_error *err) {
  if (code == PCRE2_ERROR_CALLOUT) {
    return RILLE_FAIL(
        err, RILLE_ERR_FORMAT,
        "its split patterns need more than the %d steps allowed for each byte of text",
        RILLE_SPLIT_STEPS_A_BYTE);
  }
  if (code == PCRE2_ERROR_HEAP_FAILED || code == PCRE2_ERROR_NOMEMORY) {
    return RILLE_FAIL(err, RILLE_ERR_MEMORY, "out of memory");
  }
  PCRE2_UCHAR cause[160];
  pcre2_get_error_message(code, cause, sizeof cause);
  return RILLE_FAIL(err, RILLE_ERR_FORMAT, "split pattern: %s", (const char *)cause);
}

/* PCRE2's own limit begins again at each position of a text, and leaves out what a repeat scans. */
static int count_work(pcre2_callout_block *block, void *data) {
  encoder *e = data;
  e->work_left -= BYTES_A_STEP + llabs((int64_t)block->current_position - (int64_t)e->position);
  e->position = block->current_position;
  return e->work_left < 0 ? PCRE2_ERROR_CALLOUT : 0;
}

/* Cuts text by the split at `level`, and hands each piece to the next. */
// NOLINTNEXTLINE(misc-no-recursion): RILLE_MAX_SPLITS bounds it.
static rille_status encode_text(encoder *e, size_t level, const char *text, size_t size,
                                rille_error *err) {
  if (size == 0) {
    return RILLE_OK;
  }
  if (level == e->bpe->split_count) {
    encode_piece(e, text, size);
    return RILLE_OK;
  }
  const rille_split *split = &e->bpe->splits[level];
  size_t done = 0;
  for (size_t from = 0; from < size;) {
    /* The first match checks the whole text's UTF-8. Checking at each would be quadratic. */
    const uint32_t options = level == 0 && from == 0 ? 0 : PCRE2_NO_UTF_CHECK;
    e->position = from;
    const int found =
        pcre2_match(split->code, (PCRE2_SPTR)text, size, from, options, split->match, e->context);
    if (found == PCRE2_ERROR_NOMATCH) {
      break;
    }
    if (found < 0) {
      return pattern_failure(found, err);
    }
    const size_t *span = pcre2_get_ovector_pointer(split->match);
    const size_t start = split->joining == RILLE_WITH_PREVIOUS ? done : span[0];
    const size_t end = split->joining == RILLE_WITH_NEXT ? start : span[1];
    RILLE_TRY(encode_text(e, level + 1, text + done, split->keeps_gaps ? start - done : 0, err));
    RILLE_TRY(encode_text(e, level + 1, text + start, end - start, err));
    done = end;
    from = span[0] < span[1] ? span[1] : next_character(text, size, span[1]);
  }
  return encode_text(e, level + 1, text + done, split->keeps_gaps ? size - done : 0, err);
}

rille_status rille_bpe_encode(rille_bpe *bpe, const char *text, size_t size, int32_t *ids,
                              size_t *count, rille_error *err) {
  /* A merge takes one candidate and offers two, so there are never more than two a byte. */
  encoder e = {.bpe = bpe,
               .symbols = malloc((size + 1) * sizeof(symbol)),
               .candidates = malloc((2 * size + 1) * sizeof(uint64_t)),
               .spelling = malloc(2 * size + 1),
               .context = pcre2_match_context_create(NULL),
               .work_left = (int64_t)size * RILLE_SPLIT_STEPS_A_BYTE * BYTES_A_STEP};
  e.ids = ids;
  rille_status status = RILLE_OK;
  if (e.symbols == NULL || e.candidates == NULL || e.spelling == NULL || e.context == NULL) {
    status = RILLE_FAIL(err, RILLE_ERR_MEMORY, "out of memory");
  } else {
    pcre2_set_callout(e.context, count_work, &e);
    pcre2_set_heap_limit(e.context, MOST_MATCH_KIB);
    status = encode_text(&e, 0, text, size, err);
  }
  *count = e.id_count;
  free(e.symbols);
  free(e.candidates);
  free(e.spelling);
  pcre2_match_context_free(e.context);
  return status;
}

rille_status rille_bpe_add_split(rille_bpe *bpe, const char *pattern, size_t size, bool keeps_gaps,
                                 rille_joining joining, rille_error *err) {
  if (bpe->split_count == RILLE_MAX_SPLITS) {
    return RILLE_FAIL(err, RILLE_ERR_UNSUPPORTED, "more than %d split patterns", RILLE_MAX_SPLITS);
  }
  int problem = 0;
  PCRE2_SIZE offset = 0;
  const uint32_t options = PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
  pcre2_code *code = pcre2_compile((PCRE2_SPTR)pattern, size, options, &problem, &offset, NULL);
  if (code == NULL) {
    return pattern_failure(problem, err);
  }
  pcre2_match_data *match = pcre2_match_data_create(1, NULL);
  if (match == NULL) {
    pcre2_code_free(code);
    return RILLE_FAIL(err, RILLE_ERR_MEMORY, "out of memory");
  }
  /* Where this fails, matching is interpreted. */
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
  bpe->splits[bpe->split_count++] = (rille_split){code, match, keeps_gaps, joining};
  return RILLE_OK;
}

void rille_bpe_use_characters(rille_bpe *bpe, bool byte_fallback, int32_t unknown_id,
                              bool fuses_unknown) {
  bpe->by_characters = true;
  bpe->unknown_id = unknown_id;
  bpe->fuses_unknown = fuses_unknown;
  for (unsigned byte = 0; byte < 256; byte++) {
    char name[sizeof "<0xFF>"];
    const int size = snprintf(name, sizeof name, "<0x%02X>", byte);
    bpe->vocabulary.byte_ids[byte] =
        byte_fallback ? rille_vocabulary_id(&bpe->vocabulary, name, (size_t)size) : RILLE_NO_TOKEN;
  }
}

void rille_bpe_free(rille_bpe *bpe) {
  for (size_t i = 0; i < bpe->split_count; i++) {
    pcre2_match_data_free(bpe->splits[i].match);
    pcre2_code_free(bpe->splits[i].code);
  }
  bpe->split_count = 0;
  rille_vocabulary_free(&bpe->vocabulary);
}
