// Brings a job level with the same job on another daemon, from a whole export of that. The file is a
// client's, so nothing but numbers and tensors is taken from it, and each is checked.
#include "training/internal.h"

static status take_hypers(const struct model *model, struct optimizer *own, const msgpack_object *map,
                          struct error *error) {
    struct optimizer given = {0};
    status result = optimizer_read(map, model->weights, model->weight_count, own->scales_loss, &given, error);
    bool same = result == STATUS_OK && given.kind == own->kind && given.group_count == own->group_count &&
                given.accumulate == own->accumulate && given.clip_norm == own->clip_norm &&
                given.clip_value == own->clip_value &&
                memcmp(given.group_of, own->group_of, sizeof(int) * (size_t)model->weight_count) == 0;
    for (int g = 0; same && g < own->group_count; g++)
        same = given.groups[g].switches == own->groups[g].switches;
    for (int g = 0; same && g < own->group_count; g++)
        memcpy(own->groups[g].hypers, given.groups[g].hypers, sizeof own->groups[g].hypers);
    optimizer_free(&given);
    return result != STATUS_OK || same ? result
                                       : FAIL(error, FAILED_PRECONDITION, "it has another optimizer");
}

static status take_objective(struct model *model, const msgpack_object *map, const struct tensor_set *set,
                             struct error *error) {
    const msgpack_object *optimizer = message_find(map, "optimizer");
    struct name name;
    struct objective *objective;
    int64_t origin;
    TRY(FIELD(name, map, "name", &name, error));
    TRY(FIELD(integer, map, "origin", &origin, error));
    TRY(check_range("schedule's origin", origin, 0, STEPS_MAX, error));
    if (model_find_objective(model, &name, &objective, error) != STATUS_OK)
        TRY(model_add_objective(model, &name, optimizer, &objective, error));
    TRY(take_hypers(model, &objective->optimizer, optimizer, error));
    return description_read_course(model, objective, map, set, error);
}

// What job_load leaves alone. It is only checked unless `commits`.
static status take_entry(struct entry *entry, const struct tensor_set *set, int64_t most, bool commits,
                         struct error *error) {
    const struct named_tensor *found = tensor_set_find(set, entry->name);
    int64_t count = 0;
    if (found && !type_equal(&found->type, &entry->type))
        return FAIL(error, INVALID_ARGUMENT, "its %s is %s, expected %s", entry->name,
                    type_text(&found->type).text, type_text(&entry->type).text);
    if (found && entry->type.dtype == DTYPE_INT64)
        memcpy(&count, found->piece.blob->bytes + found->piece.offset, sizeof count);
    if (commits)
        entry_set(entry, found ? found->piece : (struct piece){0});
    return check_range(entry->name, count, 0, most, error);
}

static status take_bookkeeping(struct model *model, const struct tensor_set *set, bool commits,
                               struct error *error) {
    for (int o = 0; o < model->objectives.count; o++) {
        struct objective *objective = model->objectives.items[o];
        struct entry *counters = objective->state->entries.items;
        TRY(take_entry(&counters[COUNTER_POSITION], set, STEPS_MAX, commits, error));
        TRY(take_entry(&counters[COUNTER_PENDING], set, objective->sums ? STEPS_MAX : 0, commits, error));
        for (int e = 0; objective->sums && e < objective->sums->entries.count; e++)
            TRY(take_entry(&objective->sums->entries.items[e], set, 0, commits, error));
    }
    return STATUS_OK;
}

static bool is_same_run(const struct run *a, const struct run *b) {
    return a->active && b->active && a->samples == b->samples && a->batches == b->batches &&
           a->options.batch_size == b->options.batch_size && a->origin == b->origin &&
           a->first_step == b->first_step && a->first_epoch == b->first_epoch && a->parts == b->parts;
}

static status read_progress(const struct job *job, const msgpack_object *map, struct mark *mark,
                            struct run *run, struct error *error) {
    TRY(FIELD(integer, map, "step", &mark->step, error));
    TRY(FIELD(integer, map, "epoch", &mark->epoch, error));
    TRY(OPTIONAL_FIELD(run, map, "run", run, error));
    TRY(check_range("step", mark->step, job->now.step, STEPS_MAX, error));
    TRY(check_range("epoch", mark->epoch, 0, mark->step, error));
    if (!is_same_run(run, &job->run))
        return STATUS_OK;
    TRY(check_range("last step", run->last_step, mark->step, job->run.last_step, error));
    TRY(check_range("latest validation", run->validated, run->first_step, mark->step, error));
    return check_range("count of misses", run->misses, 0, mark->step, error);
}

// Another run is kept only so that the next can go on in its epoch.
static void take_progress(struct job *job, const struct mark *mark, const struct run *run) {
    struct run *own = &job->run;
    job->submitted = job->now.step = mark->step;
    job->now.epoch = mark->epoch;
    journal_restart(job);
    if (is_same_run(run, own)) {
        own->place = (mark->step - own->origin) % own->batches;
        own->last_step = run->last_step;
        own->validated = run->validated;
        own->misses = run->misses;
        own->best = run->best;
        return;
    }
    run_release_datasets(own);
    *own = *run;
    own->active = false;
    job->run_changed = ++job->now.changes;
}

static status check_options(const struct model_options *own, const msgpack_object *map, struct error *error) {
    int64_t seed;
    TRY(FIELD(integer, map, "seed", &seed, error));
    return seed == own->seed ? STATUS_OK : FAIL(error, FAILED_PRECONDITION, "it has another seed");
}

static status take_all(struct job *job, const msgpack_object *map, const struct tensor_set *set,
                       struct error *error) {
    struct mark mark = {0};
    struct run run = {0};
    msgpack_object_array objectives;
    TRY(check_options(&job->model->options, message_find(map, "options"), error));
    TRY(read_progress(job, message_find(map, "progress"), &mark, &run, error));
    TRY(FIELD(array, map, "objectives", &objectives, error));
    for (uint32_t o = 0; o < objectives.size; o++)
        TRY(take_objective(job->model, &objectives.ptr[o], set, error));
    TRY(take_bookkeeping(job->model, set, false, error));

    struct loading loading = {0};
    status result = job_load(job, set, &loading, error);
    ARRAY_FREE(&loading.missing);
    ARRAY_FREE(&loading.unused);
    TRY(result);
    TRY(take_bookkeeping(job->model, set, true, error));
    model_recount(job->model);
    take_progress(job, &mark, &run);
    return STATUS_OK;
}

status job_catch_up(struct job *job, const struct tensor_set *set, struct error *error) {
    TRY(job_check_resting(job, error));
    job_recall(job);
    TRY(job_require(job, NEED_VALUES, error));
    if (job->proposal || job->pass)
        return STATUS_LATER;
    msgpack_unpacked description;
    status result = description_unpack(set, true, &description, error);
    if (result == STATUS_OK)
        result = take_all(job, &description.data, set, error);
    msgpack_unpacked_destroy(&description);
    model_count(job->model, job->account);
    return result == STATUS_OK
               ? result
               : error_prefix(error, "job %s cannot catch up with the file", job->row.name.text);
}
