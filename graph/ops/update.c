// Ops that give a tensor with some of its elements replaced, or combined with others.
#include "graph/ops/index.h"

#include <math.h>

#define REQUIRE_DTYPE_OF(graph, input, source, name)                              \
    REQUIRE(graph, (source)->weak || (source)->type.dtype == (input)->type.dtype, \
            name " is %s, expected the dtype of input %s", TYPE_TEXT(source), TYPE_TEXT(input))

// The arguments that scatter, scatter_add and scatter_reduce start with.
struct scattering {
    struct value *input, *part;
    struct selection selection;
};

static void read_scattering(struct graph *graph, const struct call *call, struct scattering *read) {
    struct value *input = tensor_of(graph, call, 0), *index = tensor_of(graph, call, 2);
    struct value *src = call->arguments[3].tensor;
    const struct shape *shape = &index->type.shape;
    *read = (struct scattering){input, src};
    select_elements(graph, input, dim_within(graph, call->arguments[1].integer, input->type.shape.rank),
                    index, &read->selection);
    REQUIRE_DTYPE_OF(graph, input, src, "src");
    check_number_fits(graph, call, 3, input->type.dtype);
    if (src->weak)
        return;
    REQUIRE(graph, MAX(shape->rank, 1) == MAX(src->type.shape.rank, 1),
            "index is %s, expected as many dimensions as src %s", TYPE_TEXT(index), TYPE_TEXT(src));
    for (int d = 0; d < MAX(shape->rank, 1); d++)
        REQUIRE(graph, size_along(index, d) <= size_along(src, d),
                "index %s is larger than src %s in dimension %d", TYPE_TEXT(index), TYPE_TEXT(src), d);
    struct strided corner = strided_of(&src->type.shape);
    read->part = build_view(graph, src, shape, &corner);
}

static void expand_scatter(struct graph *graph, struct call *call) {
    enum scatter_mode mode = (enum scatter_mode)call->op->definition->variant;
    if (mode == SCATTER_ASSIGN && call->arguments[4].given)
        mode = choice_of(graph, call, 4, (const char *[]){"add", "multiply", NULL}) ? SCATTER_MULTIPLY
                                                                                    : SCATTER_ADD;
    struct scattering read;
    read_scattering(graph, call, &read);
    call->results.items[0] = build_updated(graph, mode, read.input, &read.selection, read.part);
}

// The type is a register's.
static struct value *build_neutral(struct graph *graph, enum scatter_mode mode, const struct type *type) {
    if (mode == SCATTER_ADD || mode == SCATTER_MULTIPLY)
        return build_full(graph, type, (struct number){DTYPE_INT64, {.integer = mode == SCATTER_MULTIPLY}});
    bool lowest = mode == SCATTER_MAXIMUM;
    if (dtype_is_floating(type->dtype))
        return build_full(graph, type,
                          (struct number){DTYPE_FLOAT64, {.real = lowest ? -INFINITY : INFINITY}});
    int64_t highest = type->dtype == DTYPE_INT64 ? INT64_MAX : INT32_MAX;
    return build_full(graph, type,
                      (struct number){DTYPE_INT64, {.integer = lowest ? -highest - 1 : highest}});
}

// An integer mean is rounded down.
static struct value *build_mean(struct graph *graph, struct value *sum, struct value *count,
                                enum dtype dtype) {
    if (dtype_is_floating(dtype))
        return FORMULA(graph, "sum / maximum(count, 1)", sum, count);
    sum = build_cast(graph, sum, dtype);
    struct value *rounded = FORMULA(graph, "quotient(sum, count)", sum, count);
    return FORMULA(graph, "where(rounded * count > sum, rounded - 1, rounded)", rounded, count, sum);
}

static void expand_scatter_reduce(struct graph *graph, struct call *call) {
    enum { MEAN = 2 };
    static const enum scatter_mode modes[] = {SCATTER_ADD, SCATTER_MULTIPLY, SCATTER_ADD, SCATTER_MAXIMUM,
                                              SCATTER_MINIMUM};
    int choice = choice_of(graph, call, 4, (const char *[]){"sum", "prod", "mean", "amax", "amin", NULL});
    bool include_self = call->arguments[5].flag;
    struct scattering read;
    read_scattering(graph, call, &read);
    enum dtype dtype = read.input->type.dtype;
    REQUIRE(graph, choice != MEAN || dtype != DTYPE_BOOL, "input is %s, expected numbers for a mean",
            TYPE_TEXT(read.input));

    struct value *input = build_widened(graph, read.input);
    struct value *base = include_self ? input : build_neutral(graph, modes[choice], &input->type);
    struct value *result =
        build_updated(graph, modes[choice], base, &read.selection, build_cast(graph, read.part, dtype));

    // Only a mean needs more than whether anything arrived, which is quicker to find in a crowd.
    struct type counts = {shape_elements(&read.selection.shape) >= INT32_MAX ? DTYPE_INT64 : DTYPE_INT32,
                          input->type.shape};
    struct value *count = build_full(graph, &counts, (struct number){DTYPE_INT64, {.integer = include_self}});
    count = build_updated(graph, choice == MEAN ? SCATTER_ADD : SCATTER_MAXIMUM, count, &read.selection,
                          build_integer(graph, 1));
    if (choice == MEAN)
        result = build_mean(graph, result, count, dtype);
    if (!include_self)
        result = FORMULA(graph, "where(count > 0, result, input)", count, result, input);
    call->results.items[0] = build_cast(graph, result, dtype);
}

