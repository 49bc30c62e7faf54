// Requests that cannot be handled yet. The session waits, so that they still take effect in order.
#include "daemon/session/session.h"

status session_postpone(struct session *session, const struct request *request, struct reply **reply,
                        struct error *error) {
    *reply = reply_new(session, request->number);
    if (!*reply)
        return FAIL_MEMORY(error);
    write_object(&(*reply)->body, &request->body);
    if ((*reply)->body.failed) {
        reply_free(*reply);
        return FAIL_MEMORY(error);
    }
    session_set_waiting(session, true);
    return STATUS_OK;
}

static void handle_again(const struct reply *reply) {
    struct session *session = reply->session;
    msgpack_unpacked body;
    size_t offset = 0;
    msgpack_unpacked_init(&body);
    if (msgpack_unpack_next(&body, reply->body.bytes, reply->body.size, &offset) > 0) {
        session_request(session, &(struct request){reply->request, body.data});
        session_caught_up(session);
    } else {
        connection_fail(session->connection, &failure_of_memory()->error);
    }
    msgpack_unpacked_destroy(&body);
}

void session_retry(struct reply *reply, struct failure *failure) {
    struct session *session = reply->session;
    session->waiting = false;
    session->verdict = failure;
    session->fetched = reply->fetched.items;
    if (session->connection && !session->dismissed)
        handle_again(reply);
    session->detoured = false;
    session->verdict = NULL;
    session->fetched = NULL;
    session->counts = (struct integers){0};
    reply_free(reply);
}

void session_retry_after_detour(struct reply *reply, struct failure *failure) {
    reply->session->detoured = true;
    session_retry(reply, failure);
}

static void arrived(struct work *work) {
    struct reply *reply = work->context;
    failure_merge(&reply->failure, work->failure);
    if (--reply->awaited == 0)
        session_retry(reply, reply->failure);
}

static status fetch(struct reply *reply, const struct request *request, struct tensor *tensor,
                    struct error *error) {
    struct caller caller;
    struct blob *blob = NULL;
    if (tensor)
        TRY(blob_take(reply->session->account, type_bytes(&tensor->type), &blob, error));
    reply->fetched.items[reply->fetched.count++] = blob;
    if (!tensor)
        return STATUS_OK;
    TRY(session_caller(reply->session, tensor->device, request, &caller, error));
    struct work *work =
        work_download_to((struct operand){tensor}, (struct piece){blob}, blob->size, request->number);
    if (!work)
        return FAIL_MEMORY(error);
    work->done = arrived;
    work->context = reply;
    work->private_failure = true;
    reply->awaited++;
    work_submit(caller.queue, work);
    return STATUS_OK;
}

status session_fetch(struct session *session, const struct request *request, struct tensor *const *tensors,
                     int count, struct blob *const **bytes, struct error *error) {
    bool any = false;
    for (int i = 0; i < count; i++)
        any |= tensors[i] != NULL;
    *bytes = session->fetched;
    if (session->fetched || !any)
        return STATUS_OK;

    struct reply *reply;
    TRY(session_postpone(session, request, &reply, error));
    status result = ARRAY_RESERVE(&reply->fetched, count) ? STATUS_OK : FAIL_MEMORY(error);
    for (int i = 0; i < count && result == STATUS_OK; i++)
        result = fetch(reply, request, tensors[i], error);
    if (result != STATUS_OK)
        reply->failure = failure_new(error, request->number);
    if (reply->awaited)
        return STATUS_LATER;
    session_set_waiting(session, false);
    reply_free(reply);
    return result;
}
