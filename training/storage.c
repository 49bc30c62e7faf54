// Keeps what is stored of a job up with it: begins checkpoints, and writes its row and its metrics.
//
// A checkpoint counts only once the row names its file. That transaction also writes all the metrics before
// it.
#include "training/internal.h"

#include "base/clock.h"
#include "training/store/disk.h"

struct write {
    struct errand errand;
    struct job *job;
    struct catalog *catalog;
    struct catalog_change change;
    struct job_row row;
    int64_t row_version;
    struct save *save; // That it commits, if any.
};

void storage_forget(struct storage *storage) {
    save_free(storage->unsaved_best);
    storage->unsaved_best = NULL;
    storage->best = false;
    storage->wanted = 0;
    storage->rewind = true;
}

void storage_free(struct storage *storage) {
    if (storage) {
        save_free(storage->unsaved_best);
        metric_rows_free(&storage->unwritten);
        failure_release(storage->failure);
        text_free(&storage->progress);
    }
    memory_free(storage);
}

void storage_retry(struct job *job) {
    failure_release(job->storage->failure);
    job->storage->failure = NULL;
    job->storage->row_failed = false;
    job_stir(job);
}

// The metrics are never refused. Past the quota they bring on a checkpoint, which stops the job.
void storage_count(struct job *job) {
    int64_t bytes = job->now.record_bytes;
    for (int c = 0; c < job->row.checkpoints.count; c++)
        bytes += job->row.checkpoints.items[c].bytes;
    charge_count(&job->disk, job->account, RESOURCE_DISK, bytes);
}

static bool has_ended(const struct job *job) {
    return job->state == JOB_CANCELLED || (job->state == JOB_FINISHED && !job->announcing);
}

// An admin's word is a cause too, but no fault: it outlasts a save, and gives way to one that fails.
static bool has_fault(const struct job *job) {
    return job->cause && job->cause->error.code != STATUS_CANCELLED;
}

// A job that cannot be saved stops, rather than run on with nothing to fall back to.
void storage_fail(struct job *job, struct error *error) {
    struct storage *storage = job->storage;
    error_prefix(error, "cannot save job %s", job->row.name.text);
    failure_release(storage->failure);
    storage->failure = failure_new(error, 0);
    storage->failed_at = clock_seconds();
    if (job->deleted || job_has_lost_device(job) || job->state == JOB_FAILED ||
        ((job->held || has_ended(job)) && has_fault(job)))
        return;
    job_set_state(job, has_ended(job) ? job->state : JOB_PAUSED, storage->failure);
    job->held = job->state == JOB_PAUSED;
}

// The latest few and the best. A new one replaces one of the same step.
static bool list_checkpoints(const struct job *job, const struct save *save, struct job_row *row) {
    const struct checkpoint_row *old = job->row.checkpoints.items;
    int count = job->row.checkpoints.count;
    if (!ARRAY_RESERVE(&row->checkpoints, count + 1))
        return false;
    int replaced = save && count && old[count - 1].step == save->row.step;
    int64_t first_kept = save ? count - replaced - (job->model->options.keep_checkpoints - 1) : 0;
    for (int c = 0; c < count; c++) {
        struct checkpoint_row each = old[c];
        each.best &= !save || !save->row.best;
        if (each.best || (c >= first_kept && c < count - replaced))
            row->checkpoints.items[row->checkpoints.count++] = each;
    }
    if (save)
        row->checkpoints.items[row->checkpoints.count++] = save->row;
    return true;
}

static status write_catalog(struct errand *errand, struct error *error) {
    struct write *write = CONTAINER_OF(errand, struct write, errand);
    status result = catalog_write(write->catalog, &write->change, error);
    if (result != STATUS_OK && write->save)
        catalog_abandon_checkpoint(write->catalog, write->row.id, write->save->row.number);
    if (result == STATUS_OK && write->save)
        save_drop_bytes(write->save);
    return result;
}

// They go back in front of those that have come since.
static void keep_unwritten(struct storage *storage, struct catalog_change *change) {
    metric_rows *rows = &change->metrics, later = storage->unwritten;
    if (change->drop_metrics_from && !storage->drop_metrics_from)
        storage->drop_metrics_from = change->drop_metrics_from;
    if (!ARRAY_RESERVE(rows, rows->count + later.count))
        return;
    for (int r = 0; r < later.count; r++)
        rows->items[rows->count++] = later.items[r];
    ARRAY_FREE(&later);
    storage->unwritten = *rows;
    *rows = (metric_rows){0};
}

