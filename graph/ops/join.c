// Ops that join tensors along a dimension, or cut one into pieces.
#include "graph/ops/family.h"

// Room for `count` values; NULL once the graph has failed.
static struct value **new_parts(struct graph *graph, int count) {
    return graph_failed(graph) ? NULL : graph_allocate(graph, sizeof(struct value *) * (size_t)count);
}

static struct value *listed_tensor(struct graph *graph, struct values tensors, int i) {
    return build_cast(graph, tensors.items[i], promoted_dtype(&tensors.items[i], 1));
}

// As in PyTorch, a tensor of shape [0] goes with any shape.
static bool fits_anything(const struct value *value) {
    return shape_equal(&value->type.shape, &SHAPE(0));
}

static void expand_cat(struct graph *graph, struct call *call) {
    struct values tensors = call->arguments[0].tensors;
    REQUIRE(graph, tensors.count > 0, "tensors is empty, expected at least one");
    int leader = 0;
    while (leader < tensors.count - 1 && fits_anything(tensors.items[leader]))
        leader++;
    struct shape shape = tensors.items[leader]->type.shape;
    REQUIRE_RANK(graph, tensors.items[leader], "a tensor", 1);
    int dim = dim_within(graph, call->arguments[1].integer, shape.rank);

    struct value **parts = new_parts(graph, tensors.count);
    for (int i = 0; parts && i < tensors.count; i++) {
        parts[i] = listed_tensor(graph, tensors, i);
        shape.sizes[dim] = fits_anything(parts[i]) ? 0 : size_along(parts[i], dim);
        if (fits_anything(parts[i]))
            parts[i] = build_reshape(graph, parts[i], &shape);
        REQUIRE(graph, shape_equal(&parts[i]->type.shape, &shape),
                "tensor %d is %s, expected the sizes of %s in all but dimension %d", i, TYPE_TEXT(parts[i]),
                TYPE_TEXT(tensors.items[leader]), dim);
    }
    if (parts)
        call->results.items[0] = build_concatenate(graph, parts, tensors.count, dim);
}

static void expand_stack(struct graph *graph, struct call *call) {
    struct values tensors = call->arguments[0].tensors;
    REQUIRE(graph, tensors.count > 0, "tensors is empty, expected at least one");
    const struct shape *shape = &tensors.items[0]->type.shape;
    int dim = dim_within(graph, call->arguments[1].integer, shape->rank + 1);

    struct value **parts = new_parts(graph, tensors.count);
    for (int i = 0; parts && i < tensors.count; i++) {
        parts[i] = build_unsqueeze(graph, listed_tensor(graph, tensors, i), dim);
        REQUIRE(graph, shape_equal(&tensors.items[i]->type.shape, shape),
                "tensor %d is %s, expected shape %s", i, TYPE_TEXT(tensors.items[i]), shape_text(shape).text);
    }
    if (parts)
        call->results.items[0] = build_concatenate(graph, parts, tensors.count, dim);
}

// Every op that cuts has the input first and the dimension last.
static int cut_dimension(struct graph *graph, const struct call *call) {
    const struct value *input = call->arguments[0].tensor;
    if (input->type.shape.rank == 0)
        graph_fail(graph, STATUS_INVALID_ARGUMENT, "input is %s, expected 1 or more dimensions",
                   TYPE_TEXT(input));
    return dim_within(graph, call->arguments[call->op->parameter_count - 1].integer, input->type.shape.rank);
}

// Into `count` pieces of one length, but for a shorter last one.
static void cut_evenly(struct graph *graph, struct call *call, int dim, int64_t length, int64_t count) {
    struct value *input = call->arguments[0].tensor;
    if (!call_resize_results(graph, call, count))
        return;
    for (int i = 0; i < count; i++)
        call->results.items[i] =
            build_slice(graph, input, dim, i * length, MIN(length, size_along(input, dim) - i * length), 1);
}

