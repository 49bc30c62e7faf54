// The arguments that all pooling ops share. Such an op's variant is its number of spatial dimensions.
#pragma once

#include "graph/ops/window.h"

// The last `rank` sizes of an input that is checked to be an image or a batch of them. Ones on failure.
const int64_t *spatial_sizes(struct graph *graph, const struct value *input, int rank);

struct sliding pooling_of_call(struct graph *graph, const struct call *call, bool ceil_mode);
