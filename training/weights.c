// A job's tensors for its clients: copied, live, loaded from a file and exported to one.
#include "training/internal.h"

#include "scheduler/device.h"

#include <inttypes.h>

static bool has_name(const struct model *model, int weight, const char *name) {
    const name_list *aliases = &model->names[weight].aliases;
    for (int a = 0; a < aliases->count; a++)
        if (strcmp(aliases->items[a], name) == 0)
            return true;
    return false;
}

static status find_entry(const struct job *job, const char *name, int regions, const struct region **region,
                         const struct entry **entry, struct error *error) {
    for (int r = 0; r < regions; r++) {
        *region = job->model->regions.items[r];
        for (int e = 0; e < (*region)->entries.count; e++) {
            *entry = &(*region)->entries.items[e];
            if (strcmp((*entry)->name, name) == 0 || (r == 0 && has_name(job->model, e, name)))
                return STATUS_OK;
        }
    }
    return FAIL(error, NOT_FOUND, "job %s has no tensor \"%s\"", job->row.name.text, name);
}

static status fill_copy(struct job *job, const struct region *region, const struct entry *entry,
                        struct tensor *copy, struct caller caller, struct error *error) {
    struct work *work;
    if (job->training && region->tensor) {
        TRY(work_copy(region->tensor, entry->offset, copy, caller.request, &work, error));
        job_submit(job, caller.queue, work);
        return STATUS_OK;
    }
    work = work_zero(copy, caller.request);
    struct work *fill = entry->piece.blob ? work_amend_from((struct operand){copy}, entry->piece,
                                                            type_bytes(&entry->type), caller.request)
                                          : work_barrier(caller.request);
    if (!work || !fill) {
        work_free(work);
        work_free(fill);
        return FAIL_MEMORY(error);
    }
    work_submit(caller.queue, work);
    work_submit(caller.queue, fill);
    return STATUS_OK;
}

status job_tensor(struct job *job, const char *name, bool live, struct caller caller, struct tensor **tensor,
                  struct error *error) {
    const struct region *region;
    const struct entry *entry;
    TRY(job_require(job, live ? NEED_WEIGHTS : NEED_VALUES, error));
    TRY(model_check_whole(job->model, error));
    TRY(find_entry(job, name, live ? 1 : job->model->regions.count, &region, &entry, error));
    *tensor = live ? tensor_live(region->tensor, entry->offset, &entry->type, job->order)
                   : tensor_new(caller.queue->device, &entry->type, caller.queue->account);
    if (!*tensor)
        return FAIL_MEMORY(error);
    status result = live ? STATUS_OK : fill_copy(job, region, entry, *tensor, caller, error);
    if (result != STATUS_OK)
        tensor_release(*tensor);
    return result;
}

static bool is_bookkeeping(const char *name) {
    return strncmp(name, "tensord/", strlen("tensord/")) == 0 ||
           strncmp(name, "gradient/", strlen("gradient/")) == 0;
}

struct match {
    struct region *region;
    struct entry *entry;
    const struct named_tensor *tensor;
};

struct matching {
    const struct tensor_set *set;
    bool *used;
    ARRAY(struct match) matches;
};

static status match_name(struct matching *matching, struct match *match, const char *name,
                         struct error *error) {
    const struct named_tensor *found = is_bookkeeping(name) ? NULL : tensor_set_find(matching->set, name);
    if (!found)
        return STATUS_OK;
    if (!type_equal(&found->type, &match->entry->type))
        return FAIL(error, INVALID_ARGUMENT, "%s is %s in the file, and %s in the job", name,
                    type_text(&found->type).text, type_text(&match->entry->type).text);
    matching->used[found - matching->set->tensors.items] = true;
    match->tensor = match->tensor ? match->tensor : found;
    return STATUS_OK;
}

