#include "device/cpu/forest.h"

#include <inttypes.h>

static const char *fault_in_pages(const rille_forest *forest, const rille_segment *segment) {
  const int64_t end = segment->first_page + rille_parts(segment->length, RILLE_PAGE_TOKENS);
  if (segment->first_page < 0 || end > rille_elements(&forest->args->pages)) {
    return "its pages run past the list";
  }
  for (int64_t i = segment->first_page; i < end; i++) {
    if (forest->pages[i] < 0 || forest->pages[i] >= forest->page_count) {
      return "a page is outside the cache";
    }
  }
  return NULL;
}

static const char *fault_in(const rille_forest *forest, int64_t index, int64_t tokens_left) {
  const rille_segment *segment = &forest->segments[index];
  if (segment->parent < -1 || segment->parent >= index) {
    return "its parent must come before it";
  }
  if (segment->new_tokens < 0 || segment->new_tokens > rille_min(segment->length, tokens_left)) {
    return "it has more new tokens than its length or than q has rows";
  }
  const rille_segment *parent = segment->parent < 0 ? NULL : &forest->segments[segment->parent];
  if (segment->position < (parent == NULL ? 0 : (int64_t)parent->position + parent->length)) {
    return "it starts before its parent ends";
  }
  if (forest->pages != NULL) {
    return fault_in_pages(forest, segment);
  }
  return segment->new_tokens == segment->length ? NULL : "without a cache, all its tokens are new";
}

static int64_t pieces_per_thread(const rille_forest *forest) {
  return RILLE_MOST_QUERIES * (forest->longest_chain / RILLE_PAGE_TOKENS + forest->levels);
}

rille_status rille_forest_plan(rille_forest *forest, rille_scratch *scratch) {
  const rille_attention_args *args = scratch->call->arguments;
  const int64_t tokens = args->q.shape[0];
  *forest = (rille_forest){
      .args = args, .segments = rille_data(&args->segments), .pages = rille_data(&args->pages)};
  forest->page_count = forest->pages == NULL ? 0 : args->key_cache.shape[1];
  forest->places = rille_scratch_take(scratch, args->segments.shape[0], sizeof(rille_place));
  forest->segment_of = rille_scratch_take(scratch, tokens, sizeof(int32_t));
  RILLE_TRY(scratch->status);
  int64_t token = 0;
  for (int64_t index = 0; index < args->segments.shape[0]; index++) {
    const char *fault = fault_in(forest, index, tokens - token);
    if (fault != NULL) {
      return RILLE_FAIL(scratch->call->err, RILLE_ERR_ARGUMENT, "segment %" PRId64 ": %s",
                        index + 1, fault);
    }
    const rille_segment *segment = &forest->segments[index];
    rille_place place = {.first_token = token, .first_page = segment->first_page};
    if (segment->parent >= 0) {
      place.before =
          forest->places[segment->parent].before + forest->segments[segment->parent].length;
      place.level = forest->places[segment->parent].level + 1;
    }
    if (forest->pages == NULL) {
      place.first_page = forest->page_count;
      forest->page_count += rille_parts(segment->length, RILLE_PAGE_TOKENS);
    }
    forest->places[index] = place;
    forest->longest_chain = rille_max(forest->longest_chain, place.before + segment->length);
    forest->levels = rille_max(forest->levels, place.level + 1);
    while (token < place.first_token + segment->new_tokens) {
      forest->segment_of[token++] = (int32_t)index;
    }
  }
  if (token != tokens) {
    return RILLE_FAIL(scratch->call->err, RILLE_ERR_SHAPE,
                      "the segments have %" PRId64 " new tokens, but q has %" PRId64, token,
                      tokens);
  }
  const int64_t threads = rille_threads();
  forest->ancestors =
      rille_scratch_take(scratch, threads * RILLE_MOST_QUERIES * forest->levels, sizeof(int32_t));
  forest->pieces =
      rille_scratch_take(scratch, threads * pieces_per_thread(forest), sizeof(rille_piece));
  return scratch->status;
}

