// Ops that make a tensor from nothing.
#include "graph/ops/family.h"

#include <math.h>

static void expand_full(struct graph *graph, struct call *call) {
    struct number fill = call->arguments[1].scalar;
    struct type type = {
        dtype_or(&call->arguments[2], dtype_is_floating(fill.dtype) ? DTYPE_FLOAT32 : fill.dtype),
        shape_of_argument(graph, call->arguments[0].integers)};
    call->results.items[0] = build_full(graph, &type, fill);
}

// From the parameters (size, dtype).
static struct type requested_type(struct graph *graph, const struct call *call) {
    return (struct type){dtype_or(&call->arguments[1], DTYPE_FLOAT32),
                         shape_of_argument(graph, call->arguments[0].integers)};
}

static void expand_filled(struct graph *graph, struct call *call) {
    struct type type = requested_type(graph, call);
    call->results.items[0] =
        build_full(graph, &type, (struct number){DTYPE_INT64, {.integer = call->op->definition->variant}});
}

static void expand_arange(struct graph *graph, struct call *call) {
    bool from_zero = !call->arguments[1].given;
    struct number first = from_zero ? (struct number){DTYPE_INT64} : call->arguments[0].scalar;
    struct number end = call->arguments[from_zero ? 0 : 1].scalar, stride = call->arguments[2].scalar;
    bool floating =
        dtype_is_floating(first.dtype) || dtype_is_floating(end.dtype) || dtype_is_floating(stride.dtype);
    REQUIRE(graph, number_real(stride) != 0, "step is 0, expected any other number");

    // An int64 is exact in a long double.
    long double steps = floating ? (number_real(end) - number_real(first)) / number_real(stride)
                                 : ((long double)end.scalar.integer - (long double)first.scalar.integer) /
                                       (long double)stride.scalar.integer;
    REQUIRE(graph, steps >= 0 && isfinite(steps), "%g is not reached from %g in steps of %g",
            number_real(end), number_real(first), number_real(stride));
    struct shape shape = SHAPE((int64_t)ceill(fminl(steps, 0x1p62L)));
    struct value *index =
        build_cast(graph, build_coordinate(graph, &shape, 0), floating ? DTYPE_FLOAT64 : DTYPE_INT64);
    struct value *start = build_number(graph, first), *step = build_number(graph, stride);
    call->results.items[0] =
        build_cast(graph, FORMULA(graph, "start + index * step", start, index, step),
                   dtype_or(&call->arguments[3], floating ? DTYPE_FLOAT32 : DTYPE_INT64));
}

static void expand_rand(struct graph *graph, struct call *call) {
    struct type type = requested_type(graph, call);
    REQUIRE(graph, dtype_is_floating(type.dtype), "dtype is %s, expected a floating one",
            dtype_name(type.dtype));
    struct value *uniform =
        build_cast(graph, build_uniform(graph, &type.shape, dtype_widened(type.dtype)), type.dtype);
    // Rounding to a half type can reach 1.
    call->results.items[0] =
        dtype_size(type.dtype) == 2 ? FORMULA(graph, "where(uniform < 1, uniform, 0)", uniform) : uniform;
}

// The Box-Muller transform.
static void expand_randn(struct graph *graph, struct call *call) {
    struct type type = requested_type(graph, call);
    REQUIRE(graph, dtype_is_floating(type.dtype), "dtype is %s, expected a floating one",
            dtype_name(type.dtype));
    struct value *radius = build_uniform(graph, &type.shape, dtype_widened(type.dtype));
    struct value *angle = build_uniform(graph, &type.shape, dtype_widened(type.dtype));
    call->results.items[0] = build_cast(
        graph, FORMULA(graph, "sqrt(-2 * log(1 - radius)) * cos(6.283185307179586 * angle)", radius, angle),
        type.dtype);
}

const struct op_definition create_ops[] = {
    {"full(int[] size, Scalar fill_value, dtype? dtype=None)", "A tensor filled with one number.",
     expand_full},
    {"zeros(int[] size, dtype? dtype=None)", "A tensor of zeros.", expand_filled, .variant = 0},
    {"ones(int[] size, dtype? dtype=None)", "A tensor of ones.", expand_filled, .variant = 1},
    {"arange(Scalar start, Scalar? end=None, Scalar step=1, dtype? dtype=None)",
     "The numbers from start up to but not including end; without end, from 0 to start.", expand_arange},
    {"rand(int[] size, dtype? dtype=None)", "Random numbers, uniform in [0, 1).", expand_rand,
     .random = true},
    {"randn(int[] size, dtype? dtype=None)", "Random numbers from the standard normal distribution.",
     expand_randn, .random = true},
    {0},
};
