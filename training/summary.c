// How far a job has come, as msgpack: for clients, for the catalog and for checkpoints.
#include "training/internal.h"

#include "protocol/writer.h"

#include <inttypes.h>
#include <math.h>

// More than any job counts of anything, and little enough that sums of a few cannot overflow.
#define STORED_MAX ((int64_t)1 << 60)

static const char *const state_names[] = {
#define X(id, name) [JOB_##id] = (name),
    JOB_STATE_TABLE(X)
#undef X
};

const char *job_state_text(enum job_state state) {
    return state_names[state];
}

const char *job_state_name(const struct job *job) {
    return state_names[job_shown_state(job)];
}

double job_seconds(const struct job *job) {
    return job->earlier_seconds + account_seconds(job->account);
}

enum priority job_priority(const struct job *job) {
    return job->run.active ? job->run.options.priority : PRIORITY_NORMAL;
}

status check_range(const char *what, int64_t value, int64_t least, int64_t most, struct error *error) {
    if (value >= least && value <= most)
        return STATUS_OK;
    return FAIL(error, INVALID_ARGUMENT, "its %s is %" PRId64 ", expected %" PRId64 " to %" PRId64, what,
                value, least, most);
}

status as_damage(status result, struct error *error) {
    if (result == STATUS_INVALID_ARGUMENT)
        result = error->code = STATUS_DATA_LOSS;
    return result;
}

static status read_tally(const msgpack_object *object, const char *what, int64_t *result,
                         struct error *error) {
    TRY(read_integer(object, what, result, error));
    return check_range(what, *result, 0, STORED_MAX, error);
}

void write_readings(struct text *out, const readings *values) {
    write_map(out, (size_t)values->count);
    for (int m = 0; m < values->count; m++)
        WRITE_FIELD(real, out, values->items[m].name.text, values->items[m].value);
}

static status read_readings(const msgpack_object *object, const char *what, readings *values,
                            struct error *error) {
    msgpack_object_map map;
    TRY(read_map(object, what, &map, error));
    values->count = 0;
    for (uint32_t i = 0; i < map.size; i++) {
        struct reading reading;
        TRY(read_name(&map.ptr[i].key, what, &reading.name, error));
        TRY(read_real(&map.ptr[i].val, what, &reading.value, error));
        if (!ARRAY_PUSH(values, reading))
            return FAIL_MEMORY(error);
    }
    return STATUS_OK;
}

static void write_cause(struct text *out, const struct failure *cause) {
    if (!cause) {
        write_nil(out);
        return;
    }
    write_map(out, 2);
    WRITE_FIELD(string, out, "code", status_name(cause->error.code));
    WRITE_FIELD(string, out, "message", cause->error.message);
}

static status read_cause(const msgpack_object *map, const char *what, struct failure **cause,
                         struct error *error) {
    struct name code;
    msgpack_object_str message;
    struct error read;
    (void)what;
    TRY(FIELD(name, map, "code", &code, error));
    TRY(FIELD(string, map, "message", &message, error));
    error_set(&read, status_from_name(code.text), "%.*s", (int)message.size, message.ptr);
    *cause = failure_new(&read, 0);
    return STATUS_OK;
}

const struct failure *job_cause(const struct job *job) {
    static const struct failure unfed = {.error = {STATUS_UNAVAILABLE, "no client is feeding the job"}};
    return job->state == JOB_PAUSED && !job->held && !job->cause ? &unfed : job->cause;
}

void job_write_status(const struct job *job, struct text *out) {
    WRITE_FIELD(string, out, "name", job->row.name.text);
    WRITE_FIELD(string, out, "device", job->device_name.text);
    job_write_world(job, out);
    WRITE_FIELD(string, out, "state", job_state_name(job));
    WRITE_FIELD(string, out, "priority", priority_name(job_priority(job)));
    WRITE_FIELD(integer, out, "step", job->now.step);
    WRITE_FIELD(integer, out, "last_step", job->run.active ? job->run.last_step : 0);
    WRITE_FIELD(integer, out, "epoch", job->now.epoch);
    WRITE_FIELD(readings, out, "metrics", &job->metrics);
    WRITE_FIELD(readings, out, "validation", &job->validation);
    WRITE_FIELD(real, out, "device_seconds", job_seconds(job));
    WRITE_FIELD(cause, out, "cause", job_cause(job));
}

