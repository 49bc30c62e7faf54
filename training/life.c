// A job's states, and what each turn does about them.
#include "training/internal.h"

#include "base/clock.h"
#include "base/log.h"

static const double IDLE_SECONDS = 2, CHECKPOINT_SECONDS = 300, WRITE_RETRY_SECONDS = 30,
                    MEMORY_RETRY_SECONDS = 2;

void job_submit(struct job *job, struct queue *queue, struct work *work) {
    job->outstanding += work->done != NULL;
    work->account = account_keep(job->account);
    work_follow(work, job->order);
    work_submit(queue, work);
}

void job_submit_own(struct job *job, struct queue *queue, struct work *work) {
    work->private_failure = work->essential = true;
    job_submit(job, queue, work);
}

void job_add_errand(struct job *job, enum errand_lane lane, struct errand *errand) {
    job->outstanding++;
    errands_add(job->trainer->options.errands, lane, errand);
}

void job_called_back(struct job *job) {
    job->outstanding--;
    job_stir(job);
}

// The catalog does not tell queued from running: after a restart both are queued.
void job_set_state(struct job *job, enum job_state state, struct failure *cause) {
    bool was_stopped = job_is_stopped(job);
    failure_keep(cause);
    failure_release(job->cause);
    job->cause = cause;
    job->state = state;
    job->held &= state == JOB_PAUSED;
    job->storage->row_version += was_stopped || job_is_stopped(job);
    job->announcing = job_is_stopped(job) && (job->announcing || !was_stopped);
    job->evicting |= job->training && state != JOB_RUNNING;
    if (was_stopped && !job_is_stopped(job))
        storage_retry(job);
    if (cause && state != JOB_QUEUED)
        log_warning("job %s of %s has %s: %s", job->row.name.text, job->row.user.text,
                    state == JOB_FAILED ? "failed" : "stopped", cause->error.message);
    job_stir(job);
}

// The steps behind one that failed do nothing, so what the host expects of the device is wrong until the
// state has come back. A step is cancelled when its client goes, which is no fault of the job.
void job_note_failure(struct job *job, struct failure *failure) {
    status code = failure->error.code;
    job->evicting |= job->training;
    job_stir(job);
    if (code == STATUS_CANCELLED || job->state == JOB_FAILED || job->state == JOB_CANCELLED || job->deleted)
        return;
    if (code == STATUS_OUT_OF_MEMORY && job_has_run(job)) {
        job->retry_at = clock_seconds() + MEMORY_RETRY_SECONDS;
        if (!job_is_stopped(job))
            job_set_state(job, JOB_QUEUED, failure);
        return;
    }
    job_set_state(job, JOB_FAILED, failure);
}

void job_note_error(struct job *job, const struct error *error) {
    struct failure *failure = failure_new(error, 0);
    job_note_failure(job, failure);
    failure_release(failure);
}

// After a crash a run takes its steps again by itself, but nobody would send this change again.
void job_note_change(struct job *job) {
    job->now.changes++;
    if (job_has_run(job))
        job->storage->wanted = job->now.changes;
    job_stir(job);
}

status job_check_open(const struct job *job, struct error *error) {
    const char *name = job->row.name.text;
    if (job->state == JOB_FAILED)
        return FAIL(error, FAILED_PRECONDITION, "job %s has failed: %s", name, job->cause->error.message);
    if (job->held)
        return FAIL(error, FAILED_PRECONDITION, "job %s is paused: %s", name,
                    job->cause ? job->cause->error.message : "resume it first");
    if (job_has_run(job) || job->proposal)
        return FAIL(error, FAILED_PRECONDITION, "job %s is in a run: wait for it, or cancel it", name);
    return STATUS_OK;
}

bool job_is_settled(const struct job *job) {
    return !job->evicting && storage_is_settled(job);
}

void answer_give(struct answer *answer, const struct error *error) {
    struct failure *failure = error->code == STATUS_OK ? NULL : failure_new(error, 0);
    answer->give(answer, failure);
    failure_release(failure);
}

