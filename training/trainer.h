// All of a daemon's jobs. For the loop's thread.
//
// Nothing that happens to a job acts at once: it stirs the job, and the next turn does whatever its state
// then calls for. So no callback ever runs within another.
#pragma once

#include "base/map.h"
#include "training/job.h"
#include "training/named/named.h"

struct trainer_options {
    const char *state_folder;
    struct errands *errands; // Its `notify` also asks for a turn.
    struct datasets *datasets;

    // Not new references. NULL if memory runs out, or if there is no such device.
    struct account *(*find_account)(void *context, const struct name *user);
    struct device *(*find_device)(void *context, const char *name);
    void *context;
    const struct fleet *fleet;

    const double *collective_seconds; // The longest that a rank waits for another. It may change.
};

// While it lasts, every other run waits.
struct trial {
    int64_t job; // 0 if there is none.
    bool begun;  // The other runs have come to rest.
    double deadline;
};

struct trainer {
    struct trainer_options options;
    struct catalog *catalog;
    struct link jobs, stirred; // The oldest first.
    struct link deleted;       // Those that are still on the disk, in the order of their deletion.
    struct link *bookmark;     // Of a walk through the jobs.
    struct map by_id;
    struct link queued, running; // Runs; the first list is in the order of their tickets.
    int64_t moment;
    struct trial trial;
    struct named_store named;

    bool turning, refusing, holding, stopping;
};

// Reads the catalog, and resumes the runs that were under way. Close it even if this fails.
status trainer_open(const struct trainer_options *options, struct trainer *trainer, struct error *error);

// Until this call the catalog is the caller's to read, and from then on only errands may use it.
void trainer_begin(struct trainer *trainer);

// After work and errands have been collected.
void trainer_turn(struct trainer *trainer);

// A few times a second.
void trainer_tick(struct trainer *trainer);

// While it holds, no run goes on, and every job leaves its device and is checkpointed. Send no steps
// meanwhile.
void trainer_hold(struct trainer *trainer, bool holding);

// One that has not done so yet, or NULL.
const struct job *trainer_find_busy(const struct trainer *trainer);

// Fails if a job's latest state could not be written.
status trainer_check_saved(const struct trainer *trainer, struct error *error);

// Adds up the jobs that are training on each device, or with `expected`, all that have not stopped.
void trainer_count_loads(const struct trainer *trainer, bool expected, int *loads);

// The queued ones.
int trainer_count_runs(const struct trainer *trainer);

// Has every job checkpointed, once no client is left. Close it when no work or errand is outstanding after a
// turn.
void trainer_stop(struct trainer *trainer);
void trainer_close(struct trainer *trainer);

// Notes for the next daemon which jobs were in flight when a device failed.
void trainer_note_loss(struct trainer *trainer, const struct error *cause);

// NULL if there is none.
struct job *trainer_find(const struct trainer *trainer, const struct name *user, const char *name);

// Makes the job that a job_create request describes, or finds the one that it resumes. `initial` has the type
// of each of its tensors that is given by a handle, with the bytes.
struct creation {
    const struct name *user;
    const char *device_name; // NULL for "auto".
    const msgpack_object *request;
    const struct named_tensor *initial;
    struct tensor *const *frozen;          // For each of the request's, a tensor of a named set.
    const struct program *const *formulas; // For each of its computed weights.
    const char *const *annexes; // For each tensor and then each frozen one: its device, or "" for the job's.
    const struct seating *seating; // NULL, or the devices of its ranks, which begin with its own.

    struct job *job; // Also after STATUS_LATER: the one to wait for.
    bool resumed;
};

status trainer_create(struct trainer *trainer, struct creation *creation, struct error *error);
