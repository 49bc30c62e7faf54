// Arithmetic whose PyTorch signature is more than a pointwise entry's operands.
#include "graph/ops/family.h"

#include <math.h>

enum { TRUNCATED, FLOORED };

static enum dtype promoted_pair(struct value *first, struct value *second) {
    return promoted_dtype((struct value *[]){first, second}, 2);
}

static void expand_add(struct graph *graph, struct call *call) {
    struct value *input = call->arguments[0].tensor, *other = call->arguments[1].tensor;
    struct number alpha = call->arguments[2].scalar;
    enum pointwise op = (enum pointwise)call->op->definition->variant;
    enum dtype dtype = promoted_pair(input, other);
    REQUIRE(graph,
            op == POINTWISE_plus || (input->type.dtype != DTYPE_BOOL && other->type.dtype != DTYPE_BOOL),
            "got bool, expected an integer or floating dtype");
    if (number_real(alpha) == 1) {
        call->results.items[0] = build_pointwise(graph, op, input, other, NULL);
        return;
    }
    REQUIRE(graph, dtype_is_floating(dtype) || !dtype_is_floating(alpha.dtype),
            "alpha is a float, expected an integer for %s", dtype_name(dtype));
    check_number_fits(graph, call, 2, dtype);
    other = build_cast(graph, other, dtype_widened(dtype));
    other = build_pointwise(graph, POINTWISE_mul, other, build_number(graph, alpha), NULL);
    input = build_cast(graph, input, dtype_widened(dtype));
    call->results.items[0] = build_cast(graph, build_pointwise(graph, op, input, other, NULL), dtype);
}

static void expand_add_n(struct graph *graph, struct call *call) {
    struct values inputs = call->arguments[0].tensors;
    REQUIRE(graph, inputs.count > 0, "inputs is empty, expected at least one tensor");
    struct value *first = inputs.items[0], *total = build_widened(graph, first);
    for (int i = 1; i < inputs.count; i++) {
        REQUIRE(graph, type_equal(&inputs.items[i]->type, &first->type),
                "input %d is %s, expected %s like input 0", i, TYPE_TEXT(inputs.items[i]), TYPE_TEXT(first));
        total = build_pointwise(graph, POINTWISE_plus, total, inputs.items[i], NULL);
    }
    call->results.items[0] = build_cast(graph, total, promoted_dtype(&first, 1));
}

static void expand_squared_difference(struct graph *graph, struct call *call) {
    struct value *input = call->arguments[0].tensor, *other = call->arguments[1].tensor;
    struct value *difference = FORMULA(graph, "input - other", input, other);
    call->results.items[0] = FORMULA(graph, "difference * difference", difference);
}

// The operands of a division that rounds, in the widened form of their common dtype.
struct division {
    struct value *a, *b;
    enum dtype dtype;
};

static struct division prepare_division(struct graph *graph, struct value *a, struct value *b) {
    enum dtype dtype = promoted_pair(a, b);
    if (dtype == DTYPE_BOOL)
        graph_fail(graph, STATUS_INVALID_ARGUMENT, "got bool, expected an integer or floating dtype");
    if (dtype_is_floating(dtype))
        return (struct division){build_cast(graph, a, dtype_widened(dtype)),
                                 build_cast(graph, b, dtype_widened(dtype)), dtype};
    a = build_widened(graph, build_cast(graph, a, dtype));
    b = build_widened(graph, build_cast(graph, b, dtype));
    if (elements_of(a) > 0) {
        struct value *valid =
            build_check(graph, FORMULA(graph, "b != 0", b), NULL, STATUS_INVALID_ARGUMENT,
                        "the %s divisor is 0, expected any other number", dtype_name(dtype));
        b = FORMULA(graph, "where(valid, b, 1)", valid, b);
    }
    return (struct division){a, b, dtype};
}

// Whether rounding down gives one less than truncating, which left this rest.
static struct value *build_overshoots(struct graph *graph, struct value *rest, struct value *b) {
    return FORMULA(graph, "rest != 0 & (rest < 0) != (b < 0)", rest, b);
}

