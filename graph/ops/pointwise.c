// Type promotion, broadcasting and gradients for the entries of pointwise_table.h.
#include "graph/autodiff.h"
#include "graph/ops/family.h"

#define UNARY "Tensor input"
#define BINARY "Tensor input, Tensor other"
#define TERNARY "Tensor first, Tensor second, Tensor third"

static const struct {
    int arity;
    enum typing typing;
    const char *gradients[ARITY_MAX];
} entries[] = {
#define POINTWISE(name, arity, typing, floating, integer, parameters, summary, ...) \
    {arity, TYPING_##typing, {__VA_ARGS__}},
#include "graph/ops/pointwise_table.h"
#undef POINTWISE
};

// Tensors with dimensions outrank those without, and those outrank bare numbers. A lower rank counts
// only if it is of a higher kind: bool, then integer, then float.
enum dtype promoted_dtype(struct value *const *operands, int count) {
    enum { WITH_DIMENSIONS, WITHOUT_DIMENSIONS, BARE, STANDINGS };
    enum dtype best[STANDINGS] = {DTYPE_BOOL, DTYPE_BOOL, DTYPE_BOOL};
    for (int i = 0; i < count; i++) {
        const struct value *operand = operands[i];
        if (!operand)
            continue;
        int standing = operand->weak ? BARE : operand->type.shape.rank ? WITH_DIMENSIONS : WITHOUT_DIMENSIONS;
        bool bare_float = operand->weak && dtype_is_floating(operand->type.dtype);
        best[standing] = dtype_promote(best[standing], bare_float ? DTYPE_FLOAT32 : operand->type.dtype);
    }
    enum dtype result = best[BARE];
    for (int standing = WITHOUT_DIMENSIONS; standing >= WITH_DIMENSIONS; standing--)
        if (dtype_is_floating(best[standing]) || (best[standing] != DTYPE_BOOL && !dtype_is_floating(result)))
            result = best[standing];
    return result;
}

static enum dtype operand_dtype(struct graph *graph, enum typing typing, struct value *const *operands) {
    int first = typing == TYPING_SELECT;
    enum dtype dtype = promoted_dtype(operands + first, ARITY_MAX - first);
    if (typing == TYPING_SELECT && operands[0]->type.dtype != DTYPE_BOOL)
        graph_fail(graph, STATUS_INVALID_ARGUMENT, "the condition is %s, expected bool",
                   TYPE_TEXT(operands[0]));
    if (typing == TYPING_NUMERIC && dtype == DTYPE_BOOL)
        graph_fail(graph, STATUS_INVALID_ARGUMENT, "got bool, expected an integer or floating dtype");
    if (typing == TYPING_INTEGRAL && dtype_is_floating(dtype))
        graph_fail(graph, STATUS_INVALID_ARGUMENT, "got %s, expected an integer dtype or bool",
                   dtype_name(dtype));
    if (typing == TYPING_REAL && !dtype_is_floating(dtype))
        graph_fail(graph, STATUS_INVALID_ARGUMENT, "got %s, expected a floating dtype", dtype_name(dtype));
    if (typing == TYPING_FLOATING && !dtype_is_floating(dtype))
        return DTYPE_FLOAT32;
    return typing == TYPING_LOGICAL ? DTYPE_BOOL : dtype;
}

// As in PyTorch, a bare number is not rounded to a half type before arithmetic, but is before a comparison.
static struct value *conform(struct graph *graph, struct value *operand, struct type type,
                             enum typing typing) {
    if (!operand->weak)
        return build_expand(graph, build_cast(graph, operand, type.dtype), &type.shape);
    if (dtype_is_floating(type.dtype) && typing != TYPING_PREDICATE)
        type.dtype = dtype_widened(type.dtype);
    return build_full(graph, &type, (struct number){operand->type.dtype, operand->constant});
}

struct value *build_pointwise(struct graph *graph, enum pointwise op, struct value *a, struct value *b,
                              struct value *c) {
    struct value result = {.primitive = PRIMITIVE_POINTWISE, .code = (int32_t)op, .operands = {a, b, c}};
    enum typing typing = entries[op].typing;
    if (!a || 1 + (b != NULL) + (c != NULL) != entries[op].arity)
        return graph_fail(graph, STATUS_INTERNAL, "a formula gives an op the wrong number of operands");

    struct type type = {operand_dtype(graph, typing, result.operands)};
    for (int i = 0; i < ARITY_MAX && result.operands[i]; i++)
        if (!shape_broadcast(&type.shape, &result.operands[i]->type.shape, &type.shape))
            return graph_fail(graph, STATUS_INVALID_ARGUMENT, "shapes %s and %s do not broadcast",
                              shape_text(&type.shape).text, shape_text(&result.operands[i]->type.shape).text);
    for (int i = 0; i < ARITY_MAX && result.operands[i]; i++) {
        bool condition = typing == TYPING_SELECT && i == 0;
        result.operands[i] = conform(graph, result.operands[i],
                                     (struct type){condition ? DTYPE_BOOL : type.dtype, type.shape}, typing);
    }
    result.type = (struct type){typing == TYPING_PREDICATE ? DTYPE_BOOL : type.dtype, type.shape};
    if (typing == TYPING_ORDINAL)
        result.type.dtype = DTYPE_INT32;
    return graph_add(graph, &result);
}

// A half type's gradient is worked out in float32 and rounded once.
struct value *build_pointwise_gradient(struct graph *graph, struct value *value, int operand,
                                       struct value *gradient) {
    const char *formula = entries[value->code].gradients[operand];
    if (!formula)
        return NULL;
    struct value *known[] = {value->operands[0], value->operands[1], value->operands[2], value, gradient};
    for (int i = 0; i < COUNT_OF(known) && formula[1]; i++)
        if (known[i] && dtype_is_floating(known[i]->type.dtype))
            known[i] = build_widened(graph, known[i]);
    return build_formula(graph, formula, "a, b, c, y, g", known);
}

static void expand_pointwise(struct graph *graph, struct call *call) {
    struct value *operands[ARITY_MAX] = {0};
    for (int i = 0; i < call->op->parameter_count; i++)
        operands[i] = call->op->parameters[i].type == PARAMETER_REAL
                          ? build_real(graph, call->arguments[i].real)
                          : call->arguments[i].tensor;
    enum pointwise op = (enum pointwise)call->op->definition->variant;
    const struct value *input = call->arguments[0].tensor;
    if (entries[op].typing == TYPING_REAL && !input->weak) // A float parameter would promote it.
        REQUIRE_FLOATING(graph, input, "input");
    call->results.items[0] = build_pointwise(graph, op, operands[0], operands[1], operands[2]);
    for (int i = 1; i < ARITY_MAX && entries[op].typing == TYPING_SELECT; i++)
        check_number_fits(graph, call, i, call->results.items[0]->type.dtype);
}

// Those whose results overflow a half type, or lose most of their digits in it.
#define NEEDS_FLOAT32(op)                                                                                    \
    ((op) == POINTWISE_exp || (op) == POINTWISE_expm1 || (op) == POINTWISE_log || (op) == POINTWISE_log1p || \
     (op) == POINTWISE_log2 || (op) == POINTWISE_log10 || (op) == POINTWISE_reciprocal ||                    \
     (op) == POINTWISE_rsqrt || (op) == POINTWISE_acos || (op) == POINTWISE_asin ||                          \
     (op) == POINTWISE_cosh || (op) == POINTWISE_sinh || (op) == POINTWISE_tan ||                            \
     (op) == POINTWISE_softplus)

const struct op_definition pointwise_ops[] = {
#define POINTWISE(name, arity, typing, floating, integer, parameters, summary, ...)    \
    {#name "(" parameters ")", summary, expand_pointwise, .variant = POINTWISE_##name, \
     .autocast = NEEDS_FLOAT32(POINTWISE_##name) ? AUTOCAST_FLOAT32 : AUTOCAST_AS_GIVEN},
#include "graph/ops/pointwise_table.h"
#undef POINTWISE
    {0},
};