static void end_write(struct write *write) {
    struct job *job = write->job;
    struct storage *storage = job->storage;
    if (write->errand.error.code != STATUS_OK) {
        keep_unwritten(storage, &write->change);
        storage->row_failed = write->change.row && !write->save;
        storage_fail(job, &write->errand.error);
    } else if (write->change.row) {
        struct job_row old = job->row;
        job->row = write->row;
        write->row = old;
        text_free(&job->row.summary);
        storage_count(job);
        storage->stored_row_version = write->row_version;
        if (write->save) {
            struct text earlier = storage->progress;
            storage->progress = write->save->snapshot.progress;
            write->save->snapshot.progress = earlier;
            job->saved = write->save->snapshot.mark;
            storage->saved_at = clock_seconds();
        }
        if (has_ended(job) && has_fault(job) && !storage->failure && !job->deleted)
            job_set_state(job, job->state, NULL);
    }
    if (write->save && write->errand.error.code != STATUS_OK)
        save_put_off(write->save);
    else if (write->save)
        save_end(write->save);
    storage->write = NULL;
    storage->writing = NULL;
    metric_rows_free(&write->change.metrics);
    job_row_free(&write->row);
    memory_free(write);
}

static void catalog_written(struct errand *errand) {
    struct write *write = CONTAINER_OF(errand, struct write, errand);
    struct job *job = write->job;
    end_write(write);
    job_called_back(job);
}

static void give_up_write(struct job *job, struct save *save, bool with_row) {
    struct error error;
    (void)FAIL_MEMORY(&error);
    job->storage->row_failed = with_row && !save;
    storage_fail(job, &error);
    if (save) {
        disk_remove(save->path.bytes);
        save_put_off(save);
    }
}

static void begin_write(struct job *job, struct save *save, bool with_row) {
    struct storage *storage = job->storage;
    struct write *write = storage->write = NEW(struct write);
    if (!write) {
        give_up_write(job, save, with_row);
        return;
    }
    *write = (struct write){{write_catalog, catalog_written},
                            job,
                            job->trainer->catalog,
                            {job->row.id},
                            .row = {job->row.id, job->row.user, job->row.name},
                            storage->row_version,
                            save};
    storage->writing = &write->change.metrics;
    if (!storage->failure || save) {
        write->change.metrics = storage->unwritten;
        write->change.drop_metrics_from = storage->drop_metrics_from;
        storage->unwritten = (metric_rows){0};
        storage->drop_metrics_from = 0;
    }
    if (with_row) {
        write->change.row = &write->row;
        summary_write(job, save ? &save->snapshot.mark : &job->saved,
                      save ? &save->snapshot.progress : &storage->progress, &write->row.summary);
        write->row.summary.failed |=
            !list_checkpoints(job, save, &write->row); // Then the catalog refuses it.
    }
    job_add_errand(job, ERRANDS_CATALOG, &write->errand);
}

static bool save_is_due(const struct job *job) {
    const struct storage *storage = job->storage;
    if (storage->failure || !job->model || !model_is_whole(job->model) ||
        (job->training && job_has_lost_device(job)))
        return false;
    int64_t wanted = job_is_stopped(job) || job->trainer->holding ? job->now.changes : storage->wanted;
    return job->saved.changes < wanted || storage->best || storage->unsaved_best;
}

static bool row_is_due(const struct job *job) {
    const struct storage *storage = job->storage;
    return job->row.checkpoints.count && storage->stored_row_version != storage->row_version &&
           !storage->row_failed;
}

void storage_advance(struct job *job) {
    struct storage *storage = job->storage;
    struct error error;
    storage_count(job);
    status result = save_is_due(job) && !storage->save ? job_require(job, NEED_VALUES, &error) : STATUS_LATER;
    if (result == STATUS_OK)
        storage_checkpoint(job, job->queue);
    else if (result != STATUS_LATER)
        storage_fail(job, &error);
    struct save *save = storage->save && storage->save->written ? storage->save : NULL;
    if (storage->write || (save && storage->readers))
        return;
    // Eviction may yet correct the job's state, and loading its list of checkpoints.
    bool with_row = save || (row_is_due(job) && !storage->save && !job->evicting && !job->loading);
    if (with_row || (!storage->failure && (storage->unwritten.count || storage->drop_metrics_from)))
        begin_write(job, save, with_row);
}

bool storage_is_settled(const struct job *job) {
    return !save_is_due(job) && !row_is_due(job) && !(job_is_stopped(job) && job->storage->save);
}

bool storage_holds_steps(const struct job *job) {
    const struct save *save = job->storage->save;
    return job->storage->best ||
           (save && save->row.best && (save->snapshot.copying || save->snapshot.error.code != STATUS_OK));
}
