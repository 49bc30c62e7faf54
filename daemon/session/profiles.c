// Requests that start a profile, ask after it, and turn it into a report.
#include "base/clock.h"
#include "daemon/profile/summary.h"
#include "daemon/session/admin.h"

#include <math.h>

struct profiling {
    struct profile *profile;
    struct user *owner;
    struct name user, job; // Whose work it is. The second may be empty.
    int holders;           // Its handle, and an errand.
};

void profiling_release(struct profiling *profiling) {
    profile_stop(profiling->profile, clock_seconds());
    if (--profiling->holders > 0)
        return;
    profiling->owner->profiles--;
    profile_free(profiling->profile);
    memory_free(profiling);
}

// A request that waits for an errand, as its session does.
struct errand_request {
    struct errand errand;
    struct reply *reply;
    struct admin_request *admin; // If it is one; then the reply is that one's.
    struct profiling *profiling; // A hold on it.
    uint64_t out;
    report_writer *write;
    struct blob *report;
};

static status depart(struct session *session, const struct request *request, struct errand_request like,
                     struct error *error) {
    struct errand_request *asked = memory_duplicate(&like, sizeof like);
    if (asked)
        asked->reply = like.admin ? like.admin->reply : reply_new(session, request->number);
    if (!asked || !asked->reply) {
        memory_free(asked);
        return FAIL_MEMORY(error);
    }
    asked->errand.account = session->account;
    session_set_waiting(session, true);
    errands_add(&session->service->errands, ERRANDS_GRAPHS, &asked->errand);
    return STATUS_OK;
}

// After the reply to a success.
static void finish(struct errand_request *asked, status result) {
    const struct error *error = result == STATUS_OK ? NULL : &asked->errand.error;
    if (asked->admin) {
        admin_end(asked->admin, error);
    } else {
        if (error)
            reply_failure(asked->reply->session, asked->reply->request, &(struct failure){.error = *error});
        session_set_waiting(asked->reply->session, false);
        reply_free(asked->reply);
    }
    memory_free(asked);
}

static status check_wanted(struct errand_request *asked) {
    TRY(asked->errand.error.code);
    return asked->reply->session->connection ? STATUS_OK
                                             : FAIL(&asked->errand.error, CANCELLED, "the client has gone");
}

// --- Starting ---

static status prepare_devices(struct errand *errand, struct error *error) {
    const struct service *service =
        CONTAINER_OF(errand, struct errand_request, errand)->reply->session->service;
    for (int d = 0; d < service->device_count; d++) {
        const struct device *device = service->devices[d];
        if (device->backend->prepare_timing &&
            device->backend->prepare_timing(device->handle, error) != STATUS_OK)
            return error_prefix(error, "cannot time %s", device->name);
    }
    return STATUS_OK;
}

static void start(struct errand *errand) {
    struct errand_request *asked = CONTAINER_OF(errand, struct errand_request, errand);
    struct session *session = asked->reply->session;
    status result = check_wanted(asked);
    if (result == STATUS_OK)
        result = profile_start(asked->profiling->profile, session->service->devices,
                               session->service->device_count, clock_seconds(), &errand->error);
    if (result == STATUS_OK)
        result = handle_add_numbered(
            session, (struct handle){HANDLE_PROFILE, asked->out, .profiling = asked->profiling}, NULL,
            &errand->error);
    else
        profiling_release(asked->profiling);
    if (result == STATUS_OK)
        reply_end(reply_begin(session, asked->reply->request, 0), NULL, 0);
    finish(asked, result);
}

static status profiling_new(struct session *session, const msgpack_object *body, const struct user *user,
                            struct profiling **made, struct error *error) {
    struct profiling like = {.owner = session->user, .user = user->name, .holders = 1};
    int64_t steps = 0;
    double seconds = INFINITY;
    TRY(OPTIONAL_FIELD(name, body, "name", &like.job, error));
    TRY(OPTIONAL_FIELD(count, body, "steps", &steps, error));
    TRY(OPTIONAL_FIELD(real, body, "seconds", &seconds, error));
    if (!(seconds > 0))
        return FAIL(error, INVALID_ARGUMENT, "seconds is %g, expected more than 0", seconds);
    const struct job *job = trainer_find(&session->service->trainer, &user->name, like.job.text);
    if (like.job.text[0] && !job)
        return FAIL(error, NOT_FOUND, "%s has no job named \"%s\"", user->name.text, like.job.text);
    if (session->user->profiles >= LIMIT_PROFILES)
        return FAIL(error, LIMIT_EXCEEDED, "you have the limit of %d profiles", LIMIT_PROFILES);

    *made = memory_duplicate(&like, sizeof like);
    struct profile *profile =
        *made ? profile_new(job ? job->account : user->account, session->account) : NULL;
    if (!profile) {
        memory_free(*made);
        return FAIL_MEMORY(error);
    }
    profile->most_steps = steps;
    profile->most_seconds = seconds;
    (*made)->profile = profile;
    session->user->profiles++;
    return STATUS_OK;
}

