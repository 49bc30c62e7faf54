// The gradients of views, written so that each element is stored once where that can be arranged.
#pragma once

#include "graph/primitives.h"

// A view with its gradient, in a list of those of one source.
struct view_gradient {
    const struct value *view;
    struct value *gradient;
    struct view_gradient *next;
};

// The gradient of a VIEW's source.
struct value *build_view_gradient(struct graph *graph, const struct value *view, struct value *gradient);

// Whether a value is a VIEW of a range along one dimension of its source.
bool is_slice(const struct value *value);

// What a list of slices give to their source's gradient, as one concatenation. NULL unless they are
// along one dimension and do not overlap.
struct value *build_slices_gradient(struct graph *graph, const struct view_gradient *slices);