static void expand_index_put(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0), *values = call->arguments[2].tensor;
    struct selection selection;
    select_advanced(graph, input, call->arguments[1].tensors, &call->arguments[4], &selection);
    REQUIRE_DTYPE_OF(graph, input, values, "values");
    check_number_fits(graph, call, 2, input->type.dtype);
    call->results.items[0] = build_updated(graph, call->arguments[3].flag ? SCATTER_ADD : SCATTER_ASSIGN,
                                           input, &selection, values);
}

static void expand_index_copy(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0), *source = tensor_of(graph, call, 3);
    int dim = dim_within(graph, call->arguments[1].integer, input->type.shape.rank);
    struct selection selection;
    select_listed(graph, input, dim, tensor_of(graph, call, 2), &selection);
    REQUIRE_DTYPE_OF(graph, input, source, "source");
    check_number_fits(graph, call, 3, input->type.dtype);
    bool single = elements_of(source) == 1 && shape_elements(&selection.shape) == 1;
    REQUIRE(graph, single || shape_equal(&source->type.shape, &selection.shape),
            "source is %s, expected shape %s", TYPE_TEXT(source), shape_text(&selection.shape).text);
    call->results.items[0] = build_updated(graph, SCATTER_ASSIGN, input, &selection,
                                           build_reshape(graph, source, &selection.shape));
}

static void expand_slice_scatter(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0), *src = tensor_of(graph, call, 1);
    const struct argument *given = call->arguments;
    struct value *slice =
        INVOKE(graph, "slice", {true, .tensor = input}, given[2], given[3], given[4], given[5]);
    REQUIRE(graph, shape_equal(&src->type.shape, &slice->type.shape),
            "src is %s, expected the slice's shape %s", TYPE_TEXT(src), shape_text(&slice->type.shape).text);
    struct strided where = slice == input ? strided_of(&input->type.shape) : *slice->strided;
    call->results.items[0] = build_place(graph, input, src, &where);
}

static void expand_invert_permutation(struct graph *graph, struct call *call) {
    struct value *x = tensor_of(graph, call, 0);
    REQUIRE(graph, x->type.shape.rank == 1, "x is %s, expected one dimension", TYPE_TEXT(x));
    struct selection selection;
    select_elements(graph, x, 0, x, &selection);
    struct value *position = build_coordinate(graph, &x->type.shape, 0);
    struct value *unset = build_full(graph, &x->type, (struct number){DTYPE_INT64, {.integer = -1}});
    struct value *inverse = build_updated(graph, SCATTER_MAXIMUM, unset, &selection, position);
    struct value *found = build_check(graph, FORMULA(graph, "inverse >= 0", inverse), position,
                                      STATUS_INVALID_ARGUMENT, "x lacks {}, expected a permutation");
    call->results.items[0] = FORMULA(graph, "where(found, inverse, 0)", found, inverse);
}

const struct op_definition update_ops[] = {
    {"scatter(Tensor input, int dim, Tensor index, Tensor src, str? reduce=None)",
     "The input with src, or a number, written where each index points along dim. Of duplicates the last "
     "wins, and alone gets the gradient. With reduce, add or multiply, all count, on a GPU in any "
     "order.",
     expand_scatter, .variant = SCATTER_ASSIGN, .autocast = AUTOCAST_WIDEST},
    {"scatter_add(Tensor input, int dim, Tensor index, Tensor src)",
     "The input with src added where each index points along dim. A GPU adds in any order.", expand_scatter,
     .variant = SCATTER_ADD, .autocast = AUTOCAST_WIDEST},
    {"scatter_reduce(Tensor input, int dim, Tensor index, Tensor src, str reduce, bool include_self=True)",
     "The sum, prod, mean, amax or amin of what the indices send to each element along "
     "dim. "
     "A GPU adds and multiplies in any order.",
     expand_scatter_reduce, .autocast = AUTOCAST_WIDEST},
    {"index_put(Tensor input, Tensor[] indices, Tensor values, bool accumulate=False, int[]? dims=None)",
     "The input with values written to, or added to, what the op index would pick. Of duplicates the last "
     "written wins; a GPU adds in any order.",
     expand_index_put, .autocast = AUTOCAST_WIDEST},
    {"index_copy(Tensor input, int dim, Tensor index, Tensor source)",
     "The input with the slices of source at a list of indices along dim. Of duplicates the last wins.",
     expand_index_copy, .autocast = AUTOCAST_WIDEST},
    {"slice_scatter(Tensor input, Tensor src, int dim=0, int? start=None, int? end=None, int step=1)",
     "The input with src in place of input[start:end:step] along dim.", expand_slice_scatter,
     .autocast = AUTOCAST_WIDEST},
    {"invert_permutation(Tensor x)", "The permutation y for which y[x[i]] is i.", expand_invert_permutation},
    {0},
};
