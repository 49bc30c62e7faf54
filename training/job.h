// A training job: state on a device, forward graphs, and the steps made from them. For the loop's thread.
//
// Requests from a client run in that client's queue, and a run in the job's own. A fence that passes from
// each work to the next keeps everything that touches the state in order.
#pragma once

#include "protocol/reader.h"
#include "scheduler/program.h"
#include "scheduler/work.h"
#include "training/dataset.h"
#include "training/optimizer.h"

enum { FLUSH_STEPS = 100 }; // How often metrics are flushed, unless a run says otherwise.

// Who asks: where the work goes, and what to blame.
struct caller {
    struct queue *queue;
    int64_t request;
};

// How a request that takes a while ends: called once, later, unless the request is refused outright.
struct answer {
    void (*give)(struct answer *answer, const struct failure *failure);
    struct job *job;
    struct link link;
    int64_t after, flush;
    double means[1 + LIMIT_JOB_METRICS]; // Of an evaluation.
};

struct job_parameter {
    struct name name;
    struct type type;
    int64_t offset; // In the slab. Its optimizer slots follow it.
};

enum job_mode { JOB_TRAIN, JOB_EVAL };

// A forward graph: from the parameters, the batch and the captures to the loss and the metrics.
struct job_graph {
    enum job_mode mode;
    struct text source;
    struct type loss;
    ARRAY(struct type) batch;
    ARRAY(struct tensor *) captures;
    struct routine *fed_step; // The step on a batch from the client, once there has been one.
};

struct run_options {
    int64_t batch_size, epochs, steps, flush_every;
    bool shuffle, drop_last;
};

// A pass over a dataset in batches: the whole ones, then perhaps a short one.
struct pass {
    struct dataset *dataset;
    int64_t batch_size, whole_batches, batches;
    const struct job_graph *graphs[2];
    struct routine *routines[2];
};

struct job {
    struct name name;
    struct link registry; // For its owner's use.
    struct device *device;
    struct account *account;

    ARRAY(struct job_parameter) parameters;
    ARRAY(struct name) metrics; // The first is the loss.
    ARRAY(struct job_graph *) graphs;
    struct optimizer optimizer;
    int64_t seed;

    struct tensor *slab; // See state.h.
    struct tensor *stop; // The error record of its steps.
    struct queue *queue;
    struct fence fence;
    int outstanding; // Work that will call back.
    bool closed;

    int64_t submitted_steps;
    struct {
        bool active;
        struct pass pass;
        int64_t samples, next_batch; // Kept after the run, so that a like one goes on where it stopped.
        int64_t last_step, flush_every, request;
        int in_flight;
    } run;

    // As of the latest flush.
    int64_t step, epoch;
    double means[1 + LIMIT_JOB_METRICS];
    bool measured;
    struct failure *cause;

    int64_t flushes_submitted, flushes_done, step_at_last_flush;
    struct link watchers;
};

// --- job.c ---

// The caller adds the parameters, fills in the name, metrics, optimizer and seed, and then starts it.
struct job *job_new(struct device *device, struct account *owner);

status job_add_parameter(struct job *job, const struct name *name, const struct tensor *initial,
                         struct error *error);

// Copies the initial values, one for each parameter.
status job_start(struct job *job, struct tensor *const *initial, struct caller caller, struct answer *answer,
                 struct error *error);

// Cancels its run, answers its watchers, and frees it once its work has ended.
void job_close(struct job *job);

// The program's arguments are the parameters and then the batch. Its captures are copied.
status job_add_graph(struct job *job, enum job_mode mode, const struct program *program, struct caller caller,
                     struct error *error);

// The loss is a new tensor, the caller's to release.
status job_step(struct job *job, struct tensor *const *batch, int columns, struct caller caller,
                struct tensor **loss, struct error *error);

status job_tune(struct job *job, const msgpack_object *changes, struct caller caller, struct error *error);
status job_copy_parameter(struct job *job, const char *name, struct caller caller, struct tensor **copy,
                          struct error *error);

// "idle", "running" or "failed".
const char *job_state(const struct job *job);

// --- run.c ---

status job_run(struct job *job, struct dataset *dataset, const struct run_options *options,
               struct caller caller, struct error *error);

// --- evaluate.c ---

status job_evaluate(struct job *job, struct dataset *dataset, int64_t batch_size, struct caller caller,
                    struct answer *answer, struct error *error);

// --- progress.c ---

// Answers once the metrics have been flushed past step `after`, or the job is not running; perhaps at once.
status job_watch(struct job *job, int64_t after, struct caller caller, struct answer *answer,
                 struct error *error);
