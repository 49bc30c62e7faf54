// A training job, and what clients ask of it. For the loop's thread.
//
// The record below is always in memory. The model, with its tensors on the host or on the device, comes from
// the latest checkpoint when it is needed, and goes again when it is not. A request that finds something
// missing sets it in motion and returns STATUS_LATER, having changed nothing: make it again after
// UNTIL_CHANGE.
#pragma once

#include "protocol/priority.h"
#include "scheduler/account.h"
#include "scheduler/program.h"
#include "scheduler/team.h"
#include "training/data/dataset.h"
#include "training/store/catalog.h"
#include "training/store/safetensors.h"

#define JOB_STATE_TABLE(X)  \
    X(QUEUED, "queued")     \
    X(RUNNING, "running")   \
    X(PAUSED, "paused")     \
    X(FINISHED, "finished") \
    X(FAILED, "failed")     \
    X(CANCELLED, "cancelled")

enum job_state {
#define X(id, name) JOB_##id,
    JOB_STATE_TABLE(X)
#undef X
        JOB_STATES
};

enum { METRICS_MAX = 1 + LIMIT_JOB_METRICS };

#define MAIN_OBJECTIVE ((struct name){"main"})

struct reading {
    struct name name;
    double value;
};

typedef ARRAY(struct reading) readings;

// Who asks: where the work goes, and what to blame.
struct caller {
    struct queue *queue;
    int64_t request;
};

// Which of a job's graphs a request means, beside the batch's types.
struct choice {
    struct name objective, variant;
};

struct run_options {
    int64_t batch_size, epochs, steps, flush_every, checkpoint_every, validate_every, patience;
    bool shuffle, drop_last, maximize;
    struct name monitor;
    double min_delta;
    enum priority priority;
};

enum { RUN_TRAINING, RUN_VALIDATION, RUN_DATASETS };

// The latest run. Step s takes batch (s - origin) % batches of epoch first_epoch + (s - origin) / batches.
struct run {
    bool active; // No step has come from a client since.
    struct run_options options;
    struct name objective, variants[RUN_DATASETS], dataset_ids[RUN_DATASETS];
    struct dataset *datasets[RUN_DATASETS]; // References, for as long as it may go on.
    int64_t samples, batches, origin, first_epoch, first_step, last_step;
    int64_t place; // The batches of this epoch that are done.
    int64_t parts; // Of each batch: as many as the job had ranks when it began, whatever it has now.

    int64_t validated, misses; // The step of the latest validation, and how many in a row gained nothing.
    double best;               // NaN before the first.
};

// How far a job had come at some moment.
struct mark {
    int64_t step, epoch;
    int64_t records, record_bytes; // Of metrics.
    int64_t changes;               // Counts all that a checkpoint would differ by.
};

// A run's place among those that wait for a device or use it (lineup.c). Moments are counts of the trainer's.
struct standing {
    struct link link;               // Of the trainer's queued runs, or of its running ones.
    int64_t ticket;                 // When it was asked for. It is stored.
    int64_t first_at;               // When it became its user's first, or 0.
    int64_t elders;                 // Runs that started after this moment have overtaken it.
    int64_t started_at, bytes;      // Of one that is running.
    double holding_since, patience; // In seconds: since when others wait for it, or 0, and how long they may.
    int64_t most_bytes;             // Of one that roams: the most that it has wanted on any device.
    bool is_behind;                 // Its cause names an earlier run of its user's.
};

// The crashes that a job was part of, and has not got past.
struct crashes {
    int64_t count;
    int64_t step;    // It had begun no step after this one.
    bool of_process; // The latest was no device's failure.

    double passed_at;
    int64_t wanted; // The changes of the checkpoint that will clear them.
};

// What the stats last saw of a job. All zeros at first.
struct reported {
    struct counts counts;
    int64_t nanoseconds;
    double wanted_until; // In the daemon's uptime.
    bool is_listed;
};