static bool is_due(const struct job *job, const struct answer *answer) {
    if (job->deleted)
        return answer->until != UNTIL_REMOVED || job->removed;
    if (answer->until == UNTIL_PROGRESS)
        return job_is_stopped(job) ? job_is_settled(job) : job->now.step > answer->after;
    if (answer->until == UNTIL_STEPS)
        return job_is_stopped(job) ? job_is_settled(job)
                                   : !job_has_run(job) && !job->evicting &&
                                         (!job->training || job->now.step >= answer->after);
    return answer->until == UNTIL_CHANGE || job_is_settled(job);
}

// A request that is made again may wait again, for the turn after this.
static void give_answers(struct job *job) {
    static struct failure deleted = {1, 0, {STATUS_NOT_FOUND, "the job has been deleted"}};
    struct link due;
    list_init(&due);
    LIST_EACH (at, &job->answers)
        if (is_due(job, CONTAINER_OF(at, struct answer, link))) {
            list_remove(at);
            list_append(&due, at);
        }
    for (struct link *next; (next = list_pop(&due));) {
        struct answer *answer = CONTAINER_OF(next, struct answer, link);
        struct failure *failure = answer->until == UNTIL_SAVED ? job->storage->failure : NULL;
        if (job->deleted && answer->until != UNTIL_CHANGE && answer->until != UNTIL_REMOVED)
            failure = &deleted;
        answer->give(answer, failure);
    }
}

status job_await(struct job *job, enum until until, int64_t after, struct answer *answer,
                 struct error *error) {
    int waiting = 0;
    if (until == UNTIL_PROGRESS || until == UNTIL_STEPS) {
        LIST_EACH (at, &job->answers)
            waiting++;
        if (waiting >= LIMIT_JOB_WAITERS)
            return FAIL(error, LIMIT_EXCEEDED, "job %s has the limit of %d requests waiting",
                        job->row.name.text, LIMIT_JOB_WAITERS);
        if (!job_has_run(job))
            job_flush(job);
    }
    answer->job = job;
    answer->until = until;
    answer->after = until == UNTIL_STEPS ? job->submitted : after;
    list_append(&job->answers, &answer->link);
    if (until != UNTIL_CHANGE)
        job_stir(job);
    return STATUS_OK;
}

static void advance_deletion(struct job *job) {
    evaluation_advance(job);
    run_advance(job);
    if (!job->outstanding && !job->removed) {
        pass_close(job->pass);
        model_free(job->model);
        job->pass = NULL;
        job->model = NULL;
        run_release_datasets(&job->run);
        storage_remove(job);
        trainer_stir_waiting(job->trainer);
    }
    job->outstanding++; // An answer may close the last handle.
    give_answers(job);
    if (--job->outstanding == 0 && job->removed && !job->handles)
        job_destroy(job);
}

void job_advance(struct job *job) {
    if (job->deleted) {
        advance_deletion(job);
        return;
    }
    if (job->state == JOB_RUNNING && !job->run.active && !job->feeders && !job->proposal)
        job_set_state(job, JOB_PAUSED, NULL);
    job->evicting |= job->training && (job->trainer->stopping || job->state != JOB_RUNNING);
    evaluation_advance(job);
    run_advance(job);
    if (job->evicting)
        placement_evict(job);
    storage_advance(job);
    if (job_is_settled(job)) {
        job->announcing = false;
        if (!job_has_run(job))
            run_release_datasets(&job->run);
    }
    give_answers(job);
}

