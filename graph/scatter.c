// Builds scatters, the duals of lookups, and their gradients.
#include "graph/primitives.h"

#include "graph/formula.h"

enum { FLOPS_PER_ELEMENT = 64 }; // A write to a random place takes as long as this much arithmetic.

// The cast goes beneath a broadcast, so that a shift that a whole row shares is stored once.
static struct value *cast_shifts(struct graph *graph, struct value *shifts, enum dtype dtype) {
    struct value *source = shifts->operands[0];
    if (shifts->primitive != PRIMITIVE_VIEW || shifts->operands[1] ||
        elements_of(source) >= elements_of(shifts))
        return build_cast(graph, shifts, dtype);
    return build_view(graph, build_cast(graph, source, dtype), &shifts->type.shape, shifts->strided);
}

struct value *build_scatter(struct graph *graph, enum scatter_mode mode, struct value *base,
                            struct value *part, const struct strided *strided, struct value *index) {
    enum dtype dtype = base->type.dtype;
    const struct shape *shape = &part->type.shape;
    if (elements_of(base) == 0 || elements_of(part) == 0)
        return base;
    if (dtype == DTYPE_BOOL && mode == SCATTER_ADD)
        mode = SCATTER_MAXIMUM;

    struct type type = {mode == SCATTER_ASSIGN ? dtype : dtype_widened(dtype), base->type.shape};
    struct value *shifts =
        cast_shifts(graph, index, elements_of(base) > INT32_MAX ? DTYPE_INT64 : DTYPE_INT32);
    struct builtin_call call = {
        .builtin = {BUILTIN_SCATTER, SCATTER_OPERAND_COUNT, 1, SCATTER_STRIDES_AT + shape->rank,
                    .in_place = true, .flops = FLOPS_PER_ELEMENT * elements_of(part),
                    .attributes = {[SCATTER_MODE_AT] = mode, [SCATTER_OFFSET_AT] = strided->offset}},
        .types = {type},
    };
    for (int d = 0; d < shape->rank; d++)
        call.builtin.attributes[SCATTER_STRIDES_AT + d] = shape->sizes[d] > 1 ? strided->strides[d] : 0;
    call.operands[SCATTER_BASE] = build_cast(graph, base, type.dtype);
    call.operands[SCATTER_SHIFTS] = build_expand(graph, shifts, shape);
    call.operands[SCATTER_PART] = build_cast(graph, build_cast(graph, part, dtype), type.dtype);
    return build_cast(graph, build_builtin(graph, &call), dtype);
}

// A scatter, read back from its value.
struct scatter {
    struct graph *graph;
    struct value *result, *base, *part, *index;
    struct strided strided;
};

// A value of the base's shape, at the place where each element of the part went.
static struct value *at_targets(const struct scatter *scatter, struct value *value) {
    return build_lookup(scatter->graph, value, &scatter->part->type.shape, &scatter->strided, scatter->index);
}

static struct value *scatter_again(const struct scatter *scatter, enum scatter_mode mode, struct value *base,
                                   struct value *part) {
    return build_scatter(scatter->graph, mode, base, part, &scatter->strided, scatter->index);
}

// Whether each element of the part is the last one at its place. Those that meet there differ only in the
// dimensions without a stride.
static struct value *find_survivors(const struct scatter *scatter) {
    struct graph *graph = scatter->graph;
    const struct shape *shape = &scatter->part->type.shape;
    struct shape rivals = *shape;
    for (int d = 0; d < rivals.rank; d++)
        rivals.sizes[d] = scatter->strided.strides[d] ? 1 : rivals.sizes[d];
    struct type type = {shape_elements(&rivals) > INT32_MAX ? DTYPE_INT64 : DTYPE_INT32,
                        scatter->base->type.shape};
    struct value *turn = build_coordinate(graph, &SHAPE(shape_elements(&rivals)), 0);
    turn = build_expand(graph, build_reshape(graph, build_cast(graph, turn, type.dtype), &rivals), shape);
    struct value *last =
        at_targets(scatter, scatter_again(scatter, SCATTER_MAXIMUM, build_zeros(graph, &type), turn));
    return FORMULA(graph, "turn == last", turn, last);
}

static struct value *assign_gradient(const struct scatter *scatter, int operand, struct value *g) {
    if (operand == SCATTER_BASE)
        return scatter_again(scatter, SCATTER_ASSIGN, g, build_zeros(scatter->graph, &scatter->part->type));
    struct value *survives = find_survivors(scatter), *picked = at_targets(scatter, g);
    return FORMULA(scatter->graph, "where(survives, picked, 0)", survives, picked);
}

static struct value *multiply_gradient(const struct scatter *scatter, int operand, struct value *g) {
    struct graph *graph = scatter->graph;
    struct value *x = scatter->part;
    if (operand == SCATTER_BASE)
        return scatter_again(scatter, SCATTER_MULTIPLY, g, x);
    struct value *safe = FORMULA(graph, "where(x == 0, 1, x)", x), *y = at_targets(scatter, scatter->result);
    struct value *rest = at_targets(scatter, scatter_again(scatter, SCATTER_MULTIPLY, scatter->base, safe));
    struct value *zeros =
        at_targets(scatter, scatter_again(scatter, SCATTER_ADD, build_zeros(graph, &scatter->base->type),
                                          FORMULA(graph, "x == 0", x)));
    g = at_targets(scatter, g);
    return FORMULA(graph, "g * where(x != 0, y / safe, where(zeros == 1, rest, 0))", g, x, y, safe, zeros,
                   rest);
}

// Ties share the gradient evenly.
static struct value *extremum_gradient(const struct scatter *scatter, int operand, struct value *g) {
    struct graph *graph = scatter->graph;
    struct value *kept = build_pointwise(graph, POINTWISE_eq, scatter->base, scatter->result, NULL);
    struct value *chosen =
        build_pointwise(graph, POINTWISE_eq, scatter->part, at_targets(scatter, scatter->result), NULL);
    struct value *ties = scatter_again(scatter, SCATTER_ADD, build_cast(graph, kept, g->type.dtype), chosen);
    struct value *share = FORMULA(graph, "g / ties", g, ties);
    if (operand == SCATTER_BASE)
        return FORMULA(graph, "share * kept", share, kept);
    share = at_targets(scatter, share);
    return FORMULA(graph, "share * chosen", share, chosen);
}

struct value *build_scatter_gradient(struct graph *graph, struct value *result, int operand,
                                     struct value *g) {
    const int64_t *attributes = result->builtin->attributes;
    struct scatter scatter = {
        graph,
        result,
        .base = result->operands[SCATTER_BASE]->operands[0], // The operand itself is overwritten.
        .part = result->operands[SCATTER_PART],
        .index = cast_shifts(graph, result->operands[SCATTER_SHIFTS], DTYPE_INT64),
        .strided.offset = attributes[SCATTER_OFFSET_AT],
    };
    for (int d = 0; d < scatter.part->type.shape.rank; d++)
        scatter.strided.strides[d] = attributes[SCATTER_STRIDES_AT + d];
    switch (attributes[SCATTER_MODE_AT]) {
    case SCATTER_ASSIGN:
        return assign_gradient(&scatter, operand, g);
    case SCATTER_ADD:
        return operand == SCATTER_BASE ? g : at_targets(&scatter, g);
    case SCATTER_MULTIPLY:
        return multiply_gradient(&scatter, operand, g);
    default:
        return extremum_gradient(&scatter, operand, g);
    }
}
