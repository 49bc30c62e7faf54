// Ops that pick elements by index, or find the indices of elements.
#include "graph/ops/family.h"

static void expand_gather(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0), *index = tensor_of(graph, call, 2);
    const struct shape *from = &input->type.shape, *shape = &index->type.shape;
    int dim = dim_within(graph, call->arguments[1].integer, from->rank);
    REQUIRE(graph, MAX(shape->rank, 1) == MAX(from->rank, 1),
            "index is %s, expected as many dimensions as input %s", TYPE_TEXT(index), TYPE_TEXT(input));
    for (int d = 0; d < MIN(shape->rank, from->rank); d++)
        REQUIRE(graph, d == dim || shape->sizes[d] <= from->sizes[d],
                "index %s is larger than input %s in dimension %d", TYPE_TEXT(index), TYPE_TEXT(input), d);

    struct strided others = strided_of(from);
    struct value *stride = build_integer(graph, others.strides[dim]);
    others.strides[dim] = 0;
    index = build_checked_index(graph, index, dim, size_along(input, dim));
    call->results.items[0] =
        build_lookup(graph, input, shape, &others, FORMULA(graph, "index * stride", index, stride));
}

static void expand_index_select(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0), *index = tensor_of(graph, call, 2);
    int dim = dim_within(graph, call->arguments[1].integer, input->type.shape.rank);
    REQUIRE(graph, index->type.shape.rank <= 1, "index is %s, expected one dimension", TYPE_TEXT(index));
    REQUIRE(graph, input->type.shape.rank > 0 || elements_of(index) == 1,
            "index is %s, expected one element for an input without dimensions", TYPE_TEXT(index));
    call->results.items[0] =
        build_index_select(graph, input, dim, build_checked_index(graph, index, dim, size_along(input, dim)));
}

static struct value *count_nonzero(struct graph *graph, const struct call *call) {
    struct value *mask = build_cast(graph, call->arguments[0].tensor, DTYPE_BOOL);
    return build_reshape(
        graph, build_reduce(graph, REDUCTION_SUM, build_cast(graph, mask, DTYPE_INT64), all_dims(mask)),
        &(struct shape){0});
}

static void expand_nonzero(struct graph *graph, struct call *call) {
    struct value *mask = build_cast(graph, call->arguments[0].tensor, DTYPE_BOOL);
    const struct shape *from = &mask->type.shape;
    struct shape row = SHAPE(from->rank);
    struct strided plain = strided_of(from);

    // Column d holds position / stride[d] % size[d].
    struct value *column = build_coordinate(graph, &row, 0), *stride = build_integer(graph, 1),
                 *size = stride;
    for (int d = 0; d < from->rank; d++) {
        struct value *here = build_integer(graph, d), *its_stride = build_integer(graph, plain.strides[d]);
        struct value *its_size = build_integer(graph, from->sizes[d]);
        stride =
            FORMULA(graph, "where(column == here, its_stride, stride)", column, here, its_stride, stride);
        size = FORMULA(graph, "where(column == here, its_size, size)", column, here, its_size, size);
    }
    struct value *position = build_unsqueeze(graph, build_compact(graph, mask, call->count), 1);
    if (from->rank > 1) {
        struct value *above = FORMULA(graph, "quotient(position, stride)", position, stride);
        position = FORMULA(graph, "above - quotient(above, size) * size", above, size);
    }
    call->results.items[0] = build_expand(graph, position, &SHAPE(call->count, from->rank));
}

const struct op_definition index_ops[] = {
    {"gather(Tensor input, int dim, Tensor index)", "The element that each index picks along dim.",
     expand_gather},
    {"index_select(Tensor input, int dim, Tensor index)",
     "The slices along dim that a list of indices picks.", expand_index_select},
    {"nonzero(Tensor input)",
     "The coordinates of the non-zero elements, a row for each. It is sized by data.", expand_nonzero,
     .count = count_nonzero},
    {0},
};
