// Whose turn it is. Users get equal device time, however many queues each has, and a user's time is divided
// equally among their queues: the least served goes next.
#include "scheduler/device.h"

// A slice is short enough to cancel, and shorter still while anyone else has been using the device.
static const double ALONE_SLICE_SECONDS = 50e-3, SHARED_SLICE_SECONDS = 5e-3, SHARED_MEMORY_SECONDS = 1;

// Time spent idle earns only this much credit: enough for a short request to go first.
static const double CREDIT_SECONDS = 5e-3;

#define SHARE_OF(executor, queue) (&account_user((queue)->account)->shares[(executor)->device->number])

void share_join(struct executor *executor, struct queue *queue) {
    SHARE_OF(executor, queue)->served =
        MAX(SHARE_OF(executor, queue)->served, executor->user_floor - CREDIT_SECONDS);
    queue->served = MAX(queue->served, SHARE_OF(executor, queue)->queue_floor - CREDIT_SECONDS);
}

void share_charge(struct executor *executor, const struct work *work, double seconds) {
    account_charge_seconds(work->account ? work->account : work->queue->account, seconds);
    SHARE_OF(executor, work->queue)->served += seconds;
    work->queue->served += seconds;
}

struct queue *share_pick(struct executor *executor,
                         bool (*ready)(const struct executor *, const struct queue *)) {
    struct queue *best = NULL;
    double best_served = 0;
    LIST_EACH (at, &executor->active) {
        struct queue *queue = CONTAINER_OF(at, struct queue, member);
        double served = SHARE_OF(executor, queue)->served;
        bool owed_more =
            !best || served < best_served || (served == best_served && queue->served < best->served);
        if (owed_more && ready(executor, queue)) {
            best = queue;
            best_served = served;
        }
    }
    if (best) {
        executor->user_floor = MAX(executor->user_floor, best_served);
        SHARE_OF(executor, best)->queue_floor = MAX(SHARE_OF(executor, best)->queue_floor, best->served);
    }
    return best;
}

double share_slice_seconds(struct executor *executor, const struct queue *queue) {
    bool others_wait = executor->active.next != executor->active.previous;
    if (others_wait || (executor->last_issuer && executor->last_issuer != queue))
        executor->shared_until = executor->now + SHARED_MEMORY_SECONDS;
    executor->last_issuer = queue;
    return executor->now < executor->shared_until ? SHARED_SLICE_SECONDS : ALONE_SLICE_SECONDS;
}
