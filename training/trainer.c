// The registry of jobs: finding them, reading them from the catalog, and giving them their turns.
#include "training/internal.h"

#include "base/clock.h"
#include "base/log.h"
#include "protocol/frame.h"
#include "scheduler/device.h"
#include "training/store/crash_note.h"

#include <inttypes.h>
#include <stdio.h>

void job_stir(struct job *job) {
    struct trainer *trainer = job->trainer;
    if (!list_is_empty(&job->stirred))
        return;
    if (list_is_empty(&trainer->stirred) && !trainer->turning)
        trainer->options.errands->notify(trainer->options.errands->context);
    list_append(&trainer->stirred, &job->stirred);
}

// A run with steps in flight is stirred when they end.
void trainer_stir_waiting(struct trainer *trainer) {
    LIST_EACH (at, &trainer->jobs) {
        struct job *job = CONTAINER_OF(at, struct job, link);
        if (job->model &&
            ((job->pass && !job->steps_in_flight) || !list_is_empty(&job->answers) || job->evaluation))
            job_stir(job);
    }
}

void job_refuse(struct job *job, const struct error *error) {
    if (!job->refusal)
        job->refusal = failure_new(error, 0);
    job->trainer->refusing = true;
    job_stir(job);
    trainer_stir_waiting(job->trainer);
}

void trainer_turn(struct trainer *trainer) {
    trainer->turning = true;
    for (struct link *next; (next = list_pop(&trainer->stirred));)
        job_advance(CONTAINER_OF(next, struct job, stirred));
    trainer->turning = false;
    if (!trainer->refusing)
        return;
    trainer->refusing = false;
    LIST_EACH (at, &trainer->jobs) {
        struct job *job = CONTAINER_OF(at, struct job, link);
        failure_release(job->refusal);
        job->refusal = NULL;
    }
}

void trainer_tick(struct trainer *trainer) {
    double now = clock_seconds();
    LIST_EACH (at, &trainer->jobs)
        job_tick(CONTAINER_OF(at, struct job, link), now);
    trial_advance(trainer);
    named_sweep(&trainer->named);
}

void trainer_stop(struct trainer *trainer) {
    trainer->stopping = trainer->named.stopping = true;
    trainer_hold(trainer, true);
}

struct job *trainer_find(const struct trainer *trainer, const struct name *user, const char *name) {
    LIST_EACH (at, &trainer->jobs) {
        struct job *job = CONTAINER_OF(at, struct job, link);
        if (strcmp(job->row.name.text, name) == 0 && strcmp(job->row.user.text, user->text) == 0)
            return job;
    }
    return NULL;
}

struct job *trainer_find_id(const struct trainer *trainer, int64_t id) {
    return map_get(&trainer->by_id, (uint64_t)id);
}

void job_destroy(struct job *job) {
    list_remove_marked(&job->link, &job->trainer->bookmark);
    list_remove(&job->stirred);
    list_remove(&job->standing.link);
    charge_drop(&job->place);
    charge_drop(&job->disk);
    map_remove(&job->trainer->by_id, (uint64_t)job->row.id);
    pass_close(job->pass);
    model_free(job->model);
    job_drop_mounts(job, 0);
    run_release_datasets(&job->run);
    queue_close(job->queue);
    queue_close(job->side);
    job_close_annex_queues(job);
    world_free(&job->world);
    order_release(job->order);
    journal_free(job->journal);
    storage_free(job->storage);
    failure_release(job->cause);
    failure_release(job->refusal);
    account_release(job->account);
    job_row_free(&job->row);
    ARRAY_FREE(&job->metrics);
    ARRAY_FREE(&job->validation);
    memory_free(job);
}

struct job *job_new(struct trainer *trainer, struct job_row *row) {
    struct job *job = NEW(struct job);
    struct storage *storage = job ? NEW(struct storage) : NULL;
    if (!storage) {
        memory_free(job);
        job_row_free(row);
        return NULL;
    }
    *job =
        (struct job){trainer, .row = *row, .world.ranks = 1, .used_at = clock_seconds(), .storage = storage};
    struct link *links[] = {&job->link, &job->stirred, &job->answers, &job->standing.link};
    for (int i = 0; i < COUNT_OF(links); i++)
        list_init(links[i]);
    return job;
}

