// The loops that combine a scatter's values with its base.
#pragma once

#include "graph/plan/scatter.h"

struct combiner {
    // Leaves out the values whose place is not below `limit`.
    void (*listed)(void *region, uint32_t limit, const uint32_t *places, const void *values, int64_t count);
    void (*run)(void *start, const void *values, int64_t stride, int64_t count);
    // Fills with the value that changes no other. Assignment has none.
    void (*clear)(void *start, int64_t count);
};

const struct combiner *combiner_of(enum scatter_mode mode, enum dtype dtype);
