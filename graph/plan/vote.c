// Finds the regions of a graph, and gives each the order that most of the bytes at its border have.
//
// So what lies between two convolutions that want channels last has channels last too, in both passes, and
// nothing is transposed.
#include "graph/plan/orient.h"

#include <string.h>

enum { NO_REGION = -1 };

// A weighted majority vote that keeps one candidate: a vote for another order takes from its lead.
struct ballot {
    struct order leader;
    double lead;
};

struct election {
    struct planner *planner;
    int32_t *parents;        // By id: a forest, with a tree for each region.
    struct ballot **ballots; // By the id of a root, if any vote was for another order than the plain one.
    double *plain_votes;     // Likewise, for every region.
    bool contested;
};

static int32_t region_of(const struct election *election, const struct value *value) {
    int32_t *parents = election->parents, id = value->id;
    if (parents[id] == NO_REGION)
        return NO_REGION;
    for (; parents[id] != id; id = parents[id])
        parents[id] = parents[parents[id]];
    return id;
}

// The operands that have the value's own elements.
static int joined_operands(const struct value *value) {
    return value->primitive == PRIMITIVE_PLACE ? 1 : ARITY_MAX;
}

static void find_regions(struct election *election) {
    const struct graph *graph = &election->planner->graph;
    for (int32_t id = 0; id < graph->values.count; id++) {
        const struct value *value = graph->values.items[id];
        enum primitive primitive = value->primitive;
        bool free =
            primitive == PRIMITIVE_POINTWISE || primitive == PRIMITIVE_CAST || primitive == PRIMITIVE_PLACE;
        election->parents[id] = free ? id : NO_REGION;
        if (primitive == PRIMITIVE_PLACE && region_of(election, value->operands[0]) == NO_REGION)
            election->parents[value->operands[0]->id] = value->operands[0]->id;
    }
    for (int32_t id = 0; id < graph->values.count; id++) {
        const struct value *value = graph->values.items[id];
        if (election->parents[id] == NO_REGION)
            continue;
        for (int i = 0; i < joined_operands(value) && value->operands[i]; i++) {
            int32_t other = region_of(election, without_reshapes(value->operands[i]));
            if (other != NO_REGION)
                election->parents[region_of(election, value)] = other;
        }
    }
}

static void vote(struct election *election, int32_t region, const struct order *order,
                 const struct value *voter) {
    double bytes = (double)type_bytes(&voter->type);
    if (order_is_plain(order)) {
        election->plain_votes[region] += bytes;
        return;
    }
    struct ballot *ballot = election->ballots[region];
    if (!ballot)
        ballot = election->ballots[region] = graph_allocate(&election->planner->graph, sizeof *ballot);
    if (!ballot)
        return;
    election->contested = true;
    ballot->lead += order_equal(&ballot->leader, order) ? bytes : -bytes;
    if (ballot->lead < 0)
        *ballot = (struct ballot){*order, -ballot->lead};
}

// A constant or a broadcast is as cheap in any order, and another region may yet change its own.
static void vote_as_read(struct election *election, int32_t region, struct value *operand) {
    const struct value *read = without_reshapes(operand);
    const struct value *source = is_plain_view(read) ? read->operands[0] : read;
    struct order order = {0};
    if (source->primitive != PRIMITIVE_CONSTANT && source->primitive != PRIMITIVE_POSITION &&
        region_of(election, source) == NO_REGION &&
        (read == source || order_of_strides(&read->type.shape, read->strided, &order)))
        vote(election, region, &order, read);
}

// A part wants the whole's dimensions nested as its own are.
static void vote_as_part(struct election *election, const struct value *whole) {
    const struct value *part = whole->operands[1];
    struct order order;
    if (is_plain_view(part) && part->type.shape.rank == whole->type.shape.rank &&
        region_of(election, part->operands[0]) == NO_REGION &&
        order_of_strides(&whole->type.shape, part->strided, &order))
        vote(election, region_of(election, whole), &order, part);
}

