// Ops that order elements.
#include "graph/ops/family.h"
#include "graph/ops/reduce.h"
#include "graph/ordering.h"

// The builders work on rows, so the dimension changes places with the last one, before and after.
static struct value *swapped(struct graph *graph, struct value *value, int dim) {
    int rank = value->type.shape.rank;
    return rank ? build_transpose(graph, value, dim, rank - 1) : value;
}

static struct value *as_rows(struct graph *graph, struct value *value, int dim) {
    return value->type.shape.rank ? swapped(graph, value, dim) : build_reshape(graph, value, &SHAPE(1));
}

static struct value *flattened(struct graph *graph, struct value *value) {
    return build_reshape(graph, value, &SHAPE(elements_of(value)));
}

// `dim` is parameter number `variant` of these ops.
static int dim_of(struct graph *graph, const struct call *call) {
    return dim_within(graph, call->arguments[call->op->definition->variant].integer,
                      call->arguments[0].tensor->type.shape.rank);
}

// The last result is the positions, and any before it the values.
static void give(struct graph *graph, struct call *call, struct ordered ordered) {
    struct value *both[] = {ordered.values, ordered.positions};
    for (int i = 0; i < call->results.count; i++) {
        struct value *rows = both[COUNT_OF(both) - call->results.count + i];
        call->results.items[i] = call->arguments[0].tensor->type.shape.rank
                                     ? swapped(graph, rows, dim_of(graph, call))
                                     : build_reshape(graph, rows, &(struct shape){0});
    }
}

static void expand_sort(struct graph *graph, struct call *call) {
    struct value *rows = as_rows(graph, tensor_of(graph, call, 0), dim_of(graph, call));
    give(graph, call, build_sort(graph, rows, call->arguments[2].flag));
}

static void expand_topk(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0);
    int dim = dim_of(graph, call);
    int64_t k = call->arguments[1].integer, length = size_along(input, dim);
    REQUIRE(graph, k >= 0 && k <= length,
            "k is %" PRId64 ", expected at least 0 and at most %" PRId64 " for input %s", k, length,
            TYPE_TEXT(input));
    give(graph, call,
         build_first(graph, as_rows(graph, input, dim), input->type.shape.rank ? k : 1,
                     call->arguments[3].flag, call->arguments[4].flag));
}

// No two indices are the same, and a sum is the scatter that needs no order.
static void sort_gradient(struct graph *graph, const struct call *call, struct value *const *of_results,
                          struct value **of_arguments) {
    of_arguments[0] = build_unpicked(graph, build_widened(graph, of_results[0]), call->results.items[1],
                                     dim_of(graph, call), &call->arguments[0].tensor->type.shape);
}

// The largest of a row's lower half, and of its equals there the last. A row with NaN gives its first.
static struct ordered median_of_rows(struct graph *graph, struct value *rows) {
    int dim = MAX(rows->type.shape.rank - 1, 0);
    int64_t length = size_along(rows, dim);
    struct ordered half = build_first(graph, rows, (length + 1) / 2, false, false);
    struct value *values = half.values, *positions = half.positions, *end = build_integer(graph, length);
    struct value *middle = build_reduce(graph, REDUCTION_MAXIMUM, values, 1U << dim);
    struct value *place = build_reduce(
        graph, REDUCTION_MAXIMUM,
        FORMULA(graph, "where(values == middle, positions, 0)", values, middle, positions), 1U << dim);
    if (dtype_is_floating(rows->type.dtype)) {
        struct value *coordinate =
            build_cast(graph, build_coordinate(graph, &rows->type.shape, dim), DTYPE_INT32);
        struct value *nan = build_reduce(
            graph, REDUCTION_MINIMUM,
            FORMULA(graph, "where(isnan(rows), coordinate, end)", rows, coordinate, end), 1U << dim);
        place = FORMULA(graph, "where(nan < end, nan, place)", nan, end, place);
    }
    return (struct ordered){build_pick(graph, rows, place), place};
}

static void expand_median(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0);
    int dim = dim_of(graph, call);
    bool whole = !call->arguments[1].given || input->type.shape.rank == 0;
    REQUIRE(graph, (whole ? elements_of(input) : size_along(input, dim)) > 0,
            "input is %s, expected at least one element to choose from", TYPE_TEXT(input));
    struct ordered median =
        median_of_rows(graph, whole ? flattened(graph, input) : swapped(graph, input, dim));

    uint32_t dims = whole ? all_dims(input) : 1U << dim;
    struct shape kept = input->type.shape;
    for (int d = 0; d < kept.rank; d++)
        kept.sizes[d] = dims >> d & 1 ? 1 : kept.sizes[d];
    struct value *both[] = {median.values, median.positions};
    for (int i = 0; i < COUNT_OF(both); i++) {
        struct value *result = build_reshape(graph, whole ? both[i] : swapped(graph, both[i], dim), &kept);
        call->results.items[i] = call->arguments[2].flag ? result : build_squeeze(graph, result, dims);
        call->saved[i] = result;
    }
}

const struct op_definition sort_ops[] = {
    {"sort(Tensor input, int dim=-1, bool descending=False, bool stable=False) -> (values, indices)",
     "The elements in order along dim. It is always stable, and NaN is the largest value.", expand_sort,
     sort_gradient, .variant = 1},
    {"argsort(Tensor input, int dim=-1, bool descending=False, bool stable=False)",
     "The indices that sort gives.", expand_sort, .variant = 1},
    {"topk(Tensor input, int k, int dim=-1, bool largest=True, bool sorted=True) -> (values, indices)",
     "The k largest or smallest elements along dim. Of equal ones, the earlier come first.", expand_topk,
     sort_gradient, .variant = 2},
    {"median(Tensor input, int? dim=None, bool keepdim=False) -> (values, indices if dim)",
     "The middle element along dim, or of the flattened input: the lower of two, or the first NaN.",
     expand_median, chosen_element_gradient, .variant = 1},
    {0},
};
