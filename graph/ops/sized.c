// Ops that select or assemble elements, and whose results are sized by data.
#include "graph/ops/index.h"

#include "graph/ordering.h"
#include "protocol/limits.h"

static struct value *count_true(struct graph *graph, struct value *mask) {
    return build_reduce(graph, REDUCTION_SUM, build_cast(graph, mask, DTYPE_INT64), all_dims(mask));
}

static struct value *count_nonzero(struct graph *graph, const struct call *call) {
    return count_true(graph, build_cast(graph, call->arguments[0].tensor, DTYPE_BOOL));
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
    struct value *position = build_unsqueeze(graph, build_compact(graph, mask, call_count(call, 0)), 1);
    if (from->rank > 1) {
        struct value *above = FORMULA(graph, "quotient(position, stride)", position, stride);
        position = FORMULA(graph, "above - quotient(above, size) * size", above, size);
    }
    call->results.items[0] = build_expand(graph, position, &SHAPE(call_count(call, 0), from->rank));
}

// The mask of masked_select, in the shape that it and the input broadcast to.
static struct value *spread_mask(struct graph *graph, const struct call *call) {
    struct value *input = call->arguments[0].tensor, *mask = call->arguments[1].tensor;
    struct shape both;
    if (mask->type.dtype != DTYPE_BOOL || !shape_broadcast(&input->type.shape, &mask->type.shape, &both))
        return graph_fail(graph, STATUS_INVALID_ARGUMENT,
                          "mask is %s, expected bools that broadcast with input %s", TYPE_TEXT(mask),
                          TYPE_TEXT(input));
    both = shape_of_argument(graph, (struct integers){both.rank, both.sizes});
    return build_expand(graph, tensor_of(graph, call, 1), &both);
}

static struct value *count_masked(struct graph *graph, const struct call *call) {
    return count_true(graph, spread_mask(graph, call));
}

static void expand_masked_select(struct graph *graph, struct call *call) {
    struct value *mask = spread_mask(graph, call);
    struct value *input = build_expand(graph, tensor_of(graph, call, 0), &mask->type.shape);
    call->results.items[0] = build_lookup(graph, input, &SHAPE(call_count(call, 0)), &(struct strided){0},
                                          build_compact(graph, mask, call_count(call, 0)));
}

// `data` with its first dimensions, which are the index's, made into one.
static struct value *as_slices(struct graph *graph, struct value *data, const struct value *index) {
    const struct shape *from = &data->type.shape, *start = &index->type.shape;
    bool fits = start->rank <= from->rank && from->rank - start->rank < RANK_MAX;
    for (int d = 0; d < start->rank && fits; d++)
        fits = from->sizes[d] == start->sizes[d];
    if (!fits)
        return graph_fail(graph, STATUS_INVALID_ARGUMENT,
                          "data is %s, expected the shape of its index %s and up to %d more dimensions",
                          TYPE_TEXT(data), TYPE_TEXT(index), RANK_MAX - 1);
    struct shape shape = SHAPE(elements_of(index));
    for (int d = start->rank; d < from->rank; d++)
        shape.sizes[shape.rank++] = from->sizes[d];
    return build_reshape(graph, data, &shape);
}

static struct value *as_list(struct graph *graph, struct value *index) {
    return build_reshape(graph, index, &SHAPE(elements_of(index)));
}

// The indices of dynamic_stitch, and its data, each joined into one list.
struct stitches {
    struct value *index, *slices;
};

static void join_stitches(struct graph *graph, const struct call *call, struct stitches *joined) {
    struct values indices = call->arguments[0].tensors, data = call->arguments[1].tensors;
    *joined = (struct stitches){&graph->stand_in, &graph->stand_in};
    struct value **lists = graph_allocate(graph, 2 * sizeof(struct value *) * (size_t)MAX(indices.count, 1));
    REQUIRE(graph, indices.count > 0 && indices.count == data.count,
            "got %d indices and %d data, expected as many of each, and at least one", indices.count,
            data.count);
    struct value **slices = lists + indices.count;
    for (int i = 0; i < indices.count; i++) {
        lists[i] = as_list(graph, indices.items[i]);
        slices[i] = as_slices(graph, data.items[i], indices.items[i]);
        struct type like_first = slices[i]->type;
        like_first.shape.sizes[0] = size_along(slices[0], 0);
        REQUIRE(graph, lists[i]->type.dtype == DTYPE_INT64 || lists[i]->type.dtype == DTYPE_INT32,
                "index %d is %s, expected int64 or int32", i, TYPE_TEXT(indices.items[i]));
        REQUIRE(graph, type_equal(&like_first, &slices[0]->type),
                "data %d is %s, expected slices like those of the first, %s", i, TYPE_TEXT(data.items[i]),
                TYPE_TEXT(data.items[0]));
    }
    joined->index = build_cast(graph, build_concatenate(graph, lists, indices.count, 0), DTYPE_INT64);
    joined->slices = build_concatenate(graph, slices, indices.count, 0);
}

