// Writes a job's checkpoints, its row and its metrics in the background, and reads the metrics back.
//
// A checkpoint is a snapshot, then a file, then a row of the catalog that names it. Only that last step makes
// it count, and it also writes all the metrics before it.
#include "training/internal.h"

#include "base/clock.h"
#include "base/log.h"
#include "scheduler/device.h"
#include "training/store/disk.h"

struct save {
    struct snapshot snapshot;
    struct errand errand;
    struct datasets *datasets;
    struct checkpoint_row row;
    struct text path;
    bool written;
};

struct write {
    struct errand errand;
    struct job *job;
    struct catalog *catalog;
    struct catalog_change change;
    struct job_row row;
    int64_t row_version;
    struct save *save; // That it commits, if any.
};

static void save_free(struct save *save) {
    if (save) {
        snapshot_free(&save->snapshot);
        text_free(&save->path);
    }
    memory_free(save);
}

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

static bool has_ended(const struct job *job) {
    return job->state == JOB_CANCELLED || (job->state == JOB_FINISHED && !job->announcing);
}

// A job that cannot be saved stops, rather than run on with nothing to fall back to.
static void fail(struct job *job, struct error *error) {
    struct storage *storage = job->storage;
    error_prefix(error, "cannot save job %s", job->row.name.text);
    failure_release(storage->failure);
    storage->failure = failure_new(error, 0);
    storage->failed_at = clock_seconds();
    if (job->deleted || job->state == JOB_FAILED || ((job->held || has_ended(job)) && job->cause))
        return;
    job_set_state(job, has_ended(job) ? job->state : JOB_PAUSED, storage->failure);
    job->held = job->state == JOB_PAUSED;
}

static void end_save(struct save *save) {
    save->snapshot.job->storage->save = NULL;
    save_free(save);
}

// Any other checkpoint can be taken again, or does no harm by its absence.
static void put_off(struct save *save) {
    struct storage *storage = save->snapshot.job->storage;
    storage->save = NULL;
    if (save->row.best)
        storage->unsaved_best = save;
    else
        save_free(save);
}

// On an errand's thread, since it takes a while if they are many.
static void drop_bytes(struct save *save) {
    tensor_set_free(&save->snapshot.set);
    save->snapshot.set = (struct tensor_set){0};
}

static status write_file(struct errand *errand, struct error *error) {
    struct save *save = CONTAINER_OF(errand, struct save, errand);
    status result = save->path.failed ? FAIL_MEMORY(error)
                                      : safetensors_write(save->path.bytes, &save->snapshot.set, error);
    while (result == STATUS_DISK_FULL && datasets_give_up_one(save->datasets))
        result = safetensors_write(save->path.bytes, &save->snapshot.set, error);
    if (!save->row.best)
        drop_bytes(save);
    return result;
}

static void file_written(struct errand *errand) {
    struct save *save = CONTAINER_OF(errand, struct save, errand);
    struct job *job = save->snapshot.job;
    save->written = errand->error.code == STATUS_OK;
    if (!save->written) {
        fail(job, &errand->error);
        put_off(save);
    }
    job_called_back(job);
}

static void begin_file(struct job *job, struct save *save) {
    const struct job_row *row = &job->row;
    int64_t listed = row->checkpoints.count ? row->checkpoints.items[row->checkpoints.count - 1].number : 0;
    save->row.number = job->storage->number = MAX(listed, job->storage->number) + 1;
    save->datasets = job->trainer->options.datasets;
    save->written = false;
    text_free(&save->path);
    catalog_checkpoint_path(job->trainer->catalog, row->id, save->row.number, &save->path);
    save->errand = (struct errand){write_file, file_written};
    job_add_errand(job, ERRANDS_FILES, &save->errand);
}

