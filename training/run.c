// Runs a job over a dataset without its client: a few stretches of steps are always queued ahead.
#include "training/internal.h"

#include "scheduler/device.h"

#include <inttypes.h>

// A failure is noticed, and a request from the job's client gets its turn, only between stretches.
enum { STRETCH_STEPS = 100, STRETCHES_IN_FLIGHT = 3 };

#define STEPS_MAX ((int64_t)1 << 40)

static status open_routine(struct pass *pass, struct job *job, enum job_mode mode, struct feed feed,
                           bool is_short, struct error *error) {
    const struct dataset *dataset = pass->dataset;
    struct type *batch = NEW_ARRAY(struct type, dataset->column_count);
    if (!batch)
        return FAIL_MEMORY(error);
    for (int c = 0; c < dataset->column_count; c++)
        batch[c] =
            dataset_batch_type(dataset, c, is_short ? dataset->samples % pass->batch_size : pass->batch_size);
    struct job_graph *graph;
    status result = job_find_graph(job, mode, batch, dataset->column_count, &graph, error);
    memory_free(batch);
    TRY(result);
    pass->graphs[is_short] = graph;
    return step_build(job, graph, feed, &pass->routines[is_short], error);
}

status pass_open(struct pass *pass, struct job *job, enum job_mode mode, struct dataset *dataset,
                 const struct run_options *options, struct error *error) {
    int64_t size = options->batch_size;
    if (dataset->columns[0]->device != job->device)
        return FAIL(error, INVALID_ARGUMENT, "the dataset is on %s, and the job on %s",
                    dataset->columns[0]->device->name, job->device->name);
    if (size < 1)
        return FAIL(error, INVALID_ARGUMENT, "batch_size is %" PRId64 ", expected at least 1", size);
    if (options->drop_last && size > dataset->samples)
        return FAIL(error, INVALID_ARGUMENT,
                    "drop_last leaves no batch of %" PRId64 " from %" PRId64 " samples", size,
                    dataset->samples);

    int64_t whole = dataset->samples / size;
    struct feed feed = {dataset, options->drop_last ? whole * size : dataset->samples, options->shuffle};
    *pass = (struct pass){dataset_keep(dataset), size, whole, whole + (feed.epoch_samples % size != 0)};
    status result = whole ? open_routine(pass, job, mode, feed, false, error) : STATUS_OK;
    if (result == STATUS_OK && pass->batches > whole)
        result = open_routine(pass, job, mode, feed, true, error);
    if (result != STATUS_OK)
        pass_close(pass);
    return result;
}

void pass_close(struct pass *pass) {
    for (int i = 0; i < COUNT_OF(pass->routines); i++) {
        routine_release(pass->routines[i]);
        pass->routines[i] = NULL;
    }
    dataset_release(pass->dataset);
    pass->dataset = NULL;
}

struct work *pass_work(const struct pass *pass, const struct job *job, bool is_short, int64_t repeats,
                       struct books books, int64_t request) {
    struct work *work = step_work(job, pass->graphs[is_short], pass->routines[is_short],
                                  pass->dataset->columns, books, request);
    if (work)
        work->repeats = repeats;
    return work;
}

static void stretch_ended(struct work *work) {
    struct job *job = work->context;
    job->run.in_flight--;
    job_note_failure(job, work->failure);
    job_work_ended(job);
}

