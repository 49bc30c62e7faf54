// What the parts of the job system share among themselves.
#pragma once

#include "scheduler/account.h"
#include "training/model/step.h"
#include "training/trainer.h"

enum { FLUSH_STEPS = 100 }; // What the reported means cover, unless a run says otherwise.

#define STEPS_MAX ((int64_t)1 << 40) // Of a run.

// --- trainer.c ---

// Has the job looked at in the next turn.
void job_stir(struct job *job);

// The same for every job that may be waiting for memory, or for another's weights.
void trainer_stir_waiting(struct trainer *trainer);

// Makes requests for the job's tensors fail so, until the end of the next turn.
void job_refuse(struct job *job, const struct error *error);

// NULL if it has been deleted.
struct job *trainer_find_id(const struct trainer *trainer, int64_t id);

// Takes over the row. NULL when memory runs out.
struct job *job_new(struct trainer *trainer, struct job_row *row);

// Once it has its device's name. It is not yet listed.
status job_equip(struct job *job, struct error *error);
void job_destroy(struct job *job);

// --- life.c ---

void job_advance(struct job *job);
bool job_is_settled(const struct job *job);
void job_tick(struct job *job, double now);
void job_set_state(struct job *job, enum job_state state, struct failure *cause);

// Stops the job for a step that failed, or a run that cannot go on.
void job_note_failure(struct job *job, struct failure *failure);
void job_note_error(struct job *job, const struct error *error);

// The same, but a run does not wait for a shortage to pass.
void job_fail(struct job *job, const struct error *error);

// Memory is what was lacking, on the device or in a quota.
static inline bool status_is_shortage(status code) {
    return code == STATUS_OUT_OF_MEMORY || code == STATUS_QUOTA_EXCEEDED;
}

// For what a request other than a step has changed.
void job_note_change(struct job *job);

// It has a run that has neither finished nor been cancelled.
static inline bool job_has_run(const struct job *job) {
    return job->run.active && job->state != JOB_FINISHED && job->state != JOB_CANCELLED;
}

static inline bool job_is_stopped(const struct job *job) {
    return job->state != JOB_RUNNING && job->state != JOB_QUEUED;
}

// Why a job that is failed or held, or has a run, takes no other training.
status job_check_open(const struct job *job, struct error *error);

// Fails if it has a run that is queued or running.
status job_check_resting(const struct job *job, struct error *error);

// Has its state come back to the host, if it is training.
void job_recall(struct job *job);

// Submits work in step order, charged to the job. A follower has one queue, which is its order.
// If it has a `done`, that calls job_called_back.
void job_submit(struct job *job, struct queue *queue, struct work *work);

// The same for the job's own bookkeeping, which no client is told of and none can cancel.
void job_submit_own(struct job *job, struct queue *queue, struct work *work);

// Its `done` calls job_called_back.
void job_add_errand(struct job *job, enum errand_lane lane, struct errand *errand);
void job_called_back(struct job *job);

// --- world.c ---

// The job's own queue on the device at that place, once it has been training there.
struct queue *job_queue_at(const struct job *job, int place);

void world_free(struct world *world);

// Why a job that has its first device cannot take a step on all its ranks.
status world_check(const struct job *job, struct error *error);

// Fails during a run on several daemons, each of which would make a change at another step.
status world_check_changeable(const struct job *job, struct error *error);

// STATUS_LATER until the step is compiled and has its scratch, on each of the job's devices.
status world_reserve(struct job *job, const struct step *step, struct error *error);

// Makes the works, one for each device, its team's. The first of them begins that.
status world_enlist(struct job *job, struct work *const *works, struct error *error);

// Ends the steps of a job that is leaving its devices, if other daemons may never take theirs.
void world_interrupt(struct job *job);

// Ends its team, and frees its ranks' scratch.
void world_leave(struct job *job);
void world_drop_rendezvous(struct world *world);

// --- seating.c ---

// Whether each of the devices could ever hold the model.
status seating_check_fits(const struct seating *seating, const struct model *model, struct account *account,
                          struct error *error);

// Takes all but the first of those devices.
status job_set_followers(struct job *job, const struct seating *seating, struct error *error);

// The entries "devices", "ranks" and "first_rank" of a status or a summary.
void job_write_world(const struct job *job, struct text *out);
status job_read_world(struct job *job, const msgpack_object *map, struct error *error);

// --- hold.c ---

// While the trainer holds, sends the job off its device, and its run back to the queue.
void hold_advance(struct job *job);

// --- crashes.c ---

// At the start: charges the jobs with the way that the last daemon ended, and fails one that is guilty.
void crashes_count(struct trainer *trainer);

// Clears the count of a job that is safely past its crashes.
void crashes_review(struct job *job);