static void snapshot_taken(struct snapshot *snapshot) {
    struct save *save = CONTAINER_OF(snapshot, struct save, snapshot);
    struct job *job = snapshot->job;
    status code = snapshot->error.code;
    if (code == STATUS_OUT_OF_MEMORY && snapshot->aside) {
        job->storage->direct = true;
        job->storage->best |= save->row.best && snapshot->mark.changes == job->now.changes;
        job->storage->wanted = MAX(job->storage->wanted, snapshot->mark.changes);
    } else if (code == STATUS_DEVICE_LOST) {
        job_note_error(job, &snapshot->error);
    } else if (code != STATUS_OK) {
        fail(job, &snapshot->error);
    }
    if (code != STATUS_OK || job->deleted) {
        end_save(save);
        return;
    }
    save->row.step = snapshot->mark.step;
    // Its progress may tell of a validation that ended after it began.
    save->row.best |= job->storage->best && save->row.step == job->run.validated;
    begin_file(job, save);
}

void storage_checkpoint(struct job *job, struct queue *queue) {
    struct storage *storage = job->storage;
    if (storage->save || storage->failure)
        return;
    struct error error;
    struct save *save = storage->unsaved_best;
    storage->unsaved_best = NULL;
    if (save && !storage->best) {
        begin_file(job, storage->save = save);
        return;
    }
    save_free(save);
    save = storage->save = NEW(struct save);
    if (!save) {
        (void)FAIL_MEMORY(&error);
        fail(job, &error);
        return;
    }
    save->snapshot = (struct snapshot){snapshot_taken, job, SNAPSHOT_WHOLE, .aside = !storage->direct};
    save->row.best = storage->best;
    storage->best = storage->direct = false;
    if (snapshot_begin(&save->snapshot, queue, &error) != STATUS_OK) {
        end_save(save);
        fail(job, &error);
    }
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
    if (result == STATUS_DISK_FULL && write->save)
        disk_remove(write->save->path.bytes);
    if (result == STATUS_OK && write->save)
        drop_bytes(write->save);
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
        fail(job, &write->errand.error);
    } else if (write->change.row) {
        struct job_row old = job->row;
        job->row = write->row;
        write->row = old;
        text_free(&job->row.summary);
        storage->stored_row_version = write->row_version;
        if (write->save) {
            struct text earlier = storage->progress;
            storage->progress = write->save->snapshot.progress;
            write->save->snapshot.progress = earlier;
            job->saved = write->save->snapshot.mark;
            storage->saved_at = clock_seconds();
        }
        if (has_ended(job) && job->cause && !storage->failure && !job->deleted)
            job_set_state(job, job->state, NULL);
    }
    if (write->save && write->errand.error.code != STATUS_OK)
        put_off(write->save);
    else if (write->save)
        end_save(write->save);
    storage->write = NULL;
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

static void begin_write(struct job *job, struct save *save, bool with_row) {
    struct storage *storage = job->storage;
    struct write *write = storage->write = NEW(struct write);
    if (!write)
        return;
    *write = (struct write){{write_catalog, catalog_written},
                            job,
                            job->trainer->catalog,
                            {job->row.id},
                            .row = {job->row.id, job->row.user, job->row.name},
                            storage->row_version,
                            save};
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
    }
    if (with_row && (write->row.summary.failed || !list_checkpoints(job, save, &write->row))) {
        (void)FAIL_MEMORY(&write->errand.error);
        end_write(write);
        return;
    }
    job_add_errand(job, ERRANDS_CATALOG, &write->errand);
}

static bool save_is_due(const struct job *job) {
    const struct storage *storage = job->storage;
    if (storage->failure || !job->model || !model_is_whole(job->model))
        return false;
    int64_t wanted = job_is_stopped(job) || job->trainer->stopping ? job->now.changes : storage->wanted;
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
    status result = save_is_due(job) && !storage->save ? job_require(job, NEED_VALUES, &error) : STATUS_LATER;
    if (result == STATUS_OK)
        storage_checkpoint(job, job->queue);
    else if (result != STATUS_LATER)
        fail(job, &error);
    if (storage->write)
        return;
    struct save *save = storage->save && storage->save->written ? storage->save : NULL;
    // Eviction may yet correct the job's state, and loading its list of checkpoints.
    bool with_row = save || (row_is_due(job) && !storage->save && !job->evicting && !job->loading);
    if (with_row || (!storage->failure && (storage->unwritten.count || storage->drop_metrics_from)))
        begin_write(job, save, with_row);
}

