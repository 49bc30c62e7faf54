// Ops that order elements, or compare them as sets.
#include "graph/ops/family.h"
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

// Along a dimension it all goes to the element that was reported. Otherwise its equals share it.
static void median_gradient(struct graph *graph, const struct call *call, struct value *const *of_results,
                            struct value **of_arguments) {
    struct value *x = call->arguments[0].tensor, *y = call->saved[0], *place = call->saved[1];
    struct value *g = build_widened(graph, build_reshape(graph, of_results[0], &y->type.shape));
    if (call->arguments[1].given) {
        struct value *coordinate = build_coordinate(graph, &x->type.shape, dim_of(graph, call));
        of_arguments[0] = FORMULA(graph, "where(coordinate == place, g, 0)", coordinate, place, g);
        return;
    }
    struct value *chosen = FORMULA(graph, "x == y | isnan(x)", x, y);
    struct value *ties = build_reduce(graph, REDUCTION_SUM, chosen, all_dims(x));
    of_arguments[0] = FORMULA(graph, "where(chosen, g / ties, 0)", chosen, g, ties);
}

static struct value *count_true(struct graph *graph, struct value *mask) {
    struct value *count = build_reduce(graph, REDUCTION_SUM, build_cast(graph, mask, DTYPE_INT64), 1);
    return build_reshape(graph, count, &(struct shape){0});
}

// Element i + by of a line, or its nearest end.
static struct value *neighbours(struct graph *graph, struct value *line, int64_t by) {
    struct value *i = build_coordinate(graph, &line->type.shape, 0), *step = build_integer(graph, by);
    struct value *last = build_integer(graph, elements_of(line) - 1);
    return build_pick(graph, line, FORMULA(graph, "minimum(maximum(i + step, 0), last)", i, step, last));
}

// Whether each element of a sorted line is the first of its value. Each NaN is.
static struct value *first_of_value(struct graph *graph, struct value *x) {
    struct value *i = build_coordinate(graph, &x->type.shape, 0), *before = neighbours(graph, x, -1);
    return FORMULA(graph, "i == 0 | x != before", i, x, before);
}

static struct ordered sorted_whole(struct graph *graph, const struct call *call) {
    return build_sort(graph, flattened(graph, tensor_of(graph, call, 0)), false);
}

static struct value *count_unique(struct graph *graph, const struct call *call) {
    return count_true(graph, first_of_value(graph, sorted_whole(graph, call).values));
}

static void expand_unique(struct graph *graph, struct call *call) {
    struct ordered sorted = sorted_whole(graph, call);
    struct value *first = first_of_value(graph, sorted.values),
                 *start = build_compact(graph, first, call_count(call, 0));
    call->results.items[0] = build_pick(graph, sorted.values, start);

    struct value *seen = build_scan(graph, REDUCTION_SUM, first, 0).values;
    struct value *inverse =
        build_unpicked(graph, FORMULA(graph, "seen - 1", seen), sorted.positions, 0, &seen->type.shape);
    call->results.items[1] =
        build_reshape(graph, build_cast(graph, inverse, DTYPE_INT64), &call->arguments[0].tensor->type.shape);

    struct value *next = neighbours(graph, start, 1), *end = build_integer(graph, elements_of(first));
    call->results.items[2] = FORMULA(graph, "where(next > start, next, end) - start", next, start, end);
}

// Whether each element of x is missing from y.
static struct value *missing(struct graph *graph, const struct call *call) {
    struct value *x = tensor_of(graph, call, 0), *y = tensor_of(graph, call, 1);
    if (x->type.shape.rank != 1 || y->type.shape.rank != 1 || x->type.dtype != y->type.dtype)
        return graph_fail(graph, STATUS_INVALID_ARGUMENT,
                          "x is %s and y is %s, expected two lists of one dtype", TYPE_TEXT(x), TYPE_TEXT(y));
    if (elements_of(y) == 0)
        return build_full(graph, &(struct type){DTYPE_BOOL, x->type.shape},
                          (struct number){DTYPE_BOOL, {.integer = 1}});
    y = build_sort(graph, y, false).values;
    struct value *nearest = build_pick(graph, y, build_search(graph, y, x));
    return FORMULA(graph, "x != nearest", x, nearest);
}

static struct value *count_missing(struct graph *graph, const struct call *call) {
    return count_true(graph, missing(graph, call));
}

static void expand_setdiff1d(struct graph *graph, struct call *call) {
    struct value *positions = build_compact(graph, missing(graph, call), call_count(call, 0));
    call->results.items[0] = build_pick(graph, tensor_of(graph, call, 0), positions);
    call->results.items[1] = positions;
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
    {"median(Tensor input, int? dim=None, bool keepdim=False) -> (values, indices)",
     "The middle element along dim, or of the flattened input: the lower of two, or the first NaN.",
     expand_median, median_gradient, .variant = 1},
    {"unique(Tensor input) -> (values, inverse, counts)",
     "The distinct elements, ascending; the index of each element among them; and how often each occurs. It "
     "is "
     "sized by data.",
     expand_unique, .count = count_unique},
    {"setdiff1d(Tensor x, Tensor y) -> (values, indices)",
     "The elements of the list x that are not in y, in their order and with repeats. It is sized by data.",
     expand_setdiff1d, .count = count_missing},
    {0},
};