static status begin(struct session *session, const struct request *request, const struct user *user,
                    struct admin_request *admin, struct error *error) {
    struct errand_request like = {{prepare_devices, start}, .admin = admin};
    TRY(handles_check_new(session, request, -1, error));
    TRY(FIELD(handle, &request->body, "out", &like.out, error));
    TRY(profiling_new(session, &request->body, user, &like.profiling, error));
    status result = depart(session, request, like, error);
    if (result != STATUS_OK)
        profiling_release(like.profiling);
    return result;
}

status handle_profile(struct session *session, const struct request *request, struct error *error) {
    return begin(session, request, session->user, NULL, error);
}

status on_user_profile(struct admin_request *asked, const msgpack_object *body, struct error *error) {
    struct user *user;
    TRY(admin_find_user(asked, &user, error));
    return begin(asked->reply->session, &(struct request){asked->reply->request, *body}, user, asked, error);
}

// --- Asking after one ---

static status find_profiling(struct session *session, const struct request *request,
                             struct profiling **profiling, struct error *error) {
    struct handle *handle;
    TRY(handle_expect(session, message_find(&request->body, "profile"), "profile", HANDLE_PROFILE, &handle,
                      error));
    *profiling = handle->profiling;
    return STATUS_OK;
}

// Whether it is of a job that has stopped, or has been deleted or replaced.
static bool is_idle(const struct service *service, const struct profiling *profiling) {
    const struct job *job = trainer_find(&service->trainer, &profiling->user, profiling->job.text);
    return profiling->job.text[0] && (!job || job->account != profiling->profile->subject ||
                                      (job->state != JOB_RUNNING && job->state != JOB_QUEUED));
}

status handle_profile_status(struct session *session, const struct request *request, struct error *error) {
    struct profiling *profiling;
    int64_t steps;
    TRY(find_profiling(session, request, &profiling, error));
    bool recording = profile_is_recording(profiling->profile, clock_seconds(), &steps);
    struct frame frame = reply_begin(session, request->number, 3);
    WRITE_FIELD(bool, frame.out, "recording", recording);
    WRITE_FIELD(bool, frame.out, "idle", is_idle(session->service, profiling));
    WRITE_FIELD(integer, frame.out, "steps", steps);
    reply_end(frame, NULL, 0);
    return STATUS_OK;
}

status handle_profile_stop(struct session *session, const struct request *request, struct error *error) {
    struct profiling *profiling;
    TRY(find_profiling(session, request, &profiling, error));
    profile_stop(profiling->profile, clock_seconds());
    reply_end(reply_begin(session, request->number, 0), NULL, 0);
    return STATUS_OK;
}

// --- Reports ---

static status write_report(struct errand *errand, struct error *error) {
    struct errand_request *asked = CONTAINER_OF(errand, struct errand_request, errand);
    struct summary summary;
    struct text text = {0};
    bool built = summary_build(&summary, asked->profiling->profile);
    if (built)
        asked->write(&summary, &text);
    arena_free(&summary.arena);
    status result = built && !text.failed
                        ? blob_take(errand->account, (int64_t)text.size, &asked->report, error)
                        : FAIL_MEMORY(error);
    if (result == STATUS_OK)
        memcpy(asked->report->bytes, text.bytes, text.size);
    text_free(&text);
    return result;
}

static void give_report(struct errand *errand) {
    struct errand_request *asked = CONTAINER_OF(errand, struct errand_request, errand);
    struct session *session = asked->reply->session;
    status result = check_wanted(asked);
    if (result == STATUS_OK)
        result = handle_add_bytes(session, asked->out, asked->report, &errand->error);
    if (result == STATUS_OK) {
        struct frame frame = reply_begin(session, asked->reply->request, 1);
        WRITE_FIELD(integer, frame.out, "size", asked->report->size);
        reply_end(frame, NULL, 0);
    }
    blob_release(asked->report);
    profiling_release(asked->profiling);
    finish(asked, result);
}

static status read_format(const msgpack_object *object, const char *what, report_writer **write,
                          struct error *error) {
    *write = message_is_text(object, "table")   ? report_table
             : message_is_text(object, "json")  ? report_json
             : message_is_text(object, "trace") ? report_trace
                                                : NULL;
    return *write ? STATUS_OK
                  : FAIL(error, INVALID_ARGUMENT, "%s: expected \"table\", \"json\" or \"trace\"", what);
}

status handle_profile_report(struct session *session, const struct request *request, struct error *error) {
    struct errand_request like = {{write_report, give_report}};
    TRY(find_profiling(session, request, &like.profiling, error));
    TRY(handles_check_new(session, request, -1, error));
    TRY(FIELD(handle, &request->body, "out", &like.out, error));
    TRY(FIELD(format, &request->body, "format", &like.write, error));
    profile_stop(like.profiling->profile, clock_seconds());
    TRY(depart(session, request, like, error));
    like.profiling->holders++;
    return STATUS_OK;
}