// A float's floored quotient comes from the exact rest, since a / b can round up to a whole number.
static struct value *build_rounded_quotient(struct graph *graph, const struct call *call, int rounding) {
    struct division division = prepare_division(graph, call->arguments[0].tensor, call->arguments[1].tensor);
    struct value *a = division.a, *b = division.b, *whole;
    bool floating = dtype_is_floating(division.dtype);
    if (rounding == TRUNCATED) {
        whole = FORMULA(graph, floating ? "trunc(a / b)" : "quotient(a, b)", a, b);
    } else if (floating) {
        struct value *rest = FORMULA(graph, "rest(a, b)", a, b),
                     *overshoots = build_overshoots(graph, rest, b);
        whole = FORMULA(graph, "nearest((a - rest) / b - overshoots)", a, b, rest, overshoots);
        whole = FORMULA(graph, "where(b == 0 | whole == 0, trunc(a / b), whole)", a, b, whole);
    } else {
        whole = FORMULA(graph, "quotient(a, b)", a, b);
        struct value *overshoots = build_overshoots(graph, FORMULA(graph, "a - whole * b", a, b, whole), b);
        whole = FORMULA(graph, "whole - overshoots", whole, overshoots);
    }
    return build_cast(graph, whole, division.dtype);
}

static void expand_div(struct graph *graph, struct call *call) {
    static const char *const roundings[] = {[TRUNCATED] = "trunc", [FLOORED] = "floor", NULL};
    call->results.items[0] = call->arguments[2].given
                                 ? build_rounded_quotient(graph, call, choice_of(graph, call, 2, roundings))
                                 : build_pointwise(graph, POINTWISE_divide, call->arguments[0].tensor,
                                                   call->arguments[1].tensor, NULL);
}

static void expand_floor_divide(struct graph *graph, struct call *call) {
    call->results.items[0] = build_rounded_quotient(graph, call, FLOORED);
}

// Unlike other arithmetic, and as in PyTorch, this rounds a bare number to a half type first.
static void expand_rest(struct graph *graph, struct call *call) {
    struct value *input = call->arguments[0].tensor, *other = call->arguments[1].tensor;
    enum dtype dtype = promoted_pair(input, other);
    struct division division =
        prepare_division(graph, build_cast(graph, input, dtype), build_cast(graph, other, dtype));
    struct value *b = division.b, *rest = build_pointwise(graph, POINTWISE_rest, division.a, b, NULL);
    if (call->op->definition->variant == FLOORED) {
        struct value *overshoots = build_overshoots(graph, rest, b);
        rest = FORMULA(graph, "where(overshoots, rest + b, rest)", overshoots, rest, b);
    }
    call->results.items[0] = build_cast(graph, rest, dtype);
}

// The usual exponents have formulas that are many times faster than the general one.
static struct value *build_real_power(struct graph *graph, struct value *base, struct value *exponent) {
    static const struct {
        double exponent;
        const char *formula;
    } shortcuts[] = {
        {2, "x * x"}, {3, "x * x * x"}, {0.5, "sqrt(x)"}, {-0.5, "rsqrt(x)"}, {-1, "reciprocal(x)"}};
    enum dtype dtype = promoted_pair(base, exponent);
    for (int i = 0; i < COUNT_OF(shortcuts) && exponent->weak; i++)
        if (number_real((struct number){exponent->type.dtype, exponent->constant}) == shortcuts[i].exponent) {
            struct value *x = build_cast(graph, base, dtype_widened(dtype));
            return build_cast(graph, FORMULA(graph, shortcuts[i].formula, x), dtype);
        }
    return build_pointwise(graph, POINTWISE_power, base, exponent, NULL);
}

static void expand_pow(struct graph *graph, struct call *call) {
    struct value *base = call->arguments[0].tensor, *exponent = call->arguments[1].tensor;
    enum dtype dtype = promoted_pair(base, exponent);
    if (dtype_is_floating(dtype)) {
        call->results.items[0] = build_real_power(graph, base, exponent);
        return;
    }
    REQUIRE(graph, !exponent->weak || exponent->constant.integer >= 0,
            "exponent is %" PRId64 ", expected at least 0 for %s", exponent->constant.integer,
            dtype_name(dtype));
    check_number_fits(graph, call, 1, dtype);
    call->results.items[0] = build_pointwise(graph, POINTWISE_whole_power, base, exponent, NULL);
}

