// Reductions that are made of simpler ones: truth tests, spreads and norms.
#include "graph/ops/family.h"

#include <math.h>

// What all of them take. The parameters `dim` and `keepdim` are found by position.
struct reducing {
    struct value *input;
    uint32_t dims;
    int64_t count; // Of the elements in each result.
    bool keepdim;
};

static struct reducing reducing_of(struct graph *graph, const struct call *call, int dim, int keepdim) {
    struct value *input = tensor_of(graph, call, 0);
    struct reducing reducing = {input, dims_within(graph, &call->arguments[dim], input->type.shape.rank), 1,
                                call->arguments[keepdim].flag};
    for (int d = 0; d < input->type.shape.rank; d++)
        reducing.count *= reducing.dims >> d & 1 ? size_along(input, d) : 1;
    return reducing;
}

static struct value *finish(struct graph *graph, const struct reducing *reducing, struct value *value,
                            enum dtype dtype) {
    value = build_cast(graph, value, dtype);
    return reducing->keepdim ? value : build_squeeze(graph, value, reducing->dims);
}

// The largest of elements that are not negative, which for none of them is their sum.
static struct value *build_largest(struct graph *graph, const struct reducing *reducing,
                                   struct value *value) {
    return build_reduce(graph, reducing->count ? REDUCTION_MAXIMUM : REDUCTION_SUM, value, reducing->dims);
}

enum { ANY, ALL };

static void expand_truth(struct graph *graph, struct call *call) {
    struct reducing reducing = reducing_of(graph, call, 1, 2);
    bool all = call->op->definition->variant == ALL;
    struct value *x = build_cast(graph, reducing.input, DTYPE_BOOL);
    struct value *found = build_largest(graph, &reducing, all ? FORMULA(graph, "!x", x) : x);
    call->results.items[0] = finish(graph, &reducing, all ? FORMULA(graph, "found == 0", found) : found,
                                    reducing.input->type.dtype == DTYPE_UINT8 ? DTYPE_UINT8 : DTYPE_BOOL);
}

enum { VARIANCE, DEVIATION };

static struct value *build_degrees_of_freedom(struct graph *graph, const struct call *call,
                                              const struct reducing *reducing) {
    return build_real(graph, fmax((double)reducing->count - number_real(call->arguments[2].scalar), 0));
}

// What the elements are measured from, so that a large mean cancels nothing. Narrower floats are summed in
// float64, which has digits enough for that to be the first of them, and so they need only one pass.
static struct value *build_pivot(struct graph *graph, const struct reducing *reducing, struct value *count) {
    struct value *pivot = build_detached(graph, reducing->input);
    if (pivot->type.dtype == DTYPE_FLOAT64 || reducing->count == 0)
        return build_pointwise(graph, POINTWISE_divide,
                               build_reduce(graph, REDUCTION_SUM, pivot, reducing->dims), count, NULL);
    for (int d = 0; d < pivot->type.shape.rank; d++)
        pivot = reducing->dims >> d & 1 ? build_slice(graph, pivot, d, 0, 1, 1) : pivot;
    return pivot;
}

static void expand_spread(struct graph *graph, struct call *call) {
    struct reducing reducing = reducing_of(graph, call, 1, 3);
    REQUIRE_FLOATING(graph, reducing.input, "input");
    enum dtype dtype = reducing.input->type.dtype;
    struct value *count = build_integer(graph, reducing.count),
                 *freedom = build_degrees_of_freedom(graph, call, &reducing);
    struct value *pivot = build_cast(graph, build_pivot(graph, &reducing, count), DTYPE_FLOAT64);
    struct value *x = build_cast(graph, reducing.input, DTYPE_FLOAT64),
                 *d = FORMULA(graph, "x - pivot", x, pivot);
    struct value *sum = build_reduce(graph, REDUCTION_SUM, d, reducing.dims);
    struct value *squares = build_reduce(graph, REDUCTION_SUM, FORMULA(graph, "d * d", d), reducing.dims);
    struct value *spread =
        FORMULA(graph, "maximum(squares - sum * sum / count, 0) / freedom", squares, sum, count, freedom);
    if (call->op->definition->variant == DEVIATION)
        spread = FORMULA(graph, "sqrt(spread)", spread);
    call->saved[0] =
        build_cast(graph, FORMULA(graph, "pivot + sum / count", pivot, sum, count), dtype_widened(dtype));
    call->saved[1] = build_cast(graph, spread, dtype_widened(dtype));
    call->results.items[0] = finish(graph, &reducing, spread, dtype);
}

static void spread_gradient(struct graph *graph, const struct call *call, struct value *const *of_results,
                            struct value **of_arguments) {
    struct reducing reducing = reducing_of(graph, call, 1, 3);
    struct value *x = build_widened(graph, reducing.input), *mean = call->saved[0], *y = call->saved[1];
    struct value *g = build_widened(graph, build_reshape(graph, of_results[0], &y->type.shape));
    struct value *freedom = build_degrees_of_freedom(graph, call, &reducing);
    g = call->op->definition->variant == DEVIATION ? FORMULA(graph, "where(y == 0, 0, g / y)", g, y)
                                                   : FORMULA(graph, "2 * g", g);
    of_arguments[0] = FORMULA(graph, "g / freedom * (x - mean)", g, freedom, x, mean);
}