// One of a job's devices after the first. It takes the same steps on a copy of the state, and does nothing
// else.
struct follower {
    struct name device_name;
    struct device *device; // NULL if this daemon lacks it.
    struct tensor *scratch;
};

// A job's devices are ranks `first` and on, of `ranks` in all. A device's place is its number among the
// job's.
struct world {
    int ranks, first;
    ARRAY(struct follower) followers;

    // While it is training on more than one rank.
    struct team *team;
    struct tensor *scratch; // Of its first device.
    int reserving;          // Works that get the ranks their plans and their scratch.

    struct rendezvous *rendezvous; // For its next team, which alone can use it.
    double expires_at;
    bool is_inviting; // That is yet to be filled in.
};

struct job {
    struct trainer *trainer;
    struct link link; // Of the trainer's jobs, or of its deleted ones.
    struct link stirred;
    struct job_row row;
    struct name device_name;
    struct device *device; // NULL if this daemon lacks it, and then there are no queues.
    struct account *account;
    struct charge place, disk;               // Among its user's jobs, and for its checkpoints and metrics.
    struct queue *queue, *side;              // The second is for what steps must not wait behind.
    struct order *order;                     // Of all work on its tensors.
    struct queue *annex_queues[DEVICES_MAX]; // On the other devices that it is split over, or has ranks on.
    bool roams;                              // Its device is "auto", and may change.
    struct world world;

    enum job_state state; // What it is, or will be once it has settled.
    bool held;            // Paused until it is resumed, and not just for lack of a client.
    bool announcing;      // It has just stopped, and is shown as running until it has settled.
    struct failure *cause;
    struct mark now, saved; // `now` is as of the latest flush, but for its changes.
    struct run run;
    int64_t run_changed; // The change that began or put aside the latest run.
    readings metrics, validation;
    double earlier_seconds; // Of device time, before this process.
    struct crashes crashes;
    struct reported reported;

    int handles, feeders;
    int outstanding; // Works and errands that will call back.
    bool temporary, deleted, removed;
    struct link answers;
    double used_at;

    ARRAY(struct mount *) mounts;     // Of the versions of named sets that it keeps,
    ARRAY(struct mount *) far_mounts; // and of the same on further devices.

    struct model *model;
    bool loading, loaded;      // Its tensors are on the host,
    bool training;             // or else on the device, where steps change them.
    bool evicting;             // They are to come back to the host before anything else happens.
    bool leaving;              // They are on their way.
    int placing;               // Works that take them to the device.
    struct failure *misplaced; // The first failure among those.
    struct failure *refusal;   // Why they could not be brought. It lasts for one turn.

    int64_t submitted; // Steps, while it is training.
    int steps_in_flight, compiling;
    struct pass *pass, *proposal;   // The run's plans, and those of a run that is not accepted yet.
    double retry_at, retry_seconds; // Of a run that ran out of memory,
    int64_t retry_step;             // and how far it had come.
    struct standing standing;
    struct evaluation *evaluation; // The one that is under way. Steps and other evaluations wait for it.
    struct building *building;     // Steps for a worker. Until they are built it has no turn or request.
    struct journal *journal;
    struct storage *storage;
};

enum until {
    UNTIL_CHANGE,   // The job's next turn.
    UNTIL_PROGRESS, // It is past step `after`, or has stopped and settled.
    UNTIL_STEPS,    // Its run, or with none the steps so far, are over.
    UNTIL_SETTLED,  // What was asked of it has taken effect, and is on disk if that was possible.
    UNTIL_SAVED,    // The same, and it is a failure if that was not possible.
    UNTIL_REMOVED,
};

// How a request that takes a while ends: `give` is called once, later, unless the request is refused
// outright.
struct answer {
    void (*give)(struct answer *answer, struct failure *failure);
    const void *owner;
    struct job *job;

    struct link link;
    enum until until;
    int64_t after;