#define RUN_NUMBERS(X) \
    X(samples)         \
    X(batches) X(origin) X(first_epoch) X(first_step) X(last_step) X(place) X(parts) X(validated) X(misses)

static const char *const variant_keys[] = {"variant", "validation_variant"}, *const dataset_keys[] = {
                                                                                 "dataset", "validation"};

static void write_run(struct text *out, const struct run *run) {
    if (!run->batches) {
        write_nil(out);
        return;
    }
    write_map(out, 18);
    WRITE_FIELD(bool, out, "active", run->active);
    WRITE_FIELD(run_options, out, "options", &run->options);
    WRITE_FIELD(name, out, "objective", &run->objective);
    WRITE_FIELD(real, out, "best", run->best);
    for (int d = 0; d < RUN_DATASETS; d++) {
        WRITE_FIELD(name, out, variant_keys[d], &run->variants[d]);
        WRITE_FIELD(name, out, dataset_keys[d], &run->dataset_ids[d]);
    }
#define X(field) WRITE_FIELD(integer, out, #field, run->field);
    RUN_NUMBERS(X)
#undef X
}

// What holds of any run that was planned. Each bound uses only numbers that are checked before it.
static status check_run(const struct run *run, struct error *error) {
    TRY(check_range("run's count of samples", run->samples, 1, STORED_MAX, error));
    int64_t batches = run_count_batches(run);
    TRY(check_range("run's count of batches", run->batches, MAX(batches, 1), batches, error));
    TRY(check_range("run's place in the epoch", run->place, 0, batches - 1, error));
    TRY(check_range("run's count of parts", run->parts, 1, LIMIT_JOB_RANKS, error));
    TRY(check_range("run's first epoch", run->first_epoch, 0, STORED_MAX, error));
    TRY(check_range("run's first step", run->first_step, 0, STORED_MAX, error));
    TRY(check_range("run's origin", run->origin, run->first_step - (batches - 1), run->first_step, error));
    TRY(check_range("run's last step", run->last_step, run->first_step, run->first_step + STEPS_MAX, error));
    TRY(check_range("run's latest validation", run->validated, run->first_step, STORED_MAX, error));
    return check_range("run's count of misses", run->misses, 0, STORED_MAX, error);
}

status read_run(const msgpack_object *map, const char *what, struct run *run, struct error *error) {
    (void)what;
    TRY(FIELD(bool, map, "active", &run->active, error));
    TRY(FIELD(run_options, map, "options", &run->options, error));
    TRY(FIELD(name, map, "objective", &run->objective, error));
    TRY(FIELD(real, map, "best", &run->best, error));
    for (int d = 0; d < RUN_DATASETS; d++) {
        TRY(OPTIONAL_FIELD(name, map, variant_keys[d], &run->variants[d], error));
        TRY(OPTIONAL_FIELD(name, map, dataset_keys[d], &run->dataset_ids[d], error));
    }
#define X(field) TRY(FIELD(integer, map, #field, &run->field, error));
    RUN_NUMBERS(X)
#undef X
    return check_run(run, error);
}

void progress_write(const struct job *job, struct text *out) {
    write_map(out, 7);
    WRITE_FIELD(integer, out, "step", job->now.step);
    WRITE_FIELD(integer, out, "epoch", job->now.epoch);
    WRITE_FIELD(integer, out, "records", job->now.records);
    WRITE_FIELD(integer, out, "record_bytes", job->now.record_bytes);
    WRITE_FIELD(readings, out, "metrics", &job->metrics);
    WRITE_FIELD(readings, out, "validation", &job->validation);
    WRITE_FIELD(run, out, "run", &job->run);
}

