// A strided convolution of few channels, such as a network's first, as an unstrided one of more.
//
// Matrix units take channels eight at a time, so three leave them mostly idle. Each block of stride by stride
// elements becomes one element with that many times the channels, in the image and in the weight alike. A
// kernel that is no multiple of the stride gains taps of zero.
#pragma once

#include "graph/plan/convolution.h"
#include "graph/primitives.h"

// Whether it is large enough, and has few enough channels, to repay a copy of the image.
bool gains_by_folding(const struct graph *graph, const struct convolution *convolution);

// Rewrites the convolution, its image and its weight, which have five dimensions. The response is the same.
void fold_strides(struct graph *graph, struct convolution *convolution, struct value **tensors);
