// Starts and stops profiles, and adds timed slices to them.
#include "scheduler/profile.h"

#include "protocol/limits.h"
#include "scheduler/device.h"

#include <math.h>

// A report is about so many times the size of its events, and recording leaves the quota room for one.
enum { REPORT_GROWTH = 10 };

struct profile *profile_new(struct account *subject, struct account *payer) {
    struct profile *profile = NEW(struct profile);
    if (!profile)
        return NULL;
    *profile = (struct profile){account_keep(subject), .most_seconds = INFINITY,
                                .lock = PTHREAD_MUTEX_INITIALIZER, .payer = account_keep(payer)};
    for (int d = 0; d < DEVICES_MAX; d++)
        profile->offsets[d] = -INFINITY;
    return profile;
}

// From here on the subject's work runs untimed, unless another profile wants it.
static void end_recording(struct profile *profile, double now) {
    if (profile->stopped || !profile->device_count)
        return;
    profile->stopped = fmin(now, profile->started + profile->most_seconds);
    profile->subject->profiles--;
}

static void check_time(struct profile *profile, double now) {
    if (now >= profile->started + profile->most_seconds)
        end_recording(profile, now);
}

status profile_start(struct profile *profile, struct device *const *devices, int count, double now,
                     struct error *error) {
    TRY(charge_take(&profile->charge, profile->payer, RESOURCE_HOST_MEMORY, sizeof *profile, error));
    profile->started = now;
    profile->subject->profiles++;
    for (profile->device_count = 0; profile->device_count < count; profile->device_count++)
        profile->devices[profile->device_count] = devices[profile->device_count];
    bool added = true;
    for (int d = 0; d < count && added; d++) {
        struct audience *audience = &devices[d]->executor.audience;
        pthread_mutex_lock(&audience->lock);
        added = ARRAY_PUSH(&audience->profiles, profile);
        pthread_mutex_unlock(&audience->lock);
    }
    return added ? STATUS_OK : FAIL_MEMORY(error);
}

bool profile_is_recording(struct profile *profile, double now, int64_t *steps) {
    pthread_mutex_lock(&profile->lock);
    check_time(profile, now);
    bool recording = !profile->stopped;
    *steps = profile->steps;
    pthread_mutex_unlock(&profile->lock);
    return recording;
}

static void leave(struct audience *audience, const struct profile *profile) {
    pthread_mutex_lock(&audience->lock);
    for (int i = 0; i < audience->profiles.count; i++)
        if (audience->profiles.items[i] == profile)
            audience->profiles.items[i] = audience->profiles.items[--audience->profiles.count];
    pthread_mutex_unlock(&audience->lock);
}

void profile_stop(struct profile *profile, double now) {
    for (int d = 0; d < profile->device_count; d++)
        leave(&profile->devices[d]->executor.audience, profile);
    end_recording(profile, now);
    profile->device_count = 0;
}

void profile_free(struct profile *profile) {
    profile_stop(profile, INFINITY);
    for (int i = 0; i < profile->graphs.count; i++) {
        routine_release(profile->graphs.items[i]->routine);
        account_release(profile->graphs.items[i]->account);
        memory_free(profile->graphs.items[i]);
    }
    ARRAY_FREE(&profile->graphs);
    ARRAY_FREE(&profile->events);
    map_free(&profile->by_key);
    charge_drop(&profile->charge);
    account_release(profile->subject);
    account_release(profile->payer);
    memory_free(profile);
}

struct timing *timing_new(struct slice slice, double now) {
    struct timing *timing =
        memory_zeroed(1, sizeof *timing + sizeof(struct launch_span) * (size_t)slice.count);
    if (timing)
        *timing = (struct timing){now, slice};
    return timing;
}

// Each batch of ops is a routine of its own, and those with the same plan and the same ops are one graph.
static uint64_t key_of(const struct routine *routine, const struct account *account) {
    const struct lowered *lowered = &routine->lowered;
    uint64_t parts[] = {(uintptr_t)account, (uintptr_t)routine, 0};
    if (!routine_is_lasting(routine)) {
        parts[1] = (uintptr_t)routine->compiled;
        parts[2] = hash_bytes(lowered->provenance.items,
                              sizeof(struct provenance) * (size_t)lowered->provenance.count);
    }
    return hash_bytes(parts, sizeof parts);
}

