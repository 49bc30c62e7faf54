// Streams a version's file into a copy, a chunk at a time, so that a load takes little host memory. It has a
// queue of its own, which no client can cancel or hold up.
#include "training/named/internal.h"

#include "scheduler/device.h"

enum { CHUNK_BYTES = 8 * MIB, WORKS_IN_FLIGHT = 2 };

struct loading {
    struct errand errand;
    struct named_copy *copy;
    struct queue *queue;
    struct failure *failure;
    int works;
    bool reading, ended;

    // The errand's, while it is reading.
    struct stored_stream stream;
    struct blob *chunk;
    int64_t offset; // Of the chunk, in the slab.
    int entry;      // The first that is not wholly read.
};

static status read_chunk(struct errand *errand, struct error *error) {
    struct loading *loading = CONTAINER_OF(errand, struct loading, errand);
    const struct named_version *version = loading->copy->version;
    int64_t begin = loading->offset, end = MIN(begin + CHUNK_BYTES, version->copy_bytes);
    if (begin == 0)
        TRY(stored_stream_open(&loading->stream, version_path(version).text, version->bytes, error));
    loading->chunk = blob_new(end - begin);
    if (!loading->chunk)
        return FAIL_MEMORY(error);
    memset(loading->chunk->bytes, 0, (size_t)(end - begin));
    for (; loading->entry < version->entries.count; loading->entry++) {
        const struct named_entry *entry = &version->entries.items[loading->entry];
        int64_t from = MAX(entry->offset, begin), to = entry->offset + type_bytes(&entry->type);
        if (entry->first != loading->entry)
            continue;
        TRY(stored_stream_read(&loading->stream, loading->chunk->bytes + (from - begin), MIN(to, end) - from,
                               error));
        if (to > end)
            break;
    }
    return end == version->copy_bytes ? stored_stream_check(&loading->stream, error) : STATUS_OK;
}

static void advance(struct loading *loading);

static void note_error(struct loading *loading, const struct error *cause) {
    struct error error = *cause;
    error_prefix(&error, "cannot load %s", set_text(&loading->copy->version->set).text);
    if (!loading->failure)
        loading->failure = failure_new(&error, 0);
    copy_detach(loading->copy);
}

static void work_ended(struct work *work) {
    struct loading *loading = work->context;
    loading->works--;
    if (work->failure)
        note_error(loading, &work->failure->error);
    advance(loading);
}

static void submit(struct loading *loading, struct work *work) {
    work->done = work_ended;
    work->context = loading;
    work->private_failure = true;
    loading->works++;
    work_submit(loading->queue, work);
}

static void chunk_read(struct errand *errand) {
    struct loading *loading = CONTAINER_OF(errand, struct loading, errand);
    struct blob *chunk = loading->chunk;
    if (errand->error.code == STATUS_OK) {
        struct operand to = {loading->copy->slab, loading->offset};
        struct work *work = work_amend_from(to, (struct piece){chunk}, chunk->size, 0);
        if (work)
            submit(loading, work);
        else
            note_error(loading, &failure_of_memory()->error);
        loading->offset += chunk->size;
        loading->ended = loading->offset == loading->copy->version->copy_bytes;
    } else {
        note_error(loading, &errand->error);
    }
    blob_release(chunk);
    loading->chunk = NULL;
    loading->reading = false;
    advance(loading);
}

static void advance(struct loading *loading) {
    struct named_copy *copy = loading->copy;
    struct named_store *store = copy->version->store;
    if (loading->reading)
        return;
    if (!loading->ended && (store->stopping || !copy_is_wanted(copy)))
        note_error(loading, &(struct error){STATUS_CANCELLED, "it is no longer needed"});
    if (!loading->ended && !loading->failure && loading->works < WORKS_IN_FLIGHT) {
        loading->reading = true;
        loading->errand = (struct errand){read_chunk, chunk_read};
        errands_add(store->errands, ERRANDS_FILES, &loading->errand);
    } else if (!loading->works) {
        stored_stream_close(&loading->stream);
        queue_close(loading->queue);
        copy_loaded(copy, loading->failure);
        failure_release(loading->failure);
        memory_free(loading);
    }
}

// The slab gets its memory first, so that nothing is read if there is no room.
status loading_begin(struct named_copy *copy, struct error *error) {
    struct loading *loading = NEW(struct loading);
    struct queue *queue = queue_new(copy->slab->device, copy->slab->owner);
    struct work *work = work_upload(copy->slab, 0, NULL, 0, 0);
    if (!loading || !queue || !work) {
        memory_free(loading);
        queue_release(queue);
        work_free(work);
        return FAIL_MEMORY(error);
    }
    *loading = (struct loading){.copy = copy, queue, .stream.file.descriptor = -1};
    submit(loading, work);
    return STATUS_OK;
}
