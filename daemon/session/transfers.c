// Requests that move a tensor's bytes, or wait for earlier work.
#include "daemon/session/session.h"

#include <inttypes.h>

static status receive(struct session *session, const struct request *request, struct error *error) {
    const struct handle *handle = session->upload.handle;
    int64_t size = (int64_t)request->payload_size, offset = session->upload.received;
    if (size > session->upload.size - offset)
        return FAIL(error, INVALID_ARGUMENT, "upload: got %" PRId64 " bytes, and %s has %" PRId64,
                    offset + size, type_text(&handle->tensor->type).text, session->upload.size);
    struct lane *lane;
    TRY(session_lane(session, handle->device, &lane, error));
    struct work *work = work_upload(handle->tensor, offset, request->payload, size, session->upload.request);
    if (!work)
        return FAIL_MEMORY(error);
    work_submit(lane->queue, work);
    session->upload.received += size;
    if (session->upload.received == session->upload.size)
        session->upload.handle = NULL;
    return STATUS_OK;
}

// The handle lets go of the tensor, so its unwritten part can never be read.
static void fail_upload(struct session *session, const struct error *error) {
    struct failure *failure = failure_new(error, session->upload.request);
    handle_poison(session->upload.handle, failure);
    session_note_failure(session, failure);
    failure_release(failure);
    session->upload.handle = NULL;
}

void upload_cut_short(struct session *session) {
    struct error error;
    error_set(&error, STATUS_INVALID_ARGUMENT, "upload: got %" PRId64 " bytes, and %s has %" PRId64,
              session->upload.received, type_text(&session->upload.handle->tensor->type).text,
              session->upload.size);
    fail_upload(session, &error);
}

status handle_more(struct session *session, const struct request *request, struct error *error) {
    if (!session->upload.handle)
        return FAIL(error, FAILED_PRECONDITION, "more: no upload is waiting for bytes");
    if (receive(session, request, error) != STATUS_OK)
        fail_upload(session, error);
    return STATUS_OK;
}

status handle_upload(struct session *session, const struct request *request, struct error *error) {
    struct type type;
    struct handle like = {HANDLE_TENSOR};
    if (read_type(&request->body, &type, error) != STATUS_OK ||
        session_device(session, request, &like.device, error) != STATUS_OK ||
        handles_check_new(session, request, -1, error) != STATUS_OK)
        return error_prefix(error, "upload");
    if (type_bytes(&type) > like.device->pool.limit)
        return FAIL(error, OUT_OF_MEMORY, "upload: %s is %s, and %s has %s of memory", type_text(&type).text,
                    size_text(type_bytes(&type)).text, like.device->name,
                    size_text(like.device->pool.limit).text);
    like.tensor = tensor_new(like.device, &type, session->account);
    if (!like.tensor)
        return FAIL_MEMORY(error);
    TRY(handle_add(session, request_out(request, 0), like, &session->upload.handle, error));
    session->upload.received = 0;
    session->upload.size = type_bytes(&type);
    session->upload.request = request->number;
    return handle_more(session, request, error);
}

status handle_describe(struct session *session, const struct request *request, struct error *error) {
    struct handle *handle;
    TRY(handle_find(session, message_find(&request->body, "tensor"), "tensor", &handle, error));
    const struct type *type;
    TRY(handle_type(handle, &type, error));
    struct frame frame = reply_begin(session, request->number, 3);
    write_type(frame.out, type);
    WRITE_FIELD(string, frame.out, "device", handle->device->name);
    reply_end(frame, NULL, 0);
    return STATUS_OK;
}

static void settle_sync(struct reply *reply) {
    if (--reply->awaited > 0)
        return;
    if (reply->failure) {
        reply_failure(reply->session, reply->request, reply->failure);
    } else {
        struct frame frame = reply_begin(reply->session, reply->request, 1);
        WRITE_FIELD(real, frame.out, "device_seconds", account_seconds(reply->session->account));
        reply_end(frame, NULL, 0);
    }
    reply_free(reply);
}

