// Finds and inverts orders of elements.
#include "graph/plan/order.h"

#include "graph/primitives.h"

#include <stdlib.h>
#include <string.h>

bool order_equal(const struct order *a, const struct order *b) {
    return shape_equal(&a->shape, &b->shape) && memcmp(&a->strided, &b->strided, sizeof a->strided) == 0;
}

static int64_t width_of(const struct shape *shape, const int64_t *strides, int dim) {
    return shape->sizes[dim] == 1 ? INT64_MAX : llabs(strides[dim]);
}

void dims_by_stride(const struct shape *shape, const int64_t *strides, int *dims) {
    for (int d = 0; d < shape->rank; d++) {
        int at = d;
        for (; at > 0 && width_of(shape, strides, dims[at - 1]) < width_of(shape, strides, d); at--)
            dims[at] = dims[at - 1];
        dims[at] = d;
    }
}

// From strides that leave no gaps.
static struct order merged(const struct shape *shape, const int64_t *strides) {
    struct order order = {0};
    for (int d = 0, last = -1; d < shape->rank; d++) {
        if (shape->sizes[d] == 1)
            continue;
        if (last < 0 || order.strided.strides[last] != strides[d] * shape->sizes[d])
            order.shape.sizes[last = order.shape.rank++] = 1;
        order.shape.sizes[last] *= shape->sizes[d];
        order.strided.strides[last] = strides[d];
    }
    return order.shape.rank > 1 ? order : (struct order){0};
}

// The strides of a view with the gaps between its elements closed.
static void close_gaps(const struct shape *shape, const struct strided *strided, int64_t *strides) {
    int dims[RANK_MAX] = {0};
    dims_by_stride(shape, strided->strides, dims);
    int64_t stride = 1;
    for (int i = shape->rank - 1; i >= 0; stride *= shape->sizes[dims[i--]])
        strides[dims[i]] = stride;
}

bool order_of_strides(const struct shape *shape, const struct strided *strided, struct order *order) {
    for (int d = 0; d < shape->rank; d++)
        if (shape->sizes[d] > 1 && strided->strides[d] == 0)
            return false;
    int64_t strides[RANK_MAX] = {0};
    close_gaps(shape, strided, strides);
    *order = merged(shape, strides);
    return true;
}

bool order_for_view(const struct value *view, struct order *order) {
    const struct shape *shape = &view->type.shape;
    int64_t strides[RANK_MAX] = {0};
    close_gaps(shape, view->strided, strides);
    for (int d = 0; d < shape->rank; d++)
        if (shape->sizes[d] > 1 && view->strided->strides[d] != strides[d])
            return false;
    struct order own = merged(shape, strides);
    *order = order_inverse(&own);
    return elements_of(view) == elements_of(view->operands[0]);
}

struct order order_inverse(const struct order *order) {
    int dims[RANK_MAX] = {0};
    dims_by_stride(&order->shape, order->strided.strides, dims);
    struct strided plain = strided_of(&order->shape);
    struct order inverse = {.shape.rank = order->shape.rank};
    for (int i = 0; i < order->shape.rank; i++) {
        inverse.shape.sizes[i] = order->shape.sizes[dims[i]];
        inverse.strided.strides[i] = plain.strides[dims[i]];
    }
    return inverse;
}
