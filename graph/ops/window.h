// Windows that slide over the last one to three dimensions of a tensor.
#pragma once

#include "graph/op.h"
#include "graph/plan/slide.h"

struct sliding {
    int rank;
    struct slide along[WINDOW_RANK_MAX];
};

// [leading..., size...] becomes [leading..., kernel..., windows...], with zeros for padding.
struct value *build_windows(struct graph *graph, struct value *input, const struct sliding *sliding);

// Its adjoint, where each element is the sum of the taps that are that element. Each is the other's gradient.
struct value *build_overlap_sum(struct graph *graph, struct value *windows, const struct sliding *sliding);

// One number for each of `rank` dimensions, from an int[] argument that has that many or one for all.
void read_per_dimension(struct graph *graph, const struct call *call, int parameter, int rank, int64_t least,
                        int64_t *numbers);

// From the call's parameters kernel_size, stride, padding and, if it has one, dilation. A stride of None is
// the kernel's size. With `ceil_mode`, a last window may reach past the padding.
struct sliding sliding_of_call(struct graph *graph, const struct call *call, int rank, const int64_t *sizes,
                               bool ceil_mode);

// Tables (taps.h) that list, for each element, the taps of all windows that are that element.
struct landings {
    struct value *window, *tap; // Both 0 in the entries that are not real.
    struct value *real;
};

struct landings build_landings(struct graph *graph, const struct slide *slide);

// A struct of int64s as the int[] argument of an op that only decompositions use; it lives in the graph.
struct argument argument_of_words(struct graph *graph, const void *words, size_t size);
