// The threads of a CPU device.
//
// A thread claims a task by taking a ticket, and only then reads what the tasks are. So the caller
// waits for tasks and never for threads: one that is asleep or preempted holds nothing up.
#include "kernels/cpu/pool.h"

#include "base/memory.h"
#include "base/sizes.h"

#include <immintrin.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

enum {
    CACHE_LINE = 64,
    SPINS = 2000, // Some tens of microseconds: the gap between two launches, not that between requests.
};

struct worker {
    struct pool *pool;
    pthread_t thread;
    char *memory, *scratch;
};

// Where threads sleep until a condition on the pool's counters holds.
struct gate {
    pthread_cond_t opened;
    _Atomic int sleepers;
};

struct pool {
    pool_task *run;
    const void *context;
    int64_t end;
    _Atomic int64_t tickets, unfinished;
    _Atomic bool stopping;

    pthread_mutex_t lock;
    struct gate work, done;
    int threads, started;
    struct worker workers[]; // The first is the caller.
};

static bool has_work(struct pool *pool) {
    return pool->tickets > 0 || pool->stopping;
}

static bool is_done(struct pool *pool) {
    return pool->unfinished == 0;
}

static void wait_until(struct pool *pool, struct gate *gate, bool (*holds)(struct pool *)) {
    for (int spin = 0; spin < SPINS; spin++) {
        if (holds(pool))
            return;
        _mm_pause();
    }
    pthread_mutex_lock(&pool->lock);
    gate->sleepers++;
    while (!holds(pool))
        pthread_cond_wait(&gate->opened, &pool->lock);
    gate->sleepers--;
    pthread_mutex_unlock(&pool->lock);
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

static void take_tasks(struct pool *pool, void *scratch) {
    int64_t finished = 0;
    for (int64_t ticket; (ticket = atomic_fetch_sub(&pool->tickets, 1)) > 0; finished++)
        pool->run(pool->context, pool->end - ticket, scratch);
    if (finished > 0 && atomic_fetch_sub(&pool->unfinished, finished) == finished)
        wake(pool, &pool->done, 1);
}

static void *serve(void *argument) {
    struct worker *worker = argument;
    struct pool *pool = worker->pool;
    pthread_setname_np(pthread_self(), "tensord-cpu");
    while (!pool->stopping) {
        take_tasks(pool, worker->scratch);
        wait_until(pool, &pool->work, has_work);
    }
    return NULL;
}

void pool_run(struct pool *pool, pool_task *run, const void *context, int64_t first, int64_t end,
              bool shared) {
    void *scratch = pool->workers[0].scratch;
    if (!shared || end - first < 2 || pool->threads == 1) {
        for (int64_t task = first; task < end; task++)
            run(context, task, scratch);
        return;
    }
    pool->run = run;
    pool->context = context;
    pool->end = end;
    pool->unfinished = end - first;
    pool->tickets = end - first;
    wake(pool, &pool->work, end - first - 1);
    take_tasks(pool, scratch);
    wait_until(pool, &pool->done, is_done);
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
