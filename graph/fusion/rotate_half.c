// A rotary embedding's cat(-x[..., half:], x[..., :half]) becomes a view and a sign. Unlike a concatenation,
// those need no memory, so the whole embedding is one kernel and so is its gradient.
#include "graph/formula.h"
#include "graph/fusion/fusion.h"
#include "graph/view_gradient.h"

static bool is_negation(const struct value *value) {
    return value->primitive == PRIMITIVE_POINTWISE && value->code == POINTWISE_neg;
}

// The value of which this is the first or the second half along the last dimension, or NULL.
static struct value *whole_of(const struct value *half, int which) {
    if (!is_slice(half))
        return NULL;
    int last = half->type.shape.rank - 1;
    int64_t length = half->type.shape.sizes[last];
    struct value *whole = half->operands[0];
    return whole->type.shape.sizes[last] == 2 * length && half->strided->offset == which * length ? whole
                                                                                                  : NULL;
}

static struct value *rewrite(struct graph *graph, const struct call *call) {
    struct values parts = call->arguments[0].tensors;
    if (parts.count != 2 || !is_negation(parts.items[0]))
        return NULL;
    struct value *x = whole_of(parts.items[1], 0);
    if (!x || x != whole_of(parts.items[0]->operands[0], 1) || !dtype_is_floating(x->type.dtype) ||
        !type_equal(&x->type, &call->results.items[0]->type))
        return NULL;

    int64_t width = x->type.shape.sizes[x->type.shape.rank - 1], half = width / 2;
    struct shape halves = SHAPE(elements_of(x) / width, 2, half);
    struct value *swapped = build_view(graph, x, &halves, &(struct strided){half, {width, -half, 1}});
    struct value *side = build_coordinate(graph, &SHAPE(2, 1), 0);
    struct value *sign = build_cast(graph, FORMULA(graph, "2 * side - 1", side), x->type.dtype);
    return build_reshape(graph, FORMULA(graph, "swapped * sign", swapped, sign), &x->type.shape);
}

const struct fusion rotate_half_fusion = {
    "rotate_half",
    "A rotary embedding reads its swapped halves in place of concatenating them.",
    {"cat"},
    rewrite,
    .spans_ops = true};
