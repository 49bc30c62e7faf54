// A run's plans and data: building them, and whether the device has room for them.
#include "training/internal.h"

#include "scheduler/device.h"

// Runs that share scratch leave this much room each, for the rounding of their blocks to whole segments.
enum { SLACK_BYTES = 8 * MIB };

// The most that the job could ever have on a device.
static int64_t ceiling_on(const struct job *job, const struct device *device) {
    int64_t quota = memory_pool_quota(&device->pool, job->account);
    return MIN(device->pool.limit, quota);
}

static int64_t ceiling(const struct job *job) {
    return ceiling_on(job, job->device);
}

int64_t dataset_room(const struct job *job, bool streams) {
    int64_t least = ceiling(job);
    for (int place = 1; place < job_device_count(job); place++)
        least = job_device_at(job, place) ? MIN(least, ceiling_on(job, job_device_at(job, place))) : least;
    return streams ? 0 : (least - model_bytes_at(job->model, 0)) / 2;
}

static void compiled(struct work *work) {
    struct job *job = work->context;
    job->compiling--;
    job_called_back(job);
}

// The runs behind this one wait too, and a busy executor is slow to answer. So it is not asked in vain.
static status await_routine(struct job *job, struct routine *routine, struct error *error) {
    struct device *device = routine->compiled->device;
    TRY(job_open_queues(job, device_bit(device->number), error));
    if (routine->compiled->state == COMPILATION_READY)
        return STATUS_OK;
    struct work *work = work_await(routine, 0);
    if (!work)
        return FAIL_MEMORY(error);
    work->done = compiled;
    work->context = job;
    work->private_failure = true;
    job->compiling++;
    job->outstanding++;
    work_submit(job_queue_on(job, job->side, device), work);
    return STATUS_OK;
}

static status await_compilation(struct job *job, const struct step *step, struct error *error) {
    if (!step)
        return STATUS_OK;
    TRY(step_status(step, error));
    const struct parts *parts = step->routine->parts;
    for (int s = 0; parts && s < parts->split.sections.count; s++)
        TRY(await_routine(job, parts->routines[s], error));
    if (!parts)
        TRY(await_routine(job, step->routine, error));
    return await_compilation(job, step->next, error);
}

static status add_steps(struct job *job, struct pass *pass, struct objective *objective, bool is_short,
                        struct error *error) {
    const struct run *run = &pass->run;
    const struct dataset *dataset = run->datasets[RUN_TRAINING];
    struct type batch[LIMIT_DATASET_COLUMNS];
    struct job_graph *graph;
    for (int c = 0; c < dataset->column_count; c++)
        batch[c] = dataset_batch_type(
            dataset, c, is_short ? run->samples % run->options.batch_size : run->options.batch_size);
    struct portion portion = {(int)run->parts, job->world.ranks};
    TRY(objective_find_parts(objective, &run->variants[RUN_TRAINING], batch, dataset->column_count, &portion,
                             &graph, error));

    bool accumulates = objective->optimizer.accumulate > 1;
    bool needed[] = {[PHASE_WHOLE] = !accumulates,
                     [PHASE_ADD] = accumulates,
                     [PHASE_FINISH] = accumulates || objective->counters[COUNTER_PENDING]};
    for (enum phase phase = 0; phase < PHASE_APPLY; phase++) {
        if (!needed[phase])
            continue;
        struct step_recipe recipe = {job->device, job->model, objective,         graph,
                                     phase,       .run = run, .portion = portion};
        TRY(job_new_step(job, recipe, pass->feeders, &pass->steps[is_short][phase], error));
    }
    return STATUS_OK;
}

static status open_validation(struct job *job, struct pass *pass, struct error *error) {
    const struct run *run = &pass->run;
    TRY(evaluation_open(job, &(struct choice){run->objective, run->variants[RUN_VALIDATION]},
                        run->datasets[RUN_VALIDATION], run->options.batch_size, pass->streams,
                        &pass->validation, error));
    uint32_t measured = 0;
    for (int p = 0; p < pass->validation->parts.count; p++)
        measured |= pass->validation->parts.items[p].step->metrics;
    for (int m = 0; m < job->model->metric_count; m++)
        if (measured >> m & 1 && strcmp(job->model->metrics[m].text, run->options.monitor.text) == 0)
            return STATUS_OK;
    return FAIL(error, INVALID_ARGUMENT, "monitor is \"%s\", and the evaluation has no such metric",
                run->options.monitor.text);
}

