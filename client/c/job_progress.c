// Follows a job's progress.
#include "job.h"

#include "options.h"
#include "reply.h"
#include "request.h"

#include <math.h>

static const char *const state_names[] = {
    [TD_JOB_IDLE] = "idle",
    [TD_JOB_RUNNING] = "running",
    [TD_JOB_FAILED] = "failed",
};

static status read_state(const msgpack_object *object, const char *what, td_job_state *state,
                         struct error *error) {
    for (int i = 0; i < COUNT_OF(state_names); i++)
        if (message_is_text(object, state_names[i])) {
            *state = (td_job_state)i;
            return STATUS_OK;
        }
    return FAIL(error, PROTOCOL_ERROR, "%s: expected idle, running or failed", what);
}

td_status job_read_metrics(const td_job *job, td_metrics *metrics) {
    td_client *td = job->object.td;
    const msgpack_object *map = message_find(&td->reply, "metrics");
    metrics->loss = NAN;
    for (int i = 0; i < TD_METRICS_MAX; i++)
        metrics->values[i] = NAN;
    TD_TRY(reply_check(td, OPTIONAL_FIELD(real, map, "loss", &metrics->loss, &td->error)));
    for (size_t i = 0; i < job->metric_count; i++)
        TD_TRY(reply_check(td,
                           OPTIONAL_FIELD(real, map, job->metrics[i].text, &metrics->values[i], &td->error)));
    return TD_OK;
}

static td_status ask_for_progress(td_job *job, td_progress *progress) {
    td_client *td = job->object.td;
    struct text *out = request_begin(td, "job_watch", 2);
    WRITE_FIELD(handle, out, "job", job->object.handle);
    WRITE_FIELD(integer, out, "after", progress->step);
    TD_TRY(request_ask(td));
    TD_TRY(REPLY_FIELD(state, td, "state", &progress->state));
    TD_TRY(REPLY_FIELD(integer, td, "step", &progress->step));
    TD_TRY(REPLY_FIELD(integer, td, "last_step", &progress->last_step));
    TD_TRY(REPLY_FIELD(integer, td, "epoch", &progress->epoch));
    TD_TRY(REPLY_FIELD(real, td, "device_seconds", &progress->device_seconds));
    TD_TRY(job_read_metrics(job, &progress->metrics));
    return progress->state == TD_JOB_FAILED ? reply_cause(td, message_find(&td->reply, "cause")) : TD_OK;
}

// The caller's struct may be older and shorter than ours.
static td_status follow(td_job *job, td_progress *progress, bool to_the_end) {
    td_progress ours = TD_PROGRESS_INIT;
    TD_TRY(OPTIONS_READ(job->object.td, td_progress, &ours, progress));
    td_status code;
    do
        code = ask_for_progress(job, &ours);
    while (to_the_end && code == TD_OK && ours.state == TD_JOB_RUNNING);
    if (progress) {
        ours.size = progress->size;
        memcpy(progress, &ours, MIN(progress->size, sizeof ours));
    }
    return code;
}

td_status td_job_watch(td_job *job, td_progress *progress) {
    return follow(job, progress, false);
}

td_status td_job_wait(td_job *job, td_progress *progress) {
    return follow(job, progress, true);
}
