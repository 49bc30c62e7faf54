// Deletes a job: from sight at once, from the disk once no work refers to it, and from memory once no handle
// does.
#include "training/internal.h"

#include "base/log.h"

static bool reads_weights_of(const struct job *reader, const struct job *job) {
    for (int size = 0; reader->pass && size < COUNT_OF(reader->pass->steps); size++)
        for (int phase = 0; phase < PHASE_APPLY; phase++) {
            const struct step *step = reader->pass->steps[size][phase];
            for (int s = 0; step && s < step->sources.count; s++)
                if (step->sources.items[s].capture.job == job->row.id)
                    return true;
        }
    return false;
}

static status check_unread(const struct job *job, const struct link *runs, struct error *error) {
    LIST_EACH (at, runs) {
        const struct job *reader = CONTAINER_OF(at, struct job, standing.link);
        if (reads_weights_of(reader, job))
            return FAIL(error, FAILED_PRECONDITION, "the run of job %s reads the weights of job %s",
                        reader->row.name.text, job->row.name.text);
    }
    return STATUS_OK;
}

status job_delete(struct job *job, struct error *error) {
    if (job->deleted)
        return STATUS_OK;
    TRY(check_unread(job, &job->trainer->running, error));
    TRY(check_unread(job, &job->trainer->queued, error));
    job->deleted = true;
    list_remove_marked(&job->link, &job->trainer->bookmark);
    list_append(&job->trainer->deleted, &job->link);
    lineup_note(job);
    charge_drop(&job->place);
    map_remove(&job->trainer->by_id, (uint64_t)job->row.id);
    queue_close(job->queue);
    job->queue = NULL;
    world_drop_rendezvous(&job->world);
    world_leave(job);
    job_stir(job);
    return STATUS_OK;
}

// Deleted jobs of one name leave the disk in order. Otherwise a crash could bring an older one back, after
// its user had been told that the name's job is gone.
static struct job *first_deleted_namesake(const struct job *job) {
    LIST_EACH (at, &job->trainer->deleted) {
        struct job *other = CONTAINER_OF(at, struct job, link);
        if (job_rows_share_name(&other->row, &job->row))
            return other;
    }
    return NULL;
}

static status remove_stored(struct errand *errand, struct error *error) {
    const struct removal *removal = CONTAINER_OF(errand, struct removal, errand);
    struct catalog *catalog = removal->job->trainer->catalog;
    if (removal->unlisted)
        catalog_abandon_checkpoint(catalog, removal->job->row.id, removal->unlisted);
    return catalog_delete(catalog, &removal->job->row, error);
}

static void removed(struct errand *errand) {
    struct job *job = CONTAINER_OF(errand, struct removal, errand)->job;
    if (errand->error.code == STATUS_OK) {
        job_drop_mounts(job, 0);
    } else {
        error_prefix(&errand->error,
                     "job %s of %s is deleted, but is back if the daemon restarts before the disk works",
                     job->row.name.text, job->row.user.text);
        log_error("%s", errand->error.message);
    }
    job->removed = true;
    charge_drop(&job->disk);
    list_remove(&job->link);
    struct job *next = first_deleted_namesake(job);
    if (next)
        job_stir(next);
    job_called_back(job);
}

static void remove_from_disk(struct job *job) {
    struct storage *storage = job->storage;
    storage->removal =
        (struct removal){{remove_stored, removed}, job, storage->save ? storage->save->row.number : 0};
    job_add_errand(job, ERRANDS_CATALOG, &storage->removal.errand);
    if (storage->save)
        save_end(storage->save);
}

void deletion_advance(struct job *job) {
    evaluation_advance(job);
    run_advance(job);
    if (!job->outstanding && !job->removed) {
        pass_close(job->pass);
        model_free(job->model);
        job->pass = NULL;
        job->model = NULL;
        run_release_datasets(&job->run);
        if (first_deleted_namesake(job) == job)
            remove_from_disk(job);
        trainer_stir_waiting(job->trainer);
    }
    job->outstanding++; // An answer may close the last handle.
    job_give_answers(job);
    if (--job->outstanding == 0 && job->removed && !job->handles)
        job_destroy(job);
}