static void stir(void *job) {
    job_stir(job);
}

static status fill(struct job *job, struct pass *pass, struct error *error) {
    const struct run *run = &pass->run;
    struct objective *objective;
    for (int d = 0; d < RUN_DATASETS; d++)
        if (run->dataset_ids[d].text[0] && !run->datasets[d])
            return FAIL(error, DATA_LOSS, "the run's dataset is no longer in the state folder");
    if (!run->datasets[RUN_TRAINING] || run->datasets[RUN_TRAINING]->samples != run->samples)
        return FAIL(error, DATA_LOSS, "the stored run of job %s does not match its dataset",
                    job->row.name.text);
    TRY(model_find_objective(job->model, &run->objective, &objective, error));
    struct feeder_options options = {.dataset = run->datasets[RUN_TRAINING],
                                     .user = account_user(job->account),
                                     .batch_size = run->options.batch_size,
                                     .shuffle = run->options.shuffle,
                                     .seed = job->model->options.seed,
                                     .room = dataset_room(job, pass->streams),
                                     .ready = stir,
                                     .context = job};
    for (int place = 0; place < job_device_count(job); place++) {
        options.device = job_device_at(job, place);
        TRY(feeder_open(&options, &pass->feeders[place], error));
    }
    int64_t whole = run->samples / run->options.batch_size;
    if (whole)
        TRY(add_steps(job, pass, objective, false, error));
    if (run->batches > whole)
        TRY(add_steps(job, pass, objective, true, error));
    return run->datasets[RUN_VALIDATION] ? open_validation(job, pass, error) : STATUS_OK;
}

status pass_open(struct job *job, const struct run *run, bool streams, struct pass **opened,
                 struct error *error) {
    struct pass *pass = NEW(struct pass);
    if (!pass)
        return FAIL_MEMORY(error);
    *pass = (struct pass){*run, .streams = streams};
    for (int d = 0; d < RUN_DATASETS; d++)
        dataset_keep(run->datasets[d]);
    if (fill(job, pass, error) != STATUS_OK) {
        pass_close(pass);
        return error->code;
    }
    for (int size = 0; size < COUNT_OF(pass->steps); size++)
        for (int phase = 0; phase < PHASE_APPLY; phase++)
            if (pass->steps[size][phase])
                job_build_step(job, pass->steps[size][phase]);
    if (pass->validation)
        evaluation_build(pass->validation);
    job_stir(job);
    *opened = pass;
    return STATUS_OK;
}

void pass_close(struct pass *pass) {
    if (!pass)
        return;
    for (int size = 0; size < COUNT_OF(pass->steps); size++)
        for (int phase = 0; phase < PHASE_APPLY; phase++)
            step_free(pass->steps[size][phase]);
    evaluation_close(pass->validation);
    for (int place = 0; place < DEVICES_MAX; place++)
        feeder_close(pass->feeders[place]);
    run_release_datasets(&pass->run);
    memory_free(pass);
}

// `most` is by device.
static status take_scratch(const struct step *step, int64_t *most, struct error *error) {
    if (step && step->routine->parts)
        return parts_take_scratch(step->routine->parts, most, error);
    const struct compiled *compiled = step ? step->routine->compiled : NULL;
    if (compiled && compiled->state == COMPILATION_FAILED) {
        *error = compiled->error;
        return error->code;
    }
    if (compiled && compiled->state == COMPILATION_READY)
        most[compiled->device->number] =
            MAX(most[compiled->device->number], SCRATCH_RECORD_BYTES + compiled->plan.scratch_bytes);
    return step ? take_scratch(step->next, most, error) : STATUS_OK;
}

static int64_t data_bytes_wanted(const struct pass *pass) {
    return feeder_bytes_wanted(pass->feeders[0]) +
           (pass->validation ? feeder_bytes_wanted(pass->validation->feeder) : 0);
}