static void expand_logsumexp(struct graph *graph, struct call *call) {
    struct reducing reducing = reducing_of(graph, call, 1, 2);
    enum dtype dtype =
        dtype_is_floating(reducing.input->type.dtype) ? reducing.input->type.dtype : DTYPE_FLOAT32;
    struct value *x = build_cast(graph, reducing.input, dtype_widened(dtype));
    struct value *top = build_largest(graph, &reducing, build_detached(graph, x));
    top = FORMULA(graph, "where(isfinite(top), top, 0)", top);
    struct value *sum =
        build_reduce(graph, REDUCTION_SUM, FORMULA(graph, "exp(x - top)", x, top), reducing.dims);
    call->saved[0] = FORMULA(graph, "log(sum) + top", sum, top);
    call->results.items[0] = finish(graph, &reducing, call->saved[0], dtype);
}

static void logsumexp_gradient(struct graph *graph, const struct call *call, struct value *const *of_results,
                               struct value **of_arguments) {
    struct value *x = build_widened(graph, call->arguments[0].tensor), *y = call->saved[0];
    struct value *g = build_widened(graph, build_reshape(graph, of_results[0], &y->type.shape));
    of_arguments[0] = FORMULA(graph, "g * exp(x - y)", g, x, y);
}

// Zeros stay out of the powers and roots, so that the gradient there is 0 and not NaN.
static struct value *build_power_norm(struct graph *graph, struct value *x, double order, uint32_t dims) {
    struct value *p = build_real(graph, order), *root = build_real(graph, 1 / order);
    struct value *of_zero = build_real(graph, order > 0 ? 0 : INFINITY);
    struct value *terms =
        order == 2
            ? FORMULA(graph, "x * x", x)
            : FORMULA(graph, "where(x == 0, of_zero, power(where(x == 0, 1, abs(x)), p))", x, of_zero, p);
    struct value *sum = build_reduce(graph, REDUCTION_SUM, terms, dims),
                 *safe = FORMULA(graph, "where(sum == 0, 1, sum)", sum);
    struct value *norm =
        order == 2 ? FORMULA(graph, "sqrt(safe)", safe) : FORMULA(graph, "power(safe, root)", safe, root);
    return FORMULA(graph, "where(sum == 0, of_zero, norm)", sum, of_zero, norm);
}

static void expand_vector_norm(struct graph *graph, struct call *call) {
    struct reducing reducing = reducing_of(graph, call, 2, 3);
    double order = number_real(call->arguments[1].scalar);
    REQUIRE_FLOATING(graph, reducing.input, "x");
    enum dtype dtype = dtype_or(&call->arguments[4], reducing.input->type.dtype);
    REQUIRE(graph, dtype_promote(dtype, reducing.input->type.dtype) == dtype,
            "dtype is %s, expected one that holds all of %s", dtype_name(dtype), TYPE_TEXT(reducing.input));
    REQUIRE(graph, reducing.count > 0 || (order >= 0 && isfinite(order)),
            "x is %s, expected at least one element to reduce when ord is %g", TYPE_TEXT(reducing.input),
            order);

    struct value *x = build_cast(graph, reducing.input, dtype_widened(dtype)), *norm;
    if (isinf(order))
        norm = build_reduce(graph, order > 0 ? REDUCTION_MAXIMUM : REDUCTION_MINIMUM,
                            FORMULA(graph, "abs(x)", x), reducing.dims);
    else if (order == 0)
        norm = build_reduce(graph, REDUCTION_SUM, build_cast(graph, FORMULA(graph, "x != 0", x), DTYPE_INT64),
                            reducing.dims);
    else if (order == 1)
        norm = build_reduce(graph, REDUCTION_SUM, FORMULA(graph, "abs(x)", x), reducing.dims);
    else
        norm = build_power_norm(graph, x, order, reducing.dims);
    call->results.items[0] = finish(graph, &reducing, norm, dtype);
}

const struct op_definition statistics_ops[] = {
    {"any(Tensor input, int[]? dim=None, bool keepdim=False)", "Whether any element is non-zero.",
     expand_truth, .variant = ANY},
    {"all(Tensor input, int[]? dim=None, bool keepdim=False)", "Whether every element is non-zero.",
     expand_truth, .variant = ALL},
    {"var(Tensor input, int[]? dim=None, Scalar correction=1, bool keepdim=False)",
     "The variance: the squared deviations, divided by their number less the correction.", expand_spread,
     spread_gradient, .variant = VARIANCE},
    {"std(Tensor input, int[]? dim=None, Scalar correction=1, bool keepdim=False)",
     "The square root of the variance.", expand_spread, spread_gradient, .variant = DEVIATION},
    {"logsumexp(Tensor input, int[] dim, bool keepdim=False)", "log(sum(exp(input))), without overflow.",
     expand_logsumexp, logsumexp_gradient, .autocast = AUTOCAST_FLOAT32},
    {"vector_norm(Tensor x, Scalar ord=2, int[]? dim=None, bool keepdim=False, dtype? dtype=None)",
     "The norm of order ord, which may be 0, negative or infinite.", expand_vector_norm,
     .autocast = AUTOCAST_FLOAT32},
    {0},
};
