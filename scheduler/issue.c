// Issues the next slice of a queue's first work.
#include "scheduler/device.h"

#include <math.h>

enum {
    // On one stream. Two keep it busy, and are little for others to wait for. More are for short works of one
    // queue.
    LONG_SLICES_IN_FLIGHT = 2,
    SLICES_IN_FLIGHT = 8,
    REPEATS_PER_SLICE = 32,
    RECORD_BYTES = 5 * BUFFER_ALIGNMENT, // A queue's error record lies in front of its scratch.
};

_Static_assert(sizeof(struct error_record) <= RECORD_BYTES, "the record fits");
_Static_assert((int)SLICES_IN_FLIGHT <= (int)BACKEND_MARKS_MAX, "each slice has a mark");

static struct work *first_work(const struct queue *queue) {
    return CONTAINER_OF(queue->waiting.next, struct work, link);
}

// A queue stays on its stream while it has slices there, which keeps them in order.
static int stream_for(const struct executor *executor, const struct queue *queue) {
    int best = queue->stream;
    for (int s = 0;
         s < executor->device->description.streams && !queue->slices && executor->streams[best].count; s++)
        if (executor->streams[s].count < executor->streams[best].count)
            best = s;
    return best;
}

// State is written only once it is known that nothing it was computed from is poisoned. Work with the
// same `stop` needs no waiting: the device itself holds it back.
static bool must_await_checks(const struct queue *queue, const struct work *work) {
    return work->routine->lowered.assigned.count && queue->doubtful &&
           (!work->stop || queue->doubt != work->stop);
}

bool issue_is_ready(const struct executor *executor, const struct queue *queue) {
    if (list_is_empty(&queue->waiting))
        return false;
    const struct work *work = first_work(queue);
    const struct stream *stream = &executor->streams[stream_for(executor, queue)];
    bool has_stream_to_itself = stream->count == queue->slices;
    if (stream->count >= (work->begun || !has_stream_to_itself ? LONG_SLICES_IN_FLIGHT : SLICES_IN_FLIGHT))
        return false;
    if (work->begun)
        return true;
    if (work->after.queue && work->after.queue != queue && work->after.queue->retired < work->after.sequence)
        return false;
    if (work->short_of_memory && queue->slices)
        return false;
    return work->kind != WORK_RUN || queue->closed ||
           (work->routine->compiled->state != COMPILATION_PENDING && !must_await_checks(queue, work));
}

static void fail(struct work *work, const struct error *error) {
    if (!work->failure)
        work->failure = failure_new(error, work->request);
}

static status reserve_scratch(struct queue *queue, struct work *work, struct error *error) {
    const struct plan *plan = &work->routine->compiled->plan;
    int64_t size = RECORD_BYTES + plan->scratch_bytes;
    if (!plan->scratch_bytes && (!work->record || work->stop))
        return STATUS_OK;
    if (!queue->scratch || type_bytes(&queue->scratch->type) < size) {
        tensor_release(queue->scratch);
        queue->scratch = tensor_of_bytes(queue->device, size, queue->account);
        if (!queue->scratch)
            return FAIL_MEMORY(error);
    }
    status result = tensor_allocate(queue->scratch, error);
    if (result != STATUS_OK) {
        tensor_release(queue->scratch);
        queue->scratch = NULL;
        return result;
    }
    work->scratch = tensor_keep(queue->scratch);
    queue->scratch_is_bound |= work->routine->moving != NULL;
    return STATUS_OK;
}

// All of a work's memory is reserved before any of it runs.
static status reserve(struct queue *queue, struct work *work, struct error *error) {
    for (int i = 0; i < work->output_count; i++)
        TRY(tensor_allocate(work->operands[work->input_count + i].tensor, error));
    if (work->kind != WORK_RUN)
        return STATUS_OK;
    struct routine *routine = work->routine;
    if (!ARRAY_RESERVE(&queue->device->executor.slots, plan_slot_count(&routine->compiled->plan)))
        return FAIL_MEMORY(error);
    if (routine->moving && !routine->instance)
        TRY(queue->device->backend->instantiate(queue->device->handle, routine->compiled->executable,
                                                routine->moving, &routine->instance, error));
    return reserve_scratch(queue, work, error);
}