static status match_all(const struct model *model, struct matching *matching, struct loading *loading,
                        struct error *error) {
    bool listed = true;
    for (int r = 0; r < model->regions.count; r++)
        for (int e = 0; e < model->regions.items[r]->entries.count; e++) {
            struct match match = {model->regions.items[r], &model->regions.items[r]->entries.items[e]};
            TRY(match_name(matching, &match, match.entry->name, error));
            for (int a = 0; r == 0 && a < model->names[e].aliases.count; a++)
                TRY(match_name(matching, &match, model->names[e].aliases.items[a], error));
            if (match.tensor)
                listed &= ARRAY_PUSH(&matching->matches, match);
            else if (r == 0 && (model->names[e].saved || model->names[e].blank))
                listed &= ARRAY_PUSH(&loading->missing, match.entry->name);
        }
    for (int t = 0; t < matching->set->tensors.count; t++)
        if (!matching->used[t] && !is_bookkeeping(matching->set->tensors.items[t].name))
            listed &= ARRAY_PUSH(&loading->unused, matching->set->tensors.items[t].name);
    return listed ? STATUS_OK : FAIL_MEMORY(error);
}

// As many as fit half of a message.
static void list_names(struct text *out, const char *what, const name_list *names) {
    size_t start = out->size;
    int shown = 0;
    text_print(out, "%s%s", start ? "; " : "", what);
    for (; shown < names->count &&
           (!shown || out->size - start + strlen(names->items[shown]) < ERROR_MESSAGE_BYTES / 2 - 24);
         shown++)
        text_print(out, "%s %s", shown ? "," : "", names->items[shown]);
    if (shown < names->count)
        text_print(out, " and %d more", names->count - shown);
}

static status check_lists(const struct loading *loading, struct error *error) {
    struct text faults = {0};
    if (loading->missing.count && !loading->allow_missing)
        list_names(&faults, "the file lacks", &loading->missing);
    if (loading->unused.count && !loading->allow_unused)
        list_names(&faults, "the job has no use for", &loading->unused);
    status result = faults.failed ? FAIL_MEMORY(error)
                    : faults.size ? FAIL(error, INVALID_ARGUMENT, "%s", faults.bytes)
                                  : STATUS_OK;
    text_free(&faults);
    return result;
}

// All the work is made before any is submitted, so that nothing changes if memory runs out.
static status apply_matches(struct job *job, const struct match *matches, int count, struct error *error) {
    struct model *model = job->model;
    struct work **works = NEW_ARRAY(struct work *, count);
    bool made = works != NULL;
    for (int m = 0; m < count && made; m++)
        if (matches[m].region->tensor) {
            struct operand to = {matches[m].region->tensor, matches[m].entry->offset};
            works[m] = work_amend_from(to, matches[m].tensor->piece, type_bytes(&matches[m].entry->type), 0);
            made = works[m] != NULL;
        }
    for (int m = 0; m < count && works && !made; m++)
        work_free(works[m]);
    for (int m = 0; m < count && made; m++) {
        if (works[m])
            job_submit_own(job, job->queue, works[m]);
        if (!works[m] || !job->training)
            entry_set(matches[m].entry, matches[m].tensor->piece);
        if (matches[m].region == model_weights(model)) {
            bool *blank = &model->names[matches[m].entry - matches[m].region->entries.items].blank;
            model->blanks -= *blank;
            *blank = false;
        }
    }
    memory_free(works);
    if (!made)
        return FAIL_MEMORY(error);
    job_note_change(job);
    return STATUS_OK;
}

status job_load(struct job *job, const struct tensor_set *set, struct loading *loading, struct error *error) {
    struct matching matching = {set, NEW_ARRAY(bool, set->tensors.count)};
    status result = matching.used ? match_all(job->model, &matching, loading, error) : FAIL_MEMORY(error);
    if (result == STATUS_OK)
        result = check_lists(loading, error);
    if (result == STATUS_OK)
        result = apply_matches(job, matching.matches.items, matching.matches.count, error);
    memory_free(matching.used);
    ARRAY_FREE(&matching.matches);
    return result;
}

