// Scatter launches of every arrangement, with random data.
#pragma once

#include "graph/plan/scatter.h"
#include "support/trial.h"

// A part [outer, count, inner] goes into a base [outer, size, inner], along the middle.
struct scatter_case {
    int64_t outer, count, inner, size;
    bool shared;      // One shift serves all of `inner`.
    bool transposed;  // The part and the shifts lie in the opposite order.
    bool wide_shifts; // They are int64.
};

void launch_scatter(struct trial *trial, enum scatter_mode mode, enum dtype dtype, struct scatter_case sizes);
