// What the parts of a job share among themselves.
#pragma once

#include "training/job.h"

// --- state.c ---

// A job's state is one slab: a header of these fields, then each parameter with its optimizer slots.
// Every field is a plan input of its own, so each starts at a multiple of BUFFER_ALIGNMENT.
// An evaluation has a header alone.
enum field {
    FIELD_HYPERS, // float64[HYPERS_MAX]
    FIELD_SEED,   // int64, as are those up to FIELD_SAMPLES
    FIELD_STEP,
    FIELD_EPOCH,
    FIELD_CURSOR,  // How many of this epoch's samples have been used.
    FIELD_SAMPLES, // Since the last flush,
    FIELD_SUMS,    // and over those, the float64 sum of each metric.
};

static inline int64_t field_offset(int field) {
    return (int64_t)field * BUFFER_ALIGNMENT;
}

static inline int field_count(const struct job *job) {
    return FIELD_SUMS + job->metrics.count;
}

static inline int64_t slot_offset(const struct job_parameter *parameter, int slot) {
    return parameter->offset + slot * round_up(type_bytes(&parameter->type), BUFFER_ALIGNMENT);
}

struct type field_type(int field);

// Work that gives a tensor the header of a job that has done nothing. NULL when memory runs out.
struct work *state_write_header(const struct job *job, struct tensor *tensor, int64_t request);

// Lays the slab out, and makes the work that fills all of it but the header.
status state_create(struct job *job, struct tensor *const *initial, int64_t request, struct work **work,
                    struct error *error);

int64_t header_integer(const char *header, int field);

// False if there were no samples.
bool header_means(const struct job *job, const char *header, double *means);

// --- step.c ---

// Where a step's batch comes from: with no dataset, from the client.
struct feed {
    const struct dataset *dataset;
    int64_t epoch_samples; // Fewer than the dataset's if the short last batch is dropped.
    bool shuffle;
};

// Where steps keep their header and their error record: the job's slab and stop, or an evaluation's own.
struct books {
    struct tensor *header, *stop;
};

// In eval mode the step only measures.
status step_build(const struct job *job, const struct job_graph *forward, struct feed feed,
                  struct routine **routine, struct error *error);

// `columns` are the batch, or the dataset's. If the routine has an output, the caller binds it.
struct work *step_work(const struct job *job, const struct job_graph *forward, struct routine *routine,
                       struct tensor *const *columns, struct books books, int64_t request);

// --- job.c ---

status job_find_graph(const struct job *job, enum job_mode mode, const struct type *batch, int columns,
                      struct job_graph **graph, struct error *error);
status job_require_trainable(const struct job *job, struct error *error);

// Submits work in step order, charged to the job. If it has a `done`, that ends with job_work_ended.
void job_submit(struct job *job, struct queue *queue, struct work *work);
void job_work_ended(struct job *job);

// Keeps the first failure of a step.
void job_note_failure(struct job *job, struct failure *failure);

// --- run.c ---

status pass_open(struct pass *pass, struct job *job, enum job_mode mode, struct dataset *dataset,
                 const struct run_options *options, struct error *error);
void pass_close(struct pass *pass);

// Work for `repeats` batches, whole ones or the short one. NULL when memory runs out.
struct work *pass_work(const struct pass *pass, const struct job *job, bool is_short, int64_t repeats,
                       struct books books, int64_t request);

// Submits more of the run, or ends it.
void run_advance(struct job *job);

// --- progress.c ---

// Reads the counters and the metrics' sums once the work before has ended, and starts the sums afresh.
status progress_flush(struct job *job, struct caller caller, struct error *error);
void progress_answer_watchers(struct job *job);