struct export {
    struct snapshot snapshot; // Its set also takes a checkpoint's tensors.
    struct errand errand;
    struct text path;
    struct answer *answer;
    bool whole;
};

// The weights as a state dict has them: under each of their names, and without those that are not saved.
static status select_weights(const struct model *model, struct tensor_set *all, struct tensor_set *set,
                             struct error *error) {
    tensor_set_sort(all);
    for (int w = 0; w < model->weight_count; w++) {
        const struct named_tensor *found = tensor_set_find(all, model->weights[w].name);
        if (!found)
            return FAIL(error, DATA_LOSS, "the checkpoint lacks %s", model->weights[w].name);
        struct named_tensor each = *found;
        for (int a = -1; model->names[w].saved && a < model->names[w].aliases.count; a++) {
            each.name = a < 0 ? found->name : model->names[w].aliases.items[a];
            TRY(tensor_set_add(set, &each, error));
        }
    }
    return STATUS_OK;
}

static void export_free(struct export *export) {
    snapshot_free(&export->snapshot);
    text_free(&export->path);
    memory_free(export);
}

static void deliver(struct export *export, struct error *error) {
    struct answer *answer = export->answer;
    struct tensor_set weights = {0};
    if (error->code == STATUS_OK && !export->whole)
        error->code = select_weights(answer->job->model, &export->snapshot.set, &weights, error);
    answer->set = export->whole ? &export->snapshot.set : &weights;
    answer_give(answer, error);
    tensor_set_free(&weights);
    export_free(export);
}

static void snapshot_taken(struct snapshot *snapshot) {
    deliver(CONTAINER_OF(snapshot, struct export, snapshot), &snapshot->error);
}

static status read_file(struct errand *errand, struct error *error) {
    struct export *export = CONTAINER_OF(errand, struct export, errand);
    return export->path.failed ? FAIL_MEMORY(error)
                               : safetensors_read(export->path.bytes, &export->snapshot.set, error);
}

static void file_read(struct errand *errand) {
    struct export *export = CONTAINER_OF(errand, struct export, errand);
    struct job *job = export->answer->job;
    deliver(export, &errand->error);
    job_called_back(job);
}

static status read_checkpoint(struct job *job, int64_t step, struct export *export, struct error *error) {
    for (int c = job->row.checkpoints.count - 1; c >= 0; c--) {
        const struct checkpoint_row *row = &job->row.checkpoints.items[c];
        if (step == EXPORT_BEST ? !row->best : row->step != step)
            continue;
        catalog_checkpoint_path(job->trainer->catalog, job->row.id, row->number, &export->path);
        export->errand = (struct errand){read_file, file_read};
        job_add_errand(job, ERRANDS_FILES, &export->errand);
        return STATUS_OK;
    }
    if (step == EXPORT_BEST)
        return FAIL(error, NOT_FOUND, "job %s has no best checkpoint, which needs a run with validation",
                    job->row.name.text);
    return FAIL(error, NOT_FOUND, "job %s has no checkpoint at step %" PRId64, job->row.name.text, step);
}

status job_export(struct job *job, int64_t checkpoint, bool whole, struct answer *answer,
                  struct error *error) {
    TRY(job_require(job, checkpoint == EXPORT_PRESENT ? NEED_VALUES : NEED_MODEL, error));
    TRY(model_check_whole(job->model, error));
    struct export *export = NEW(struct export);
    if (!export)
        return FAIL_MEMORY(error);
    *export = (struct export){
        {snapshot_taken, job, whole ? SNAPSHOT_WHOLE : SNAPSHOT_WEIGHTS}, .answer = answer, whole};
    answer->job = job;
    status result = checkpoint == EXPORT_PRESENT ? snapshot_begin(&export->snapshot, job->queue, error)
                                                 : read_checkpoint(job, checkpoint, export, error);
    if (result != STATUS_OK)
        export_free(export);
    return result;
}