status job_equip(struct job *job, struct error *error) {
    const struct trainer_options *options = &job->trainer->options;
    struct account *user = options->find_account(options->context, &job->row.user);
    job->account = user ? account_new(user) : NULL;
    job->order = order_new(job->row.id);
    job->journal = journal_new();
    if (!job->account || !job->order || !job->journal ||
        !map_put(&job->trainer->by_id, (uint64_t)job->row.id, job))
        return FAIL_MEMORY(error);
    job->account->name = job->row.name;
    job->account->is_job = true;
    job->storage->saved_at = job->used_at;
    job->device = options->find_device(options->context, job->device_name.text);
    if (!job->device && job->roams) {
        job->device = roaming_first_device(job->trainer, user, 0, NULL, 0);
        snprintf(job->device_name.text, sizeof job->device_name.text, "%s", job->device->name);
    }
    if (!job->device)
        return STATUS_OK;
    job->queue = queue_new(job->device, job->account);
    job->side = queue_new(job->device, job->account);
    return job->queue && job->side ? STATUS_OK : FAIL_MEMORY(error);
}

static status read_stored(struct job *job, struct error *error) {
    msgpack_unpacked summary;
    const struct text *stored = &job->row.summary;
    msgpack_unpacked_init(&summary);
    status result = message_is_whole(stored->bytes, stored->size) &&
                            msgpack_unpack_next(&summary, stored->bytes, stored->size, &(size_t){0}) > 0
                        ? summary_read(job, &summary.data, error)
                        : FAIL(error, DATA_LOSS, "its summary is damaged");
    if (result == STATUS_OK)
        result = job_equip(job, error);
    if (result == STATUS_OK)
        result = job_read_mounts(job, message_find(&summary.data, "named"), error);
    msgpack_unpacked_destroy(&summary);
    text_free(&job->row.summary);
    return as_damage(result, error);
}

static status take_stored(void *trainer, struct job_row *row, struct error *error) {
    struct job *job = job_new(trainer, row);
    if (!job)
        return FAIL_MEMORY(error);
    if (read_stored(job, error) != STATUS_OK) {
        error_prefix(error, "job %s of %s", job->row.name.text, job->row.user.text);
        job_destroy(job);
        return error->code;
    }
    list_append(&job->trainer->jobs, &job->link);
    charge_count(&job->place, job->account, RESOURCE_JOBS, 1);
    storage_count(job);
    job->trainer->moment = MAX(job->trainer->moment, job->standing.ticket);
    return STATUS_OK;
}

// Metrics that were logged past a job's checkpoint are of steps that it will take again.
static status restart(struct job *job, struct error *error) {
    struct catalog_change change = {job->row.id, .drop_metrics_from = job->saved.records + 1};
    if (catalog_write(job->trainer->catalog, &change, error) != STATUS_OK)
        job->storage->drop_metrics_from = change.drop_metrics_from;
    if (job_is_stopped(job))
        return STATUS_OK;
    job->state = job->run.active ? JOB_QUEUED : JOB_PAUSED;
    lineup_note(job);
    if (job->run.active)
        log_info("job %s of %s resumes at step %" PRId64, job->row.name.text, job->row.user.text,
                 job->now.step);
    job_stir(job);
    return STATUS_OK;
}

status trainer_open(const struct trainer_options *options, struct trainer *trainer, struct error *error) {
    *trainer = (struct trainer){*options};
    list_init(&trainer->jobs);
    list_init(&trainer->deleted);
    list_init(&trainer->stirred);
    list_init(&trainer->queued);
    list_init(&trainer->running);
    TRY(catalog_open(options->state_folder, &trainer->catalog, error));
    trainer->named = (struct named_store){trainer->catalog, options->errands, options->datasets,
                                          options->find_account, options->context};
    TRY(named_open(&trainer->named, options->state_folder, error));
    TRY(catalog_read_jobs(trainer->catalog, take_stored, trainer, error));
    crashes_count(trainer);
    LIST_EACH (at, &trainer->jobs)
        TRY(restart(CONTAINER_OF(at, struct job, link), error));
    trial_advance(trainer);
    return STATUS_OK;
}

void trainer_begin(struct trainer *trainer) {
    named_begin(&trainer->named);
}

void trainer_close(struct trainer *trainer) {
    LIST_EACH (at, &trainer->jobs)
        job_destroy(CONTAINER_OF(at, struct job, link));
    map_free(&trainer->by_id);
    crash_note_close();
    named_close(&trainer->named);
    if (trainer->catalog)
        catalog_close(trainer->catalog);
}
