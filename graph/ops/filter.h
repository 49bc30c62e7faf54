// Linear maps along one dimension in which each output weighs a short run of inputs: averages and
// interpolations.
#pragma once

#include "graph/ops/window.h"

enum filter_kind { FILTER_BOX, FILTER_ADAPTIVE, FILTER_NEAREST, FILTER_LINEAR, FILTER_CUBIC };

// What a box's sum is divided by.
enum divisor { DIVISOR_ONE, DIVISOR_ELEMENTS, DIVISOR_WITH_PADDING };

struct filter {
    int64_t kind, divisor;
    struct slide slide;  // From `size` elements to `windows`, neither of them 0. Only a box uses the rest.
    double scale, shift; // Output o lies at o * scale + shift of the input; for nearest, (o + shift) * scale.
    int64_t dim, adjoint; // Set by build_filtered.
};

// Applies one filter to each of the input's last `rank` dimensions. The result may have the widened dtype.
struct value *build_filtered(struct graph *graph, struct value *input, struct filter *filters, int rank);