static void expand_square(struct graph *graph, struct call *call) {
    struct value *x = tensor_of(graph, call, 0);
    x = x->type.dtype == DTYPE_BOOL ? build_cast(graph, x, DTYPE_INT64) : x;
    call->results.items[0] = FORMULA(graph, "x * x", x);
}

static void expand_clamp(struct graph *graph, struct call *call) {
    struct value *x = call->arguments[0].tensor, *low = call->arguments[1].tensor,
                 *high = call->arguments[2].tensor;
    REQUIRE(graph, low || high, "min and max are both None, expected at least one");
    enum dtype dtype = promoted_dtype((struct value *[]){x, low, high}, 3);
    check_number_fits(graph, call, 1, dtype);
    check_number_fits(graph, call, 2, dtype);

    // maximum and minimum share the gradient at a tie, where clamp passes all of it.
    if (dtype_is_floating(dtype)) {
        low = low ? low : build_real(graph, -INFINITY);
        high = high ? high : build_real(graph, INFINITY);
    }
    call->results.items[0] = FORMULA(graph,
                                     !high  ? "maximum(x, low)"
                                     : !low ? "minimum(x, high)"
                                            : "clamped(x, low, high)",
                                     x, low, high);
}

static void expand_round(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0);
    int64_t decimals = call->arguments[1].integer;
    if (decimals == 0) {
        call->results.items[0] = FORMULA(graph, "nearest(input)", input);
        return;
    }
    REQUIRE_FLOATING(graph, input, "input");
    struct value *x = build_widened(graph, input), *unit = build_real(graph, pow(10, fabs((double)decimals)));
    struct value *rounded =
        FORMULA(graph, decimals > 0 ? "nearest(x * unit) / unit" : "nearest(x / unit) * unit", x, unit);
    call->results.items[0] = build_cast(graph, rounded, input->type.dtype);
}

const struct op_definition arithmetic_ops[] = {
    {"add(Tensor input, Tensor other, Scalar alpha=1)", "input + alpha * other.", expand_add,
     .variant = POINTWISE_plus},
    {"sub(Tensor input, Tensor other, Scalar alpha=1)", "input - alpha * other.", expand_add,
     .variant = POINTWISE_minus},
    {"add_n(Tensor[] inputs)", "The sum of tensors of one dtype and shape.", expand_add_n,
     .autocast = AUTOCAST_WIDEST},
    {"squared_difference(Tensor input, Tensor other)", "The square of input - other.",
     expand_squared_difference},
    {"div(Tensor input, Tensor other, str? rounding_mode=None)",
     "The true quotient, for which integers give float32, or that rounded by 'trunc' or 'floor'.",
     expand_div},
    {"floor_divide(Tensor input, Tensor other)",
     "The quotient rounded down. An integer divisor of 0 is an error.", expand_floor_divide},
    {"remainder(Tensor input, Tensor other)", "What a floored division leaves; it has the sign of other.",
     expand_rest, .variant = FLOORED},
    {"fmod(Tensor input, Tensor other)", "What a truncated division leaves; it has the sign of input.",
     expand_rest, .variant = TRUNCATED},
    {"pow(Tensor input, Tensor exponent)", "input raised to a power; integers wrap.", expand_pow,
     .autocast = AUTOCAST_FLOAT32},
    {"square(Tensor input)", "input * input.", expand_square, .autocast = AUTOCAST_FLOAT32},
    {"clamp(Tensor input, Tensor? min=None, Tensor? max=None)",
     "The input raised to min, then lowered to max; NaN wins.", expand_clamp},
    {"round(Tensor input, int decimals=0)",
     "The nearest number with that many decimals; a tie goes to the even one.", expand_round},
    {0},
};