// Then nothing that fails is held against it, and the next daemon takes it up from its checkpoint.
bool job_has_lost_device(const struct job *job);

void trial_advance(struct trainer *trainer);

// Whether its run must wait, for another job's trial or for its own.
bool trial_holds(const struct job *job);

// --- waits.c ---

// With a failure unless the error is STATUS_OK.
void answer_give(struct answer *answer, const struct error *error);

// Those that are due.
void job_give_answers(struct job *job);

// Fails those of a handle that has gone.
void job_abandon_answers(struct job *job, const void *owner);

// --- deletion.c ---

// A deleted job's turn, which may destroy it.
void deletion_advance(struct job *job);

// --- summary.c ---

// The present state, with the progress of a checkpoint.
void summary_write(const struct job *job, const struct mark *mark, const struct text *progress,
                   struct text *out);
status summary_read(struct job *job, const msgpack_object *map, struct error *error);

// The run and the readings. Reading also finds the run's datasets.
void progress_write(const struct job *job, struct text *out);
status read_run(const msgpack_object *map, const char *what, struct run *run, struct error *error);
status progress_read(struct job *job, const msgpack_object *map, struct error *error);

status check_range(const char *what, int64_t value, int64_t least, int64_t most, struct error *error);

// What would be a mistake in a client's file is damage in the daemon's own.
status as_damage(status result, struct error *error);

// --- description.c ---

// These add all that a checkpoint holds beside the regions. The settings are those of the latest step that
// was submitted, and the progress is known only once it has run, so each has its moment.
status description_begin(const struct model *model, struct text *out, struct tensor_set *set,
                         struct error *error);
status description_end(struct text *out, const struct text *progress, struct tensor_set *set,
                       struct error *error);

// The caller destroys it, even on failure.
status description_unpack(const struct tensor_set *set, bool from_client, msgpack_unpacked *description,
                          struct error *error);

// From an entry of its "objectives": the schedule, the sums and which weights have gradients.
status description_read_course(struct model *model, struct objective *objective, const msgpack_object *map,
                               const struct tensor_set *set, struct error *error);

// Gives the job a checkpoint's tensors, its model if it has none, and with `rewind`, its progress.
status description_read(struct job *job, const struct tensor_set *set, bool rewind, struct error *error);

// --- placement.c ---

// Lets go of all that it has on its devices, but for weights that something else refers to.
void placement_leave(struct job *job);

status check_state_fits(const struct model *model, struct device *device, struct account *account,
                        struct error *error);

// Takes the next step towards having the tensors on the host alone.
void placement_evict(struct job *job);

// Lets go of what a job that is not training has not used for a while, and can get again.
void placement_trim(struct job *job);

// --- frozen.c ---

// A tensor of a named set, in the job's version of that set. If it has none, it keeps the tensor's.
status job_capture_named(struct job *job, const struct tensor *tensor, struct capture *capture,
                         struct error *error);
status job_find_mount(const struct job *job, const struct capture *capture, struct mount **mount,
                      struct error *error);

// Brings the version that a step captures to its device, until job_rest_mounts.
status job_require_named(struct job *job, const struct source *source, struct error *error);
struct operand job_named_operand(const struct job *job, const struct source *source);
void job_rest_mounts(struct job *job);

status job_frozen_tensor(struct job *job, const struct frozen *frozen, struct tensor **tensor,
                         struct error *error);

// Gives up all its versions but the first `kept`.
void job_drop_mounts(struct job *job, int kept);

// The list of its versions, for the catalog.
void job_write_mounts(const struct job *job, struct text *out);
status job_read_mounts(struct job *job, const msgpack_object *list, struct error *error);

// --- snapshot.c ---

// A job's state between two steps, on the host.
struct snapshot {
    void (*taken)(struct snapshot *snapshot); // Called later, unless it fails to begin.
    struct job *job;
    enum { SNAPSHOT_WEIGHTS, SNAPSHOT_STATE, SNAPSHOT_WHOLE } extent;
    bool aside; // It may be copied on the device first, so that steps need not wait for the transfer.

    struct tensor_set set; // The regions' entries in order, and then the description.
    struct mark mark;
    struct text description, progress;
    struct error error;
    int awaited, copying; // Works, and those of them that copy aside.
    struct errand errand;
};

status snapshot_begin(struct snapshot *snapshot, struct queue *queue, struct error *error);

// Its bytes are in transit (quota.h), until this says that they are to stay.
void snapshot_settle(const struct snapshot *snapshot);
void snapshot_free(struct snapshot *snapshot);

// --- building.c ---

// A training step for each of the job's devices, from the recipe of the first. `feeders` has one for each, or
// is NULL.
status job_new_step(const struct job *job, struct step_recipe recipe, struct feeder *const *feeders,
                    struct step **step, struct error *error);

