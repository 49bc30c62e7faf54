// Random ops that draw indices.
#include "graph/ops/family.h"
#include "graph/ordering.h"

// Two of a hundred million keys of this many bits are equal about 18 times, and then keep their order.
enum { SHUFFLE_BITS = 48 };

// Uniform whole numbers below `bound`, which is at most 2^53.
static struct value *build_draws(struct graph *graph, const struct shape *shape, struct value *bound) {
    struct value *uniform = build_uniform(graph, shape, DTYPE_FLOAT64);
    struct value *draw = build_cast(graph, FORMULA(graph, "uniform * bound", uniform, bound), DTYPE_INT64);
    return FORMULA(graph, "minimum(draw, bound - 1)", draw, bound); // The product can round up.
}

// How many whole numbers from 0 on a dtype holds exactly, as far as a sort's length goes.
static int64_t exact_numbers(enum dtype dtype) {
    static const int bits[DTYPE_COUNT] = {
        [DTYPE_BOOL] = 1,     [DTYPE_UINT8] = 8,    [DTYPE_INT8] = 7,    [DTYPE_INT16] = 15,
        [DTYPE_FLOAT16] = 11, [DTYPE_BFLOAT16] = 8, [DTYPE_FLOAT32] = 24};
    return bits[dtype] ? ((int64_t)1 << bits[dtype]) + dtype_is_floating(dtype) : INT32_MAX;
}

static void expand_randperm(struct graph *graph, struct call *call) {
    int64_t n = call->arguments[0].integer, bound = (int64_t)1 << SHUFFLE_BITS;
    enum dtype dtype = dtype_or(&call->arguments[1], DTYPE_INT64);
    REQUIRE(graph, n >= 0 && n <= exact_numbers(dtype), "n is %" PRId64 ", expected 0 to %" PRId64 " for %s",
            n, exact_numbers(dtype), dtype_name(dtype));
    struct value *keys = build_draws(graph, &SHAPE(n), build_integer(graph, bound));
    call->results.items[0] = build_cast(graph, build_sort_below(graph, keys, bound).positions, dtype);
}

// The weights as float64. A row that fails a check is made valid.
static struct value *checked_weights(struct graph *graph, struct value *input, int64_t positives_needed) {
    uint32_t along = 1U << (input->type.shape.rank - 1);
    struct value *x = build_cast(graph, input, DTYPE_FLOAT64);
    struct value *valid = build_check(graph, FORMULA(graph, "x >= 0 & isfinite(x)", x), NULL,
                                      STATUS_INVALID_ARGUMENT, "a probability is negative, infinite or NaN");
    x = FORMULA(graph, "where(valid, x, 1)", valid, x);
    struct value *positives = build_reduce(graph, REDUCTION_SUM, FORMULA(graph, "x > 0", x), along);
    struct value *needed = build_integer(graph, positives_needed);
    struct value *enough = build_check(
        graph, FORMULA(graph, "positives >= needed", positives, needed), positives, STATUS_INVALID_ARGUMENT,
        "a row has {} positive probabilities, expected at least %" PRId64, positives_needed);
    return FORMULA(graph, "where(enough, x, 1)", enough, x);
}

// Running sums of integers are exact in any order, so a category without weight has no room between two.
static struct value *draw_with_replacement(struct graph *graph, struct value *weights,
                                           const struct shape *shape) {
    int dim = shape->rank - 1;
    struct value *largest = build_reduce(graph, REDUCTION_MAXIMUM, weights, 1U << dim);
    weights = FORMULA(graph, "weights / largest", weights, largest); // So that their sum is finite.
    struct value *sum = build_reduce(graph, REDUCTION_SUM, weights, 1U << dim),
                 *scale = build_real(graph, 0x1p52);
    struct value *shares =
        build_cast(graph, FORMULA(graph, "weights * (scale / sum)", weights, scale, sum), DTYPE_INT64);
    struct value *ends = build_scan(graph, REDUCTION_SUM, shares, dim).values;
    struct value *draws =
        build_draws(graph, shape, build_slice(graph, ends, dim, size_along(ends, dim) - 1, 1, 1));
    return build_search(graph, ends, FORMULA(graph, "draws + 1", draws));
}

// Each category arrives after an exponential time at its own rate, and the first to arrive are drawn. The
// logarithms of the times are within the range of float32 for any weights.
static struct value *draw_without_replacement(struct graph *graph, struct value *weights, int64_t count) {
    struct value *uniform = build_uniform(graph, &weights->type.shape, DTYPE_FLOAT64);
    struct value *least = build_real(graph, 0x1p-54);
    struct value *times =
        FORMULA(graph, "log(maximum(-log(1 - uniform), least)) - log(weights)", uniform, least, weights);
    return build_first(graph, build_cast(graph, times, DTYPE_FLOAT32), count, false, true).positions;
}

static void expand_multinomial(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0);
    struct shape shape = input->type.shape;
    int64_t count = call->arguments[1].integer;
    bool replacement = call->arguments[2].flag;
    REQUIRE_FLOATING(graph, input, "input");
    REQUIRE(graph, (shape.rank == 1 || shape.rank == 2) && shape.sizes[shape.rank - 1] > 0,
            "input is %s, expected one or two dimensions and at least one category", TYPE_TEXT(input));
    int64_t most = replacement ? ELEMENTS_MAX / MAX(shape.rank == 2 ? shape.sizes[0] : 1, 1)
                               : shape.sizes[shape.rank - 1];
    REQUIRE(graph, count > 0 && count <= most, "num_samples is %" PRId64 ", expected 1 to %" PRId64, count,
            most);

    shape.sizes[shape.rank - 1] = count;
    struct value *weights = checked_weights(graph, input, replacement ? 1 : count);
    call->results.items[0] = replacement || count == 1 ? draw_with_replacement(graph, weights, &shape)
                                                       : draw_without_replacement(graph, weights, count);
}

const struct op_definition sample_ops[] = {
    {"randperm(int n, dtype? dtype=None)", "The numbers from 0 to n - 1 in a random order.", expand_randperm,
     .random = true},
    {"multinomial(Tensor input, int num_samples, bool replacement=False)",
     "Indices drawn from each row in proportion to its elements. Without replacement, a row needs "
     "num_samples "
     "positive ones.",
     expand_multinomial, .random = true},
    {0},
};
