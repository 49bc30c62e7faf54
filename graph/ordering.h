// Builders of scans, sorts and searches. An op that scans or sorts states its own gradient rule.
#pragma once

#include "graph/primitives.h"

// Elements, and the int64 coordinate that each had along the dimension.
struct ordered {
    struct value *values, *positions;
};

// The running totals along a dimension, in the widened dtype. Only extremes have positions.
struct ordered build_scan(struct graph *graph, enum reduction reduction, struct value *value, int dim);

// The rest work along the last dimension, of a value that has one.

// A stable sort, in which NaN is the largest value and the two zeros are equal.
struct ordered build_sort(struct graph *graph, struct value *value, bool descending);

// The values of an ascending sort, which moves less memory without the positions.
struct value *build_sorted_values(struct graph *graph, struct value *value);

// A sort that is ascending and takes fewer passes, for int32 or int64 elements that are all in [0, bound).
struct ordered build_sort_below(struct graph *graph, struct value *value, int64_t bound);

// The `count` elements that build_sort would put first, with equal ones in their order. Unless `sorted`,
// unequal ones may be in any order.
struct ordered build_first(struct graph *graph, struct value *value, int64_t count, bool descending,
                           bool sorted);

// The elements that int64 coordinates pick, each from its own row. They must be in range.
struct value *build_pick(struct graph *graph, struct value *rows, struct value *coordinates);

// For each target, the first coordinate in its ascending row whose element is not below it, or else the last.
struct value *build_search(struct graph *graph, struct value *rows, struct value *targets);

// Zeros of a shape, with each element of `part` added at its coordinate along dim. Gradients flow through it.
struct value *build_unpicked(struct graph *graph, struct value *part, struct value *coordinates, int dim,
                             const struct shape *shape);
