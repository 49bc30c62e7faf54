// Ops that are sized by data: their counts are computed first, and then the request is handled again.
#include "daemon/session/session.h"

static void counted(struct work *work) {
    struct reply *reply = work->context;
    struct session *session = reply->session;
    session->counts =
        (struct integers){(int)(work->size / (int64_t)sizeof(int64_t)), (const void *)work->bytes};
    session_retry(reply, work->failure);
}

static status build_count(struct graph *graph, const struct call *call, struct value **value,
                          struct error *error) {
    graph->client_op = call->op;
    *value = call->op->definition->count(graph, call);
    graph->client_op = NULL;
    return graph_status(graph, error) == STATUS_OK ? STATUS_OK : error_prefix(error, "%s", call->op->name);
}

// No later request can be typed until the count is known, so the session waits, and then handles this one
// again.
static status await_count(struct session *session, struct lane *lane, struct value *value,
                          const struct request *request, struct error *error) {
    struct tensor *count;
    TRY(lane_submit(session, lane, value, &count, error));
    struct work *work = work_download(count, 0, type_bytes(&count->type), request->number);
    tensor_release(count);

    struct reply *reply;
    if ((work ? session_postpone(session, request, &reply, error) : FAIL_MEMORY(error)) != STATUS_OK) {
        work_free(work);
        return error->code;
    }
    work->done = counted;
    work->context = reply;
    work->private_failure = true;
    work_submit(lane->queue, work);
    return STATUS_OK;
}

status sized_op_begin(struct session *session, struct lane *lane, const struct call *call,
                      const struct request *request, struct error *error) {
    struct value *count;
    TRY(build_count(&lane->pending.graph, call, &count, error));
    return await_count(session, lane, count, request, error);
}

status sized_op_take_counts(const struct session *session, struct graph *graph, struct call *call,
                            struct error *error) {
    size_t size = sizeof(int64_t) * (size_t)session->counts.count;
    if (size)
        call->counts = (struct integers){session->counts.count,
                                         arena_duplicate(&graph->arena, session->counts.items, size)};
    return size && !call->counts.items ? FAIL_MEMORY(error) : STATUS_OK;
}

// Outside its recording, a symbolic tensor is an alias with this code.
enum { UNKNOWN_VALUE = -1 };

struct counting {
    struct session *session;
    struct scope *scope;
};

static status resolve_or_stand_in(void *context, uint64_t number, struct value **value, struct error *error) {
    const struct counting *counting = context;
    const struct handle *handle = map_get(&counting->session->handles, number);
    if (!handle || handle->kind != HANDLE_SYMBOLIC)
        return scope_resolve(counting->session, counting->scope, number, value, error);
    struct graph *graph = &counting->scope->graph;
    const struct type *type = &handle->value->type;
    *value = graph_add(graph, &(struct value){*type, PRIMITIVE_ALIAS, .code = UNKNOWN_VALUE,
                                              .operands = {build_zeros(graph, type)}});
    return graph_status(graph, error);
}

static status check_known(struct graph *graph, const struct op *op, const struct value *count,
                          struct error *error) {
    bool *unknown = graph_allocate(graph, (size_t)count->id + 1);
    TRY(graph_status(graph, error));
    for (int32_t id = 0; id <= count->id; id++) {
        const struct value *value = graph->values.items[id];
        unknown[id] = value->primitive == PRIMITIVE_ALIAS && value->code == UNKNOWN_VALUE;
        for (int i = 0; i < OPERANDS_MAX; i++)
            unknown[id] |= value->operands[i] && unknown[value->operands[i]->id];
    }
    if (unknown[count->id])
        return FAIL(error, FAILED_PRECONDITION,
                    "%s: its result is sized by data that the program is given or computes, expected a "
                    "captured tensor",
                    op->name);
    return STATUS_OK;
}

// A size that no symbolic tensor bears on is computed at once, outside the recording. So masked_select with a
// captured mask has a gradient.
status sized_op_begin_recorded(struct session *session, const struct op *op, const struct request *request,
                               struct error *error) {
    struct lane *lane;
    struct call *call;
    struct value *count;
    TRY(session_lane(session, session->recording->scope.device, &lane, error));
    struct graph *graph = &lane->pending.graph;
    struct resolver resolver = {resolve_or_stand_in, &(struct counting){session, &lane->pending}};
    graph->request = request->number;
    TRY(call_from_message(graph, op, &request->body, &resolver, &call, error));
    int32_t checks = graph->checks.count, values = graph->values.count;
    if (build_count(graph, call, &count, error) == STATUS_OK &&
        check_known(graph, op, count, error) == STATUS_OK)
        return await_count(session, lane, count, request, error);
    graph->checks.count = checks;
    graph->values.count = values;
    return error->code;
}
