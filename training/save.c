// A checkpoint on its way: a snapshot, and then a file for the catalog to name.
#include "training/internal.h"

void save_free(struct save *save) {
    if (save) {
        snapshot_free(&save->snapshot);
        text_free(&save->path);
    }
    memory_free(save);
}

void save_end(struct save *save) {
    save->snapshot.job->storage->save = NULL;
    save_free(save);
}

void save_put_off(struct save *save) {
    struct storage *storage = save->snapshot.job->storage;
    storage->save = NULL;
    if (save->row.best)
        storage->unsaved_best = save;
    else
        save_free(save);
}

void save_drop_bytes(struct save *save) {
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
        save_drop_bytes(save);
    return result;
}

static void file_written(struct errand *errand) {
    struct save *save = CONTAINER_OF(errand, struct save, errand);
    struct job *job = save->snapshot.job;
    save->written = errand->error.code == STATUS_OK;
    if (!save->written) {
        storage_fail(job, &errand->error);
        save_put_off(save);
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
        storage_fail(job, &snapshot->error);
    }
    if (code != STATUS_OK || job->deleted) {
        save_end(save);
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
        storage_fail(job, &error);
        return;
    }
    save->snapshot = (struct snapshot){snapshot_taken, job, SNAPSHOT_WHOLE, .aside = !storage->direct};
    save->row.best = storage->best;
    storage->best = false;
    if (snapshot_begin(&save->snapshot, queue, &error) != STATUS_OK) {
        save_end(save);
        storage_fail(job, &error);
    }
}
