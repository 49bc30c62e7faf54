// Puts each region in the order that was chosen for it. Views at its border keep the graph's meaning, and
// most of them cancel with the views that were there.
#include "graph/plan/orient.h"

struct rewrite {
    struct graph *graph;
    int32_t count; // Of the values that the graph had before.
    const struct order **orders;
    struct value **restored; // By id: for a value that has changed its order, a view that is the old value.
    ARRAY(struct value *) sequence;
};

static struct value *append(struct rewrite *rewrite, struct value *value) {
    return ARRAY_PUSH(&rewrite->sequence, value) ? value : graph_fail_memory(rewrite->graph);
}

// The graph's own copy of a view's map, once it reads through as many inner views as it can.
static void keep_merged(struct graph *graph, struct value *view, struct strided strided) {
    skip_inner_views(view, &strided);
    const struct strided *kept = arena_duplicate(&graph->arena, &strided, sizeof strided);
    if (kept)
        view->strided = kept;
    else
        graph_fail_memory(graph);
}

// It counts as a part of the same op as `owner`.
static struct value *add_view(struct rewrite *rewrite, const struct value *owner, struct value *source,
                              const struct order *through) {
    struct value like = {
        {source->type.dtype, through->shape}, PRIMITIVE_VIEW, .role = owner->role, .operands = {source}};
    keep_merged(rewrite->graph, &like, through->strided);
    struct value *view = graph_add(rewrite->graph, &like);
    view->origin = owner->origin;
    view->node = owner->node;
    return append(rewrite, view);
}

static void add_restored(struct rewrite *rewrite, struct value *value, const struct order *through) {
    rewrite->restored[value->id] = add_view(rewrite, value, value, through);
}

// An assembly's steps share their memory, so no view may come between them.
static void read_restored(struct rewrite *rewrite, struct value *value) {
    for (int i = value->primitive == PRIMITIVE_PLACE; i < OPERANDS_MAX && value->operands[i]; i++)
        if (rewrite->restored[value->operands[i]->id])
            value->operands[i] = rewrite->restored[value->operands[i]->id];
}

static void orient_member(struct rewrite *rewrite, struct value *value, const struct order *order) {
    struct order inverse = order_inverse(order);
    if (value->primitive == PRIMITIVE_PLACE) {
        struct strided *place = graph_allocate(rewrite->graph, sizeof *place);
        if (place && strided_in_order(&value->operands[1]->type.shape, value->strided, order, place))
            value->strided = place;
    } else {
        for (int i = 0; i < ARITY_MAX && value->operands[i]; i++)
            if (value->operands[i]->primitive != PRIMITIVE_CONSTANT)
                value->operands[i] = without_reshapes(add_view(rewrite, value, value->operands[i], &inverse));
    }
    struct strided plain = strided_of(&value->type.shape), in_own_shape;
    struct shape shape = value->type.shape;
    value->type.shape = inverse.shape;
    append(rewrite, value);

    // A reduction or a library call takes the shape of its operand from this view.
    if (strided_in_order(&shape, &plain, order, &in_own_shape)) {
        add_restored(rewrite, value, &(struct order){shape, in_own_shape});
        return;
    }
    struct value *view = add_view(rewrite, value, value, order);
    rewrite->restored[value->id] = add_view(rewrite, value, view, &(struct order){shape, plain});
}

// With its dimensions in the order of its operand's region, a reduction can share that region's kernels.
static void orient_reduction(struct rewrite *rewrite, struct value *value) {
    struct value *operand = value->operands[0];
    const struct shape *shape = &operand->type.shape, original = value->type.shape;
    int dims[RANK_MAX] = {0};
    dims_by_stride(shape, operand->strided->strides, dims);
    struct strided plain = strided_of(shape);
    struct order permuted = {.shape.rank = shape->rank}, back = {original};
    for (int i = 0; i < shape->rank; i++) {
        permuted.shape.sizes[i] = shape->sizes[dims[i]];
        permuted.strided.strides[i] = shape->sizes[dims[i]] > 1 ? plain.strides[dims[i]] : 0;
        value->type.shape.sizes[i] = original.sizes[dims[i]];
    }
    plain = strided_of(&value->type.shape);
    for (int i = 0; i < shape->rank; i++)
        back.strided.strides[dims[i]] = original.sizes[dims[i]] > 1 ? plain.strides[i] : 0;
    value->operands[0] = add_view(rewrite, value, operand, &permuted);
    append(rewrite, value);
    add_restored(rewrite, value, &back);
}

static bool is_reordered(const struct rewrite *rewrite, const struct value *value) {
    return value->id < rewrite->count && rewrite->orders[value->id];
}

static bool reads_reordered(const struct rewrite *rewrite, const struct value *value) {
    const struct value *view = value->operands[0];
    struct order unused;
    return is_plain_view(view) && is_reordered(rewrite, view->operands[0]) && order_for_view(view, &unused);
}

static void orient_value(struct rewrite *rewrite, struct value *value) {
    read_restored(rewrite, value);
    if (rewrite->orders[value->id]) {
        orient_member(rewrite, value, rewrite->orders[value->id]);
    } else if (value->primitive == PRIMITIVE_REDUCE && reads_reordered(rewrite, value)) {
        orient_reduction(rewrite, value);
    } else {
        if (is_plain_view(value))
            keep_merged(rewrite->graph, value, *value->strided);
        append(rewrite, value);
    }
}

// Where an output has become a reshape, its source is computed in its place. Only one output can have that.
static struct value *orient_output(struct rewrite *rewrite, struct value *output) {
    if (rewrite->restored[output->id])
        return without_reshapes(rewrite->restored[output->id]);
    struct value *source = without_reshapes(output);
    if (!is_reordered(rewrite, source))
        return output;
    rewrite->orders[source->id] = NULL;
    return source;
}

static void pass_orient(struct planner *planner) {
    struct graph *graph = &planner->graph;
    int32_t count = graph->values.count;
    struct rewrite rewrite = {graph, count, choose_orders(planner)};
    if (!rewrite.orders)
        return;
    rewrite.restored = graph_allocate(graph, sizeof(struct value *) * (size_t)count);
    for (int32_t id = 0; id < count && !graph_failed(graph); id++)
        orient_value(&rewrite, graph->values.items[id]);
    for (int i = 0; i < planner->outputs.count && !graph_failed(graph); i++)
        planner->outputs.items[i] = orient_output(&rewrite, planner->outputs.items[i]);
    for (int32_t id = 0; id < rewrite.sequence.count && !graph_failed(graph); id++) {
        graph->values.items[id] = rewrite.sequence.items[id];
        graph->values.items[id]->id = id;
    }
    ARRAY_FREE(&rewrite.sequence);
}

const struct fusion channels_last_fusion = {
    "channels_last",
    "Pointwise values keep the order of elements that their neighbours have, as between convolutions.",
    .pass = pass_orient};
