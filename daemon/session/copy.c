// The copy request: a tensor goes to another device through the host, a chunk at a time.
#include "daemon/session/session.h"

// The session waits meanwhile, so nothing can assign to the source, or use or free the copy.
struct copy {
    struct reply *reply; // Keeps the session.
    struct tensor *source;
    struct handle *target;
    int64_t offset;
};

static void end_copy(struct copy *copy, struct failure *failure) {
    struct session *session = copy->reply->session;
    if (failure && session->connection) {
        handle_poison(copy->target, failure);
        session_note_failure(session, failure);
    }
    session_set_waiting(session, false);
    tensor_release(copy->source);
    reply_free(copy->reply);
    memory_free(copy);
}

static void submit(struct copy *copy, const struct device *device, struct work *work,
                   void (*done)(struct work *)) {
    if (!work) {
        end_copy(copy, failure_of_memory());
        return;
    }
    work->done = done;
    work->context = copy;
    work->private_failure = true;
    work_submit(copy->reply->session->lanes[device->number]->queue, work);
}

static void download_chunk(struct copy *copy);

static void uploaded(struct work *work) {
    struct copy *copy = work->context;
    copy->offset += work->size;
    if (work->failure || !copy->reply->session->connection || copy->offset == type_bytes(&copy->source->type))
        end_copy(copy, work->failure);
    else
        download_chunk(copy);
}

static void downloaded(struct work *work) {
    struct copy *copy = work->context;
    if (work->failure || !copy->reply->session->connection) {
        end_copy(copy, work->failure);
        return;
    }
    struct tensor *target = copy->target->tensor;
    submit(copy, target->device, work_upload(target, copy->offset, work->bytes, work->size, work->request),
           uploaded);
}

static void download_chunk(struct copy *copy) {
    int64_t size = MIN(type_bytes(&copy->source->type) - copy->offset, LIMIT_PAYLOAD_BYTES);
    submit(copy, copy->source->device, work_download(copy->source, copy->offset, size, copy->reply->request),
           downloaded);
}

static status begin_copy(struct session *session, const struct request *request, struct error *error) {
    if (session->recording)
        return FAIL(error, FAILED_PRECONDITION, "a program is on one device, so it cannot move a tensor");
    struct handle *source, *target;
    struct device *device;
    struct caller caller;
    TRY(handles_check_new(session, request, -1, error));
    TRY(handle_expect(session, message_find(&request->body, "tensor"), "tensor", HANDLE_TENSOR, &source,
                      error));
    TRY(session_device(session, request, &device, error));
    TRY(session_caller(session, source->device, request, &caller, error));
    TRY(session_caller(session, device, request, &caller, error));
    struct handle like = {HANDLE_TENSOR, .device = device,
                          .tensor = tensor_new(device, &source->tensor->type, session->account)};
    if (!like.tensor)
        return FAIL_MEMORY(error);
    TRY(handle_add(session, request_out(request, 0), like, &target, error));

    struct copy *copy = NEW(struct copy);
    struct tensor *steady = copy ? tensor_steady(source->tensor) : NULL;
    struct reply *reply = steady ? reply_new(session, request->number) : NULL;
    if (!reply) {
        tensor_release(steady);
        memory_free(copy);
        handle_remove(session, target);
        return FAIL_MEMORY(error);
    }
    *copy = (struct copy){reply, steady, target};
    session_set_waiting(session, true);
    download_chunk(copy);
    return STATUS_OK;
}

status handle_copy(struct session *session, const struct request *request, struct error *error) {
    return begin_copy(session, request, error) == STATUS_OK ? STATUS_OK : error_prefix(error, "copy");
}
