// What the reductions that choose one element share.
#pragma once

#include "graph/op.h"

// For an op of (input, dim) that has saved the element and its place, both with the input's rank. Along a
// dimension all of the gradient goes to the element that was reported. Without one, its equals share it.
void chosen_element_gradient(struct graph *graph, const struct call *call, struct value *const *of_results,
                             struct value **of_arguments);