// Builds a new step: at once if it is small, else on a worker, for as long as job->building. Until then the
// step and what its recipe refers to must stay. step_status tells how it went.
void job_build_step(struct job *job, struct step *step);

// --- submit.c ---

// Brings the weights of the other jobs, and the named sets, that the step reads.
status step_require(struct job *job, const struct step *step, struct error *error);

// Work for the step's own device, with every input bound.
status step_work(struct job *job, const struct step *step, struct tensor *const *columns, int64_t request,
                 struct work **work, struct error *error);

enum phase objective_next_phase(const struct objective *objective, bool apply);

// How many runs of the step's plan make a stretch: one work, which everything else on the job waits behind.
int64_t step_stretch(const struct step *step);

// How many times the step can be submitted at once.
int64_t step_most_repeats(const struct job *job, const struct step *step);

// Submits a training step with its hyper-parameters, and the flush or checkpoint that falls due after it.
// `columns` and `loss` are for a step on a client's batch.
status step_submit(struct job *job, const struct step *step, struct tensor *const *columns, int64_t repeats,
                   struct tensor *loss, struct caller caller, struct error *error);

// --- journal.c ---

struct journal *journal_new(void);
void journal_free(struct journal *journal);

// The steps that can be submitted before a flush is due.
int64_t journal_room(const struct job *job);

status journal_reserve(struct job *job, struct queue *queue, struct error *error);
void journal_note(struct job *job, const struct step *step, int64_t count, struct queue *queue);
status journal_flush(struct job *job, struct queue *queue, struct error *error);

// Starts the means afresh.
void journal_restart(struct job *job);
void journal_add_validation(struct job *job);

// --- storage.c ---

// Deleting needs no memory.
struct removal {
    struct errand errand;
    struct job *job;
    int64_t unlisted; // The number of a checkpoint that the catalog has not been told of, or 0.
};

struct storage {
    int64_t wanted;          // The changes that a checkpoint is to hold.
    bool best;               // The next checkpoint is the best so far.
    struct failure *failure; // Why the latest write failed. No other is tried until this is cleared.
    double saved_at, failed_at;
    int64_t row_version, stored_row_version;
    bool row_failed;
    struct text progress; // As the latest checkpoint has it.
    int64_t number;       // Of the latest checkpoint that was begun.

    metric_rows unwritten;
    const metric_rows *writing; // Those before them, if the catalog is being given any.
    int64_t drop_metrics_from;
    struct save *save;
    struct save *unsaved_best; // It could not be written, and the job has gone past it.
    struct write *write;
    struct removal removal;
    int readers;         // Of checkpoints' files. A new checkpoint waits for them before it removes old ones.
    bool direct, rewind; // No room to copy aside; and the progress in memory is not the checkpoint's.
};

void storage_free(struct storage *storage);
void storage_advance(struct job *job);
void storage_retry(struct job *job);

// Brings the job's charge for disk space up to date.
void storage_count(struct job *job);

// All that came after the latest checkpoint is lost.
void storage_forget(struct storage *storage);

// A write has failed.
void storage_fail(struct job *job, struct error *error);
bool storage_is_settled(const struct job *job);

// The best checkpoint cannot be taken again, so steps wait until it is sure of its state.
bool storage_holds_steps(const struct job *job);

// --- save.c ---

struct save {
    struct snapshot snapshot;
    struct errand errand;
    struct datasets *datasets;
    struct checkpoint_row row;
    struct text path;
    struct charge disk; // For its file, until the job's own covers that.
    bool is_last;       // The daemon may stop next, so the quota gives way: the state would be lost.
    bool written;
};

// Begins one now, in the queue, unless another is under way.
void storage_checkpoint(struct job *job, struct queue *queue);
void save_free(struct save *save); // Accepts NULL.

// These two end the one that is under way. The second is for a failure, and keeps the best for another try:
// any other can be taken again.
void save_end(struct save *save);
void save_put_off(struct save *save);

// For an errand's thread, since it takes a while if they are many.
void save_drop_bytes(struct save *save);

// --- restore.c ---

// Reads the latest checkpoint that is whole.
status restore_begin(struct job *job, struct error *error);

// --- pass.c ---

// The plans and the data of a run.
struct pass {
    struct run run;                      // As it began. Its datasets are references.
    struct feeder *feeders[DEVICES_MAX]; // For each of the job's devices.
    struct step *steps[2][PHASE_APPLY];  // On whole batches, and on the short one.
    struct evaluation *validation;
    bool streams, awaited, checked;
    int64_t bytes;                    // Of state and scratch, once it is checked.
    int64_t shareable_bytes;          // Of those: what it needs only during its turn with the scratch.
    struct answer *answer;            // To the request that proposed it.
    int64_t annex_bytes[DEVICES_MAX]; // As `bytes`, on the job's other devices.
};

