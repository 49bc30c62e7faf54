// Running sums, products and extremes.
#include "graph/ops/family.h"
#include "graph/ordering.h"

// Sums and products have the parameters (input, dim, dtype, exclusive, reverse).
enum { EXCLUSIVE = 3, REVERSE };

static int dim_of(struct graph *graph, const struct call *call) {
    return dim_within(graph, call->arguments[1].integer, call->arguments[0].tensor->type.shape.rank);
}

static struct value *flipped_if(struct graph *graph, bool flips, struct value *value, int dim) {
    int64_t length = size_along(value, dim);
    return flips && length > 1 ? build_slice(graph, value, dim, length - 1, length, -1) : value;
}

// Each element moved one step along dim, forwards or backwards, with `fill` in the place that is left.
static struct value *shifted(struct graph *graph, struct value *value, int dim, bool backwards,
                             int64_t fill) {
    struct value *filled = build_full(graph, &value->type, (struct number){DTYPE_INT64, {.integer = fill}});
    int64_t length = size_along(value, dim);
    if (length <= 1)
        return filled;
    struct strided places = strided_of(&value->type.shape);
    places.offset = backwards ? 0 : places.strides[dim];
    return build_place(graph, filled, build_slice(graph, value, dim, backwards, length - 1, 1), &places);
}

// With the op's own gradient rule, so that a rule which uses it can be differentiated again.
static struct value *accumulated(struct graph *graph, const char *op, struct value *value, int dim,
                                 bool reverse) {
    return INVOKE(graph, op, {true, .tensor = value}, {true, .integer = dim}, {0}, {true},
                  {true, .flag = reverse});
}

// What is scanned: the input as the result's dtype rounds it, and moved by a step if the scan is exclusive.
static struct value *terms_of(struct graph *graph, const struct call *call, enum dtype dtype) {
    struct value *terms = build_widened(graph, build_cast(graph, tensor_of(graph, call, 0), dtype));
    if (!call->arguments[EXCLUSIVE].flag)
        return terms;
    return shifted(graph, terms, dim_of(graph, call), call->arguments[REVERSE].flag,
                   call->op->definition->variant == REDUCTION_PRODUCT);
}

static void expand_running_total(struct graph *graph, struct call *call) {
    enum dtype given = tensor_of(graph, call, 0)->type.dtype;
    enum dtype dtype = dtype_or(&call->arguments[2], dtype_is_floating(given) ? given : DTYPE_INT64);
    int dim = dim_of(graph, call);
    REQUIRE(graph, dtype != DTYPE_BOOL, "dtype is bool, expected a numeric one");
    bool reverse = call->arguments[REVERSE].flag;
    struct value *terms = flipped_if(graph, reverse, terms_of(graph, call, dtype), dim);
    struct value *totals =
        build_scan(graph, (enum reduction)call->op->definition->variant, terms, dim).values;
    call->results.items[0] = build_cast(graph, flipped_if(graph, reverse, totals, dim), dtype);
}

// Dividing by a factor takes it out of the later products. That fails for the first zero, whose products are
// made again without it; a later zero has no effect.
static struct value *gradient_of_factors(struct graph *graph, const struct call *call, struct value *g) {
    int dim = dim_of(graph, call);
    bool reverse = call->arguments[REVERSE].flag;
    struct value *y = call->results.items[0], *x = terms_of(graph, call, y->type.dtype);
    y = y->type.dtype == x->type.dtype ? y : accumulated(graph, "cumprod", x, dim, reverse);

    struct value *zero = FORMULA(graph, "x == 0", x);
    struct value *zeros = accumulated(graph, "cumsum", build_cast(graph, zero, DTYPE_FLOAT32), dim, reverse);
    struct value *first = FORMULA(graph, "zero & zeros == 1", zero, zeros);
    struct value *others =
        accumulated(graph, "cumprod", FORMULA(graph, "where(first, 1, x)", first, x), dim, reverse);
    struct value *with = accumulated(graph, "cumsum", FORMULA(graph, "g * y", g, y), dim, !reverse);
    struct value *without =
        accumulated(graph, "cumsum", FORMULA(graph, "g * others", g, others), dim, !reverse);
    return FORMULA(graph, "where(first, without, where(zero, 0, with / where(zero, 1, x)))", first, without,
                   zero, with, x);
}

static void running_total_gradient(struct graph *graph, const struct call *call,
                                   struct value *const *of_results, struct value **of_arguments) {
    int dim = dim_of(graph, call);
    bool reverse = call->arguments[REVERSE].flag;
    struct value *g = build_widened(graph, of_results[0]);
    g = call->op->definition->variant == REDUCTION_SUM ? accumulated(graph, "cumsum", g, dim, !reverse)
                                                       : gradient_of_factors(graph, call, g);
    of_arguments[0] = call->arguments[EXCLUSIVE].flag ? shifted(graph, g, dim, !reverse, 0) : g;
}

static void expand_running_extreme(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0);
    struct ordered extremes =
        build_scan(graph, (enum reduction)call->op->definition->variant, input, dim_of(graph, call));
    call->results.items[0] = build_cast(graph, extremes.values, input->type.dtype);
    call->results.items[1] = extremes.positions;
}

static void running_extreme_gradient(struct graph *graph, const struct call *call,
                                     struct value *const *of_results, struct value **of_arguments) {
    of_arguments[0] = build_unpicked(graph, build_widened(graph, of_results[0]), call->results.items[1],
                                     dim_of(graph, call), &call->arguments[0].tensor->type.shape);
}

const struct op_definition scan_ops[] = {
    {"cumsum(Tensor input, int dim, dtype? dtype=None, bool exclusive=False, bool reverse=False)",
     "The running sums along dim. Exclusive ones leave out the element itself, and reverse ones run from the "
     "end.",
     expand_running_total, running_total_gradient, .variant = REDUCTION_SUM, .autocast = AUTOCAST_FLOAT32},
    {"cumprod(Tensor input, int dim, dtype? dtype=None, bool exclusive=False, bool reverse=False)",
     "The running products along dim, with the options of cumsum.", expand_running_total,
     running_total_gradient, .variant = REDUCTION_PRODUCT, .autocast = AUTOCAST_FLOAT32},
    {"cummax(Tensor input, int dim) -> (values, indices)",
     "The largest element so far along dim, and its highest index; NaN wins.", expand_running_extreme,
     running_extreme_gradient, .variant = REDUCTION_MAXIMUM},
    {"cummin(Tensor input, int dim) -> (values, indices)",
     "The smallest element so far along dim, and its highest index; NaN wins.", expand_running_extreme,
     running_extreme_gradient, .variant = REDUCTION_MINIMUM},
    {0},
};
