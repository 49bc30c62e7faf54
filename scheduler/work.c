// Makes, submits and frees work and queues.
#include "scheduler/work.h"

#include "scheduler/device.h"

#include <string.h>

struct queue *queue_new(struct device *device, struct account *account) {
    struct queue *queue = NEW(struct queue);
    if (!queue)
        return NULL;
    *queue = (struct queue){1, device, account_keep(account)};
    list_init(&queue->waiting);
    list_init(&queue->member);
    return queue;
}

void queue_close(struct queue *queue) {
    if (!queue)
        return;
    queue->closed = true;
    executor_wake(&queue->device->executor);
    queue_release(queue);
}

void queue_release(struct queue *queue) {
    if (!queue || !reference_drop(&queue->references))
        return;
    failure_release(queue->failure);
    account_release(queue->account);
    memory_free(queue);
}

// A transfer's bytes follow the operands.
static struct work *work_new(enum work_kind kind, int inputs, int outputs, int64_t size, int64_t request) {
    size_t head = sizeof(struct work) + sizeof(struct operand) * (size_t)(inputs + outputs);
    struct work *work = memory_allocate(head + (size_t)size);
    if (!work)
        return NULL;
    memset(work, 0, head);
    work->kind = kind;
    work->request = request;
    work->repeats = 1;
    work->bytes = (char *)work + head;
    work->size = size;
    work->input_count = inputs;
    work->output_count = outputs;
    return work;
}

struct work *work_run(struct routine *routine, int64_t request) {
    const struct lowered *lowered = &routine->lowered;
    int64_t size = lowered->checks.count ? sizeof(struct error_record) : 0;
    struct work *work = work_new(WORK_RUN, lowered->input_count, lowered->output_count, size, request);
    if (!work)
        return NULL;
    work->routine = routine_keep(routine);
    work->record = size ? memset(work->bytes, 0, (size_t)size) : NULL;
    return work;
}

void work_bind(struct work *work, int operand, struct tensor *tensor, int64_t offset) {
    work->operands[operand] = (struct operand){tensor_keep(tensor), offset};
}

struct work *work_barrier(int64_t request) {
    return work_new(WORK_BARRIER, 0, 0, 0, request);
}

struct work *work_upload(struct tensor *tensor, int64_t offset, const void *bytes, int64_t size,
                         int64_t request) {
    struct work *work = work_new(WORK_UPLOAD, 0, 1, size, request);
    if (!work)
        return NULL;
    work_bind(work, 0, tensor, offset);
    if (bytes)
        memcpy(work->bytes, bytes, (size_t)size);
    else
        memset(work->bytes, 0, (size_t)size);
    return work;
}

struct work *work_amend(struct tensor *tensor, int64_t offset, const void *bytes, int64_t size,
                        int64_t request) {
    struct work *work = work_upload(tensor, offset, bytes, size, request);
    if (work) {
        work->input_count = 1;
        work->output_count = 0;
    }
    return work;
}

struct work *work_download(struct tensor *tensor, int64_t offset, int64_t size, int64_t request) {
    struct work *work = work_new(WORK_DOWNLOAD, 1, 0, size, request);
    if (work)
        work_bind(work, 0, tensor, offset);
    return work;
}

status work_copy(struct tensor *from, int64_t offset, struct tensor *to, int64_t request, struct work **work,
                 struct error *error) {
    struct graph graph;
    struct routine *routine;
    graph_init(&graph);
    struct value *value =
        graph_input(&graph, &(struct type){to->type.dtype, SHAPE(shape_elements(&to->type.shape))}, false);
    status result = graph_status(&graph, error);
    if (result == STATUS_OK)
        result = routine_once(to->device, &graph, (struct values){1, &value}, &routine, error);
    graph_free(&graph);
    TRY(result);

    *work = work_run(routine, request);
    routine_release(routine);
    if (!*work)
        return FAIL_MEMORY(error);
    work_bind(*work, 0, from, offset);
    work_bind(*work, 1, to, 0);
    return STATUS_OK;
}

// The fixed part stands for the tensors and handles around a work, and bounds how many can be queued.
static int64_t cost_of(const struct work *work) {
    int64_t cost = 8 * (int64_t)KIB + work->size +
                   (int64_t)sizeof(struct operand) * (work->input_count + work->output_count);
    return work->separable ? cost + (int64_t)sizeof(int64_t) * work->routine->lowered.words.count : cost;
}

void work_submit(struct queue *queue, struct work *work) {
    work->cost = cost_of(work);
    queue->backlog += work->cost;
    reference_take(&queue->references);
    work->queue = queue;
    work->sequence = ++queue->submitted;
    queue->device->outstanding++;
    executor_submit(&queue->device->executor, work);
}

void work_submit_after(struct queue *queue, struct work *work, struct fence *fence) {
    work->after = *fence;
    reference_take(&queue->references);
    *fence = (struct fence){queue, queue->submitted + 1};
    work_submit(queue, work);
}

void work_let_go(struct work *work) {
    for (int i = 0; i < work->input_count + work->output_count; i++) {
        tensor_release(work->operands[i].tensor);
        work->operands[i].tensor = NULL;
    }
    tensor_release(work->scratch);
    tensor_release(work->stop);
    routine_release(work->routine);
    work->scratch = work->stop = NULL;
    work->routine = NULL;
}

void work_free(struct work *work) {
    if (!work)
        return;
    work_let_go(work);
    failure_release(work->failure);
    failure_release(work->reported);
    account_release(work->account);
    queue_release(work->after.queue);
    queue_release(work->queue);
    memory_free(work);
}
