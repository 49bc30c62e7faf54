// Ops that draw a tensor from a distribution.
#include "graph/ops/family.h"

#include <float.h>
#include <math.h>

static struct type drawn_type(struct graph *graph, const struct call *call, int dtype_parameter) {
    struct type type = requested_type(graph, call, dtype_parameter, DTYPE_FLOAT32);
    if (!dtype_is_floating(type.dtype))
        graph_fail(graph, STATUS_INVALID_ARGUMENT, "dtype is %s, expected a floating one",
                   dtype_name(type.dtype));
    return type;
}

static void expand_rand(struct graph *graph, struct call *call) {
    struct type type = drawn_type(graph, call, 1);
    struct value *uniform =
        build_cast(graph, build_uniform(graph, &type.shape, dtype_widened(type.dtype)), type.dtype);
    // Rounding to a half type can reach 1.
    call->results.items[0] =
        dtype_size(type.dtype) == 2 ? FORMULA(graph, "where(uniform < 1, uniform, 0)", uniform) : uniform;
}

// One word has too few digits for a float64, which comes from the Box-Muller transform.
static struct value *build_normal(struct graph *graph, const struct shape *shape, enum dtype dtype) {
    if (dtype != DTYPE_FLOAT64)
        return build_pointwise(graph, POINTWISE_normal, build_random_bits(graph, shape), NULL, NULL);
    struct value *radius = build_uniform(graph, shape, dtype);
    struct value *angle = build_uniform(graph, shape, dtype);
    return FORMULA(graph, "sqrt(-2 * log(1 - radius)) * cos(6.283185307179586 * angle)", radius, angle);
}

static void expand_randn(struct graph *graph, struct call *call) {
    struct type type = drawn_type(graph, call, 1);
    call->results.items[0] = build_cast(graph, build_normal(graph, &type.shape, type.dtype), type.dtype);
}

// Uniform in [0, 2^32), as int64.
static struct value *build_random_word(struct graph *graph, const struct shape *shape) {
    struct value *bits = build_cast(graph, build_random_bits(graph, shape), DTYPE_INT64);
    return FORMULA(graph, "bitwise_and(bits, 4294967295)", bits);
}

// The range in which a dtype holds every integer.
static void exact_range(enum dtype dtype, int64_t *lowest, int64_t *highest) {
    static const int bits[DTYPE_COUNT] = {
        [DTYPE_BOOL] = 1,     [DTYPE_UINT8] = 8,   [DTYPE_INT8] = 7,     [DTYPE_INT16] = 15,
        [DTYPE_INT32] = 31,   [DTYPE_INT64] = 63,  [DTYPE_FLOAT16] = 11, [DTYPE_BFLOAT16] = 8,
        [DTYPE_FLOAT32] = 24, [DTYPE_FLOAT64] = 53};
    int64_t ones = INT64_MAX >> (63 - bits[dtype]);
    *lowest = dtype <= DTYPE_UINT8 ? 0 : -ones - 1;
    *highest = ones + dtype_is_floating(dtype);
}

static void expand_randint(struct graph *graph, struct call *call) {
    // Up to this count one word is enough: it makes no number likelier than another by more than 2^-16.
    enum { SMALL_COUNT = 1 << 16 };
    int64_t low = call->arguments[0].integer, high = call->arguments[1].integer, lowest, highest;
    struct shape shape = shape_of_argument(graph, call->arguments[2].integers);
    enum dtype dtype = dtype_or(&call->arguments[3], DTYPE_INT64);
    exact_range(dtype, &lowest, &highest);
    REQUIRE(graph, low < high, "low is %" PRId64 ", expected less than high, %" PRId64, low, high);
    REQUIRE(graph, low >= lowest && high - 1 <= highest,
            "got %" PRId64 " to %" PRId64 ", expected numbers from %" PRId64 " to %" PRId64 " for %s", low,
            high - 1, lowest, highest, dtype_name(dtype));

    uint64_t span = (uint64_t)high - (uint64_t)low;
    struct value *first = build_integer(graph, low), *count = build_integer(graph, (int64_t)span);
    struct value *word = build_random_word(graph, &shape);
    struct value *upper = span <= SMALL_COUNT ? NULL : build_random_word(graph, &shape);
    struct value *drawn = FORMULA(graph,
                                  upper ? "first + unsigned_rest(shift_left(upper, 32) + word, count)"
                                        : "first + high_bits(word * count, 32)",
                                  first, upper, word, count);
    call->results.items[0] = build_cast(graph, drawn, dtype);
}