static status add_part(struct queue *queue, struct work *whole, int output, int32_t *inputs,
                       struct error *error) {
    struct lowered lowered;
    struct routine *routine;
    TRY(lowered_part(&whole->routine->lowered, output, &lowered, inputs, error));
    TRY(routine_from_lowered(queue->device, &lowered, false, &routine, error));
    struct work *part = work_run(routine, whole->request);
    routine_release(routine);
    if (!part)
        return FAIL_MEMORY(error);
    for (int i = 0; i <= part->input_count; i++) {
        struct operand operand =
            whole->operands[i < part->input_count ? inputs[i] : whole->input_count + output];
        work_bind(part, i, operand.tensor, operand.offset);
    }
    reference_take(&queue->references);
    part->queue = queue;
    part->sequence = whole->sequence - 1;
    part->separable = part->is_part = true;
    list_append(&whole->link, &part->link);
    return STATUS_OK;
}

// A batch of ops that cannot run as a whole runs output by output, so that only those at fault are poisoned.
// The whole stays behind its parts, with nothing left to do.
static bool separate(struct queue *queue, struct work *work) {
    if (!work->separable || work->is_part || !work->output_count)
        return false;
    int32_t *inputs = NEW_ARRAY(int32_t, work->input_count);
    struct error error;
    status result = inputs ? STATUS_OK : FAIL_MEMORY(&error);
    for (int i = 0; i < work->output_count; i++) {
        struct operand *output = &work->operands[work->input_count + i];
        if (result == STATUS_OK)
            result = add_part(queue, work, i, inputs, &error);
        if (result != STATUS_OK) {
            fail(work, &error);
            output->tensor->poison = failure_keep(work->failure);
        }
    }
    memory_free(inputs);
    work_let_go(work);
    work->kind = WORK_BARRIER;
    work->record = NULL;
    work->input_count = work->output_count = 0;
    return true;
}

// False if the work is to be tried again later.
static bool begin(struct executor *executor, struct queue *queue, struct work *work) {
    struct failure *poison = work_poison(work);
    if (poison && separate(queue, work))
        return false;
    struct error error;
    if (poison) {
        work->failure = failure_keep(poison);
    } else if (work->kind == WORK_RUN && work->routine->compiled->state == COMPILATION_FAILED) {
        if (separate(queue, work))
            return false;
        fail(work, &work->routine->compiled->error);
    } else if (reserve(queue, work, &error) != STATUS_OK) {
        // Memory comes back when earlier work retires, and from idle queues.
        if (error.code == STATUS_OUT_OF_MEMORY && !work->short_of_memory) {
            work->short_of_memory = true;
            executor_dismiss(executor, true);
            return false;
        }
        if (separate(queue, work))
            return false;
        fail(work, &error);
    }

    if (work->record)
        queue->doubt = !queue->doubtful || queue->doubt == work->stop ? work->stop : NULL;
    work->doubtful = work->record || queue->doubtful;
    queue->doubtful += work->doubtful;
    work->begun = true;
    return true;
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
    slots[SLOT_SCRATCH] = address_of((struct operand){work->scratch, RECORD_BYTES});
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
    struct work *work = first_work(queue);
    struct error error;
    if (executor->lost || (queue->closed && !is_writing_state(work)))
        fail(work, executor->lost ? &executor->lost->error
                                  : &(struct error){STATUS_CANCELLED, "the work was cancelled"});
    else if (!work->begun && !begin(executor, queue, work))
        return;

    queue->stream = stream_for(executor, queue);
    bool ends = true;
    status result = STATUS_OK;
    if (!work->failure && work->kind == WORK_RUN)
        result = issue_run(executor, queue, work, &ends, &error);
    else if (!work->failure && work->kind != WORK_BARRIER)
        result = issue_transfer(device, queue->stream, work, &ends, &error);
    if (result != STATUS_OK)
        fail(work, &error);
    if (result == STATUS_DEVICE_LOST ||
        (!executor->lost && device->backend->mark(device->handle, queue->stream, &error) != STATUS_OK))
        executor_lose(executor, &error);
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
