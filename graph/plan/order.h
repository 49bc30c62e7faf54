// Orders in which a value's elements may be computed and stored.
#pragma once

#include "graph/graph.h"

// A permutation of row-major indices, as the view that reads the elements back in row-major order from
// memory that holds them in this one. Dimensions are merged where they can be, so equal orders are equal
// bytes, and row-major order itself is all zeros.
struct order {
    struct shape shape;
    struct strided strided;
};

static inline bool order_is_plain(const struct order *order) {
    return order->shape.rank == 0;
}

bool order_equal(const struct order *a, const struct order *b);

// The dimensions, from the one with the widest stride to the one with the narrowest. Those of size 1 lead.
void dims_by_stride(const struct shape *shape, const int64_t *strides, int *dims);

// The order that nests a shape's dimensions as these strides do. False if one of them is zero.
bool order_of_strides(const struct shape *shape, const struct strided *strided, struct order *order);

// For a view that reads each of its source's elements once: the order of the source that would make the view
// a reshape. False for any other view.
bool order_for_view(const struct value *view, struct order *order);

// As a view, it reads a row-major value in the given order.
struct order order_inverse(const struct order *order);
