// The gradients of views.
#include "graph/view_gradient.h"

#include "base/sizes.h"
#include "graph/plan/loop.h"

#include <stdlib.h>
#include <string.h>

static bool is_fresh(const struct value *value) {
    return value->primitive == PRIMITIVE_PLACE && value->code == PLACE_FRESH;
}

// Where a part of the view's gradient belongs in the source's. False unless its rows stay contiguous there.
static bool find_place(const struct value *view, const struct value *place, struct strided *moved) {
    const struct shape *shape = &place->operands[1]->type.shape;
    struct access map;
    struct split unused;
    struct loop loop = loop_of_shape(shape, &map);
    map.offset = place->strided->offset;
    memcpy(map.strides, place->strided->strides, sizeof moved->strides);
    if (loop_compose(&loop, &map, &view->type.shape, view->strided, &map, &unused) != COMPOSED)
        return false;
    moved->offset = map.offset;
    memcpy(moved->strides, map.strides, sizeof moved->strides);
    return moved->strides[MAX(shape->rank, 1) - 1] == 1;
}

// When a permutation's gradient is an assembly, its parts can go straight to their places in the source's
// gradient. NULL if they cannot.
static struct value *build_reassembled(struct graph *graph, const struct value *view,
                                       struct value *gradient) {
    while (is_reshape(gradient))
        gradient = gradient->operands[0];
    if (!is_fresh(gradient) || is_reshape(view) || elements_of(view) != elements_of(view->operands[0]))
        return NULL;
    struct value *whole = assembly_begin(graph, &view->operands[0]->type).value;
    for (const struct value *place = gradient; is_fresh(place); place = place->operands[0]) {
        struct strided *moved = graph_allocate(graph, sizeof *moved);
        if (!moved || !find_place(view, place, moved))
            return NULL;
        whole = graph_add(graph, &(struct value){whole->type, PRIMITIVE_PLACE, .code = PLACE_FRESH,
                                                 .operands = {whole, place->operands[1]}, .strided = moved});
    }
    return whole;
}

struct value *build_view_gradient(struct graph *graph, const struct value *view, struct value *gradient) {
    const struct type *source = &view->operands[0]->type;
    if (view->operands[1])
        return build_scatter(graph, SCATTER_ADD, build_zeros(graph, source), gradient, view->strided,
                             view->operands[1]);
    uint32_t repeated = 0;
    for (int d = 0; d < MIN(view->type.shape.rank, RANK_MAX); d++)
        repeated |= (uint32_t)(view->type.shape.sizes[d] > 1 && view->strided->strides[d] == 0) << d;
    struct value *whole = repeated ? NULL : build_reassembled(graph, view, gradient);
    if (whole)
        return whole;
    if (repeated)
        gradient = build_reduce(graph, REDUCTION_SUM, gradient, repeated);
    struct value *zeros = build_zeros(graph, source);
    return elements_of(view) ? build_place(graph, zeros, gradient, view->strided) : zeros;
}

// A slice: [start, start + length) along `dim`, which is -1 if the view is no slice.
struct range {
    int dim;
    int64_t start, length;
    struct value *gradient;
};

static struct range range_of(const struct value *view) {
    const struct shape *part = &view->type.shape, *whole = &view->operands[0]->type.shape;
    struct strided plain = strided_of(whole);
    struct range range = {-1}, none = {-1};
    if (view->operands[1] || part->rank != whole->rank || elements_of(view) == 0)
        return none;
    for (int d = 0; d < part->rank; d++) {
        bool cut = part->sizes[d] != whole->sizes[d];
        if ((part->sizes[d] > 1 && view->strided->strides[d] != plain.strides[d]) || (cut && range.dim >= 0))
            return none;
        if (cut)
            range = (struct range){d, view->strided->offset / plain.strides[d], part->sizes[d]};
    }
    bool within = range.dim >= 0 && range.start * plain.strides[range.dim] == view->strided->offset &&
                  range.start + range.length <= whole->sizes[range.dim];
    return within ? range : none;
}

bool is_slice(const struct value *value) {
    return value->primitive == PRIMITIVE_VIEW && range_of(value).dim >= 0;
}

static int by_start(const void *a, const void *b) {
    int64_t first = ((const struct range *)a)->start, second = ((const struct range *)b)->start;
    return (first > second) - (first < second);
}

// The ranges are in order, and the gaps between them get zeros.
static struct value *build_joined(struct graph *graph, const struct type *type, const struct range *ranges,
                                  int count) {
    int dim = ranges[0].dim;
    struct assembly assembly = assembly_begin(graph, type);
    int64_t corner[RANK_MAX] = {0};
    for (int i = 0; i <= count; i++) {
        struct type gap = *type;
        gap.shape.sizes[dim] = (i < count ? ranges[i].start : type->shape.sizes[dim]) - corner[dim];
        assembly_add(graph, &assembly, build_zeros(graph, &gap), corner);
        if (i == count)
            break;
        corner[dim] = ranges[i].start;
        assembly_add(graph, &assembly, ranges[i].gradient, corner);
        corner[dim] += ranges[i].length;
    }
    return assembly_finish(graph, &assembly);
}

struct value *build_slices_gradient(struct graph *graph, const struct view_gradient *slices) {
    int count = 0;
    for (const struct view_gradient *slice = slices; slice; slice = slice->next)
        count++;
    struct range *ranges = count ? graph_allocate(graph, sizeof *ranges * (size_t)count) : NULL;
    if (!ranges)
        return NULL;
    struct range *range = ranges;
    for (const struct view_gradient *slice = slices; slice; slice = slice->next, range++) {
        *range = range_of(slice->view);
        range->gradient = slice->gradient;
    }
    qsort(ranges, (size_t)count, sizeof *ranges, by_start);
    for (int i = 1; i < count; i++)
        if (ranges[i].dim != ranges[0].dim || ranges[i].start < ranges[i - 1].start + ranges[i - 1].length)
            return NULL;
    return build_joined(graph, &slices->view->operands[0]->type, ranges, count);
}
