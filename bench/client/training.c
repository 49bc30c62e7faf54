// Training steps on one batch that is on the device: looped by the daemon, or sent one by one.
#include "task.h"
#include "workloads.h"

#include "base/clock.h"

#include <inttypes.h>

static const double learning_rate = 3e-4;

static td_tensor tensors[WORKLOAD_TENSORS_MAX];
static td_tensors batch;
static td_job *job;
static td_dataset *dataset;
static bool endless; // Whether the run that is timed is under way.

static size_t bytes_of(const td_type *type) {
    size_t size = td_dtype_size(type->dtype);
    for (int i = 0; i < type->rank; i++)
        size *= (size_t)type->shape[i];
    return size;
}

static td_status upload_tensors(struct bench *bench) {
    const struct workload *workload = bench->workload;
    size_t total = 0;
    for (int i = 0; i < workload->tensor_count; i++)
        total += bytes_of(&workload->tensors[i].type);
    if (total != bench->tensors.size)
        return BENCH_FAIL(bench, "%s has %zu bytes of tensors, got %zu", workload->name, total,
                          bench->tensors.size);

    const char *bytes = bench->tensors.bytes;
    for (int i = 0; i < workload->tensor_count; i++) {
        const td_type *type = &workload->tensors[i].type;
        td_ints shape = {type->shape, (size_t)type->rank};
        TD_TRY(td_upload(bench->td, type->dtype, shape, bytes, bytes_of(type), &tensors[i]));
        bytes += bytes_of(type);
    }
    return TD_OK;
}

static td_status create_job(struct bench *bench) {
    const struct workload *workload = bench->workload;
    size_t count = (size_t)workload->parameter_count;
    TD_TRY(upload_tensors(bench));
    batch = (td_tensors){tensors + count, (size_t)workload->tensor_count - count};

    td_weight parameters[WORKLOAD_TENSORS_MAX];
    for (size_t i = 0; i < count; i++)
        parameters[i] = td_parameter(workload->tensors[i].name, tensors[i]);
    td_optimizer optimizer = TD_OPTIMIZER_INIT("adamw");
    optimizer.settings = TD_SETTINGS(TD_NUMBER("lr", learning_rate));
    TD_TRY(td_job_create(bench->td, parameters, count, workload->loss, NULL, &optimizer, NULL, &job));
    td_free_all(bench->td, (td_tensors){tensors, count});
    return TD_OK;
}

static td_status send_steps(struct bench *bench, int64_t count) {
    for (int64_t i = 1; i < count; i++)
        TD_TRY(td_job_step(job, batch, NULL));
    td_tensor loss;
    TD_TRY(td_job_step(job, batch, &loss));
    td_status result = td_item(bench->td, loss, &bench->loss);
    td_free(bench->td, loss);
    return result;
}

// The dataset is the one batch that the peers train on. Shuffling it leaves its mean loss the same.
static td_status create_job_and_dataset(struct bench *bench) {
    TD_TRY(create_job(bench));
    return td_dataset_create(bench->td, batch, &dataset);
}

static td_status start_run(const struct bench *bench, int64_t steps, int64_t flush_every) {
    td_run_options options = TD_RUN_OPTIONS_INIT;
    options.batch_size = bench->workload->tensors[bench->workload->parameter_count].type.shape[0];
    options.steps = steps;
    options.flush_every = flush_every;
    return td_job_run(job, dataset, &options);
}

static td_status run_steps(struct bench *bench, int64_t count) {
    td_progress progress = TD_PROGRESS_INIT;
    TD_TRY((endless ? td_job_cancel : td_job_status)(job, &progress));
    endless = false;
    int64_t end = progress.step + count;
    TD_TRY(start_run(bench, count, 1));
    TD_TRY(td_job_wait(job, &progress));
    if (progress.step != end)
        return BENCH_FAIL(bench, "the job is at step %" PRId64 ", not %" PRId64, progress.step, end);
    bench->loss = td_metric_value(progress.metrics, "loss");
    return TD_OK;
}

static td_status await_report(struct bench *bench, td_progress *progress, double *time) {
    TD_TRY(td_job_watch(job, progress));
    *time = clock_seconds();
    if (progress->state != TD_JOB_RUNNING)
        return BENCH_FAIL(bench, "the job is %s", td_job_state_name(progress->state));
    return TD_OK;
}

// A run begins and ends with a checkpoint on disk, so the windows are parts of one long run. Each lies
// between two reports that were waited for, since one that is there already is older than its answer.
static td_status watch_run(struct bench *bench, double seconds, struct round *round) {
    if (!endless)
        TD_TRY(start_run(bench, INT32_MAX, 0));
    endless = true;
    td_progress progress = TD_PROGRESS_INIT;
    TD_TRY(td_job_status(job, &progress));
    TD_TRY(await_report(bench, &progress, &round->start));
    int64_t first = progress.step;
    do
        TD_TRY(await_report(bench, &progress, &round->end));
    while (round->end < round->start + seconds);
    round->count = progress.step - first;
    return TD_OK;
}

static td_status delete_job(void) {
    return job ? td_job_delete(job) : TD_OK;
}

const struct task job_run_task = {.name = "job.run",
                                  .connects = true,
                                  .trains = true,
                                  .prepare = create_job_and_dataset,
                                  .repeat = run_steps,
                                  .watch = watch_run,
                                  .finish = delete_job};
const struct task job_step_task = {.name = "job.step",
                                   .connects = true,
                                   .trains = true,
                                   .prepare = create_job,
                                   .repeat = send_steps,
                                   .finish = delete_job};