status pass_open(struct job *job, const struct run *run, bool streams, struct pass **opened,
                 struct error *error);
void pass_close(struct pass *pass); // Accepts NULL.

// STATUS_LATER until its plans are compiled; then whether the device could ever run it. It may be replaced.
status pass_check(struct job *job, struct pass **checked, struct error *error);

// The device memory that the job's pass needs and has not taken.
int64_t pass_bytes_wanted(const struct job *job);

// --- lineup.c ---

// Puts a run that has been asked for, or resumed, behind all others.
void lineup_take_ticket(struct job *job);

// After any change of the job's state, and its deletion.
void lineup_note(struct job *job);

// Whether a queued run is the first of its user's on its device. If not, it has a cause that says so.
bool lineup_is_first(struct job *job);

// Whether such a run, whose pass is checked, may start now. Likewise.
bool lineup_admits(struct job *job, double now);

// Whether that device, and its user's quota there, would let it start with so many bytes.
bool lineup_has_room(const struct job *job, const struct device *device, int64_t wanted);

// --- annexes.c ---

// Fails unless the daemon has every device that the job's model names, if it has its model.
status job_check_annexes(const struct job *job, struct error *error);

// Once it has opened one on a device, job_queue_on gives that in place of a queue that is elsewhere.
status job_open_queues(struct job *job, device_set devices, struct error *error);
struct queue *job_queue_on(const struct job *job, struct queue *queue, const struct device *device);
void job_close_annex_queues(struct job *job);

// As job_submit, for work that may be a step on several devices. On failure it is freed.
status job_submit_run(struct job *job, struct queue *queue, struct work *work, struct error *error);

// These two have the most scratch that a step needs on each device. The first raises it for a split step, and
// the second finds whether the other devices could ever hold the pass, beside those bytes of named sets.
status parts_take_scratch(const struct parts *parts, int64_t *most, struct error *error);
status pass_check_annexes(const struct job *job, struct pass *pass, const int64_t *scratch,
                          const int64_t *named, struct error *error);

// --- roaming.c ---

// For a new job whose state has so many bytes, and which refers to those tensors of named sets.
struct device *roaming_first_device(const struct trainer *trainer, struct account *user, int64_t bytes,
                                    struct tensor *const *frozen, int frozen_count);

// Before it takes a program as a graph: one that can still move goes to the live weights which that reads.
status roaming_follow_live(struct job *job, const struct program *program, struct error *error);

// Gives it another device. STATUS_LATER until nothing of the job is in use on the one that it has.
status job_change_device(struct job *job, struct device *device, struct error *error);

// For a queued run whose pass is checked. STATUS_LATER if another device is better, and then it moves there.
status roaming_choose(struct job *job, struct error *error);

// For a job whose pass could never fit, as the error says: moves it to a device that is larger for its user.
// The error stands if there is none, or if the job does not roam.
status roaming_find_larger(struct job *job, struct error *error);

// Something now depends on where it is, so it stays there.
void job_settle_down(struct job *job);

// --- proposal.c ---

// Accepts or refuses the job's proposal, once its plans are compiled.
void proposal_decide(struct job *job);
void write_run_options(struct text *out, const struct run_options *options);

// --- run.c ---

void run_advance(struct job *job);
void run_release_datasets(struct run *run);
int64_t run_count_batches(const struct run *run); // In an epoch.

// --- evaluate.c ---

struct evaluation_part {
    struct step *step;
    int64_t batches;
};

// Passes over a dataset that change nothing.
struct evaluation {
    struct job *job;
    struct queue *queue; // The client's, as a reference; NULL for the job's own.
    struct feeder *feeder;
    ARRAY(struct evaluation_part) parts;
    struct tensor *tally, *stop;

    void (*ended)(struct evaluation *evaluation);
    struct answer *answer; // NULL for a run's validation.
    int part, in_flight;
    int64_t batch, sample;
    struct failure *failure;
    readings means;
};

// Its steps are new, and evaluation_build builds them.
status evaluation_open(struct job *job, const struct choice *choice, struct dataset *dataset,
                       int64_t batch_size, bool streams, struct evaluation **opened, struct error *error);
void evaluation_build(struct evaluation *evaluation);
void evaluation_close(struct evaluation *evaluation); // Accepts NULL.
void evaluation_begin(struct evaluation *evaluation, void (*ended)(struct evaluation *));
void evaluation_advance(struct job *job);

// Ends the job's evaluation early if it is for that handle.
void evaluation_abandon(struct job *job, const void *owner, struct failure *cause);

// Its pass is in use, and cannot be closed.
static inline bool job_is_validating(const struct job *job) {
    return job->evaluation && !job->evaluation->answer;
}

// The device memory that a dataset may take, rather than be streamed.
int64_t dataset_room(const struct job *job, bool streams);
