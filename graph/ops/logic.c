// Logic that is more than a pointwise entry: masks, bits, closeness and the check for finite numbers.
#include "graph/ops/family.h"

static void expand_masked_fill(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0), *mask = tensor_of(graph, call, 1);
    struct value *value = call->arguments[2].tensor;
    REQUIRE(graph, mask->type.dtype == DTYPE_BOOL, "mask is %s, expected bool", TYPE_TEXT(mask));
    REQUIRE(graph, value->type.shape.rank == 0, "value is %s, expected a number or no dimensions",
            TYPE_TEXT(value));
    check_number_fits(graph, call, 2, input->type.dtype);
    value = build_cast(graph, value, input->type.dtype);
    call->results.items[0] = FORMULA(graph, "where(mask, value, input)", mask, value, input);
}

static void expand_isclose(struct graph *graph, struct call *call) {
    struct value *input = call->arguments[0].tensor, *other = call->arguments[1].tensor;
    double relative = call->arguments[2].real, absolute = call->arguments[3].real;
    REQUIRE(graph, input->weak || other->weak || input->type.dtype == other->type.dtype,
            "got %s and %s, expected one dtype", TYPE_TEXT(input), TYPE_TEXT(other));
    REQUIRE(graph, relative >= 0 && absolute >= 0, "rtol is %g and atol is %g, expected at least 0", relative,
            absolute);
    enum dtype dtype = promoted_dtype((struct value *[]){input, other}, 2);
    dtype = dtype_is_floating(dtype) ? dtype : DTYPE_FLOAT32;
    struct value *a = build_cast(graph, input, dtype), *b = build_cast(graph, other, dtype);
    struct value *rtol = build_real(graph, relative), *atol = build_real(graph, absolute);
    struct value *gap = FORMULA(graph, "abs(a - b)", a, b);
    struct value *close = FORMULA(graph, "input == other | isfinite(gap) & gap <= atol + abs(rtol * b)",
                                  input, other, gap, atol, rtol, b);
    call->results.items[0] =
        call->arguments[4].flag ? FORMULA(graph, "close | isnan(a) & isnan(b)", close, a, b) : close;
}

static void expand_bitwise_not(struct graph *graph, struct call *call) {
    struct value *x = tensor_of(graph, call, 0);
    call->results.items[0] = FORMULA(graph, x->type.dtype == DTYPE_BOOL ? "!x" : "bitwise_xor(x, -1)", x);
}

static void expand_shift(struct graph *graph, struct call *call) {
    struct value *operands[] = {call->arguments[0].tensor, call->arguments[1].tensor};
    enum dtype dtype = promoted_dtype(operands, 2);
    REQUIRE(graph, dtype != DTYPE_BOOL && !dtype_is_floating(dtype), "got %s, expected an integer dtype",
            dtype_name(dtype));
    call->results.items[0] =
        build_pointwise(graph, (enum pointwise)call->op->definition->variant, operands[0], operands[1], NULL);
}

static void expand_check_numerics(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0);
    const char *message = call->arguments[1].text;
    REQUIRE_FLOATING(graph, input, "input");
    struct value *position =
        build_reshape(graph, build_coordinate(graph, &SHAPE(elements_of(input)), 0), &input->type.shape);
    struct value *finite = build_check(graph, FORMULA(graph, "isfinite(input)", input), position,
                                       STATUS_NOT_FINITE, "element {} of %s is NaN or infinite%s%s",
                                       TYPE_TEXT(input), message ? ": " : "", message ? message : "");
    call->results.items[0] = FORMULA(graph, "where(finite, input, 0)", finite, input);
}

const struct op_definition logic_ops[] = {
    {"masked_fill(Tensor input, Tensor mask, Tensor value)", "value where the mask holds, else input.",
     expand_masked_fill},
    {"isclose(Tensor input, Tensor other, float rtol=1e-05, float atol=1e-08, bool equal_nan=False)",
     "Whether abs(input - other) <= atol + rtol * abs(other).", expand_isclose, .autocast = AUTOCAST_WIDEST},
    {"bitwise_not(Tensor input)", "Every bit flipped.", expand_bitwise_not},
    {"bitwise_left_shift(Tensor input, Tensor other)",
     "input << other; a shift that is negative or too long gives 0.", expand_shift,
     .variant = POINTWISE_shift_left},
    {"bitwise_right_shift(Tensor input, Tensor other)",
     "input >> other; a shift that is negative or too long leaves only the sign.", expand_shift,
     .variant = POINTWISE_shift_right},
    {"check_numerics(Tensor input, str? message=None)",
     "The input; fails with not_finite and the message if it holds a NaN or an infinity.",
     expand_check_numerics},
    {0},
};