// The array of events may be twice their size.
static bool make_room(struct profile *profile, int events, int64_t graph_bytes) {
    int32_t count = profile->events.count + events;
    int64_t event_bytes = (int64_t)sizeof(struct profile_event) * count;
    int64_t bytes = (int64_t)sizeof *profile + 2 * event_bytes + profile->graph_bytes + graph_bytes;
    struct error ignored;
    if (count > LIMIT_PROFILE_EVENTS || profile->graph_bytes + graph_bytes > LIMIT_PROFILE_GRAPH_BYTES ||
        quota_room(profile->payer, RESOURCE_HOST_MEMORY) <
            bytes - profile->charge.amount + REPORT_GROWTH * event_bytes ||
        charge_take(&profile->charge, profile->payer, RESOURCE_HOST_MEMORY, bytes, &ignored) != STATUS_OK)
        return false;
    profile->graph_bytes += graph_bytes;
    return ARRAY_RESERVE(&profile->events, count);
}

// NULL if there is no room.
static struct profiled_graph *add_graph(struct profile *profile, uint64_t key, const struct work *work) {
    enum { ROW_BYTES = 512 }; // Of a launch, in a report.
    struct routine *routine = work->routine;
    int64_t bytes = routine_host_bytes(&routine->lowered) +
                    ROW_BYTES * (int64_t)(1 + routine->compiled->plan.launch_count);
    if (profile->graphs.count == LIMIT_PROFILE_GRAPHS || !make_room(profile, 0, bytes) ||
        !ARRAY_RESERVE(&profile->graphs, profile->graphs.count + 1))
        return NULL;
    struct profiled_graph *graph = NEW(struct profiled_graph);
    if (!graph || !map_put(&profile->by_key, key, graph)) {
        memory_free(graph);
        return NULL;
    }
    *graph =
        (struct profiled_graph){routine_keep(routine), account_keep(work_payer(work)), profile->graphs.count};
    return profile->graphs.items[profile->graphs.count++] = graph;
}

// A launch begins after it was issued, so the greatest difference is the nearest to the truth.
static void add_events(struct profile *profile, const struct profiled_graph *graph,
                       const struct timing *timing) {
    const struct compiled *compiled = graph->routine->compiled;
    struct slice slice = timing->slice;
    double *offset = &profile->offsets[compiled->device->number];
    *offset = fmax(*offset, timing->issued - (double)timing->spans[0].begin * 1e-9);
    for (int32_t i = 0; i < slice.count; i++) {
        struct launch_span span = timing->spans[i];
        int32_t pieces =
            slice.pieces > 1 ? slice.end - slice.piece : compiled->plan.launches[slice.first + i].most_pieces;
        profile->events.items[profile->events.count++] =
            (struct profile_event){span.begin,    span.end,        (int32_t)MIN(span.overhead, INT32_MAX),
                                   graph->number, slice.first + i, pieces};
    }
}

static void record(struct profile *profile, const struct ticket *ticket, double now) {
    const struct work *work = ticket->work;
    struct slice slice = ticket->timing->slice;
    check_time(profile, ticket->timing->issued);
    if (profile->stopped)
        return;
    uint64_t key = key_of(work->routine, work_payer(work));
    const struct profiled_graph *graph = map_get(&profile->by_key, key);
    if (!graph && profile->most_steps && (slice.first > 0 || slice.piece > 0))
        return; // Only whole steps count.
    graph = graph ? graph : add_graph(profile, key, work);
    profile->full = !graph || !make_room(profile, slice.count, 0);
    if (!profile->full) {
        add_events(profile, graph, ticket->timing);
        profile->steps += work->is_step && slice.end == slice.pieces &&
                          slice.first + slice.count == work->routine->compiled->plan.launch_count;
    }
    if (profile->full || (profile->most_steps && profile->steps >= profile->most_steps))
        end_recording(profile, now);
}

static bool is_within(const struct account *account, const struct account *subject) {
    while (account && account != subject)
        account = account->parent;
    return account != NULL;
}

void timing_deliver(const struct ticket *ticket, double now) {
    const struct work *work = ticket->work;
    struct executor *executor = &work->queue->device->executor;
    struct audience *audience = &executor->audience;
    pthread_mutex_lock(&audience->lock);
    for (int i = 0; i < audience->profiles.count && !executor->lost && !work->failure; i++) {
        struct profile *profile = audience->profiles.items[i];
        if (!is_within(work_payer(work), profile->subject))
            continue;
        pthread_mutex_lock(&profile->lock);
        record(profile, ticket, now);
        pthread_mutex_unlock(&profile->lock);
    }
    pthread_mutex_unlock(&audience->lock);
    memory_free(ticket->timing);
}