static void expand_bernoulli(struct graph *graph, struct call *call) {
    struct value *p = tensor_of(graph, call, 0);
    REQUIRE_FLOATING(graph, p, "input");
    struct value *valid =
        build_check(graph, FORMULA(graph, "p >= 0 & p <= 1", p), NULL, STATUS_INVALID_ARGUMENT,
                    "input has an element that is no probability, expected 0 to 1");
    struct value *uniform = build_uniform(graph, &p->type.shape, dtype_widened(p->type.dtype)),
                 *wide = build_widened(graph, p);
    call->results.items[0] =
        build_cast(graph, FORMULA(graph, "valid & uniform < wide", valid, uniform, wide), p->type.dtype);
}

// The point below which the standard normal distribution has the mass p. It starts from Abramowitz and
// Stegun's 26.2.22, which is good to 0.003, and each of Halley's steps cubes the error.
static struct value *build_normal_quantile(struct graph *graph, struct value *p) {
    bool precise = p->type.dtype == DTYPE_FLOAT64;
    struct value *least = build_real(graph, precise ? DBL_MIN : FLT_MIN);
    struct value *tail = FORMULA(graph, "maximum(minimum(p, 1 - p), least)", p, least);
    struct value *t = FORMULA(graph, "sqrt(-2 * log(tail))", tail);
    struct value *z = FORMULA(graph, "(2.30753 + 0.27061 * t) / (1 + (0.99229 + 0.04481 * t) * t) - t", t);
    for (int step = 0; step <= precise; step++) {
        struct value *excess = FORMULA(
            graph, "(0.5 * erfc(z * -0.7071067811865476) - tail) * 2.5066282746310002 * exp(0.5 * z * z)", z,
            tail);
        z = FORMULA(graph, "z - excess / (1 + 0.5 * z * excess)", z, excess);
    }
    return FORMULA(graph, "where(p < 0.5, z, -z)", p, z);
}

static void expand_trunc_normal(struct graph *graph, struct call *call) {
    struct type type = drawn_type(graph, call, 5);
    double mean = call->arguments[1].real, std = call->arguments[2].real;
    double a = call->arguments[3].real, b = call->arguments[4].real;
    REQUIRE(graph, isfinite(mean) && isfinite(std) && std > 0,
            "mean is %g and std is %g, expected finite numbers and a positive std", mean, std);
    REQUIRE(graph, a <= b, "a is %g, expected at most b, %g", a, b);

    // Masses near 0 are finer than those near 1, so an interval that leans above the mean is mirrored.
    double signed_std = a - mean > mean - b ? -std : std;
    double mass_a = erfc((mean - a) / signed_std * M_SQRT1_2) / 2,
           mass_b = erfc((mean - b) / signed_std * M_SQRT1_2) / 2;
    bool remote = fmax(mass_a, mass_b) < FLT_MIN / FLT_EPSILON;
    struct value *uniform =
        build_uniform(graph, &type.shape, remote ? DTYPE_FLOAT64 : dtype_widened(type.dtype));

    // Neither end is drawn, as a mass of 0 or 1 would stand for an infinity.
    struct value *first = build_real(graph, fmin(mass_a, mass_b)),
                 *width = build_real(graph, fabs(mass_b - mass_a));
    double margin = uniform->type.dtype == DTYPE_FLOAT64 ? DBL_EPSILON : FLT_EPSILON;
    uniform = build_pointwise(graph, POINTWISE_clamped, uniform, build_real(graph, margin),
                              build_real(graph, 1 - margin));
    struct value *z =
        build_normal_quantile(graph, FORMULA(graph, "first + width * uniform", first, width, uniform));
    struct value *centre = build_real(graph, mean), *scale = build_real(graph, signed_std);
    struct value *low = build_real(graph, a), *high = build_real(graph, b);
    call->results.items[0] = build_cast(
        graph, FORMULA(graph, "clamped(centre + scale * z, low, high)", centre, scale, z, low, high),
        type.dtype);
}

const struct op_definition random_ops[] = {
    {"rand(int[] size, dtype? dtype=None)", "Random numbers, uniform in [0, 1).", expand_rand,
     .random = true},
    {"rand_like(Tensor input, dtype? dtype=None)", "As rand, in the shape and dtype of input.", expand_rand,
     .random = true},
    {"randn(int[] size, dtype? dtype=None)", "Random numbers from the standard normal distribution.",
     expand_randn, .random = true},
    {"randn_like(Tensor input, dtype? dtype=None)", "As randn, in the shape and dtype of input.",
     expand_randn, .random = true},
    {"randint(int low, int high, int[] size, dtype? dtype=None)", "Random integers, uniform in [low, high).",
     expand_randint, .random = true},
    {"bernoulli(Tensor input)", "1 with each element's probability, else 0.", expand_bernoulli,
     .random = true},
    {"trunc_normal(int[] size, float mean=0.0, float std=1.0, float a=-2.0, float b=2.0, dtype? dtype=None)",
     "Random numbers from the part of a normal distribution that lies in [a, b].", expand_trunc_normal,
     .random = true},
    {0},
};
