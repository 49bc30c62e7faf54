// The threads of a CPU device.
//
// A thread claims a task by taking a ticket, and only then reads what the tasks are. So the caller
// waits for tasks and never for threads: one that is asleep or preempted holds nothing up.
//
// Each thread has the tickets for its own range of the tasks, and takes others' when those run out. So a
// launch that is repeated, as in the steps of a recurrent layer, finds its operands in the same caches.
#include "kernels/cpu/pool.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/sizes.h"

#include <immintrin.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

enum {
    CACHE_LINE = 64,
    SPINS = 512, // Between offers of the core to other threads.
};

// Long enough for another thread's last task or a launch that is not shared. Waking a thread takes longer
// than a small launch does, most of all in a virtual machine.
static const double AWAKE_SECONDS = 1e-3;

struct worker {
    struct pool *pool;
    pthread_t thread;
    char *memory, *scratch;
    uint64_t served; // The latest hand-out that it has looked at.
    int64_t end;     // Of its range of tasks.
    _Atomic int64_t tickets;
    char apart[CACHE_LINE];
};

// Where threads sleep until a condition on the pool's counters holds.
struct gate {
    pthread_cond_t opened;
    _Atomic int sleepers;
};

struct pool {
    pool_task *run;
    const void *context;
    _Atomic uint64_t handouts;
    _Atomic int ranges;
    _Atomic bool stopping;
    char apart[CACHE_LINE]; // Idle threads watch what is above, and busy ones write what is below.
    _Atomic int64_t unfinished;

    pthread_mutex_t lock;
    struct gate work, done;
    int threads, started;
    struct worker workers[]; // The first is the caller.
};

typedef bool condition(const struct worker *worker);

static bool has_work(const struct worker *worker) {
    return worker->pool->handouts != worker->served || worker->pool->stopping;
}

static bool is_done(const struct worker *worker) {
    return worker->pool->unfinished == 0;
}

static bool spin_until(const struct worker *worker, condition *holds) {
    for (int spin = 0; spin < SPINS; spin++) {
        if (holds(worker))
            return true;
        _mm_pause();
    }
    return false;
}

static void wait_until(const struct worker *worker, struct gate *gate, condition *holds) {
    for (double deadline = clock_seconds() + AWAKE_SECONDS; clock_seconds() < deadline; sched_yield())
        if (spin_until(worker, holds))
            return;
    pthread_mutex_lock(&worker->pool->lock);
    gate->sleepers++;
    while (!holds(worker))
        pthread_cond_wait(&gate->opened, &worker->pool->lock);
    gate->sleepers--;
    pthread_mutex_unlock(&worker->pool->lock);
}

// The counters are sequentially consistent, so either this sees a sleeper or the sleeper sees the change.
static void wake(struct pool *pool, struct gate *gate, int64_t wanted) {
    if (gate->sleepers == 0)
        return;
    pthread_mutex_lock(&pool->lock);
    int sleepers = gate->sleepers;
    pthread_mutex_unlock(&pool->lock);
    if (wanted >= sleepers)
        pthread_cond_broadcast(&gate->opened);
    else
        for (int i = 0; i < wanted; i++)
            pthread_cond_signal(&gate->opened);
}

static void take_tasks(struct worker *worker) {
    struct pool *pool = worker->pool;
    int64_t finished = 0;
    for (int ranges = pool->ranges, i = 0; i < ranges; i++) {
        struct worker *owner = &pool->workers[(worker - pool->workers + i) % ranges];
        for (int64_t ticket; owner->tickets > 0 && (ticket = atomic_fetch_sub(&owner->tickets, 1)) > 0;
             finished++)
            pool->run(pool->context, owner->end - ticket, worker->scratch);
    }
    if (finished > 0 && atomic_fetch_sub(&pool->unfinished, finished) == finished)
        wake(pool, &pool->done, 1);
}

static void *serve(void *argument) {
    struct worker *worker = argument;
    struct pool *pool = worker->pool;
    pthread_setname_np(pthread_self(), "tensord-cpu");
    while (!pool->stopping) {
        worker->served = pool->handouts;
        take_tasks(worker);
        wait_until(worker, &pool->work, has_work);
    }
    return NULL;
}

static void hand_out(struct pool *pool, int64_t first, int64_t count) {
    int ranges = (int)MIN(count, pool->threads);
    pool->ranges = ranges;
    pool->unfinished = count;
    for (int i = 0; i < ranges; i++) {
        int64_t tickets = count / ranges + (i < count % ranges);
        pool->workers[i].end = first += tickets;
        atomic_store_explicit(&pool->workers[i].tickets, tickets, memory_order_release);
    }
    pool->handouts++;
    wake(pool, &pool->work, count - 1);
}

void pool_run(struct pool *pool, pool_task *run, const void *context, int64_t first, int64_t end,
              bool shared) {
    struct worker *caller = &pool->workers[0];
    if (!shared || end - first < 2 || pool->threads == 1) {
        for (int64_t task = first; task < end; task++)
            run(context, task, caller->scratch);
        return;
    }
    pool->run = run;
    pool->context = context;
    hand_out(pool, first, end - first);
    take_tasks(caller);
    wait_until(caller, &pool->done, is_done);
}

static status start_workers(struct pool *pool, size_t scratch_bytes, struct error *error) {
    for (int i = 0; i < pool->threads; i++) {
        struct worker *worker = &pool->workers[i];
        worker->pool = pool;
        worker->memory = memory_allocate(scratch_bytes + CACHE_LINE);
        if (!worker->memory)
            return FAIL_MEMORY(error);
        worker->scratch = worker->memory + -(uintptr_t)worker->memory % CACHE_LINE;
        int failure = i == 0 ? 0 : pthread_create(&worker->thread, NULL, serve, worker);
        if (failure)
            return FAIL(error, UNAVAILABLE, "cannot start a CPU thread: %s", strerror(failure));
        pool->started++;
    }
    return STATUS_OK;
}

status pool_create(int threads, size_t scratch_bytes, struct pool **created, struct error *error) {
    struct pool *pool = memory_zeroed(1, sizeof *pool + (size_t)threads * sizeof(struct worker));
    if (!pool)
        return FAIL_MEMORY(error);
    pool->threads = threads;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->work.opened, NULL);
    pthread_cond_init(&pool->done.opened, NULL);

    status result = start_workers(pool, scratch_bytes, error);
    if (result == STATUS_OK)
        *created = pool;
    else
        pool_destroy(pool);
    return result;
}

void pool_destroy(struct pool *pool) {
    pool->stopping = true;
    wake(pool, &pool->work, pool->threads);
    for (int i = 1; i < pool->started; i++)
        pthread_join(pool->workers[i].thread, NULL);
    for (int i = 0; i < pool->threads; i++)
        memory_free(pool->workers[i].memory);
    pthread_cond_destroy(&pool->work.opened);
    pthread_cond_destroy(&pool->done.opened);
    pthread_mutex_destroy(&pool->lock);
    memory_free(pool);
}
