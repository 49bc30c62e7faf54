// The executor's turn, and the thread that repeats it.
#include "scheduler/executor.h"

#include "base/clock.h"
#include "base/heap.h"
#include "base/log.h"
#include "scheduler/device.h"

#include <math.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

// Waking a thread takes longer than a small request does, so the executor spins for a moment first.
static const double SPIN_SECONDS = 100e-6, SPIN_IN_FLIGHT_SECONDS = 1e-3, POLL_SECONDS = 50e-6;

// After this long an idle queue gives up its scratch, and an idle device its cached memory.
static const double IDLE_SECONDS = 2;

void executor_init(struct executor *executor, struct device *device, void (*notify)(void *), void *context) {
    *executor =
        (struct executor){device, notify, context, NULL, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
    executor->last_interactive = -INFINITY;
    pthread_mutex_init(&executor->audience.lock, NULL);
    list_init(&executor->arrived);
    list_init(&executor->ended);
    list_init(&executor->active);
    list_init(&executor->resting);
    list_init(&executor->retired);
    shares_init(&executor->shares);
}

static void signal_locked(struct executor *executor) {
    executor->woken = true;
    pthread_mutex_unlock(&executor->lock);
    pthread_cond_signal(&executor->changed);
}

void executor_wake(struct executor *executor) {
    pthread_mutex_lock(&executor->lock);
    signal_locked(executor);
}

void executor_submit(struct executor *executor, struct work *work) {
    pthread_mutex_lock(&executor->lock);
    list_append(&executor->arrived, &work->link);
    signal_locked(executor);
}

void executor_take_ended(struct executor *executor, struct link *ended) {
    list_init(ended);
    pthread_mutex_lock(&executor->lock);
    list_append_all(ended, &executor->ended);
    pthread_mutex_unlock(&executor->lock);
}

void executor_lose(struct executor *executor, const struct error *error) {
    if (executor->lost)
        return;
    struct error lost;
    error_set(&lost, STATUS_DEVICE_LOST, "%s has failed: %s", executor->device->name, error->message);
    log_error("%s", lost.message);
    blame_in_flight(executor);
    executor->lost = failure_new(&lost, 0);
    if (executor->on_loss)
        executor->on_loss(&lost);
    executor->notify(executor->context);
}

static bool take_arrivals(struct executor *executor) {
    if (!executor->woken)
        return false;
    struct link arrived;
    list_init(&arrived);
    pthread_mutex_lock(&executor->lock);
    executor->woken = false;
    list_append_all(&arrived, &executor->arrived);
    pthread_mutex_unlock(&executor->lock);

    LIST_EACH (at, &arrived) {
        struct work *work = CONTAINER_OF(at, struct work, link);
        struct queue *queue = work->queue;
        work->due_at = executor->now;
        list_append(&queue->waiting, at);
        if (queue->account->priority == PRIORITY_INTERACTIVE)
            executor->last_interactive = executor->now;
        if (list_is_empty(&queue->member))
            reference_take(&queue->references);
        else if (!queue->resting)
            continue;
        queue->resting = false;
        list_remove(&queue->member);
        list_append(&executor->active, &queue->member);
        share_join(executor, queue);
    }
    return true;
}

static void dismiss(struct queue *queue) {
    list_remove(&queue->member);
    queue_drop_scratch(queue);
    queue->resting = false;
    queue_release(queue);
}

void executor_dismiss(struct executor *executor, bool all) {
    LIST_EACH (at, &executor->resting) {
        struct queue *queue = CONTAINER_OF(at, struct queue, member);
        if (all || queue->closed || queue->done || executor->now - queue->idle_since >= IDLE_SECONDS)
            dismiss(queue);
    }
}

// Scratch that a CUDA graph has captured is kept for the next request; any other goes back at once.
static void rest_idle_queues(struct executor *executor) {
    LIST_EACH (at, &executor->active) {
        struct queue *queue = CONTAINER_OF(at, struct queue, member);
        if (queue->slices || !list_is_empty(&queue->waiting))
            continue;
        if (!queue->scratch_is_bound) {
            dismiss(queue);
            continue;
        }
        queue->resting = true;
        queue->idle_since = executor->now;
        list_remove(at);
        list_append(&executor->resting, at);
    }
}

// A stream's oldest slice has several tickets if it is a stack.
static int running_tickets(const struct stream *stream) {
    return stream->count ? 1 + stream->tickets[stream->first].companions : 0;
}

// The time since the last turn is divided among the slices that were running, so that the users' seconds
// add up to the device's. Streams take turns launch by launch, so each gets time in proportion to its grain.
static void charge_time(struct executor *executor, double seconds) {
    share_pass_time(executor, seconds);
    if (!executor->in_flight) {
        share_charge_awaited(executor, seconds);
        return;
    }
    struct stream *streams = executor->streams, *end = streams + executor->device->description.streams;
    double grains = 0;
    for (const struct stream *stream = streams; stream < end; stream++)
        grains += running_tickets(stream) * stream->tickets[stream->first].grain;
    for (struct stream *stream = streams; stream < end; stream++)
        for (int i = 0; i < running_tickets(stream); i++) {
            struct ticket *ticket = stream_ticket(stream, i);
            const struct work *work = ticket->work;
            double part = seconds * ticket->grain / grains;
            ticket->charged += part;
            share_charge(work->queue, work_payer(work), part);
        }
    executor->busy_nanoseconds += llround(seconds * 1e9);
}

static bool poll_stream(struct executor *executor, int number) {
    struct stream *stream = &executor->streams[number];
    struct error error;
    int finished = 0;
    if (!executor->lost &&
        executor->device->backend->poll(executor->device->handle, number, &finished, &error) != STATUS_OK)
        executor_lose(executor, &error);
    if (executor->lost)
        finished = stream->count;
    for (int i = 0; i < finished; i++) {
        struct ticket ticket = stream->tickets[stream->first];
        stream->first = (stream->first + 1) % BACKEND_MARKS_MAX;
        stream->count--;
        stream->moved_at = executor->now;
        stream->load -= !ticket.rides;
        executor->in_flight--;
        finished += executor->lost ? 0 : ticket.companions;

        struct queue *queue = ticket.work->queue;
        queue->slices--;
        queue->pending -= ticket.estimate;
        queue->runs -= ticket.count > 0;
        share_of(queue)->committed -= ticket.packed;
        if (ticket.timing)
            timing_deliver(&ticket, executor->now);
        else
            slice_learn(&ticket);
        tuner_note(executor, &ticket);
        if (ticket.work->member && !ticket.work->failure && !executor->lost &&
            ticket_ends_in_collective(&ticket))
            team_post(ticket.work, ticket.first + ticket.count - 1);
        if (ticket.ends_work)
            retire_work(executor, ticket.work);
    }
    return finished > 0;
}

static void hand_over_retired(struct executor *executor) {
    if (list_is_empty(&executor->retired))
        return;
    pthread_mutex_lock(&executor->lock);
    list_append_all(&executor->ended, &executor->retired);
    pthread_mutex_unlock(&executor->lock);
    executor->notify(executor->context);
}

bool executor_turn(struct executor *executor, double now) {
    int streams = executor->device->description.streams;
    charge_time(executor, now - executor->now);
    executor->now = now;

    bool progress = take_arrivals(executor);
    double moved_at = now;
    for (int s = 0; s < streams && executor->in_flight; s++)
        if (executor->streams[s].count) {
            progress |= poll_stream(executor, s);
            moved_at = MIN(moved_at, executor->streams[s].moved_at);
        }
    atomic_store_explicit(&executor->moved_at, moved_at, memory_order_relaxed);
    rest_idle_queues(executor);
    executor_dismiss(executor, false);
    hand_over_retired(executor);

    struct queue *queue;
    for (int i = 0; i < streams && (queue = share_pick(executor)); i++) {
        if (!blame_admits(executor, queue))
            break;
        issue_slice(executor, queue);
        progress = true;
    }

    if (progress || executor->in_flight) {
        executor->last_busy = now;
        executor->trimmed = false;
    } else if (!executor->trimmed && now - executor->last_busy >= IDLE_SECONDS) {
        memory_pool_trim(&executor->device->pool);
        executor->trimmed = true;
    } else if (executor->trimmed && atomic_exchange(&executor->wants_heap_trimmed, false)) {
        heap_trim_own();
    }
    return progress;
}

static void sleep_until(struct executor *executor, double moment) {
    struct timespec deadline = clock_deadline(moment);
    pthread_mutex_lock(&executor->lock);
    if (!executor->woken)
        pthread_cond_clockwait(&executor->changed, &executor->lock, CLOCK_MONOTONIC, &deadline);
    pthread_mutex_unlock(&executor->lock);
}

// Whether time alone may change something.
static bool must_poll(const struct executor *executor) {
    if (executor->in_flight || executor->shares.withheld)
        return true;
    LIST_EACH (at, &executor->active) {
        const struct queue *queue = CONTAINER_OF(at, struct queue, member);
        if (!list_is_empty(&queue->waiting) && queue_first(queue)->deadline)
            return true;
    }
    return false;
}

static bool stays_awake(const struct executor *executor, double last_progress) {
    if (!executor->device->is_host && executor->now < executor->last_interactive + INTERACTIVE_VIGIL_SECONDS)
        return true;
    return executor->now - last_progress < (must_poll(executor) ? SPIN_IN_FLIGHT_SECONDS : SPIN_SECONDS);
}

static void *run(void *argument) {
    struct executor *executor = argument;
    for (double last_progress = 0; !executor->stopping;) {
        double now = clock_seconds();
        if (executor_turn(executor, now))
            last_progress = now;
        else if (stays_awake(executor, last_progress))
            sched_yield();
        else
            sleep_until(executor, now + (must_poll(executor) ? POLL_SECONDS : IDLE_SECONDS / 2));
    }
    return NULL;
}

status executor_start(struct executor *executor, struct error *error) {
    int failure = pthread_create(&executor->thread, NULL, run, executor);
    if (failure)
        return FAIL(error, OUT_OF_MEMORY, "cannot start a thread: %s", strerror(failure));
    pthread_setname_np(executor->thread, executor->device->name);
    executor->started = true;
    return STATUS_OK;
}

void executor_stop(struct executor *executor) {
    executor->stopping = true;
    executor_wake(executor);
    if (executor->started)
        pthread_join(executor->thread, NULL);
    executor_dismiss(executor, true);
    shares_free(&executor->shares);
    failure_release(executor->lost);
    ARRAY_FREE(&executor->slots);
    ARRAY_FREE(&executor->audience.profiles);
}
