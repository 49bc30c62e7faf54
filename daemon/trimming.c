// Chooses the moment to trim the heaps, and has each thread do its part.
#include "daemon/trimming.h"

#include "base/clock.h"
#include "base/heap.h"
#include "daemon/state.h"

// Runs and scrapes may never pause, so only clients' work puts a trim off. What those two free waits for the
// interval.
static const double QUIET_SECONDS = 2, INTERVAL_SECONDS = 60;

static status trim(struct errand *errand, struct error *error) {
    (void)errand, (void)error;
    heap_trim_all();
    return STATUS_OK;
}

static void trimmed(struct errand *errand) {
    CONTAINER_OF(errand, struct trimming, errand)->is_running = false;
}

static bool is_due(const struct trimming *trimming, double now) {
    bool was_used = trimming->has_lost_client || trimming->worked_at > trimming->begun_at;
    return now >= trimming->worked_at + QUIET_SECONDS &&
           now >= trimming->begun_at + (was_used ? QUIET_SECONDS : INTERVAL_SECONDS);
}

void trimming_tick(struct service *service) {
    struct trimming *trimming = &service->trimming;
    double now = clock_seconds();
    if (trimming->is_running || service->stopping || !is_due(trimming, now))
        return;
    *trimming = (struct trimming){.begun_at = now, .is_running = true, .errand = {trim, trimmed}};
    errands_add(&service->errands, ERRANDS_GRAPHS, &trimming->errand);
    for (int lane = 0; lane < ERRAND_LANES; lane++)
        workers_trim_heaps(&service->errands.lanes[lane]);
    for (int d = 0; d < service->device_count; d++) {
        workers_trim_heaps(&service->devices[d]->workers);
        service->devices[d]->executor.wants_heap_trimmed = true;
    }
}
