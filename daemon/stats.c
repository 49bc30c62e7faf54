// The stats as JSON. They are read from counters, so nothing here waits for a device.
#include "base/clock.h"
#include "daemon/session/session.h"

#include <jansson.h>
#include <math.h>

static json_t *describe_device(const struct device *device) {
    json_int_t used = device->pool.used, reserved = device->pool.reserved;
    return json_pack("{s:s, s:s, s:b, s:I, s:I, s:I, s:f, s:I, s:I, s:{s:I, s:I, s:I}}", //
                     "name", device->name,                                               //
                     "model", device->description.model,                                 //
                     "healthy", device->executor.lost == NULL,                           //
                     "memory_total_bytes", (json_int_t)device->pool.limit,               //
                     "memory_used_bytes", used,                                          //
                     "memory_cached_bytes", MAX(reserved - used, 0),                     //
                     "busy_seconds", (double)device->executor.busy_nanoseconds * 1e-9,   //
                     "stacked_steps", (json_int_t)device->executor.stacked_steps,        //
                     "queued", (json_int_t)device->outstanding,                          //
                     "plan_cache",                                                       //
                     "entries", (json_int_t)device->plans.entries,                       //
                     "hits", (json_int_t)device->plans.hits,                             //
                     "misses", (json_int_t)device->plans.misses);
}

// Device memory has its quota on each device, so the fullest is the one that matters.
static int64_t amount_used(const struct account *user, enum resource resource) {
    int64_t used = user->held[resource] + (resource == RESOURCE_HOST_MEMORY ? user->in_transit : 0);
    for (int d = 0; d < DEVICES_MAX && resource == RESOURCE_DEVICE_MEMORY; d++)
        used = MAX(used, user->bytes[d]);
    return used;
}

static json_t *describe_quotas(const struct account *user) {
    json_t *quotas = json_object();
    int failed = 0;
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++) {
        int64_t quota = user->quotas[resource];
        failed |= json_object_set_new(
            quotas, resource_key(resource),
            json_pack("{s:I, s:o}", "used", (json_int_t)amount_used(user, resource), "quota",
                      quota == QUOTA_UNLIMITED ? json_null() : json_integer(quota)));
    }
    failed |= json_object_set_new(json_object_get(quotas, resource_key(RESOURCE_DISK)), "cached",
                                  json_integer(user->cached_datasets_bytes));
    if (!failed)
        return quotas;
    json_decref(quotas);
    return NULL;
}

static json_t *describe_user(const struct service *service, const struct user *user) {
    json_int_t used = account_bytes(user->account) - named_overlap(&service->trainer.named, user->account);
    return json_pack("{s:s, s:f, s:f, s:I, s:i}",                      //
                     "name", user->name.text,                          //
                     "weight", user->allowance.weight,                 //
                     "device_seconds", account_seconds(user->account), //
                     "memory_used_bytes", used,                        //
                     "connections", (int)user->account->held[RESOURCE_CONNECTIONS]);
}

// There may be thousands of clients and jobs. The loop only copies their figures, which any thread can write
// out.
struct row {
    struct name name, user, device;
    const char *state, *priority; // A client has no state.
    int pid;
    int64_t step, bytes;
    double seconds, loss;
};

struct sample {
    json_t *stats; // Without the rows.
    ARRAY(struct row) rows;
};

static struct row client_row(const struct session *session) {
    return (struct row){session->name,
                        session->user->name,
                        .priority = priority_name(session->account->priority),
                        .pid = session->peer.pid,
                        .bytes = account_bytes(session->account),
                        .seconds = account_seconds(session->account)};
}

static struct row job_row(const struct job *job) {
    return (struct row){job->row.name,
                        job->row.user,
                        job->device_name,
                        job_state_name(job),
                        priority_name(job_priority(job)),
                        .step = job->now.step,
                        .bytes = account_bytes(job->account),
                        .seconds = job_seconds(job),
                        .loss = job->metrics.count ? job->metrics.items[0].value : NAN};
}

static json_t *describe_client(const struct row *row) {
    return json_pack("{s:s, s:s, s:s, s:i, s:f, s:I}", //
                     "name", row->name.text,           //
                     "user", row->user.text,           //
                     "priority", row->priority,        //
                     "pid", row->pid,                  //
                     "device_seconds", row->seconds,   //
                     "memory_used_bytes", (json_int_t)row->bytes);
}

static json_t *describe_job(const struct row *row) {
    return json_pack("{s:s, s:s, s:s, s:s, s:s, s:I, s:f, s:I, s:o}", //
                     "name", row->name.text,                          //
                     "user", row->user.text,                          //
                     "device", row->device.text,                      //
                     "state", row->state,                             //
                     "priority", row->priority,                       //
                     "step", (json_int_t)row->step,                   //
                     "device_seconds", row->seconds,                  //
                     "memory_used_bytes", (json_int_t)row->bytes,     //
                     "loss", isfinite(row->loss) ? json_real(row->loss) : json_null());
}

