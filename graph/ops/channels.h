// Images whose channels are their innermost dimension in memory, as a GPU's convolutions leave them.
//
// The planner keeps that order through pointwise ops, reductions and concatenations by itself. It cannot
// reorder a lookup, so an op that gathers along an image's sizes asks here, and works on the image as it
// lies.
#pragma once

#include "graph/primitives.h"

// A guess, from how it was computed, for a value with `rank` sizes after [N, C]. Only speed depends on it.
bool has_channels_last(const struct value *image, int rank);

// [N, C, size...] as [N, size..., C], and back.
struct value *build_channels_last(struct graph *graph, struct value *image);
struct value *build_channels_first(struct graph *graph, struct value *image);
