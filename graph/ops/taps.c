// Gathers and combines taps along one dimension.
#include "graph/ops/taps.h"

#include "graph/ops/family.h"

enum { TAP_DIMENSION = 2 };

struct lines lines_along(struct value *source, int dim) {
    int rank = source->type.shape.rank;
    return (struct lines){source, extent_of(source, 0, dim), 1, extent_of(source, dim + 1, rank),
                          .outer_stride = extent_of(source, dim, rank)};
}

struct value *build_tap_numbers(struct graph *graph, int64_t taps) {
    return build_coordinate(graph, &SHAPE(taps, 1, 1), 0);
}

struct value *build_place_numbers(struct graph *graph, int64_t places) {
    return build_coordinate(graph, &SHAPE(1, places, 1), 1);
}

struct value *build_table(struct graph *graph, struct value *value, enum dtype dtype) {
    return build_copy(graph, build_cast(graph, value, dtype));
}

int table_rounds(const struct value *table) {
    return size_along(table, 0) <= UNROLLED_TAPS_MAX ? (int)size_along(table, 0) : 1;
}

struct value *table_round(struct graph *graph, struct value *table, int round) {
    return table_rounds(table) > 1 ? build_slice(graph, table, 0, round, 1, 1) : table;
}

struct value *build_tapped(struct graph *graph, const struct lines *lines, struct value *offsets, int round) {
    offsets = table_round(graph, offsets, round);
    struct shape shape =
        SHAPE(lines->outer, lines->middle, size_along(offsets, 0), size_along(offsets, 1), lines->inner);
    struct strided strided = {.strides = {lines->outer_stride, lines->middle_stride, 0, 0, 1}};
    if (graph_failed(graph) || shape_check(&shape, &graph->error) != STATUS_OK)
        return &graph->stand_in;
    return build_widened(graph,
                         build_aligned_lookup(graph, lines->source, &shape, &strided, offsets, lines->inner));
}

struct value *build_folded(struct graph *graph, enum reduction reduction, struct value *total,
                           struct value *terms) {
    static const enum pointwise combine[] = {[REDUCTION_SUM] = POINTWISE_plus,
                                             [REDUCTION_MAXIMUM] = POINTWISE_maximum,
                                             [REDUCTION_MINIMUM] = POINTWISE_minimum};
    terms = build_reduce(graph, reduction, terms, 1U << TAP_DIMENSION);
    return total ? build_pointwise(graph, combine[reduction], total, terms, NULL) : terms;
}

struct value *build_tap_sum(struct graph *graph, const struct lines *lines, struct value *offsets,
                            struct value *mask, struct value *weights) {
    struct value *total = NULL;
    for (int round = 0; round < table_rounds(offsets); round++) {
        struct value *terms = build_tapped(graph, lines, offsets, round);
        if (weights)
            terms = build_pointwise(graph, POINTWISE_mul, terms, table_round(graph, weights, round), NULL);
        if (mask)
            terms = build_pointwise(graph, POINTWISE_where, table_round(graph, mask, round), terms,
                                    build_integer(graph, 0));
        total = build_folded(graph, REDUCTION_SUM, total, terms);
    }
    return total;
}
