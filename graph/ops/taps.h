// Gathering along one dimension, where each place of the result combines a few places of the source: its
// taps.
//
// Pooling, interpolation, folding and all their gradients are this, once for each spatial dimension. A table
// of shape [taps, places, 1] says something of each tap, and is shared by all the other dimensions. A few
// taps are unrolled into one pointwise kernel, each in a round of its own; many make one round, which a
// reduction folds.
#pragma once

#include "graph/primitives.h"

enum { UNROLLED_TAPS_MAX = 9 };

// A source seen as [outer, middle, the dimension that the taps move along, inner].
struct lines {
    struct value *source;
    int64_t outer, middle, inner;
    int64_t outer_stride, middle_stride;
};

struct lines lines_along(struct value *source, int dim);

// The coordinates of a table, as int64.
struct value *build_tap_numbers(struct graph *graph, int64_t taps);
struct value *build_place_numbers(struct graph *graph, int64_t places);

// Computes a table once, so that no kernel works it out again for each element.
struct value *build_table(struct graph *graph, struct value *value, enum dtype dtype);

int table_rounds(const struct value *table);
struct value *table_round(struct graph *graph, struct value *table, int round);

// One round's elements of the source, widened, as [outer, middle, taps, places, inner]. `offsets` is an int64
// table of positions within a line, all multiples of `inner`.
struct value *build_tapped(struct graph *graph, const struct lines *lines, struct value *offsets, int round);

// Folds a round's terms into `total`, which is NULL in the first. The reduction is not a product.
struct value *build_folded(struct graph *graph, enum reduction reduction, struct value *total,
                           struct value *terms);

// The sum over the taps, widened. It takes those where the bool table `mask` holds, times the table
// `weights`; either may be NULL.
struct value *build_tap_sum(struct graph *graph, const struct lines *lines, struct value *offsets,
                            struct value *mask, struct value *weights);