static void barrier_passed(struct work *work) {
    struct reply *reply = work->context;
    failure_merge(&reply->failure, work->reported);
    settle_sync(reply);
}

status handle_sync(struct session *session, const struct request *request, struct error *error) {
    struct reply *reply = reply_new(session, request->number);
    if (!reply)
        return FAIL_MEMORY(error);
    session_flush(session);
    reply->failure = session->failure;
    session->failure = NULL;
    reply->awaited = 1;
    for (int d = 0; d < session->service->device_count; d++) {
        if (!session->lanes[d])
            continue;
        struct work *work = work_barrier(request->number);
        if (!work) {
            failure_merge(&reply->failure, failure_of_memory());
            continue;
        }
        work->done = barrier_passed;
        work->context = reply;
        work->reports = true;
        reply->awaited++;
        service_submit_awaited(session->service, session->lanes[d]->queue, work);
    }
    settle_sync(reply);
    return STATUS_OK;
}

static void end_read(struct reply *reply, const struct failure *failure) {
    if (failure)
        reply_failure(reply->session, reply->request, failure);
    if (type_bytes(&reply->read.tensor->type) > LIMIT_PAYLOAD_BYTES)
        session_set_waiting(reply->session, false);
    tensor_release(reply->read.tensor);
    reply_free(reply);
}

static void chunk_read(struct work *work) {
    struct reply *reply = work->context;
    if (work->reported) {
        end_read(reply, work->reported);
        return;
    }
    const struct type *type = &reply->read.tensor->type;
    reply->read.offset += work->size;
    bool more = reply->read.offset < type_bytes(type);
    struct frame frame = reply_begin(reply->session, reply->request, 3);
    write_type(frame.out, type);
    WRITE_FIELD(bool, frame.out, "more", more);
    reply_end(frame, work->bytes, (size_t)work->size);
    if (more)
        read_continue(reply);
    else
        end_read(reply, NULL);
}

void read_continue(struct reply *reply) {
    struct session *session = reply->session;
    struct tensor *tensor = reply->read.tensor;
    session->stalled_read = NULL;
    if (!session->connection) {
        end_read(reply, NULL);
        return;
    }
    if (reply->read.offset > 0 && connection_is_congested(session->connection)) {
        session->stalled_read = reply;
        return;
    }
    int64_t size = MIN(type_bytes(&tensor->type) - reply->read.offset, LIMIT_PAYLOAD_BYTES);
    struct work *work = work_download(tensor, reply->read.offset, size, reply->request);
    if (!work) {
        end_read(reply, failure_of_memory());
        return;
    }
    work->done = chunk_read;
    work->context = reply;
    work->reports = true;
    service_submit_awaited(session->service, session->lanes[tensor->device->number]->queue, work);
}

// A read of several frames holds back the requests after it, which could assign to the tensor.
status handle_read(struct session *session, const struct request *request, struct error *error) {
    struct handle *handle;
    status found = handle_expect(session, message_find(&request->body, "tensor"), "tensor", HANDLE_TENSOR,
                                 &handle, error);
    if (found != STATUS_OK && (!session->cause || session->recording))
        return found;
    failure_merge(&session->failure, session->cause);
    if (found == STATUS_OK)
        lane_flush(session, session->lanes[handle->device->number]);
    if (found != STATUS_OK || session->failure) // A device may know of an earlier failure still.
        return handle_sync(session, request, error);

    struct reply *reply = reply_new(session, request->number);
    if (!reply)
        return FAIL_MEMORY(error);
    reply->read.tensor = tensor_steady(handle->tensor);
    if (!reply->read.tensor) {
        reply_free(reply);
        return FAIL_MEMORY(error);
    }
    if (type_bytes(&handle->tensor->type) > LIMIT_PAYLOAD_BYTES)
        session_set_waiting(session, true);
    read_continue(reply);
    return STATUS_OK;
}
