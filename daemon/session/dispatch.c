// Finds each request's handler, and deals with its failure.
#include "daemon/session/session.h"

#include "base/log.h"
#include "daemon/session/admin.h"

static status handle_hello(struct session *session, const struct request *request, struct error *error) {
    (void)session, (void)request;
    return FAIL(error, FAILED_PRECONDITION, "the handshake is already over");
}

static status handle_other(struct session *session, const struct request *request, struct error *error) {
    struct name name;
    TRY(FIELD(name, &request->body, "do", &name, error));
    const struct admin_kind *kind = admin_find_kind(&name);
    if (kind)
        return admin_handle(session, kind, request, error);
    return FAIL(error, UNSUPPORTED, "there is no request \"%s\"", name.text);
}

// The most frequent come first.
static const struct request_kind {
    const char *name;
    handler *handle;
    bool has_reply;
    bool is_new_work;    // A drain refuses it.
    job_handler *on_job; // Instead of `handle`.
} kinds[] = {
    {"op", handle_op, .is_new_work = true},
    {"free", handle_free},
    {"read", handle_read, true},
    {"call", handle_call, .is_new_work = true},
    {"upload", handle_upload, .is_new_work = true},
    {"more", handle_more},

    {"job_step", .on_job = on_job_step, .is_new_work = true},
    {"sync", handle_sync, true},
    {"reclaim", handle_reclaim, true},
    {"describe", handle_describe, true},
    {"count", handle_count, true},
    {"copy", handle_copy, .is_new_work = true},
    {"seed", handle_seed},
    {"deadline", handle_deadline},
    {"cancel", handle_cancel},
    {"record", handle_record},
    {"program", handle_program, true},
    {"program_diagram", handle_program_diagram, true},
    {"program_capture", handle_program_capture},
    {"abandon", handle_abandon},
    {"dataset", handle_dataset, true, .is_new_work = true},
    {"dataset_write", handle_dataset_write},
    {"dataset_finish", handle_dataset_finish, true},
    {"file", handle_file},
    {"file_write", handle_file_write},
    {"file_read", handle_file_read, true},
    {"job_create", handle_job_create, true, .is_new_work = true},
    {"job_open", handle_job_open, true},
    {"job_list", handle_job_list, true},
    {"job_apply", .on_job = on_job_apply, .is_new_work = true},
    {"job_tensor", .on_job = on_job_tensor},
    {"job_formula", .on_job = on_job_formula},
    {"job_describe", NULL, true, .on_job = on_job_describe},
    {"job_objective", NULL, true, .on_job = on_job_objective},
    {"job_graph", NULL, true, .on_job = on_job_graph},
    {"job_tune", NULL, true, .on_job = on_job_tune},
    {"job_run", NULL, true, .on_job = on_job_run, .is_new_work = true},
    {"job_evaluate", NULL, true, .on_job = on_job_evaluate, .is_new_work = true},
    {"job_watch", NULL, true, .on_job = on_job_watch},
    {"job_status", NULL, true, .on_job = on_job_status},
    {"job_metrics", NULL, true, .on_job = on_job_metrics},
    {"job_load", NULL, true, .on_job = on_job_load},
    {"job_move", NULL, true, .on_job = on_job_move},
    {"job_export", NULL, true, .on_job = on_job_export},
    {"job_diagram", NULL, true, .on_job = on_job_diagram},
    {"job_checkpoint", NULL, true, .on_job = on_job_checkpoint},
    {"job_pause", NULL, true, .on_job = on_job_pause},
    {"job_resume", NULL, true, .on_job = on_job_resume},
    {"job_cancel", NULL, true, .on_job = on_job_cancel},
    {"job_delete", NULL, true, .on_job = on_job_delete},
    {"named_tensor", handle_named_tensor},
    {"named_open", handle_named_open, true},
    {"named_list", handle_named_list, true},
    {"named_export", handle_named_export, true},
    {"named_shards", handle_named_shards, true},
    {"named_draft", handle_named_draft, true},
    {"named_write", handle_named_write},
    {"named_progress", handle_named_progress, true},
    {"named_publish", handle_named_publish, true},
    {"named_share", handle_named_share, true},
    {"named_delete", handle_named_delete, true},
    {"profile", handle_profile, true},
    {"profile_status", handle_profile_status, true},
    {"profile_stop", handle_profile_stop, true},
    {"profile_report", handle_profile_report, true},
    {"share", handle_share, true},
    {"stats", handle_stats, true},
    {"usage", handle_usage, true},
    {"dashboard", handle_dashboard, true},
    {"hello", handle_hello, true},
    {NULL, handle_other, true},
};

// A recording that has failed can only end, so nothing more is built for it.
static status run_handler(struct session *session, const struct request_kind *kind,
                          const struct request *request, struct error *error) {
    bool builds = kind->handle == handle_op || kind->handle == handle_call || kind->handle == handle_copy;
    if (builds && session->recording && session->recording->failure)
        return session_fail_with(session, session->recording->failure, error);
    if (session->verdict)
        return session_fail_with(session, session->verdict, error);
    if (kind->is_new_work && !session->detoured)
        TRY(drain_admit(session->service, error));
    if (builds && !session->recording && !session->detoured)
        TRY(session_check_wanted(session, error));
    TRY(kind->on_job ? job_request_handle(session, request, kind->on_job, error)
                     : kind->handle(session, request, error));
    return builds && session->recording ? session_cover_recording(session, request, error) : STATUS_OK;
}

// What a client may have to send while it is in the middle of an upload.
static bool goes_with_upload(handler *handle) {
    return handle == handle_more || handle == handle_reclaim || handle == handle_free ||
           handle == handle_cancel;
}

static void dispatch(struct session *session, const struct request *request) {
    const msgpack_object *name = message_find(&request->body, "do");
    const struct request_kind *kind = kinds;
    while (kind->name && !message_is_text(name, kind->name))
        kind++;
    if ((session->upload.handle || session->upload.dropped) && !goes_with_upload(kind->handle))
        upload_cut_short(session);
    if (kind->is_new_work || request->payload_size)
        session->service->trimming.worked_at = (double)uv_now(session->service->tick.loop) / 1e3;

    struct error error;
    status result = run_handler(session, kind, request, &error);
    if (result != STATUS_OK && result != STATUS_LATER) {
        struct failure *failure =
            session->cause ? failure_keep(session->cause) : failure_new(&error, request->number);
        if (kind->has_reply)
            reply_failure(session, request->number, failure);
        else
            handles_poison_new(session, request, failure);
        if (!kind->has_reply || session->recording)
            session_note_failure(session, failure);
        failure_release(failure);
    }
    failure_release(session->cause);
    session->cause = NULL;
    session->spoke = true;
    session_update_hold(session);
    if (session->departing)
        session_depart(session);
}

void session_request(struct session *session, const struct request *request) {
    struct error error;
    if (session->user) {
        dispatch(session, request);
        return;
    }
    status result = session_greet(session, request, &error);
    if (result == STATUS_OK || result == STATUS_LATER)
        return;
    log_debug("a client was turned away: %s", error.message);
    connection_fail(session->connection, &error);
}