static bool may_see(const struct identity *viewer, const struct user *owner) {
    return viewer && (viewer->admin || viewer->user == owner);
}

// False when memory runs out.
static bool fill(const struct service *service, const struct identity *viewer, struct sample *sample) {
    json_t *stats = sample->stats;
    int failed = viewer ? json_object_set_new(stats, "viewer", json_string(viewer->user->name.text)) : 0;
    for (int d = 0; d < service->device_count; d++)
        failed |=
            json_array_append_new(json_object_get(stats, "devices"), describe_device(service->devices[d]));
    LIST_EACH (at, &service->sessions) {
        const struct session *session = CONTAINER_OF(at, struct session, link);
        if (may_see(viewer, session->user))
            failed |= !ARRAY_PUSH(&sample->rows, client_row(session));
    }
    LIST_EACH (at, &service->users.all) {
        const struct user *user = CONTAINER_OF(at, struct user, link);
        json_t *row = describe_user(service, user);
        if (may_see(viewer, user))
            failed |= json_object_set_new(row, "quotas", describe_quotas(user->account));
        failed |= json_array_append_new(json_object_get(stats, "users"), row);
    }
    LIST_EACH (at, &service->trainer.jobs) {
        const struct job *job = CONTAINER_OF(at, struct job, link);
        if (viewer && (viewer->admin || account_user(job->account) == viewer->user->account))
            failed |= !ARRAY_PUSH(&sample->rows, job_row(job));
    }
    return !failed;
}

static int append(const char *bytes, size_t size, void *text) {
    text_append(text, bytes, size);
    return 0;
}

// If memory runs out, it has no `stats`.
static struct sample take_sample(const struct service *service, const struct identity *viewer) {
    struct sample sample = {json_pack("{s:s, s:f, s:[], s:[], s:[], s:[]}", "version", TENSORD_VERSION,
                                      "uptime_seconds", clock_seconds() - service->started, "devices",
                                      "users", "clients", "jobs")};
    if (sample.stats && !fill(service, viewer, &sample)) {
        json_decref(sample.stats);
        sample.stats = NULL;
    }
    return sample;
}

// Frees the sample. NULL when memory runs out.
static char *write_out(struct sample *sample) {
    int failed = !sample->stats;
    for (int i = 0; i < sample->rows.count && !failed; i++) {
        const struct row *row = &sample->rows.items[i];
        failed = json_array_append_new(json_object_get(sample->stats, row->state ? "jobs" : "clients"),
                                       row->state ? describe_job(row) : describe_client(row));
    }
    struct text text = {0};
    if (failed || json_dump_callback(sample->stats, append, &text, JSON_REAL_PRECISION(10)) != 0 ||
        text.failed)
        text_free(&text);
    json_decref(sample->stats);
    ARRAY_FREE(&sample->rows);
    return text.bytes;
}

char *service_stats(const struct service *service, const struct identity *viewer) {
    struct sample sample = take_sample(service, viewer);
    return write_out(&sample);
}

// Frees the stats.
static status reply_stats(struct session *session, int64_t request, char *stats, struct error *error) {
    if (!stats)
        return FAIL_MEMORY(error);
    size_t size = strlen(stats);
    if (size <= LIMIT_PAYLOAD_BYTES)
        reply_end(reply_begin(session, request, 0), stats, size);
    memory_free(stats);
    return size <= LIMIT_PAYLOAD_BYTES ? STATUS_OK
                                       : FAIL(error, LIMIT_EXCEEDED, "the stats do not fit in a frame");
}

struct writing {
    struct errand errand;
    struct reply *reply;
    struct sample sample;
    char *stats;
};

static status write_on_worker(struct errand *errand, struct error *error) {
    struct writing *writing = CONTAINER_OF(errand, struct writing, errand);
    (void)error;
    writing->stats = write_out(&writing->sample);
    return STATUS_OK;
}

static void written(struct errand *errand) {
    struct writing *writing = CONTAINER_OF(errand, struct writing, errand);
    struct reply *reply = writing->reply;
    struct failure failure = {0};
    if (reply_stats(reply->session, reply->request, writing->stats, &failure.error) != STATUS_OK)
        reply_failure(reply->session, reply->request, &failure);
    session_set_waiting(reply->session, false);
    reply_free(reply);
    memory_free(writing);
}

status handle_stats(struct session *session, const struct request *request, struct error *error) {
    enum { ROWS_INLINE = 32 };
    struct sample sample = take_sample(session->service, &(struct identity){session->user, session->admin});
    struct writing *writing = sample.rows.count > ROWS_INLINE ? NEW(struct writing) : NULL;
    struct reply *reply = writing ? reply_new(session, request->number) : NULL;
    if (!reply) {
        memory_free(writing);
        return reply_stats(session, request->number, write_out(&sample), error);
    }
    *writing = (struct writing){{write_on_worker, written, .account = session->account}, reply, sample};
    session_set_waiting(session, true);
    errands_add(&session->service->errands, ERRANDS_GRAPHS, &writing->errand);
    return STATUS_OK;
}
