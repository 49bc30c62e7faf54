// The count request: how many results an op would have. It is applied to stand-ins, in a graph that never
// runs.
#include "daemon/session/session.h"

struct rehearsal {
    struct session *session;
    struct graph graph;
};

static status stand_in(void *context, uint64_t number, struct value **value, struct error *error) {
    struct rehearsal *rehearsal = context;
    struct handle *handle;
    const struct type *type;
    TRY(handle_find_number(rehearsal->session, number, &handle, error));
    TRY(handle_type(handle, &type, error));
    *value = graph_input(&rehearsal->graph, type, false);
    return graph_status(&rehearsal->graph, error);
}

static status rehearse(struct rehearsal *rehearsal, const struct op *op, const struct request *request,
                       int *count, struct error *error) {
    struct graph *graph = &rehearsal->graph;
    struct call *call;
    graph->seed = graph->step = build_integer(graph, 0);
    TRY(call_from_message(graph, op, &request->body, &(struct resolver){stand_in, rehearsal}, &call, error));
    TRY(graph_apply(graph, call, error));
    *count = call->results.count;
    return STATUS_OK;
}

static status count_results(struct session *session, const struct request *request, struct error *error) {
    const struct op *op;
    TRY(op_from_message(&request->body, &op, error));
    session->result_count = op->result_count;
    if (op->result_count >= 0)
        return STATUS_OK;
    struct rehearsal rehearsal = {session};
    graph_init(&rehearsal.graph);
    rehearsal.graph.budget = session->detour ? 0 : EFFORT_INLINE;
    status result = rehearse(&rehearsal, op, request, &session->result_count, error);
    graph_free(&rehearsal.graph);
    return result == STATUS_LATER ? session_detour(session, request, count_results, error) : result;
}

status handle_count(struct session *session, const struct request *request, struct error *error) {
    if (!session->detoured)
        TRY(count_results(session, request, error));
    struct frame frame = reply_begin(session, request->number, 1);
    WRITE_FIELD(integer, frame.out, "count", session->result_count);
    reply_end(frame, NULL, 0);
    return STATUS_OK;
}
