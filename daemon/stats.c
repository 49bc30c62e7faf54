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

static json_t *describe_user(const struct user *user) {
    return json_pack("{s:s, s:f, s:f, s:I, s:i}",                                   //
                     "name", user->name.text,                                       //
                     "weight", user->allowance.weight,                              //
                     "device_seconds", account_seconds(user->account),              //
                     "memory_used_bytes", (json_int_t)account_bytes(user->account), //
                     "connections", (int)user->account->held[RESOURCE_CONNECTIONS]);
}

static json_t *describe_client(const struct session *session) {
    return json_pack("{s:s, s:s, s:s, s:i, s:f, s:I}",                      //
                     "name", session->name.text,                            //
                     "user", session->user->name.text,                      //
                     "priority", priority_name(session->account->priority), //
                     "pid", (int)session->peer.pid,                         //
                     "device_seconds", account_seconds(session->account),   //
                     "memory_used_bytes", (json_int_t)account_bytes(session->account));
}

static json_t *describe_job(const struct job *job) {
    double loss = job->metrics.count ? job->metrics.items[0].value : NAN;
    return json_pack("{s:s, s:s, s:s, s:s, s:s, s:I, s:f, s:I, s:o}",              //
                     "name", job->row.name.text,                                   //
                     "user", job->row.user.text,                                   //
                     "device", job->device_name.text,                              //
                     "state", job_state_name(job),                                 //
                     "priority", priority_name(job_priority(job)),                 //
                     "step", (json_int_t)job->now.step,                            //
                     "device_seconds", job_seconds(job),                           //
                     "memory_used_bytes", (json_int_t)account_bytes(job->account), //
                     "loss", isfinite(loss) ? json_real(loss) : json_null());
}

static bool may_see(const struct identity *viewer, const struct user *owner) {
    return viewer && (viewer->admin || viewer->user == owner);
}

// False when memory runs out.
static bool fill(const struct service *service, const struct identity *viewer, json_t *stats) {
    int failed = viewer ? json_object_set_new(stats, "viewer", json_string(viewer->user->name.text)) : 0;
    for (int d = 0; d < service->device_count; d++)
        failed |=
            json_array_append_new(json_object_get(stats, "devices"), describe_device(service->devices[d]));
    LIST_EACH (at, &service->sessions) {
        const struct session *session = CONTAINER_OF(at, struct session, link);
        if (may_see(viewer, session->user))
            failed |= json_array_append_new(json_object_get(stats, "clients"), describe_client(session));
    }
    LIST_EACH (at, &service->users.all) {
        const struct user *user = CONTAINER_OF(at, struct user, link);
        json_t *row = describe_user(user);
        if (may_see(viewer, user))
            failed |= json_object_set_new(row, "quotas", describe_quotas(user->account));
        failed |= json_array_append_new(json_object_get(stats, "users"), row);
        LIST_EACH (entry, &service->trainer.jobs) {
            const struct job *job = CONTAINER_OF(entry, struct job, link);
            if (may_see(viewer, user) && account_user(job->account) == user->account)
                failed |= json_array_append_new(json_object_get(stats, "jobs"), describe_job(job));
        }
    }
    return !failed;
}

static int append(const char *bytes, size_t size, void *text) {
    text_append(text, bytes, size);
    return 0;
}

char *service_stats(const struct service *service, const struct identity *viewer) {
    json_t *stats =
        json_pack("{s:s, s:f, s:[], s:[], s:[], s:[]}", "version", TENSORD_VERSION, "uptime_seconds",
                  clock_seconds() - service->started, "devices", "users", "clients", "jobs");
    struct text text = {0};
    if (!stats || !fill(service, viewer, stats) ||
        json_dump_callback(stats, append, &text, JSON_REAL_PRECISION(10)) != 0 || text.failed)
        text_free(&text);
    json_decref(stats);
    return text.bytes;
}
