// Activations that are more than one pointwise formula.
#include "graph/ops/family.h"

enum { SOFTMAX, LOG_SOFTMAX };

static void expand_gelu(struct graph *graph, struct call *call) {
    static const char *const approximations[] = {"none", "tanh", NULL};
    struct value *x = tensor_of(graph, call, 0);
    call->results.items[0] =
        FORMULA(graph, choice_of(graph, call, 1, approximations) ? "gelu_tanh(x)" : "gelu_exact(x)", x);
}

static void expand_selu(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0), *x = build_widened(graph, input);
    REQUIRE_FLOATING(graph, input, "input");
    call->results.items[0] = build_cast(
        graph, FORMULA(graph, "1.0507009873554805 * elu(x, 1.6732632423543772)", x), input->type.dtype);
}

// The inner `where` keeps an overflow in the unused branch from making the gradient NaN.
static void expand_celu(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0), *x = build_widened(graph, input);
    struct value *alpha = build_real(graph, call->arguments[1].real);
    REQUIRE_FLOATING(graph, input, "input");
    REQUIRE(graph, call->arguments[1].real != 0, "alpha is 0, expected any other number");
    struct value *y = FORMULA(graph, "where(x > 0, x, alpha * expm1(where(x > 0, 0, x) / alpha))", x, alpha);
    call->results.items[0] = build_cast(graph, y, input->type.dtype);
}

static void expand_prelu(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0), *weight = tensor_of(graph, call, 1);
    int64_t channels = input->type.shape.rank > 1 ? input->type.shape.sizes[1] : 1;
    REQUIRE_FLOATING(graph, input, "input");
    REQUIRE(graph,
            weight->type.dtype == input->type.dtype && weight->type.shape.rank <= 1 &&
                (elements_of(weight) == 1 || elements_of(weight) == channels),
            "weight is %s, expected %s[1] or one for each channel of input %s", TYPE_TEXT(weight),
            dtype_name(input->type.dtype), TYPE_TEXT(input));
    struct strided along_channels = {.strides = {0, elements_of(weight) > 1}};
    struct value *slope = build_view(graph, weight, &input->type.shape, &along_channels);
    call->results.items[0] = FORMULA(graph, "leaky_relu(input, slope)", input, slope);
}

static void expand_hardtanh(struct graph *graph, struct call *call) {
    struct value *x = tensor_of(graph, call, 0);
    double low = number_real(call->arguments[1].scalar), high = number_real(call->arguments[2].scalar);
    REQUIRE(graph, low <= high, "min_val is %g, expected at most max_val, %g", low, high);
    REQUIRE(graph, x->type.dtype != DTYPE_UINT8 || low >= 0, "min_val is %g, expected at least 0 for uint8",
            low);
    for (int bound = 0; bound < 2; bound++) {
        check_number_fits(graph, call, 1 + bound, x->type.dtype);
        call->saved[bound] =
            build_full(graph, &(struct type){x->type.dtype}, call->arguments[1 + bound].scalar);
    }
    call->results.items[0] = build_pointwise(graph, POINTWISE_clamped, x, call->saved[0], call->saved[1]);
}

// Unlike clamp, it passes no gradient at the bounds.
static void hardtanh_gradient(struct graph *graph, const struct call *call, struct value *const *of_results,
                              struct value **of_arguments) {
    struct value *y = call->results.items[0], *low = call->saved[0], *high = call->saved[1],
                 *g = of_results[0];
    of_arguments[0] = FORMULA(graph, "where(y > low & y < high, g, 0)", y, low, high, g);
}

static void expand_glu(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0);
    int dim = dim_within(graph, call->arguments[1].integer, input->type.shape.rank);
    REQUIRE_FLOATING(graph, input, "input");
    REQUIRE(graph, size_along(input, dim) % 2 == 0, "input is %s, expected an even size in dimension %d",
            TYPE_TEXT(input), dim);
    int64_t half = size_along(input, dim) / 2;
    struct value *signal = build_widened(graph, build_slice(graph, input, dim, 0, half, 1));
    struct value *gate = build_widened(graph, build_slice(graph, input, dim, half, half, 1));
    call->results.items[0] =
        build_cast(graph, FORMULA(graph, "signal * sigmoid(gate)", signal, gate), input->type.dtype);
}

