// Builders of the values that builtins compute.
#include "graph/primitives.h"

#include <inttypes.h>

bool builtin_is_offered(const struct graph *graph, const struct builtin_call *call) {
    struct builtin_launch launch = {call->builtin};
    bool possible = graph->rules && !graph_failed(graph);
    for (int i = 0; i < call->builtin.operand_count && possible; i++) {
        launch.operands[i] = layout_of(&call->operands[i]->type);
        possible = elements_of(call->operands[i]) > 0;
    }
    struct error ignored;
    for (int i = 0; i < call->builtin.result_count && possible; i++) {
        possible = shape_check(&call->types[i].shape, &ignored) == STATUS_OK &&
                   shape_elements(&call->types[i].shape) > 0;
        launch.results[i] = possible ? layout_of(&call->types[i]) : launch.results[i];
    }
    return possible && graph->rules->offers(graph->rules, &launch);
}

struct value *build_builtin(struct graph *graph, struct builtin_call *call) {
    struct value first = {call->types[0], PRIMITIVE_BUILTIN,
                          .builtin = arena_duplicate(&graph->arena, &call->builtin, sizeof call->builtin)};
    if (!first.builtin)
        graph_fail_memory(graph);
    for (int i = 0; i < call->builtin.operand_count; i++)
        first.operands[i] =
            i == 0 && call->builtin.in_place ? build_copy(graph, call->operands[i]) : call->operands[i];
    call->results[0] = graph_add(graph, &first);
    for (int i = 1; i < call->builtin.result_count; i++)
        call->results[i] = graph_add(graph, &(struct value){call->types[i], PRIMITIVE_RESULT, .code = i,
                                                            .operands = {call->results[0]}});
    return call->results[0];
}

struct value *build_compact(struct graph *graph, struct value *mask, int64_t count) {
    if (count > elements_of(mask))
        return graph_fail(graph, STATUS_INVALID_ARGUMENT,
                          "its count is %" PRId64 ", expected at most %" PRId64, count, elements_of(mask));
    if (count == elements_of(mask))
        return build_coordinate(graph, &SHAPE(count), 0);
    return build_builtin(
        graph, &(struct builtin_call){{BUILTIN_COMPACT, 1, 1}, {mask}, {{DTYPE_INT64, SHAPE(count)}}});
}

// It works in an assembly's own memory, so the parts are written just once.
struct value *build_collective(struct graph *graph, enum collective_kind kind, struct value *own) {
    struct builtin *builtin = graph_allocate(graph, sizeof *builtin);
    if (builtin)
        *builtin = (struct builtin){BUILTIN_COLLECTIVE, 1, 1, 1, .in_place = true, .attributes = {kind}};
    if (own->primitive != PRIMITIVE_PLACE || own->code != PLACE_FRESH)
        own = build_copy(graph, own);
    return graph_add(graph,
                     &(struct value){own->type, PRIMITIVE_BUILTIN, .builtin = builtin, .operands = {own}});
}