static void cut_into_sections(struct graph *graph, struct call *call, int dim, struct integers lengths) {
    struct value *input = call->arguments[0].tensor;
    int64_t size = size_along(input, dim), start = 0;
    if (!call_resize_results(graph, call, lengths.count))
        return;
    for (int i = 0; i < lengths.count; start += lengths.items[i++]) {
        REQUIRE(graph, lengths.items[i] >= 0 && lengths.items[i] <= size - start,
                "section %d has size %" PRId64 ", expected 0 to %" PRId64, i, lengths.items[i], size - start);
        call->results.items[i] = build_slice(graph, input, dim, start, lengths.items[i], 1);
    }
    REQUIRE(graph, start == size, "the sections add up to %" PRId64 ", expected %" PRId64, start, size);
}

static void expand_split(struct graph *graph, struct call *call) {
    int dim = cut_dimension(graph, call);
    struct integers lengths = call->arguments[1].integers;
    if (lengths.count != 1) {
        cut_into_sections(graph, call, dim, lengths);
        return;
    }
    int64_t size = size_along(call->arguments[0].tensor, dim), length = lengths.items[0];
    REQUIRE(graph, length >= (size > 0), "the size of a piece is %" PRId64 ", expected at least %d", length,
            size > 0);
    cut_evenly(graph, call, dim, length, size ? (size - 1) / length + 1 : 1);
}

static void expand_chunk(struct graph *graph, struct call *call) {
    int dim = cut_dimension(graph, call);
    int64_t size = size_along(call->arguments[0].tensor, dim), chunks = call->arguments[1].integer;
    REQUIRE(graph, chunks > 0, "chunks is %" PRId64 ", expected at least 1", chunks);
    int64_t length = size ? (size - 1) / chunks + 1 : 0;
    cut_evenly(graph, call, dim, length, size ? divide_up(size, length) : chunks);
}

enum { KEEPS_DIMENSION, DROPS_DIMENSION };

static void expand_unbind(struct graph *graph, struct call *call) {
    int dim = cut_dimension(graph, call);
    cut_evenly(graph, call, dim, 1, size_along(call->arguments[0].tensor, dim));
    for (int i = 0; i < call->results.count && !graph_failed(graph); i++)
        call->results.items[i] = build_squeeze(graph, call->results.items[i], 1U << dim);
}

// One concatenation, where the slices' own rule would add up a padded tensor for each piece.
static void cut_gradient(struct graph *graph, const struct call *call, struct value *const *of_results,
                         struct value **of_arguments) {
    int dim = cut_dimension(graph, call);
    struct value **parts = new_parts(graph, call->results.count);
    if (!parts)
        return;
    for (int i = 0; i < call->results.count; i++) {
        parts[i] = of_results[i] ? of_results[i] : build_zeros(graph, &call->results.items[i]->type);
        if (call->op->definition->variant == DROPS_DIMENSION)
            parts[i] = build_unsqueeze(graph, parts[i], dim);
    }
    of_arguments[0] = build_concatenate(graph, parts, call->results.count, dim);
}

const struct op_definition join_ops[] = {
    {"cat(Tensor[] tensors, int dim=0)", "The tensors one after the other along dim.", expand_cat},
    {"stack(Tensor[] tensors, int dim=0)", "The tensors one after the other along a new dimension.",
     expand_stack},
    {"split(Tensor input, int[] split_size_or_sections, int dim=0) -> (pieces[])",
     "Pieces along dim: of one size, but for a shorter last one, or of the listed sizes.", expand_split,
     cut_gradient},
    {"chunk(Tensor input, int chunks, int dim=0) -> (pieces[])",
     "At most that many pieces along dim, of one size but for a shorter last one.", expand_chunk,
     cut_gradient},
    {"unbind(Tensor input, int dim=0) -> (slices[])", "Every slice along dim, without that dimension.",
     expand_unbind, cut_gradient, .variant = DROPS_DIMENSION},
    {0},
};