static void expand_softmax(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0);
    uint32_t dims = 1U << dim_within(graph, call->arguments[1].integer, input->type.shape.rank);
    input = build_cast(graph, input, dtype_or(&call->arguments[2], input->type.dtype));
    REQUIRE_FLOATING(graph, input, "input");
    if (elements_of(input) == 0) {
        call->results.items[0] = input;
        return;
    }
    struct value *x = build_widened(graph, input), *peak = build_reduce(graph, REDUCTION_MAXIMUM, x, dims);
    struct value *shifted = FORMULA(graph, "x - peak", x, peak),
                 *powers = FORMULA(graph, "exp(shifted)", shifted);
    struct value *total = build_reduce(graph, REDUCTION_SUM, powers, dims);
    struct value *y = call->op->definition->variant == SOFTMAX
                          ? FORMULA(graph, "powers / total", powers, total)
                          : FORMULA(graph, "shifted - log(total)", shifted, total);
    call->results.items[0] = build_cast(graph, y, input->type.dtype);
}

static void softmax_gradient(struct graph *graph, const struct call *call, struct value *const *of_results,
                             struct value **of_arguments) {
    struct value *y = build_widened(graph, call->results.items[0]), *g = build_widened(graph, of_results[0]);
    uint32_t dims = 1U << dim_within(graph, call->arguments[1].integer, y->type.shape.rank);
    bool plain = call->op->definition->variant == SOFTMAX;
    struct value *total = build_reduce(graph, REDUCTION_SUM, plain ? FORMULA(graph, "g * y", g, y) : g, dims);
    of_arguments[0] = FORMULA(graph, plain ? "y * (g - total)" : "g - exp(y) * total", y, g, total);
}

static void expand_dropout(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0);
    double p = call->arguments[1].real;
    REQUIRE(graph, p >= 0 && p <= 1, "p is %g, expected 0 to 1", p);
    if (!call->arguments[2].flag || p == 0) {
        call->results.items[0] = input;
        return;
    }
    REQUIRE_FLOATING(graph, input, "input");
    struct value *uniform = build_uniform(graph, &input->type.shape, DTYPE_FLOAT32);
    struct value *rate = build_real(graph, p), *scale = build_real(graph, p < 1 ? 1 / (1 - p) : 0);
    call->results.items[0] = FORMULA(graph, "input * (uniform >= rate) * scale", input, uniform, rate, scale);
}

const struct op_definition activation_ops[] = {
    {"gelu(Tensor input, str approximate='none')",
     "input times the normal distribution's mass below it, exactly or by 'tanh'.", expand_gelu},
    {"selu(Tensor input)", "elu with the constants that keep a mean of 0 and a variance of 1.", expand_selu},
    {"celu(Tensor input, float alpha=1.0)",
     "The input where it is positive, else alpha * (exp(input / alpha) - 1).", expand_celu},
    {"prelu(Tensor input, Tensor weight)", "leaky_relu with one learned slope, or one for each channel.",
     expand_prelu, .autocast = AUTOCAST_HALF},
    {"hardtanh(Tensor input, Scalar min_val=-1.0, Scalar max_val=1.0)",
     "The input, clamped between min_val and max_val.", expand_hardtanh, hardtanh_gradient},
    {"glu(Tensor input, int dim=-1)", "The first half along dim, times the sigmoid of the second.",
     expand_glu},
    {"softmax(Tensor input, int dim, dtype? dtype=None)", "exp(input), scaled to sum to 1 along dim.",
     expand_softmax, softmax_gradient, .variant = SOFTMAX, .autocast = AUTOCAST_FLOAT32},
    {"log_softmax(Tensor input, int dim, dtype? dtype=None)",
     "The logarithm of softmax, computed without overflow.", expand_softmax, softmax_gradient,
     .variant = LOG_SOFTMAX, .autocast = AUTOCAST_FLOAT32},
    {"dropout(Tensor input, float p=0.5, bool training=True)",
     "While training, zeroes each element with probability p and divides the others by 1 - p.",
     expand_dropout, .random = true},
    {0},
};
