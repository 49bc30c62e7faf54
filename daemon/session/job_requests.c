// What all requests about a job share: finding it, waiting for it, and answering later.
#include "daemon/session/session.h"

static void retry(struct answer *answer, struct failure *failure) {
    session_retry(CONTAINER_OF(answer, struct reply, answer), failure);
}

status job_request_wait(const struct job_request *asked, status result, struct error *error) {
    struct reply *reply;
    if (result != STATUS_LATER || asked->session->waiting)
        return result;
    TRY(session_postpone(asked->session, asked->request, &reply, error));
    reply->answer = (struct answer){retry, asked->handle};
    TRY(job_await(asked->job, UNTIL_CHANGE, 0, &reply->answer, error));
    return STATUS_LATER;
}

status job_request_handle(struct session *session, const struct request *request, job_handler *handle,
                          struct error *error) {
    struct job_request asked = {session, request, &request->body};
    TRY(handle_expect(session, message_find(asked.body, "job"), "job", HANDLE_JOB, &asked.handle, error));
    asked.job = asked.handle->job;
    if (asked.job->deleted)
        return job_require(asked.job, NEED_MODEL, error);
    session_flush(session); // Ops that read its live weights come first.
    bool must_wait = asked.job->building && handle != on_job_status;
    return job_request_wait(&asked, must_wait ? STATUS_LATER : handle(&asked, error), error);
}

status job_reply_new(const struct job_request *asked, void (*give)(struct answer *, struct failure *),
                     struct reply **reply, struct error *error) {
    *reply = reply_new(asked->session, asked->request->number);
    if (!*reply)
        return FAIL_MEMORY(error);
    (*reply)->answer = (struct answer){give, asked->handle};
    return STATUS_OK;
}

status job_reply_kept(struct reply *reply, bool holds, status result) {
    reply->awaited = holds;
    if (result != STATUS_OK)
        reply_free(reply);
    else if (holds)
        session_set_waiting(reply->session, true);
    return result;
}

void job_reply_end(struct reply *reply) {
    if (reply->awaited)
        session_set_waiting(reply->session, false);
    reply_free(reply);
}

// The failure may have begun with another connection's request, whose number means nothing here.
bool job_reply_failed(struct reply *reply, const struct failure *failure) {
    if (!failure)
        return false;
    reply_failure(reply->session, reply->request, &(struct failure){.error = failure->error});
    job_reply_end(reply);
    return true;
}

void job_give_status(struct answer *answer, struct failure *failure) {
    struct reply *reply = CONTAINER_OF(answer, struct reply, answer);
    if (job_reply_failed(reply, failure))
        return;
    struct frame frame = reply_begin(reply->session, reply->request, STATUS_FIELDS);
    job_write_status(answer->job, frame.out);
    reply_end(frame, NULL, 0);
    job_reply_end(reply);
}

status job_request_choice(const struct job_request *asked, struct choice *choice, struct error *error) {
    *choice = (struct choice){MAIN_OBJECTIVE};
    TRY(OPTIONAL_FIELD(name, asked->body, "objective", &choice->objective, error));
    return OPTIONAL_FIELD(name, asked->body, "variant", &choice->variant, error);
}

status job_reply_empty(const struct job_request *asked) {
    reply_end(reply_begin(asked->session, asked->request->number, 0), NULL, 0);
    return STATUS_OK;
}
