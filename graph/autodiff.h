// Reverse-mode differentiation. The backward pass is more values in the same graph, so it can be
// differentiated in turn.
#pragma once

#include "graph/op.h"

// Sets gradients[i] to the gradient of `output`, a float with one element, with respect to inputs[i].
// That is zeros where the output does not depend on the input; `reached`, unless NULL, tells which.
void build_gradients(struct graph *graph, struct value *output, struct values inputs,
                     struct value **gradients, bool *reached);

// In ops/pointwise.c: the gradient of one operand of a POINTWISE value, or NULL if it has none.
struct value *build_pointwise_gradient(struct graph *graph, struct value *value, int operand,
                                       struct value *gradient);