    // Results, which last until `give` returns. It may take over the set.
    readings means;
    struct tensor_set *set;
    const struct metric_row *rows;
    int row_count;
};

enum need {
    NEED_MODEL,    // Its settings and graphs.
    NEED_VALUES,   // All its tensors, wherever they are.
    NEED_WEIGHTS,  // Its parameters and buffers on the device.
    NEED_TRAINING, // All its tensors there.
};

// --- placement.c ---

status job_require(struct job *job, enum need need, struct error *error);

status job_check_device(const struct job *job, struct error *error);

// --- world.c ---

static inline int job_device_count(const struct job *job) {
    return 1 + job->world.followers.count;
}

// NULL if this daemon lacks it.
static inline struct device *job_device_at(const struct job *job, int place) {
    return place ? job->world.followers.items[place - 1].device : job->device;
}

// Of the device among the job's, or -1.
static inline int job_place_of(const struct job *job, const struct device *device) {
    for (int place = 0; place < job_device_count(job); place++)
        if (job_device_at(job, place) == device)
            return place;
    return -1;
}

static inline const struct name *job_device_name_at(const struct job *job, int place) {
    return place ? &job->world.followers.items[place - 1].device_name : &job->device_name;
}

// Whether some of its ranks are other daemons'.
static inline bool job_spans_daemons(const struct job *job) {
    return job->world.ranks > job_device_count(job);
}

// --- seating.c ---

// The devices that a request asks for, as in a world.
struct seating {
    struct device *devices[DEVICES_MAX];
    int count, first, ranks;
};

// The first reads "devices", as all the ranks that there are. The second also reads "ranks" and "first_rank".
status read_devices(const struct trainer *trainer, const msgpack_object *map, struct seating *seating,
                    struct error *error);
status read_seating(const struct trainer *trainer, const msgpack_object *map, struct seating *seating,
                    struct error *error);

// Moves a job that has no run under way, and lets go of any rendezvous.
status job_seat(struct job *job, const struct seating *seating, struct error *error);

// Gives a job that has just been seated the rendezvous for its next team. With NULL it makes one, and answers
// once the job has that.
status job_meet(struct job *job, const struct rendezvous *rendezvous, struct answer *answer,
                struct error *error);

// --- catch_up.c ---

// Takes the step, the counters and the hyper-parameters of a whole export of
// the same job on another daemon, with all its tensors.
status job_catch_up(struct job *job, const struct tensor_set *set, struct error *error);

// --- building.c ---

// Has a graph thread do the errand while the job's model does not change. False when memory runs out.
bool job_hold_still(struct job *job, struct errand *errand);

// --- waits.c ---

status job_await(struct job *job, enum until until, int64_t after, struct answer *answer,
                 struct error *error);

// --- life.c ---

// Each handle counts itself in `handles`, and in `feeders` if it makes the job or sends it steps.
// `wanted` is false if the client freed it, and true if its connection ended.
void job_close_handle(struct job *job, const void *owner, bool feeds, bool wanted);

status job_pause(struct job *job, struct error *error);
status job_resume(struct job *job, struct error *error);
status job_cancel(struct job *job, struct error *error);
status job_checkpoint(struct job *job, struct error *error);

// Pauses or cancels it against its user's will.
status job_stop_because(struct job *job, enum job_state state, const struct error *cause,
                        struct error *error);

// --- deletion.c ---

status job_delete(struct job *job, struct error *error);

// --- summary.c ---

// Its state or its step is about to be corrected.
static inline bool job_is_stopping(const struct job *job) {
    return job->announcing || job->evicting;
}

// Until a job has settled, a client could not rely on what its new state says.
static inline enum job_state job_shown_state(const struct job *job) {
    return job->announcing ? JOB_RUNNING : job->state;
}

const char *job_state_text(enum job_state state);
const char *job_state_name(const struct job *job);

