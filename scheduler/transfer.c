// Cuts uploads and downloads into slices.
#include "scheduler/device.h"
#include "scheduler/mapping.h"

enum {
    // Staging keeps the executor's own thread busy, so while interactive work is about, it does less at a
    // time.
    FINE_STAGED_BYTES = 256 * KIB,
    PINNED_BYTES = 2 * MIB,
};

static const double STAGED_BYTES_PER_SECOND = 10e9, PINNED_BYTES_PER_SECOND = 40e9;

static int64_t most_staged(const struct executor *executor, const struct queue *queue) {
    bool fine = queue->priority != PRIORITY_INTERACTIVE &&
                executor->now < executor->last_interactive + INTERACTIVE_MEMORY_SECONDS;
    return fine ? FINE_STAGED_BYTES : BACKEND_TRANSFER_BYTES;
}

status transfer_issue(struct executor *executor, const struct queue *queue, struct ticket *ticket,
                      struct error *error) {
    const struct device *device = executor->device;
    const struct backend *backend = device->backend;
    struct work *work = ticket->work;
    int64_t done = work->progress.done;
    char *host = work->bytes + done;
    int64_t pinned = work->mapping && backend->pin ? mapping_pinned_bytes(work->mapping, host) : 0;
    int64_t size = MIN(work->size - done, pinned ? MIN(pinned, PINNED_BYTES) : most_staged(executor, queue));
    work->progress.done += size;
    ticket->ends_work = work->progress.done == work->size;
    ticket->estimate = (double)size / (pinned ? PINNED_BYTES_PER_SECOND : STAGED_BYTES_PER_SECOND);
    if (size == 0)
        return STATUS_OK;

    char *address = work->operands[0].tensor->block->address + work->operands[0].offset + done;
    if (work->kind == WORK_UPLOAD)
        return (pinned ? backend->upload_pinned : backend->upload)(device->handle, queue->stream, address,
                                                                   host, size, error);
    return (pinned ? backend->download_pinned : backend->download)(device->handle, queue->stream, host,
                                                                   address, size, error);
}
