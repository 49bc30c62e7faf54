// Padding, for the ops that work on a padded input.
#pragma once

#include "graph/primitives.h"

// Adds before[d] and after[d] elements of `fill` to each dimension d; a negative count removes elements.
// The counts are within ELEMENTS_MAX of 0, and remove no more than there is.
struct value *build_padded(struct graph *graph, struct value *input, const int64_t *before,
                           const int64_t *after, struct number fill);