static struct value *count_stitched(struct graph *graph, const struct call *call) {
    struct stitches joined;
    join_stitches(graph, call, &joined);
    if (elements_of(joined.index) == 0)
        return build_zeros(graph, &(struct type){DTYPE_INT64});
    struct value *last = build_reduce(graph, REDUCTION_MAXIMUM, joined.index, 1);
    struct value *most = build_integer(graph, ELEMENTS_MAX);
    return FORMULA(graph, "minimum(maximum(last, 0), most) + 1", last, most);
}

static void expand_dynamic_stitch(struct graph *graph, struct call *call) {
    struct stitches joined;
    join_stitches(graph, call, &joined);
    struct type type = joined.slices->type;
    type.shape.sizes[0] = call_count(call, 0);
    struct value *zeros = build_zeros(graph, &type);
    struct selection selection;
    select_slices(graph, zeros, 0, joined.index, &selection);
    call->results.items[0] = build_updated(graph, SCATTER_ASSIGN, zeros, &selection, joined.slices);
}

// The partitions of dynamic_partition as a list, all in range.
static struct value *checked_partitions(struct graph *graph, const struct call *call) {
    int64_t count = call->arguments[2].integer;
    if (count < 1 || count > LIMIT_RESULTS)
        return graph_fail(graph, STATUS_INVALID_ARGUMENT, "num_partitions is %" PRId64 ", expected 1 to %d",
                          count, LIMIT_RESULTS);
    return build_checked_index(graph, as_list(graph, tensor_of(graph, call, 1)), 0, count);
}

// Neighbours are counted in separate tallies, so that they do not queue for a few.
static struct value *count_partitions(struct graph *graph, const struct call *call) {
    enum { TALLIES = 1 << 14 };
    struct value *partition = checked_partitions(graph, call);
    if (graph_failed(graph))
        return partition;
    int64_t count = call->arguments[2].integer;
    struct shape tallies = SHAPE(count, TALLIES / count);
    struct value *width = build_integer(graph, tallies.sizes[1]);
    struct value *at = build_coordinate(graph, &partition->type.shape, 0);
    struct selection selection = {
        partition->type.shape,
        .shifts = FORMULA(graph, "(partition - quotient(at, width)) * width + at", partition, at, width)};
    struct value *zeros = build_zeros(graph, &(struct type){DTYPE_INT64, tallies});
    return build_reduce(graph, REDUCTION_SUM,
                        build_updated(graph, SCATTER_ADD, zeros, &selection, build_integer(graph, 1)),
                        1U << 1);
}

static void expand_dynamic_partition(struct graph *graph, struct call *call) {
    struct value *slices = as_slices(graph, tensor_of(graph, call, 0), call->arguments[1].tensor);
    struct value *partition = checked_partitions(graph, call);
    if (!call_resize_results(graph, call, call->arguments[2].integer))
        return;
    struct value *order = build_sort_below(graph, partition, call->results.count).positions;
    int64_t start = 0;
    for (int i = 0; i < call->results.count; i++) {
        int64_t length = call_count(call, i);
        REQUIRE(graph, length <= elements_of(partition) - start,
                "its counts add up to more than the %" PRId64 " slices", elements_of(partition));
        call->results.items[i] =
            build_index_select(graph, slices, 0, build_slice(graph, order, 0, start, length, 1));
        start += length;
    }
}

const struct op_definition sized_ops[] = {
    {"nonzero(Tensor input)",
     "The coordinates of the non-zero elements, a row for each. It is sized by data.", expand_nonzero,
     .count = count_nonzero},
    {"masked_select(Tensor input, Tensor mask)",
     "The elements where the mask is true, in one dimension. It is sized by data.", expand_masked_select,
     .count = count_masked},
    {"dynamic_stitch(Tensor[] indices, Tensor[] data)",
     "The slices of each data at its indices, and zeros where there is none. Of duplicates the last wins. It "
     "is "
     "sized by data.",
     expand_dynamic_stitch, .count = count_stitched, .autocast = AUTOCAST_WIDEST},
    {"dynamic_partition(Tensor data, Tensor partitions, int num_partitions) -> (outputs[])",
     "For each partition, the slices of data that are marked with it, in order. It is sized by data.",
     expand_dynamic_partition, .count = count_partitions},
    {0},
};
