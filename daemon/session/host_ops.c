// Ops that run on the host: the operand is downloaded, a worker thread computes, and the result is uploaded.
#include "daemon/session/session.h"

#include <string.h>

// The session waits meanwhile, so nothing can assign to the operand, or use or free the result.
struct errand {
    uv_work_t thread;
    struct reply *reply; // Keeps the session.
    const struct op *op;
    struct argument arguments[PARAMETERS_MAX];
    struct device *device;
    struct handle *target; // Poisoned until the result is whole.
    struct tensor *tensor; // The one in transfer.
    int64_t offset;
    struct host_tensor operand, result;
    struct error error;
};

static void errand_free(struct errand *errand) {
    if (errand->tensor)
        tensor_release(errand->tensor);
    if (errand->reply)
        reply_free(errand->reply);
    memory_free(errand->operand.bytes);
    memory_free(errand->result.bytes);
    memory_free(errand);
}

static bool is_abandoned(const struct errand *errand) {
    return !errand->reply->session->connection;
}

static void finish(struct errand *errand, struct failure *failure) {
    struct session *session = errand->reply->session;
    if (!is_abandoned(errand) && failure) {
        handle_poison(errand->target, failure);
        session_note_failure(session, failure);
    } else if (!is_abandoned(errand)) {
        failure_release(errand->target->poison);
        errand->target->kind = HANDLE_TENSOR;
        errand->target->tensor = tensor_keep(errand->tensor);
    }
    session_set_waiting(session, false);
    errand_free(errand);
}

static void submit(struct errand *errand, struct work *work, void (*done)(struct work *)) {
    if (!work) {
        finish(errand, failure_of_memory());
        return;
    }
    work->done = done;
    work->context = errand;
    work->private_failure = true;
    work_submit(errand->reply->session->lanes[errand->device->number]->queue, work);
}

static int64_t next_chunk_bytes(const struct errand *errand) {
    return MIN(type_bytes(&errand->tensor->type) - errand->offset, LIMIT_PAYLOAD_BYTES);
}

static void uploaded(struct work *work);

static void upload_chunk(struct errand *errand) {
    const char *bytes = (const char *)errand->result.bytes + errand->offset;
    submit(
        errand,
        work_upload(errand->tensor, errand->offset, bytes, next_chunk_bytes(errand), errand->reply->request),
        uploaded);
}

static void uploaded(struct work *work) {
    struct errand *errand = work->context;
    errand->offset += work->size;
    if (work->failure || is_abandoned(errand) || next_chunk_bytes(errand) == 0)
        finish(errand, work->failure);
    else
        upload_chunk(errand);
}

static void compute(uv_work_t *thread) {
    struct errand *errand = CONTAINER_OF(thread, struct errand, thread);
    if (errand->op->definition->on_host(errand->arguments, &errand->operand, &errand->result,
                                        &errand->error) != STATUS_OK)
        error_prefix(&errand->error, "%s", errand->op->name);
}

static void deliver(struct errand *errand) {
    if (is_abandoned(errand) || errand->error.code != STATUS_OK) {
        struct failure *failure = failure_new(&errand->error, errand->reply->request);
        finish(errand, failure);
        failure_release(failure);
        return;
    }
    errand->tensor = tensor_new(errand->device, &errand->result.type, errand->reply->session->account);
    errand->offset = 0;
    if (errand->tensor)
        upload_chunk(errand);
    else
        finish(errand, failure_of_memory());
}

static void computed(uv_work_t *thread, int cancelled) {
    (void)cancelled;
    struct errand *errand = CONTAINER_OF(thread, struct errand, thread);
    errand->device->outstanding--;
    uv_async_send(&errand->reply->session->service->work_ended);
    deliver(errand);
}

// It counts as work of the device, so that a daemon that is stopping waits for it.
static void start_computing(struct errand *errand) {
    tensor_release(errand->tensor);
    errand->tensor = NULL;
    errand->device->outstanding++;
    uv_queue_work(errand->reply->session->service->work_ended.loop, &errand->thread, compute, computed);
}

static void downloaded(struct work *work);

static void download_chunk(struct errand *errand) {
    submit(errand,
           work_download(errand->tensor, errand->offset, next_chunk_bytes(errand), errand->reply->request),
           downloaded);
}

static void downloaded(struct work *work) {
    struct errand *errand = work->context;
    if (work->failure || is_abandoned(errand)) {
        finish(errand, work->failure);
        return;
    }
    memcpy((char *)errand->operand.bytes + errand->offset, work->bytes, (size_t)work->size);
    errand->offset += work->size;
    if (next_chunk_bytes(errand) > 0)
        download_chunk(errand);
    else
        start_computing(errand);
}

static status prepare(struct errand *errand, struct session *session, struct lane *lane,
                      struct value *operand, const struct request *request, struct error *error) {
    if (type_bytes(&operand->type) > LIMIT_HOST_OP_BYTES)
        return FAIL(error, LIMIT_EXCEEDED, "%s: %s is past the limit of %d MiB", errand->op->name,
                    type_text(&operand->type).text, LIMIT_HOST_OP_BYTES / MIB);
    errand->device = lane->pending.device;
    errand->operand =
        (struct host_tensor){operand->type, memory_allocate((size_t)type_bytes(&operand->type))};
    errand->reply = reply_new(session, request->number);
    if (!errand->operand.bytes || !errand->reply)
        return FAIL_MEMORY(error);
    TRY(lane_submit(session, lane, (struct values){1, &operand}, &errand->tensor, error));
    struct handle like = {HANDLE_POISONED, .device = errand->device,
                          .poison = failure_keep(failure_of_memory())};
    return handle_add(session, request_out(request, 0), like, &errand->target, error);
}

status host_op_begin(struct session *session, struct lane *lane, struct call *call,
                     const struct request *request, struct error *error) {
    TRY(graph_apply(&lane->pending.graph, call, error));
    struct errand *errand = NEW(struct errand);
    if (!errand)
        return FAIL_MEMORY(error);
    errand->op = call->op;
    memcpy(errand->arguments, call->arguments, sizeof *call->arguments * (size_t)call->op->parameter_count);
    status result = prepare(errand, session, lane, call->results.items[0], request, error);
    if (result != STATUS_OK) {
        errand_free(errand);
        return result;
    }
    session_set_waiting(session, true);
    download_chunk(errand);
    return STATUS_OK;
}
