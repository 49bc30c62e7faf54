// One run of a routine that is on several devices. It is many works, in a queue on each device:
//
//   start      waits until all earlier work in those queues has ended
//   openings   reserve all of the run's memory, on one device after the other, in the order of their numbers
//   sections   compute, and transfers take what crosses through the host, each as soon as its inputs are
//   there verdict    waits for all those, and is the last that can fail or be cancelled sections   write the
//   state closings   poison the outputs if the run has failed, and give the memory back
//
// The first failure is kept in the relay, and fails every work that has not begun.
//
// No two runs can deadlock. A work waits only for works that were submitted before it, or for memory. A run
// that holds memory is at the head of all its queues, and waits for more only on a device with a higher
// number.
#pragma once

#include "scheduler/parts.h"
#include "scheduler/work.h"

struct relay {
    references references;
    struct routine *routine;
    struct queue *home; // The run is cancelled if this one's work number `start` is.
    int64_t start;
    struct failure *_Atomic failure;
    double started_at;

    int64_t staging_bytes;
    struct blob *staging; // From the last opening on.

    // Each is its device's executor's, from the opening to the closing. The carried values follow the
    // scratch.
    struct leg {
        struct tensor *scratch;
        int64_t carried_at;
    } legs[DEVICES_MAX];
};

// --- relay_submit.c ---

// As work_submit, for one run of any routine. If that has parts, `queues` has one for each of its devices, by
// number, with `home` among them, and the work becomes the closing there. On failure nothing is submitted,
// and it is freed.
status work_submit_across(struct queue *home, struct queue *const *queues, struct work *work,
                          struct error *error);

// --- relay.c, for the executors ---

void relay_release(struct relay *relay); // Accepts NULL.

// What a run needs on a device beside its operands, once no section there is pending.
int64_t relay_scratch_bytes(const struct parts *parts, int device);

// The scratch that a work of a relay has to reserve.
int64_t relay_scratch_wanted(const struct work *work);

// Gives a work that may begin what the earlier ones have reserved for it.
status relay_equip(struct work *work, struct error *error);

void relay_retire(struct work *work);