// A dataset that is gone is noticed when the run goes on.
status progress_read(struct job *job, const msgpack_object *map, struct error *error) {
    struct run run = {0};
    TRY(FIELD(tally, map, "step", &job->now.step, error));
    TRY(FIELD(tally, map, "epoch", &job->now.epoch, error));
    TRY(FIELD(tally, map, "records", &job->now.records, error));
    TRY(OPTIONAL_FIELD(tally, map, "record_bytes", &job->now.record_bytes, error));
    TRY(FIELD(readings, map, "metrics", &job->metrics, error));
    TRY(FIELD(readings, map, "validation", &job->validation, error));
    TRY(OPTIONAL_FIELD(run, map, "run", &run, error));
    if (run.active)
        TRY(check_range("step", job->now.step, run.first_step, STORED_MAX, error));
    for (int d = 0; d < RUN_DATASETS && run.active; d++)
        run.datasets[d] =
            datasets_find(job->trainer->options.datasets, job->row.user.text, run.dataset_ids[d].text);
    run_release_datasets(&job->run);
    job->run = run;
    job->saved = job->now;
    job->storage->progress.size = 0;
    progress_write(job, &job->storage->progress);
    return job->storage->progress.failed ? FAIL_MEMORY(error) : STATUS_OK;
}

static void write_crashes(struct text *out, const struct crashes *crashes) {
    write_map(out, 3);
    WRITE_FIELD(integer, out, "count", crashes->count);
    WRITE_FIELD(integer, out, "step", crashes->step);
    WRITE_FIELD(bool, out, "of_process", crashes->of_process);
}

static status read_crashes(const msgpack_object *map, const char *what, struct crashes *crashes,
                           struct error *error) {
    (void)what;
    TRY(FIELD(tally, map, "count", &crashes->count, error));
    TRY(FIELD(tally, map, "step", &crashes->step, error));
    return FIELD(bool, map, "of_process", &crashes->of_process, error);
}

// A job whose end is not in the checkpoint has not finished yet, as far as the next daemon can know.
void summary_write(const struct job *job, const struct mark *mark, const struct text *progress,
                   struct text *out) {
    bool is_behind = job->state == JOB_FINISHED && job->announcing && mark->changes < job->now.changes;
    write_map(out, 13);
    WRITE_FIELD(bool, out, "auto", job->roams);
    WRITE_FIELD(integer, out, "ticket", job->standing.ticket);
    WRITE_FIELD(crashes, out, "crashes", &job->crashes);
    write_string(out, "named");
    job_write_mounts(job, out);
    WRITE_FIELD(bool, out, "same_run", mark->changes >= job->run_changed);
    job_write_world(job, out);
    WRITE_FIELD(string, out, "state", state_names[is_behind ? JOB_RUNNING : job->state]);
    WRITE_FIELD(bool, out, "held", job->held);
    WRITE_FIELD(cause, out, "cause", job_is_stopped(job) ? job->cause : NULL);
    WRITE_FIELD(real, out, "device_seconds", job_seconds(job));
    write_string(out, "progress");
    text_append(out, progress->bytes, progress->size);
    out->failed |= progress->failed;
}

status summary_read(struct job *job, const msgpack_object *map, struct error *error) {
    TRY(job_read_world(job, map, error));
    TRY(OPTIONAL_FIELD(bool, map, "auto", &job->roams, error));
    for (job->state = 0; job->state < JOB_STATES; job->state++)
        if (message_is_text(message_find(map, "state"), state_names[job->state]))
            break;
    TRY(OPTIONAL_FIELD(tally, map, "ticket", &job->standing.ticket, error));
    TRY(FIELD(bool, map, "held", &job->held, error));
    TRY(OPTIONAL_FIELD(cause, map, "cause", &job->cause, error));
    if (job->state == JOB_STATES || (job->state == JOB_FAILED && !job->cause))
        return FAIL(error, DATA_LOSS, "its state is unknown");
    TRY(FIELD(real, map, "device_seconds", &job->earlier_seconds, error));
    TRY(OPTIONAL_FIELD(crashes, map, "crashes", &job->crashes, error));
    TRY(progress_read(job, message_find(map, "progress"), error));
    bool same_run;
    TRY(FIELD(bool, map, "same_run", &same_run, error));
    job->run.active &= same_run;
    job->run_changed = !same_run;
    if (!job_has_run(job))
        run_release_datasets(&job->run);
    return STATUS_OK;
}