// For a value that is needed in row-major order.
static void vote_as_needed(struct election *election, struct value *needed) {
    const struct value *value = without_reshapes(needed);
    const struct value *source = is_plain_view(value) ? value->operands[0] : value;
    int32_t region = region_of(election, source);
    struct order order = {0};
    if (region != NO_REGION && (value == source || order_for_view(value, &order)))
        vote(election, region, &order, value);
}

static void vote_at_operands(struct election *election, const struct value *value) {
    int32_t region = region_of(election, value);
    if (region != NO_REGION) {
        for (int i = 0; i < joined_operands(value) && value->operands[i]; i++)
            vote_as_read(election, region, value->operands[i]);
        if (value->primitive == PRIMITIVE_PLACE)
            vote_as_part(election, value);
        return;
    }
    if (is_plain_view(value) || value->primitive == PRIMITIVE_REDUCE)
        return;
    for (int i = 0; i < OPERANDS_MAX && value->operands[i]; i++) {
        struct value *in_memory = memory_behind(election->planner, value, i);
        vote_as_needed(election, in_memory ? in_memory : value->operands[i]);
    }
}

bool strided_in_order(const struct shape *shape, const struct strided *map, const struct order *order,
                      struct strided *result) {
    struct access access;
    struct split unused;
    struct loop loop = loop_of_shape(shape, &access);
    access.offset = map->offset;
    for (int d = 0; d < shape->rank; d++)
        access.strides[d] = shape->sizes[d] > 1 ? map->strides[d] : 0;
    if (loop_compose(&loop, &access, &order->shape, &order->strided, &access, &unused) != COMPOSED)
        return false;
    result->offset = access.offset;
    memcpy(result->strides, access.strides, sizeof result->strides);
    return true;
}

// NULL if the plain order wins.
static const struct order *winner_of(const struct election *election, const struct value *value) {
    int32_t region = region_of(election, value);
    const struct ballot *ballot = region == NO_REGION ? NULL : election->ballots[region];
    return ballot && ballot->lead > election->plain_votes[region] ? &ballot->leader : NULL;
}

// State is updated in place only by a kernel that has its order, and a part needs strides for its place.
static void apply_vetoes(struct election *election) {
    const struct planner *planner = election->planner;
    for (int i = 0; i < planner->updates.count; i++) {
        const struct value *contents = without_reshapes(planner->updates.items[i].value->operands[0]);
        if (winner_of(election, contents))
            election->ballots[region_of(election, contents)] = NULL;
    }
    for (int32_t id = 0; id < planner->graph.values.count; id++) {
        const struct value *value = planner->graph.values.items[id];
        const struct order *order = value->primitive == PRIMITIVE_PLACE ? winner_of(election, value) : NULL;
        struct strided unused;
        if (order && !strided_in_order(&value->operands[1]->type.shape, value->strided, order, &unused))
            election->ballots[region_of(election, value)] = NULL;
    }
}

const struct order **choose_orders(struct planner *planner) {
    struct graph *graph = &planner->graph;
    size_t count = (size_t)graph->values.count;
    struct election election = {planner, graph_allocate(graph, sizeof(int32_t) * count),
                                graph_allocate(graph, sizeof(struct ballot *) * count),
                                graph_allocate(graph, sizeof(double) * count)};
    if (graph_failed(graph))
        return NULL;
    find_regions(&election);
    for (size_t id = 0; id < count; id++)
        vote_at_operands(&election, graph->values.items[id]);
    for (int i = 0; i < planner->outputs.count; i++)
        vote_as_needed(&election, planner->outputs.items[i]);
    if (!election.contested)
        return NULL;

    apply_vetoes(&election);
    const struct order **orders = graph_allocate(graph, sizeof(struct order *) * count);
    for (size_t id = 0; id < count && orders; id++)
        orders[id] = winner_of(&election, graph->values.items[id]);
    return orders;
}
