/* Which keys each token of a forest sees, and where they lie. */
#ifndef RILLE_DEVICE_CPU_FOREST_H
#define RILLE_DEVICE_CPU_FOREST_H
#include "device/cpu/kernels.h"

enum { RILLE_MOST_QUERIES = 32 };

/** A token's *chain* is its ancestors' tokens and then its segment's, numbered from 0. */
typedef struct rille_place {
  int64_t first_token; /* its first new token's row in q */
  int64_t before;      /* where it starts in the chain */
  int64_t first_page;
  int64_t level; /* how many ancestors it has */
} rille_place;

/** Keys in adjacent pages that adjacent queries see. */
typedef struct rille_piece {
  int64_t first_query, queries; /* within the block */
  int64_t first_key, keys;      /* within the chain */
  int64_t page;
} rille_piece;

typedef struct rille_forest {
  const rille_attention_args *args;
  const rille_segment *segments;
  const int32_t *pages; /* NULL without a cache: pages then follow each other */
  rille_place *places;
  int32_t *segment_of; /* by token */
  int64_t page_count, longest_chain, levels;
  int32_t *ancestors; /* this and the next: working memory for each thread */
  rille_piece *pieces;
} rille_forest;

/** Adjacent tokens whose attention is computed together, so that shared keys are read once. */
typedef struct rille_queries {
  int64_t first_token, count;
  int64_t from[RILLE_MOST_QUERIES], to[RILLE_MOST_QUERIES]; /* the keys that each one sees */
  int64_t lowest, highest;                                  /* bounds on all pieces */
  const rille_piece *pieces;                                /* for each query, in chain order */
  int64_t piece_count;
} rille_queries;

/** Checks the segments and pages, and lays them out in memory from `scratch`. */
RILLE_MUST_CHECK rille_status rille_forest_plan(rille_forest *forest, rille_scratch *scratch);

/** A token's place among all pages: page * RILLE_PAGE_TOKENS + its offset. */
int64_t rille_forest_slot(const rille_forest *forest, int64_t token);

void rille_forest_queries(const rille_forest *forest, int64_t first_token, int64_t count,
                          int thread, rille_queries *out);

#endif