bool storage_is_settled(const struct job *job) {
    return !save_is_due(job) && !row_is_due(job) && !(job_is_stopped(job) && job->storage->save);
}

struct removal {
    struct errand errand;
    struct job *job;
    struct catalog *catalog;
    int64_t id;
    struct text unlisted; // The path of a checkpoint that the catalog has not been told of.
};

static status remove_stored(struct errand *errand, struct error *error) {
    const struct removal *removal = CONTAINER_OF(errand, struct removal, errand);
    if (removal->unlisted.size)
        disk_remove(removal->unlisted.bytes);
    return catalog_delete(removal->catalog, removal->id, error);
}

static void removed(struct errand *errand) {
    struct removal *removal = CONTAINER_OF(errand, struct removal, errand);
    struct job *job = removal->job;
    if (errand->error.code != STATUS_OK)
        log_error("cannot remove job %s of %s: %s", job->row.name.text, job->row.user.text,
                  errand->error.message);
    text_free(&removal->unlisted);
    memory_free(removal);
    job->removed = true;
    job_called_back(job);
}

void storage_remove(struct job *job) {
    struct removal *removal = NEW(struct removal);
    struct save *save = job->storage->save;
    job->removed = !removal;
    if (removal) {
        *removal = (struct removal){{remove_stored, removed}, job, job->trainer->catalog, job->row.id};
        if (save)
            catalog_checkpoint_path(removal->catalog, removal->id, save->row.number, &removal->unlisted);
        job_add_errand(job, ERRANDS_CATALOG, &removal->errand);
    }
    if (save)
        end_save(save);
}

struct reading_back {
    struct errand errand;
    struct answer *answer;
    struct catalog *catalog;
    int64_t id;
    metric_rows rows;
};

static status read_rows(struct errand *errand, struct error *error) {
    struct reading_back *reading = CONTAINER_OF(errand, struct reading_back, errand);
    return catalog_read_metrics(reading->catalog, reading->id, reading->answer->after, &reading->rows, error);
}

static void offer_rows(struct answer *answer, const metric_rows *rows) {
    for (int r = 0; r < rows->count && !answer->row_count; r++)
        if (rows->items[r].number > answer->after) {
            answer->rows = &rows->items[r];
            answer->row_count = MIN(rows->count - r, 16);
        }
}

// Rows that the catalog did not have yet when it was read are still in memory.
static void rows_read(struct errand *errand) {
    struct reading_back *reading = CONTAINER_OF(errand, struct reading_back, errand);
    struct answer *answer = reading->answer;
    struct job *job = answer->job;
    answer->rows = reading->rows.items;
    answer->row_count = reading->rows.count;
    if (job->storage->write)
        offer_rows(answer, &job->storage->write->change.metrics);
    offer_rows(answer, &job->storage->unwritten);
    answer_give(answer, &errand->error);
    metric_rows_free(&reading->rows);
    memory_free(reading);
    job_called_back(job);
}

status job_read_metrics(struct job *job, int64_t after, struct answer *answer, struct error *error) {
    struct reading_back *reading = NEW(struct reading_back);
    if (!reading)
        return FAIL_MEMORY(error);
    *reading = (struct reading_back){{read_rows, rows_read}, answer, job->trainer->catalog, job->row.id};
    answer->job = job;
    answer->after = after;
    job_add_errand(job, ERRANDS_CATALOG, &reading->errand);
    return STATUS_OK;
}
