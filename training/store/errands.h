// Threads for what waits on the disk or computes on the host, so that the loop never does.
#pragma once

#include "base/error.h"

#include "scheduler/account.h"
#include "scheduler/workers.h"

enum errand_lane {
    ERRANDS_CATALOG, // One at a time, and each user's in the order given.
    ERRANDS_FILES,   // Several at once.
    ERRANDS_GRAPHS,  // Likewise, for what is too large to build or to free on the loop.
    ERRANDS_NAMES,   // Looks up Unix users, which may wait for a server.
    ERRAND_LANES,
};

struct errand {
    status (*run)(struct errand *errand, struct error *error); // On another thread.
    void (*done)(struct errand *errand); // Then on the loop's, where it may free itself.
    struct error error;                  // For `done`: STATUS_OK, or how `run` failed.
    struct account *account;             // Whose user's turn it takes; NULL for the daemon's own.

    struct chore chore;
    struct errands *errands;
};

struct errands {
    struct workers lanes[ERRAND_LANES];
    void (*notify)(void *context); // From any thread, when errands_collect has something to do.
    void *context;
    pthread_mutex_t lock;
    struct link ended;
    int outstanding;
};

// They free the calling thread's large blocks too. Call errands_stop, on that thread, even if this fails.
status errands_start(struct errands *errands, void (*notify)(void *), void *context, struct error *error);

// Once none is outstanding.
void errands_stop(struct errands *errands);

// These two are for the loop's thread.
void errands_add(struct errands *errands, enum errand_lane lane, struct errand *errand);
void errands_collect(struct errands *errands);
