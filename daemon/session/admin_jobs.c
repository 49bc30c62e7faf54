// Requests that stop or delete another user's jobs, or stop all that they do. None gives a handle, so no
// weights are reached.
#include "daemon/session/admin.h"

#include "daemon/access/passes.h"

// Unlike users_find it adds nobody, so that a slip of the keyboard is reported.
status admin_find_user(const struct admin_request *asked, struct user **user, struct error *error) {
    LIST_EACH (at, &admin_service(asked)->users.all) {
        *user = CONTAINER_OF(at, struct user, link);
        if (strcmp((*user)->name.text, asked->user.text) == 0)
            return STATUS_OK;
    }
    return FAIL(error, NOT_FOUND, "no user named \"%s\" has a job, or has connected since the daemon started",
                asked->user.text);
}

status on_user_job_list(struct admin_request *asked, const msgpack_object *body, struct error *error) {
    struct user *user;
    TRY(admin_find_user(asked, &user, error));
    TRY(reply_job_list(asked->reply->session, &(struct request){asked->reply->request, *body}, user, error));
    admin_end(asked, NULL);
    return STATUS_OK;
}

static status stop_job(const struct admin_request *asked, struct job *job, enum job_state state,
                       const char *deed, struct error *error) {
    struct error cause;
    error_set(&cause, STATUS_CANCELLED, "the admin %s %s", asked->reply->session->user->name.text, deed);
    return job_stop_because(job, state, &cause, error);
}

static status await_job(struct admin_request *asked, struct job *job, enum until until,
                        void (*give)(struct answer *, struct failure *), struct error *error) {
    asked->answer = (struct answer){give, asked};
    return job_await(job, until, 0, &asked->answer, error);
}

// --- One job ---

static void give_status(struct answer *answer, struct failure *failure) {
    struct admin_request *asked = CONTAINER_OF(answer, struct admin_request, answer);
    if (!failure) {
        struct frame frame = admin_reply(asked, STATUS_FIELDS);
        job_write_status(answer->job, frame.out);
        reply_end(frame, NULL, 0);
    }
    admin_end(asked, failure ? &failure->error : NULL);
}

static void stop_found_job_again(struct answer *answer, struct failure *failure);

static status find_job(const struct admin_request *asked, struct job **job, struct error *error) {
    *job = trainer_find(&admin_service(asked)->trainer, &asked->user, asked->job.text);
    return *job ? STATUS_OK
                : FAIL(error, NOT_FOUND, "%s has no job named \"%s\"", asked->user.text, asked->job.text);
}

static status stop_found_job(struct admin_request *asked, struct job *job, struct error *error) {
    status result =
        stop_job(asked, job, asked->state, asked->state == JOB_PAUSED ? "paused it" : "cancelled it", error);
    if (result == STATUS_LATER)
        return await_job(asked, job, UNTIL_CHANGE, stop_found_job_again, error);
    return result == STATUS_OK ? await_job(asked, job, UNTIL_SETTLED, give_status, error) : result;
}

// The name may be another job's by now, and that one was not meant.
static void stop_found_job_again(struct answer *answer, struct failure *failure) {
    (void)failure; // A wait for a change has none.
    struct admin_request *asked = CONTAINER_OF(answer, struct admin_request, answer);
    struct error error;
    status result = answer->job->deleted ? FAIL(&error, NOT_FOUND, "the job has been deleted")
                                         : stop_found_job(asked, answer->job, &error);
    if (result != STATUS_OK)
        admin_end(asked, &error);
}

static status stop_named_job(struct admin_request *asked, struct error *error) {
    struct job *job;
    TRY(find_job(asked, &job, error));
    return stop_found_job(asked, job, error);
}

status on_user_job_pause(struct admin_request *asked, const msgpack_object *body, struct error *error) {
    (void)body;
    asked->state = JOB_PAUSED;
    return stop_named_job(asked, error);
}

status on_user_job_cancel(struct admin_request *asked, const msgpack_object *body, struct error *error) {
    (void)body;
    asked->state = JOB_CANCELLED;
    return stop_named_job(asked, error);
}

static void give_empty(struct answer *answer, struct failure *failure) {
    struct admin_request *asked = CONTAINER_OF(answer, struct admin_request, answer);
    if (!failure)
        reply_end(admin_reply(asked, 0), NULL, 0);
    admin_end(asked, failure ? &failure->error : NULL);
}

status on_user_job_delete(struct admin_request *asked, const msgpack_object *body, struct error *error) {
    (void)body;
    struct job *job;
    TRY(find_job(asked, &job, error));
    TRY(job_delete(job, error));
    return await_job(asked, job, UNTIL_REMOVED, give_empty, error);
}

// --- Eviction ---

// Sets `awaited` to a job that is not at rest yet, if there is one.
static status pause_jobs(struct admin_request *asked, struct job **awaited, struct error *error) {
    LIST_EACH (at, &admin_service(asked)->trainer.jobs) {
        struct job *job = CONTAINER_OF(at, struct job, link);
        if (job->deleted || account_user(job->account) != asked->evicted->account)
            continue;
        if (!job->proposal && (job->state == JOB_RUNNING || job->state == JOB_QUEUED)) {
            TRY(stop_job(asked, job, JOB_PAUSED, "evicted its user", error));
            asked->jobs++;
        }
        if (job->proposal || job_is_stopping(job))
            *awaited = job;
    }
    return STATUS_OK;
}

static void continue_eviction(struct answer *answer, struct failure *failure) {
    (void)failure; // A job that has been deleted needs no more waiting for.
    struct admin_request *asked = CONTAINER_OF(answer, struct admin_request, answer);
    struct job *job = NULL;
    struct error error;
    status result = pause_jobs(asked, &job, &error);
    if (result == STATUS_OK && job)
        result =
            await_job(asked, job, job->proposal ? UNTIL_CHANGE : UNTIL_SETTLED, continue_eviction, &error);
    if (result == STATUS_OK && job)
        return;
    if (result == STATUS_OK) {
        struct frame frame = admin_reply(asked, 2);
        WRITE_FIELD(integer, frame.out, "connections", asked->connections);
        WRITE_FIELD(integer, frame.out, "jobs", asked->jobs);
        reply_end(frame, NULL, 0);
    }
    asked->evicted->evictions--;
    admin_end(asked, result == STATUS_OK ? NULL : &error);
}

status on_evict(struct admin_request *asked, const msgpack_object *body, struct error *error) {
    (void)body;
    const struct session *own = asked->reply->session;
    struct error goodbye;
    TRY(admin_find_user(asked, &asked->evicted, error));
    error_set(&goodbye, STATUS_PERMISSION_DENIED, "the admin %s has evicted %s", own->user->name.text,
              asked->user.text);
    asked->evicted->evictions++;
    passes_end(&own->service->access->tokens, &asked->evicted->name);
    LIST_EACH (at, &own->service->sessions) {
        struct session *session = CONTAINER_OF(at, struct session, link);
        if (session->user == asked->evicted && session != own)
            asked->connections += session_dismiss(session, &goodbye);
    }
    continue_eviction(&asked->answer, NULL);
    return STATUS_OK;
}
