// Issues the next slice of a queue's first work.
#include "scheduler/device.h"

#include <math.h>

enum {
    // On one stream. Two keep it busy, and are little for others to wait for. More are for short works of one
    // queue.
    LONG_SLICES_IN_FLIGHT = 2,
    SLICES_IN_FLIGHT = 8,
    REPEATS_PER_SLICE = 32,
};

_Static_assert((int)SLICES_IN_FLIGHT <= (int)BACKEND_MARKS_MAX, "each slice has a mark");

// A queue stays on its stream while it has slices there, which keeps them in order.
static int stream_for(const struct executor *executor, const struct queue *queue) {
    int best = queue->stream;
    for (int s = 0;
         s < executor->device->description.streams && !queue->slices && executor->streams[best].count; s++)
        if (executor->streams[s].count < executor->streams[best].count)
            best = s;
    return best;
}

bool issue_is_ready(const struct executor *executor, const struct queue *queue) {
    if (list_is_empty(&queue->waiting))
        return false;
    const struct work *work = queue_first(queue);
    const struct stream *stream = &executor->streams[stream_for(executor, queue)];
    bool has_stream_to_itself = stream->count == queue->slices;
    if (stream->count >= (work->begun || !has_stream_to_itself ? LONG_SLICES_IN_FLIGHT : SLICES_IN_FLIGHT))
        return false;
    return work->begun || admission_is_ready(executor, queue, work);
}

static void *address_of(struct operand operand) {
    return operand.tensor && operand.tensor->block ? operand.tensor->block->address + operand.offset : NULL;
}

static status issue_transfer(struct device *device, int stream, struct work *work, bool *ends,
                             struct error *error) {
    int64_t done = work->progress.done, size = MIN(work->size - done, BACKEND_TRANSFER_BYTES);
    work->progress.done += size;
    *ends = work->progress.done == work->size;
    if (size == 0)
        return STATUS_OK;
    char *address = (char *)address_of(work->operands[0]) + done;
    return work->kind == WORK_UPLOAD
               ? device->backend->upload(device->handle, stream, address, work->bytes + done, size, error)
               : device->backend->download(device->handle, stream, work->bytes + done, address, size, error);
}

static status issue_zero(struct device *device, int stream, const struct work *work, struct error *error) {
    int64_t size = type_bytes(&work->operands[0].tensor->type);
    return size ? device->backend->zero(device->handle, stream, address_of(work->operands[0]), size, error)
                : STATUS_OK;
}

// As many launches as fit the time, or else a piece of one. The same time gives the same cuts, so what
// the backend keeps for a slice is used again.
static struct slice next_slice(struct work *work, double seconds) {
    const struct plan *plan = &work->routine->compiled->plan;
    const struct launch *first = &plan->launches[work->progress.launch];
    if (work->progress.piece == 0)
        work->progress.pieces = (int32_t)MAX(fmin(floor(first->seconds / seconds), first->most_pieces), 1);
    struct slice slice = {work->progress.launch, 1, work->progress.piece, work->progress.pieces};
    seconds -= first->seconds;
    while (slice.pieces == 1 && slice.first + slice.count < plan->launch_count &&
           (seconds -= first[slice.count].seconds) >= 0)
        slice.count++;

    if (++work->progress.piece == slice.pieces) {
        work->progress.piece = 0;
        work->progress.launch = (slice.first + slice.count) % plan->launch_count;
        work->progress.done += work->progress.launch == 0;
    }
    return slice;
}

static status issue_launches(struct device *device, int stream, struct work *work, void **slots,
                             double seconds, struct error *error) {
    const struct backend *backend = device->backend;
    const struct routine *routine = work->routine;
    const struct plan *plan = &routine->compiled->plan;
    slots[SLOT_SCRATCH] = address_of((struct operand){work->scratch, SCRATCH_RECORD_BYTES});
    slots[SLOT_ERRORS] = address_of((struct operand){work->stop ? work->stop : work->scratch});
    for (int i = 0; i < work->input_count + work->output_count; i++)
        slots[SLOT_FIRST_INPUT + i] = address_of(work->operands[i]);

    bool at_start = !work->progress.done && !work->progress.launch && !work->progress.piece;
    if (at_start && work->record && !work->stop)
        TRY(backend->zero(device->handle, stream, slots[SLOT_ERRORS], sizeof *work->record, error));
    struct bindings bindings = {slots, routine->lowered.scalars.items};
    int64_t repeats =
        work->progress.launch ? 1 : (int64_t)fmin(fmax(seconds / plan->seconds, 1), REPEATS_PER_SLICE);
    for (; repeats > 0 && work->progress.done < work->repeats; repeats--)
        TRY(backend->run(device->handle, stream, routine->compiled->executable, routine->instance, &bindings,
                         next_slice(work, seconds), error));
    if (work->record && work->progress.done == work->repeats)
        TRY(backend->download(device->handle, stream, work->record, slots[SLOT_ERRORS], sizeof *work->record,
                              error));
    return STATUS_OK;
}

static status issue_run(struct executor *executor, struct queue *queue, struct work *work, bool *ends,
                        struct error *error) {
    const struct plan *plan = &work->routine->compiled->plan;
    if (plan->launch_count == 0)
        return STATUS_OK;
    TRY(issue_launches(executor->device, queue->stream, work, executor->slots.items,
                       share_slice_seconds(executor, queue), error));
    *ends = work->progress.done == work->repeats;
    return STATUS_OK;
}

// Once a step has begun to write its state, it finishes.
static bool is_writing_state(const struct work *work) {
    if (work->kind != WORK_RUN || (work->progress.launch == 0 && work->progress.piece == 0))
        return false;
    const struct launch *last =
        &work->routine->compiled->plan.launches[work->progress.launch - !work->progress.piece];
    return last->kind == LAUNCH_FUSED && last->fused.guarded;
}

void issue_slice(struct executor *executor, struct queue *queue) {
    struct device *device = executor->device;
    struct work *work = queue_first(queue);
    struct error error;
    if (executor->lost)
        work_fail(work, &executor->lost->error);
    else if (work_is_dropped(executor, work) && !is_writing_state(work))
        work_fail(work,
                  work_is_late(executor, work)
                      ? &(struct error){STATUS_DEADLINE_EXCEEDED, "the work did not finish by its deadline"}
                      : &(struct error){STATUS_CANCELLED, "the work was cancelled"});
    else if (!work->begun && !admission_begin(executor, queue, work))
        return;
    if (executor->claimant == queue)
        executor->claimant = NULL;

    queue->stream = stream_for(executor, queue);
    bool ends = true;
    status result = STATUS_OK;
    if (!work->failure && work->kind == WORK_RUN)
        result = issue_run(executor, queue, work, &ends, &error);
    else if (!work->failure && work->kind == WORK_ZERO)
        result = issue_zero(device, queue->stream, work, &error);
    else if (!work->failure && work->kind != WORK_BARRIER)
        result = issue_transfer(device, queue->stream, work, &ends, &error);
    if (result != STATUS_OK)
        work_fail(work, &error);
    if (result == STATUS_DEVICE_LOST ||
        (!executor->lost && device->backend->mark(device->handle, queue->stream, &error) != STATUS_OK)) {
        blame_work(work);
        executor_lose(executor, &error);
    }
    if (work->failure)
        work_spread_poison(work);

    struct stream *stream = &executor->streams[queue->stream];
    ends |= work->failure != NULL;
    stream->tickets[(stream->first + stream->count++) % BACKEND_MARKS_MAX] = (struct ticket){work, ends};
    executor->in_flight++;
    queue->slices++;
    if (ends)
        list_remove(&work->link);
}
