// A record of when each launch of an account's work ran. Executors add to it until it stops, and from then on
// any thread may read it.
#pragma once

#include "kernels/backend.h"
#include "scheduler/account.h"
#include "scheduler/routine.h"

struct ticket;

// A graph, as one client or job runs it.
struct profiled_graph {
    struct routine *routine; // These two are references.
    struct account *account;
    int32_t number; // Its place in the profile's list.
};

// A launch, or some of its pieces.
struct profile_event {
    int64_t begin, end; // In nanoseconds on the device's clock, with the overhead.
    int32_t overhead;
    int32_t graph, launch;
    int32_t pieces; // Of the launch's `most_pieces`.
};

struct profile {
    struct account *subject; // A user or a job. A reference.
    int64_t most_steps;      // It stops after so many training steps, if that is not 0,
    double most_seconds;     // or after so long, which at first is infinite.
    struct device *devices[DEVICES_MAX];
    int device_count;

    pthread_mutex_t lock;    // For the rest.
    double started, stopped; // On the executors' clock. The second is 0 while it records.
    bool full;               // It stopped for lack of room.
    int64_t steps;
    double offsets[DEVICES_MAX]; // In seconds, from each device's clock to the executors'.
    ARRAY(struct profile_event) events;
    ARRAY(struct profiled_graph *) graphs;
    struct map by_key; // The same graphs.
    struct account *payer;
    struct charge charge;
    int64_t graph_bytes;
};

// The profiles that an executor adds to.
struct audience {
    pthread_mutex_t lock;
    ARRAY(struct profile *) profiles;
};

// What a slice in flight is timed into.
struct timing {
    double issued;
    struct slice slice;
    struct launch_span spans[];
};

// --- For a profile's owner ---

// Its memory is charged to `payer`. NULL when memory runs out.
struct profile *profile_new(struct account *subject, struct account *payer);

// Once each device's backend has prepared for timing. Stop or free it before a device closes.
status profile_start(struct profile *profile, struct device *const *devices, int count, double now,
                     struct error *error);

// Whether it has reached none of its limits. `steps` is how many it has seen.
bool profile_is_recording(struct profile *profile, double now, int64_t *steps);

// Stopping again does nothing.
void profile_stop(struct profile *profile, double now);
void profile_free(struct profile *profile);

// --- For an executor ---

static inline bool account_is_profiled(const struct account *account) {
    while (account && !account->profiles)
        account = account->parent;
    return account != NULL;
}

// NULL when memory runs out, and then the slice runs untimed.
struct timing *timing_new(struct slice slice, double now);

// Gives a finished slice's times to the profiles that want them, and frees them.
void timing_deliver(const struct ticket *ticket, double now);
