// Activations that are more than one pointwise formula.
#include "graph/ops/family.h"

enum { SOFTMAX, LOG_SOFTMAX };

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
    REQUIRE_FLOATING(graph, input, "input");
    if (!call->arguments[2].flag || p == 0) {
        call->results.items[0] = input;
        return;
    }
    struct value *uniform = build_uniform(graph, &input->type.shape, DTYPE_FLOAT32);
    struct value *rate = build_real(graph, p), *scale = build_real(graph, p < 1 ? 1 / (1 - p) : 0);
    call->results.items[0] = FORMULA(graph, "input * (uniform >= rate) * scale", input, uniform, rate, scale);
}

const struct op_definition activation_ops[] = {
    {"softmax(Tensor input, int dim, dtype? dtype=None)", "exp(input), scaled to sum to 1 along dim.",
     expand_softmax, softmax_gradient, .variant = SOFTMAX},
    {"log_softmax(Tensor input, int dim, dtype? dtype=None)",
     "The logarithm of softmax, computed without overflow.", expand_softmax, softmax_gradient,
     .variant = LOG_SOFTMAX},
    {"dropout(Tensor input, float p=0.5, bool training=True)",
     "While training, zeroes each element with probability p and divides the others by 1 - p.",
     expand_dropout, .random = true},
    {0},
};
