// Flushes a job's metrics from the device, and tells those who watch it. No step waits for either.
#include "training/internal.h"

static void flushed(struct work *work) {
    struct job *job = work->context;
    job_note_failure(job, work->failure);
    if (!work->failure) {
        job->step = header_integer(work->bytes, FIELD_STEP);
        job->epoch = header_integer(work->bytes, FIELD_EPOCH);
        job->measured |= header_means(job, work->bytes, job->means);
    }
    job->flushes_done++;
    job_work_ended(job);
}

status progress_flush(struct job *job, struct caller caller, struct error *error) {
    int64_t end = field_offset(field_count(job)), sums = field_offset(FIELD_SAMPLES);
    struct work *read = work_download(job->slab, 0, end, caller.request);
    struct work *reset = work_amend(job->slab, sums, NULL, end - sums, caller.request);
    if (!read || !reset) {
        work_free(read);
        work_free(reset);
        return FAIL_MEMORY(error);
    }
    read->done = flushed;
    read->context = job;
    read->private_failure = reset->private_failure = true;
    job_submit(job, caller.queue, read);
    job_submit(job, caller.queue, reset);
    job->flushes_submitted++;
    job->step_at_last_flush = job->submitted_steps;
    return STATUS_OK;
}

void progress_answer_watchers(struct job *job) {
    static const struct failure freed = {.error = {STATUS_CANCELLED, "the job was freed"}};
    LIST_EACH (at, &job->watchers) {
        struct answer *answer = CONTAINER_OF(at, struct answer, link);
        if (job->closed ||
            (job->flushes_done >= answer->flush && (!job->run.active || job->step > answer->after))) {
            list_remove(at);
            answer->give(answer, job->closed ? &freed : NULL);
        }
    }
}

status job_watch(struct job *job, int64_t after, struct caller caller, struct answer *answer,
                 struct error *error) {
    int watchers = 0;
    LIST_EACH (at, &job->watchers)
        watchers++;
    if (watchers == LIMIT_JOB_WATCHERS)
        return FAIL(error, LIMIT_EXCEEDED, "job %s has the limit of %d watches waiting", job->name.text,
                    LIMIT_JOB_WATCHERS);
    if (!job->run.active && job->step_at_last_flush < job->submitted_steps)
        TRY(progress_flush(job, caller, error));
    answer->job = job;
    answer->after = after;
    answer->flush = job->run.active ? 0 : job->flushes_submitted;
    list_append(&job->watchers, &answer->link);
    progress_answer_watchers(job);
    return STATUS_OK;
}