static int64_t page_of(const rille_forest *forest, int64_t segment, int64_t offset) {
  const int64_t entry = forest->places[segment].first_page + offset / RILLE_PAGE_TOKENS;
  return forest->pages == NULL ? entry : forest->pages[entry];
}

static int64_t offset_of(const rille_forest *forest, int64_t token) {
  const int64_t index = forest->segment_of[token];
  const rille_segment *segment = &forest->segments[index];
  return segment->length - segment->new_tokens + token - forest->places[index].first_token;
}

int64_t rille_forest_slot(const rille_forest *forest, int64_t token) {
  const int64_t offset = offset_of(forest, token);
  return page_of(forest, forest->segment_of[token], offset) * RILLE_PAGE_TOKENS +
         offset % RILLE_PAGE_TOKENS;
}

/* Sets the keys that a query sees, and lists its segment's ancestors by level. */
static void trace_query(const rille_forest *forest, rille_queries *out, int64_t query,
                        int32_t *ancestors) {
  const int32_t own = forest->segment_of[out->first_token + query];
  const int64_t offset = offset_of(forest, out->first_token + query);
  const int64_t window = forest->args->window;
  const int64_t earliest = window > 0 ? forest->segments[own].position + offset - window + 1 : 0;
  out->to[query] = forest->places[own].before +
                   (forest->args->causal != 0 ? offset + 1 : forest->segments[own].length);
  for (int32_t index = own; index >= 0; index = forest->segments[index].parent) {
    const rille_segment *segment = &forest->segments[index];
    ancestors[forest->places[index].level] = index;
    if (earliest < (int64_t)segment->position + segment->length) {
      out->from[query] = forest->places[index].before + rille_max(0, earliest - segment->position);
    }
  }
  for (int64_t level = forest->places[own].level + 1; level < forest->levels; level++) {
    ancestors[level] = -1;
  }
}

/* Adds the keys of `segment` that the queries from `first` up to `end` see. */
static void add_pieces(const rille_forest *forest, int64_t segment, int64_t first, int64_t end,
                       rille_queries *out, rille_piece *pieces) {
  const int64_t before = forest->places[segment].before;
  int64_t low = INT64_MAX;
  int64_t high = 0;
  for (int64_t query = first; query < end; query++) {
    low = rille_min(low, rille_max(0, out->from[query] - before));
    high = rille_max(high, rille_min(forest->segments[segment].length, out->to[query] - before));
  }
  rille_piece *piece = NULL;
  for (int64_t key = low - low % RILLE_PAGE_TOKENS; low < high && key < high;
       key += RILLE_PAGE_TOKENS) {
    const int64_t page = page_of(forest, segment, key);
    if (piece == NULL || page != piece->page + piece->keys / RILLE_PAGE_TOKENS) {
      piece = &pieces[out->piece_count++];
      *piece = (rille_piece){first, end - first, before + key, 0, page};
    }
    piece->keys += rille_min(RILLE_PAGE_TOKENS, high - key);
    out->lowest = rille_min(out->lowest, piece->first_key);
    out->highest = rille_max(out->highest, piece->first_key + piece->keys);
  }
}

void rille_forest_queries(const rille_forest *forest, int64_t first_token, int64_t count,
                          int thread, rille_queries *out) {
  const int64_t levels = forest->levels;
  int32_t *ancestors = forest->ancestors + (int64_t)thread * RILLE_MOST_QUERIES * levels;
  rille_piece *pieces = forest->pieces + thread * pieces_per_thread(forest);
  *out = (rille_queries){
      .first_token = first_token, .count = count, .lowest = INT64_MAX, .pieces = pieces};
  for (int64_t query = 0; query < count; query++) {
    trace_query(forest, out, query, ancestors + query * levels);
  }
  for (int64_t level = 0; level < levels; level++) {
    for (int64_t first = 0, end = 0; first < count; first = end) {
      const int32_t segment = ancestors[first * levels + level];
      while (end < count && ancestors[end * levels + level] == segment) {
        end++;
      }
      if (segment >= 0) {
        add_pieces(forest, segment, first, end, out, pieces);
      }
    }
  }
}