// Why it waits or has stopped, or NULL.
// Admins read it too, so its message never says "you".
const struct failure *job_cause(const struct job *job);
double job_seconds(const struct job *job);

// That of the latest run, until a client sends steps.
enum priority job_priority(const struct job *job);

// The entries of a status, without the map's header.
enum { STATUS_FIELDS = 14 };
void job_write_status(const struct job *job, struct text *out);
void write_readings(struct text *out, const readings *values);

// --- description.c ---

enum { DESCRIBE_FIELDS = 7 };
void job_describe(const struct job *job, struct text *out);

// --- feed.c ---

struct step_request {
    struct choice choice;
    struct tensor *const *batch; // On the job's device. A daemon that lacks rank 0 has only
    const struct type *types;    // these.
    int columns;
    int64_t number; // Or -1.
    bool apply;
    const msgpack_object *changes; // Or NULL.
};

// The loss is a new tensor, the caller's to release.
status job_step(struct job *job, const struct step_request *request, struct caller caller,
                struct tensor **loss, struct error *error);
status job_apply(struct job *job, const struct step_request *request, struct caller caller,
                 struct error *error);

// --- settings.c ---

// The first is for a job that has its model, and the other two for one that has its values.
// `captured` has the bytes of each of the program's captures that is neither live nor of a named set.
status job_add_graph(struct job *job, const struct choice *choice, const msgpack_object *request,
                     const struct program *program, struct blob *const *captured, struct error *error);
status job_add_objective(struct job *job, const struct name *name, const msgpack_object *optimizer,
                         struct error *error);

// `table` is what a table schedule's values stand for.
status job_tune(struct job *job, const struct choice *choice, const msgpack_object *request,
                const struct named_tensor *table, struct error *error);

// --- proposal.c ---

// `asked` has its options, names and datasets, which are not references yet.
status job_run(struct job *job, const struct run *asked, struct answer *answer, struct error *error);
status read_run_options(const msgpack_object *map, const char *what, struct run_options *options,
                        struct error *error);

// --- evaluate.c ---

// It runs in the caller's queue, and so has that one's priority and deadline.
status job_evaluate(struct job *job, const struct choice *choice, struct dataset *dataset, int64_t batch_size,
                    struct caller caller, struct answer *answer, struct error *error);

// --- journal.c ---

// Whether every step that was submitted has been flushed.
bool journal_is_current(const struct job *job);

// Has the steps so far reported soon.
void job_flush(struct job *job);

// --- history.c ---

status job_read_metrics(struct job *job, int64_t after, struct answer *answer, struct error *error);

// --- weights.c ---

// Where job_tensor's caller must have its queue. NULL if the daemon lacks that device, and then any will do.
status job_tensor_device(struct job *job, const char *name, struct device **device, struct error *error);

status job_tensor(struct job *job, const char *name, bool live, struct caller caller, struct tensor **tensor,
                  struct error *error);

// A computed weight's formula, as a program that the caller frees.
status job_formula(struct job *job, const char *name, struct account *account, struct program **program,
                   struct error *error);

// --- load.c ---

typedef ARRAY(const char *) name_list;

struct loading {
    bool allow_missing, allow_unused;
    name_list missing, unused; // The caller frees them, even on failure.
};

// For a job that has its values.
status job_load(struct job *job, const struct tensor_set *set, struct loading *loading, struct error *error);

// --- export.c ---

enum { EXPORT_PRESENT = -1, EXPORT_BEST = -2 };
enum export_extent {
    EXPORT_WEIGHTS, // As the model has them: the frozen ones too, and the computed in place of their parts.
    EXPORT_OWN_WEIGHTS, // Its parameters and buffers, as they are stored.
    EXPORT_PARAMETERS,
    EXPORT_WHOLE,
};
status job_export(struct job *job, int64_t checkpoint, enum export_extent extent, struct answer *answer,
                  struct error *error);