void job_tick(struct job *job, double now) {
    struct storage *storage = job->storage;
    if (storage->failure && job_is_stopped(job) && now - storage->failed_at >= WRITE_RETRY_SECONDS)
        storage_retry(job);
    if (job->state == JOB_QUEUED)
        job_stir(job); // Even with no model: the host may have had no memory for that.
    if (!job->model)
        return;
    if (now - storage->saved_at >= CHECKPOINT_SECONDS && !storage->save && model_is_whole(job->model))
        storage->wanted = job->now.changes;
    job->leaving &= job->outstanding > 0;
    job_flush(job);
    if (now - job->used_at >= IDLE_SECONDS)
        placement_trim(job);
    job_stir(job);
}

void job_close_handle(struct job *job, const void *owner, bool feeds, bool wanted) {
    static struct failure closed = {1, 0, {STATUS_CANCELLED, "the job's handle was freed"}};
    LIST_EACH (at, &job->answers) {
        struct answer *answer = CONTAINER_OF(at, struct answer, link);
        if (answer->owner == owner) {
            list_remove(at);
            answer->give(answer, &closed);
        }
    }
    evaluation_abandon(job, owner, &closed);
    job->handles--;
    job->feeders -= feeds;
    struct error ignored;
    bool unsaved = !job->row.checkpoints.count && !job->storage->wanted && !job->proposal;
    if (!job->handles && job->model &&
        (!model_is_whole(job->model) || (job->temporary && unsaved && !wanted)))
        job_delete(job, &ignored);
    job_stir(job);
}

status job_pause(struct job *job, struct error *error) {
    if (job->proposal)
        return STATUS_LATER;
    if (job_is_stopped(job) && job->state != JOB_PAUSED)
        return FAIL(error, FAILED_PRECONDITION, "job %s has ended: it is %s", job->row.name.text,
                    job_state_name(job));
    job_set_state(job, JOB_PAUSED, job->state == JOB_PAUSED ? job->cause : NULL);
    job->held = true;
    return STATUS_OK;
}

status job_resume(struct job *job, struct error *error) {
    if (job->state == JOB_FINISHED || job->state == JOB_CANCELLED)
        return FAIL(error, FAILED_PRECONDITION, "job %s has ended: start a new run to train it further",
                    job->row.name.text);
    if (!job_is_stopped(job))
        return STATUS_OK;
    if (job->evicting)
        return STATUS_LATER;
    job->retry_at = 0;
    job_set_state(job, job->run.active ? JOB_QUEUED : JOB_RUNNING, NULL);
    return STATUS_OK;
}

status job_cancel(struct job *job, struct error *error) {
    (void)error;
    if (job->proposal)
        return STATUS_LATER;
    if (job->state != JOB_FINISHED && job->state != JOB_CANCELLED)
        job_set_state(job, JOB_CANCELLED, NULL);
    storage_retry(job);
    return STATUS_OK;
}

status job_checkpoint(struct job *job, struct error *error) {
    if (job->model)
        TRY(model_check_whole(job->model, error));
    storage_retry(job);
    job->storage->wanted = job->now.changes;
    return STATUS_OK;
}

static bool reads_weights_of(const struct job *reader, const struct job *job) {
    for (int size = 0; reader->pass && size < COUNT_OF(reader->pass->steps); size++)
        for (int phase = 0; phase < PHASE_APPLY; phase++) {
            const struct step *step = reader->pass->steps[size][phase];
            for (int s = 0; step && s < step->sources.count; s++)
                if (step->sources.items[s].capture.job == job->row.id)
                    return true;
        }
    return false;
}

status job_delete(struct job *job, struct error *error) {
    if (job->deleted)
        return STATUS_OK;
    LIST_EACH (at, &job->trainer->jobs) {
        const struct job *reader = CONTAINER_OF(at, struct job, link);
        if (reads_weights_of(reader, job))
            return FAIL(error, FAILED_PRECONDITION, "the run of job %s reads the weights of job %s",
                        reader->row.name.text, job->row.name.text);
    }
    job->deleted = true;
    list_remove(&job->link);
    map_remove(&job->trainer->by_id, (uint64_t)job->row.id);
    queue_close(job->queue);
    job->queue = NULL;
    job_stir(job);
    return STATUS_OK;
}
