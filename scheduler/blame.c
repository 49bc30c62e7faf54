// Who was in flight when a device failed, and keeping a suspect's slices apart so that the next failure tells
// whether it is the cause.
#include "scheduler/device.h"

static struct account *payer(const struct work *work) {
    return work->account ? work->account : work->queue->account;
}

bool blame_admits(struct executor *executor, const struct queue *queue) {
    const struct account *account = payer(queue_first(queue));
    const struct account *suspect = account->suspect ? account : NULL;
    if (executor->in_flight && suspect != executor->suspect)
        return false;
    executor->suspect = suspect;
    return true;
}

bool blame_isolates(const struct work *work) {
    return work_payer(work)->suspect;
}

void blame_work(const struct work *work) {
    if (work->kind == WORK_BARRIER)
        return;
    for (struct account *account = payer(work); account; account = account->parent)
        account->implicated = true;
}

void blame_in_flight(const struct executor *executor) {
    for (int s = 0; s < executor->device->description.streams; s++) {
        const struct stream *stream = &executor->streams[s];
        for (int i = 0; i < stream->count; i++)
            blame_work(stream->tickets[(stream->first + i) % BACKEND_MARKS_MAX].work);
    }
}
