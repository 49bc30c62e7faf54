// Something to time: a piece of work that can be repeated.
#pragma once

#include "base/error.h"
#include "base/text.h"

#include <tensord.h>

// What the tasks of one process work with. It all lasts until the process ends.
struct bench {
    const char *device;
    const struct workload *workload; // Of the training tasks, like the two below.
    struct text tensors;             // The bytes of the initial parameters, then of the batch.
    double loss;                     // Of the latest step, if it was the only one of its repeat().

    td_client *td;
    struct error error; // For a failure that the library did not report.
};

struct round {
    int64_t count;
    double start, end;
};

struct task {
    const char *name;
    bool connects, trains;
    td_status (*prepare)(struct bench *bench);

    // Does the work `count` times, and waits until it is done.
    td_status (*repeat)(struct bench *bench, int64_t count);

    // For work that goes on by itself: counts it for about that long. May be NULL, like the next.
    td_status (*watch)(struct bench *bench, double seconds, struct round *round);

    // Removes what would outlive the connection.
    td_status (*finish)(void);
};

extern const struct task job_run_task, job_step_task, round_trip_task, chain_task, ping_pong_task;

#define BENCH_FAIL(bench, ...) (error_set(&(bench)->error, STATUS_INTERNAL, __VA_ARGS__), TD_INTERNAL)