// A stretch is steps of one batch size, up to the next flush. The device keeps its own place in the dataset.
static status submit_stretch(struct job *job, struct error *error) {
    const struct pass *pass = &job->run.pass;
    bool is_short = job->run.next_batch == pass->whole_batches;
    int64_t until_flush = job->run.flush_every - job->submitted_steps % job->run.flush_every;
    int64_t steps = MIN(job->run.last_step - job->submitted_steps, MIN(until_flush, STRETCH_STEPS));
    if (pass->batches > pass->whole_batches)
        steps = MIN(steps, is_short ? 1 : pass->whole_batches - job->run.next_batch);

    struct work *work =
        pass_work(pass, job, is_short, steps, (struct books){job->slab, job->stop}, job->run.request);
    if (!work)
        return FAIL_MEMORY(error);
    work->done = stretch_ended;
    work->context = job;
    work->private_failure = true;
    job_submit(job, job->queue, work);
    job->run.in_flight++;
    job->run.next_batch = (job->run.next_batch + steps) % pass->batches;
    job->submitted_steps += steps;
    return steps == until_flush ? progress_flush(job, (struct caller){job->queue, job->run.request}, error)
                                : STATUS_OK;
}

void run_advance(struct job *job) {
    struct error error;
    status result = STATUS_OK;
    while (job->run.active && !job->cause && job->submitted_steps < job->run.last_step) {
        if (job->run.in_flight == STRETCHES_IN_FLIGHT)
            return;
        if (submit_stretch(job, &error) != STATUS_OK)
            job->cause = failure_new(&error, job->run.request);
    }
    if (!job->run.active)
        return;
    if (job->step_at_last_flush < job->submitted_steps)
        result = progress_flush(job, (struct caller){job->queue, job->run.request}, &error);
    if (result != STATUS_OK && !job->cause)
        job->cause = failure_new(&error, job->run.request);
    if (job->run.in_flight == 0 && job->flushes_done == job->flushes_submitted) {
        job->run.active = false;
        pass_close(&job->run.pass);
    }
}

static status count_steps(const struct run_options *options, const struct pass *pass, int64_t *steps,
                          struct error *error) {
    if (options->epochs < 0 || options->steps < 0 || (options->epochs > 0) == (options->steps > 0))
        return FAIL(error, INVALID_ARGUMENT,
                    "got %" PRId64 " epochs and %" PRId64 " steps, expected a positive count of just one",
                    options->epochs, options->steps);
    if (options->flush_every < 1)
        return FAIL(error, INVALID_ARGUMENT, "flush_every is %" PRId64 ", expected at least 1",
                    options->flush_every);
    *steps = options->steps;
    if ((options->epochs && !checked_multiply(options->epochs, pass->batches, steps)) || *steps > STEPS_MAX)
        return FAIL(error, LIMIT_EXCEEDED, "the run has more than the limit of 2^40 steps");
    return STATUS_OK;
}

// This work is in the caller's queue, so the run also waits for the dataset to be filled.
static status place_cursor(struct job *job, const struct pass *pass, struct caller caller,
                           struct error *error) {
    const struct pass *before = &job->run.pass;
    bool goes_on = job->run.samples == pass->dataset->samples && before->batch_size == pass->batch_size &&
                   before->batches == pass->batches;
    int64_t next_batch = goes_on ? job->run.next_batch : 0, cursor = next_batch * pass->batch_size;
    struct work *work =
        work_amend(job->slab, field_offset(FIELD_CURSOR), &cursor, sizeof cursor, caller.request);
    if (!work)
        return FAIL_MEMORY(error);
    job_submit(job, caller.queue, work);
    job->run.samples = pass->dataset->samples;
    job->run.next_batch = next_batch;
    return STATUS_OK;
}

status job_run(struct job *job, struct dataset *dataset, const struct run_options *options,
               struct caller caller, struct error *error) {
    struct pass pass;
    int64_t steps;
    TRY(job_require_trainable(job, error));
    TRY(pass_open(&pass, job, JOB_TRAIN, dataset, options, error));
    status result = count_steps(options, &pass, &steps, error);
    if (result == STATUS_OK)
        result = place_cursor(job, &pass, caller, error);
    if (result != STATUS_OK) {
        pass_close(&pass);
        return result;
    }
    job->run.active = true;
    job->run.pass = pass;
    job->run.last_step = job->submitted_steps + steps;
    job->run.flush_every = options->flush_every;
    job->run.request = caller.request;
    run_advance(job);
    return STATUS_OK;
}
