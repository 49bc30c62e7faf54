// Ops that run on the host: the operand is downloaded, a worker thread computes, and the result is uploaded.
#include "daemon/session/session.h"

#include <string.h>

// The session waits meanwhile, so nothing can assign to the operand, or use or free the result.
struct trip {
    struct errand errand;
    struct reply *reply; // Keeps the session.
    const struct op *op;
    struct argument arguments[PARAMETERS_MAX];
    struct device *device;
    struct handle *target; // Poisoned until the result is whole.
    struct tensor *tensor; // The one in transfer.
    int64_t offset;
    struct host_tensor operand, result;
    struct charge charge; // For those two.
};

static void trip_free(struct trip *trip) {
    if (trip->tensor)
        tensor_release(trip->tensor);
    if (trip->reply)
        reply_free(trip->reply);
    memory_free(trip->operand.bytes);
    memory_free(trip->result.bytes);
    charge_drop(&trip->charge);
    memory_free(trip);
}

static bool is_abandoned(const struct trip *trip) {
    return !trip->reply->session->connection;
}

static void finish(struct trip *trip, struct failure *failure) {
    struct session *session = trip->reply->session;
    if (!is_abandoned(trip) && failure) {
        handle_poison(trip->target, failure);
        session_note_failure(session, failure);
    } else if (!is_abandoned(trip)) {
        failure_release(trip->target->poison);
        trip->target->kind = HANDLE_TENSOR;
        trip->target->tensor = tensor_keep(trip->tensor);
    }
    session_set_waiting(session, false);
    trip_free(trip);
}

static void submit(struct trip *trip, struct work *work, void (*done)(struct work *)) {
    if (!work) {
        finish(trip, failure_of_memory());
        return;
    }
    work->done = done;
    work->context = trip;
    work->private_failure = true;
    work_submit(trip->reply->session->lanes[trip->device->number]->queue, work);
}

static int64_t next_chunk_bytes(const struct trip *trip) {
    return MIN(type_bytes(&trip->tensor->type) - trip->offset, LIMIT_PAYLOAD_BYTES);
}

static void uploaded(struct work *work);

static void upload_chunk(struct trip *trip) {
    const char *bytes = (const char *)trip->result.bytes + trip->offset;
    submit(trip, work_upload(trip->tensor, trip->offset, bytes, next_chunk_bytes(trip), trip->reply->request),
           uploaded);
}

static void uploaded(struct work *work) {
    struct trip *trip = work->context;
    trip->offset += work->size;
    if (work->failure || is_abandoned(trip) || next_chunk_bytes(trip) == 0)
        finish(trip, work->failure);
    else
        upload_chunk(trip);
}

static status compute(struct errand *errand, struct error *error) {
    struct trip *trip = CONTAINER_OF(errand, struct trip, errand);
    if (trip->op->definition->on_host(trip->arguments, &trip->operand, &trip->result, error) != STATUS_OK)
        return error_prefix(error, "%s", trip->op->name);
    int64_t bytes = trip->charge.amount + type_bytes(&trip->result.type); // Only now is that known.
    if (charge_take(&trip->charge, errand->account, RESOURCE_HOST_MEMORY, bytes, error) != STATUS_OK)
        return error_prefix(error, "%s", trip->op->name);
    return STATUS_OK;
}

static void deliver(struct errand *errand) {
    struct trip *trip = CONTAINER_OF(errand, struct trip, errand);
    if (is_abandoned(trip) || errand->error.code != STATUS_OK) {
        struct failure *failure = failure_new(&errand->error, trip->reply->request);
        finish(trip, failure);
        failure_release(failure);
        return;
    }
    trip->tensor = tensor_new(trip->device, &trip->result.type, trip->reply->session->account);
    trip->offset = 0;
    if (trip->tensor)
        upload_chunk(trip);
    else
        finish(trip, failure_of_memory());
}

static void start_computing(struct trip *trip) {
    tensor_release(trip->tensor);
    trip->tensor = NULL;
    trip->errand = (struct errand){compute, deliver, .account = trip->charge.user};
    errands_add(&trip->reply->session->service->errands, ERRANDS_FILES, &trip->errand);
}

static void downloaded(struct work *work);

static void download_chunk(struct trip *trip) {
    submit(trip, work_download(trip->tensor, trip->offset, next_chunk_bytes(trip), trip->reply->request),
           downloaded);
}

static void downloaded(struct work *work) {
    struct trip *trip = work->context;
    if (work->failure || is_abandoned(trip)) {
        finish(trip, work->failure);
        return;
    }
    memcpy((char *)trip->operand.bytes + trip->offset, work->bytes, (size_t)work->size);
    trip->offset += work->size;
    if (next_chunk_bytes(trip) > 0)
        download_chunk(trip);
    else
        start_computing(trip);
}

static status prepare(struct trip *trip, struct session *session, struct lane *lane, struct value *operand,
                      const struct request *request, struct error *error) {
    if (type_bytes(&operand->type) > LIMIT_HOST_OP_BYTES)
        return FAIL(error, LIMIT_EXCEEDED, "%s: %s is past the limit of %d MiB", trip->op->name,
                    type_text(&operand->type).text, LIMIT_HOST_OP_BYTES / MIB);
    if (charge_take(&trip->charge, session->account, RESOURCE_HOST_MEMORY, type_bytes(&operand->type),
                    error) != STATUS_OK)
        return error_prefix(error, "%s", trip->op->name);
    trip->device = lane->pending.device;
    trip->operand = (struct host_tensor){operand->type, memory_allocate((size_t)type_bytes(&operand->type))};
    trip->reply = reply_new(session, request->number);
    if (!trip->operand.bytes || !trip->reply)
        return FAIL_MEMORY(error);
    TRY(lane_submit(session, lane, (struct values){1, &operand}, &trip->tensor, error));
    struct handle like = {HANDLE_POISONED, .device = trip->device,
                          .poison = failure_keep(failure_of_memory())};
    return handle_add(session, request_out(request, 0), like, &trip->target, error);
}

status host_op_begin(struct session *session, struct lane *lane, struct call *call,
                     const struct request *request, struct error *error) {
    TRY(graph_apply(&lane->pending.graph, call, error));
    struct trip *trip = NEW(struct trip);
    if (!trip)
        return FAIL_MEMORY(error);
    trip->op = call->op;
    memcpy(trip->arguments, call->arguments, sizeof *call->arguments * (size_t)call->op->parameter_count);
    status result = prepare(trip, session, lane, call->results.items[0], request, error);
    if (result != STATUS_OK) {
        trip_free(trip);
        return result;
    }
    session_set_waiting(session, true);
    download_chunk(trip);
    return STATUS_OK;
}
