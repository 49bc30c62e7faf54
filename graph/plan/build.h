// Makes a plan from a lowered graph.
#pragma once

#include "graph/plan/plan.h"

enum optimization {
    OPTIMIZE_NOTHING,    // A launch and a buffer for each computed value: what the others are tested against.
    OPTIMIZE_WITHIN_OPS, // Kernels stay within one of the client's ops, so the same few serve any graph.
    OPTIMIZE_ALL,
};

// `words` are a struct lowered's. On failure there is nothing to free.
status plan_build(const int64_t *words, const struct plan_rules *rules, enum optimization optimization,
                  struct plan *plan, struct error *error);
void plan_free(struct plan *plan);