static status await_plans(struct job *job, struct pass *pass, struct error *error) {
    for (int size = 0; size < COUNT_OF(pass->steps); size++)
        for (int phase = 0; phase < PHASE_APPLY; phase++)
            TRY(await_compilation(job, pass->steps[size][phase], error));
    for (int p = 0; pass->validation && p < pass->validation->parts.count; p++)
        TRY(await_compilation(job, pass->validation->parts.items[p].step, error));
    pass->awaited = true;
    return STATUS_OK;
}

// The devices on which the steps of all ranks read it.
static device_set readers_of(const struct step *step, const struct named_version *version) {
    device_set readers = 0;
    for (; step; step = step->next)
        for (int s = 0; s < step->sources.count; s++)
            if (step->sources.items[s].capture.version == version->id)
                readers |= device_bit(step->sources.items[s].device);
    return readers;
}

// Adds up the named sets that its training steps read, by device.
static void count_named(const struct job *job, const struct pass *pass, int64_t *bytes) {
    for (int m = 0; m < job->mounts.count; m++) {
        const struct named_version *version = job->mounts.items[m]->version;
        device_set readers = 0;
        for (int size = 0; size < COUNT_OF(pass->steps); size++)
            for (int phase = 0; phase < PHASE_APPLY; phase++)
                readers |= readers_of(pass->steps[size][phase], version);
        EACH_DEVICE (d, readers)
            bytes[d] += version->copy_bytes;
    }
}

static status never_fits(const struct job *job, int64_t step_bytes, struct error *error) {
    const struct device *device = job->device;
    int64_t state = model_bytes_at(job->model, 0);
    if (state + step_bytes > device->pool.limit)
        return FAIL(error, OUT_OF_MEMORY, "the run needs %s for its state and %s for a step, and %s has %s",
                    size_text(state).text, size_text(step_bytes).text, device->name,
                    size_text(device->pool.limit).text);
    return FAIL(error, QUOTA_EXCEEDED,
                "the run needs %s for its state and %s for a step, and the user's quota on %s is %s",
                size_text(state).text, size_text(step_bytes).text, device->name,
                size_text(ceiling(job)).text);
}

status pass_check(struct job *job, struct pass **checked, struct error *error) {
    struct pass *pass = *checked;
    if (pass->checked)
        return STATUS_OK;
    if (!job->building && !pass->awaited)
        TRY(await_plans(job, pass, error));
    if (job->building || job->compiling || job->loading)
        return STATUS_LATER;
    int64_t most[DEVICES_MAX] = {0}, sets[DEVICES_MAX] = {0};
    count_named(job, pass, sets);
    int64_t named = sets[job->device->number], limit = ceiling(job) - named;
    for (int size = 0; size < COUNT_OF(pass->steps); size++)
        for (int phase = 0; phase < PHASE_APPLY; phase++)
            TRY(take_scratch(pass->steps[size][phase], most, error));
    // A rank neither takes turns with its scratch, nor validates in it.
    int64_t own = job->world.ranks > 1 ? most[job->device->number] : 0;
    most[job->device->number] -= own;
    for (int p = 0; pass->validation && p < pass->validation->parts.count; p++)
        TRY(take_scratch(pass->validation->parts.items[p].step, most, error));
    int64_t scratch = most[job->device->number];
    pass->shareable_bytes = job->model->names_devices ? 0 : MAX(scratch - SLACK_BYTES, 0);
    pass->bytes = model_bytes_at(job->model, 0) + own + scratch;
    TRY(pass_check_annexes(job, pass, most, sets, error));
    pass->checked = pass->bytes + data_bytes_wanted(pass) <= limit;
    if (pass->checked)
        return STATUS_OK;
    if (pass->streams || pass->bytes > limit)
        return never_fits(job, own + scratch + named + (pass->streams ? data_bytes_wanted(pass) : 0), error);
    TRY(pass_open(job, &pass->run, true, checked, error));
    (*checked)->answer = pass->answer;
    pass_close(pass);
    return STATUS_LATER;
}

int64_t pass_bytes_wanted(const struct job *job) {
    return MAX(job->pass->bytes - job->account->bytes[job->device->number], 0) + data_bytes_wanted(job->pass);
}
