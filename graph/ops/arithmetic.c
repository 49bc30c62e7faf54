// Arithmetic whose PyTorch signature is more than a pointwise entry's operands.
#include "graph/ops/family.h"

static void expand_add(struct graph *graph, struct call *call) {
    struct value *input = call->arguments[0].tensor, *other = call->arguments[1].tensor;
    struct number alpha = call->arguments[2].scalar;
    enum pointwise op = (enum pointwise)call->op->definition->variant;
    if (number_real(alpha) == 1) {
        call->results.items[0] = build_pointwise(graph, op, input, other, NULL);
        return;
    }
    enum dtype dtype = promoted_dtype((struct value *[]){input, other}, 2);
    REQUIRE(graph, dtype_is_floating(dtype) || !dtype_is_floating(alpha.dtype),
            "alpha is a float, expected an integer for %s", dtype_name(dtype));
    other = build_cast(graph, other, dtype_widened(dtype));
    other = build_pointwise(graph, POINTWISE_mul, other, build_number(graph, alpha), NULL);
    input = build_cast(graph, input, dtype_widened(dtype));
    call->results.items[0] = build_cast(graph, build_pointwise(graph, op, input, other, NULL), dtype);
}

static void expand_div(struct graph *graph, struct call *call) {
    call->results.items[0] =
        build_pointwise(graph, POINTWISE_divide, call->arguments[0].tensor, call->arguments[1].tensor, NULL);
}

const struct op_definition arithmetic_ops[] = {
    {"add(Tensor input, Tensor other, Scalar alpha=1)", "input + alpha * other.", expand_add,
     .variant = POINTWISE_plus},
    {"sub(Tensor input, Tensor other, Scalar alpha=1)", "input - alpha * other.", expand_add,
     .variant = POINTWISE_minus},
    {"div(Tensor input, Tensor other)", "The true quotient; integers give float32.", expand_div},
    {0},
};
