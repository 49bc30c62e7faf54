// The one thread that drives a device. Each turn it takes in new work, retires what has finished, and issues
// slices from the queues that are owed the most.
#pragma once

#include "scheduler/profile.h"
#include "scheduler/relay.h"
#include "scheduler/share.h"
#include "scheduler/slice.h"
#include "scheduler/work.h"

enum { SCRATCH_RECORD_BYTES = 5 * BUFFER_ALIGNMENT }; // A queue's error record lies in front of its scratch.

// Cores that have slept would add half a millisecond to an interactive request. So for this long after one on
// a GPU, the executor and the loop stay awake.
#define INTERACTIVE_VIGIL_SECONDS 0.1

struct stream {
    struct ticket tickets[BACKEND_MARKS_MAX]; // A ring.
    int first, count;
    int load;        // The tickets that take room.
    double moved_at; // When its oldest slice became that.
};

static inline struct ticket *stream_ticket(struct stream *stream, int place) {
    return &stream->tickets[(stream->first + place) % BACKEND_MARKS_MAX];
}

struct executor {
    struct device *device;
    void (*notify)(void *context);
    void *context;
    void (*on_loss)(const struct error *cause); // Optional. Called on the executor's thread.

    // Shared with other threads.
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_t thread;
    bool started;
    struct link arrived, ended;
    _Atomic bool woken, stopping;
    _Atomic bool wants_heap_trimmed; // The thread does that when its device is next idle.
    _Atomic int64_t busy_nanoseconds, stacked_steps;
    _Atomic double moved_at;      // A hang in a call of the backend, or in a slice, keeps this in the past.
    struct failure *_Atomic lost; // Once set, all work fails with it.
    struct audience audience;
    _Atomic device_set watchers; // Those whose executors wait for some of its work to end.

    // The thread's own.
    struct link active;  // Queues with work waiting or in flight. Each holds a reference, as do the
    struct link resting; // idle ones that keep their scratch for a while.
    struct link retired; // Work on its way to `ended`.
    struct stream streams[BACKEND_STREAMS_MAX];
    int in_flight;
    ARRAY(void *) slots; // Room for a run's addresses.
    double now, last_busy, shared_until;
    double contended_until;          // As shared_until, but only another queue's runs count.
    double last_interactive;         // When such work last arrived.
    const struct queue *last_issuer; // Only compared.
    const struct queue *claimant;    // It waits for the others' scratch, so they may have to wait for it.
    struct shares shares;
    bool trimmed;
    const struct account *suspect; // Whose the slices in flight are, if a suspect's. Only compared.
};

static inline struct work *queue_first(const struct queue *queue) {
    return CONTAINER_OF(queue->waiting.next, struct work, link);
}

static inline void queue_drop_scratch(struct queue *queue) {
    tensor_release(queue->scratch);
    queue->scratch = NULL;
    queue->scratch_is_bound = false;
}

// NULL unless the work is a run that has been compiled.
static inline const struct plan *work_plan(const struct work *work) {
    const struct compiled *compiled = work->routine ? work->routine->compiled : NULL;
    return work->kind == WORK_RUN && compiled && compiled->state == COMPILATION_READY ? &compiled->plan
                                                                                      : NULL;
}

static inline double work_seconds(const struct work *work) {
    const struct plan *plan = work_plan(work);
    return plan ? plan->seconds * (double)work->repeats : 0;
}

static inline bool work_is_late(const struct executor *executor, const struct work *work) {
    return work->deadline && executor->now > work->deadline;
}

static inline bool work_is_dropped(const struct executor *executor, const struct work *work) {
    const struct queue *queue = work->queue;
    const struct relay *relay = work->relay;
    return !work->essential && (queue->closed || work->sequence + work->is_part <= queue->cancelled ||
                                work_is_late(executor, work) ||
                                (relay && (relay->home->closed || relay->start <= relay->home->cancelled)));
}

// --- executor.c ---

void executor_init(struct executor *executor, struct device *device, void (*notify)(void *), void *context);
status executor_start(struct executor *executor, struct error *error);
void executor_stop(struct executor *executor);

// These three are for any thread.
void executor_submit(struct executor *executor, struct work *work);
void executor_wake(struct executor *executor);
void executor_take_ended(struct executor *executor, struct link *ended);

// One turn at the given time, for the thread, or for a test with a clock of its own. True if anything
// happened.
bool executor_turn(struct executor *executor, double now);

// Makes the idle queues give up their scratch: all of them, or those that are closed or long idle.
void executor_dismiss(struct executor *executor, bool all);

// The device has failed for good.
void executor_lose(struct executor *executor, const struct error *error);

// --- admission.c: whether a queue's first work may begin ---

bool admission_is_ready(const struct executor *executor, const struct queue *queue, const struct work *work);

// All that a compiled routine needs to run, but for its memory.
status admission_prepare(struct device *device, struct routine *routine, struct error *error);

// Reserves the work's memory, or fails it. False if it is to be tried again later.
bool admission_begin(struct executor *executor, struct queue *queue, struct work *work);

// --- rotation.c: runs that take turns with their scratch ---

// The queue's run lacks room for that much scratch, or has got it.
void rotation_note_wait(const struct executor *executor, struct queue *queue, int64_t bytes);
void rotation_note_start(const struct executor *executor, struct queue *queue, int64_t bytes);

// Whether a run that waits must not yet claim the others' scratch.
bool rotation_holds_back(const struct executor *executor, const struct queue *queue);

// --- issue.c: the next slice of a queue's first work ---

// Whether the work could go on, and whether a stream could take it.
bool issue_is_ready(const struct executor *executor, const struct queue *queue);
bool issue_has_room(const struct executor *executor, const struct queue *queue);

// Whether the work is to fail without using the device.
bool issue_is_void(const struct executor *executor, const struct work *work);

void issue_slice(struct executor *executor, struct queue *queue);

// The parts of that which a stack needs too. `slots` has room for the plan's.
int issue_stream_for(const struct executor *executor, const struct queue *queue);
struct bindings issue_bind(const struct work *work, void **slots);
status issue_fetch_record(struct device *device, int stream, const struct work *work, struct error *error);
void issue_add_ticket(struct executor *executor, struct queue *queue, struct ticket ticket);

// --- transfer.c: the next slice of an upload or a download ---

status transfer_issue(struct executor *executor, const struct queue *queue, struct ticket *ticket,
                      struct error *error);

// --- overlap.c: whether a side queue's work need not wait for the end of what is in front of it ---

bool overlap_may_begin(const struct work *work, struct fence front);

// --- blame.c: who is at fault if the device fails ---

// False if the queue's turn must wait until nothing is in flight. No other queue is to go first.
bool blame_admits(struct executor *executor, const struct queue *queue);

// Whether the work is a suspect's, and so shares no slice.
bool blame_isolates(const struct work *work);

// These implicate the accounts that pay for the work.
void blame_work(const struct work *work);
void blame_in_flight(const struct executor *executor);

// --- retire.c: how work ends ---

// Does nothing if the work has failed already.
void work_fail(struct work *work, const struct error *error);

// The earliest cause among the poisoned tensors that the work reads or adds to; NULL if there is none.
struct failure *work_poison(const struct work *work);

// Poisons all that a failed work was to write.
void work_spread_poison(const struct work *work);

void retire_work(struct executor *executor, struct work *work);
