// Threads that run chores: the urgent ones first, and those in turns among the users.
#include "scheduler/workers.h"

#include "base/heap.h"

#include <string.h>

static int threads_of(const struct workers *workers, const struct account *user) {
    int threads = 0;
    for (int i = 0; i < workers->busy; i++)
        threads += workers->serving[i] == user;
    return threads;
}

// That of the next user among those with the fewest threads, who then goes to the back.
static struct chore *take_urgent(struct workers *workers) {
    struct chore *best = NULL;
    int fewest = workers->count > 1 ? workers->count - 1 : 1;
    LIST_EACH (at, &workers->urgent) {
        struct chore *first = CONTAINER_OF(at, struct chore, link);
        int threads = threads_of(workers, first->user);
        if (threads < fewest) {
            best = first;
            fewest = threads;
        }
    }
    if (!best)
        return NULL;
    list_remove(&best->link);
    struct link *next = list_pop(&best->behind);
    if (next) {
        struct chore *second = CONTAINER_OF(next, struct chore, link);
        list_append_all(&second->behind, &best->behind);
        list_append(&workers->urgent, next);
    }
    return best;
}

static struct chore *take(struct workers *workers) {
    struct chore *chore = take_urgent(workers);
    struct link *spare = chore ? NULL : list_pop(&workers->spare);
    return spare ? CONTAINER_OF(spare, struct chore, link) : chore;
}

// The chore may free itself.
static void run_unlocked(struct workers *workers, struct chore *chore) {
    const struct account *user = workers->serving[workers->busy++] = chore->user;
    pthread_mutex_unlock(&workers->lock);
    chore->run(chore);
    pthread_mutex_lock(&workers->lock);
    int place = 0;
    while (workers->serving[place] != user)
        place++;
    workers->serving[place] = workers->serving[--workers->busy];
}

static int64_t trim_unlocked(struct workers *workers) {
    int64_t trims = workers->trims;
    pthread_mutex_unlock(&workers->lock);
    heap_trim_own();
    pthread_mutex_lock(&workers->lock);
    return trims;
}

static void *work(void *argument) {
    struct workers *workers = argument;
    pthread_mutex_lock(&workers->lock);
    for (int64_t trims = 0;;) {
        struct chore *chore = take(workers);
        if (chore)
            run_unlocked(workers, chore);
        else if (workers->stopping)
            break;
        else if (trims != workers->trims)
            trims = trim_unlocked(workers);
        else
            pthread_cond_wait(&workers->changed, &workers->lock);
    }
    pthread_mutex_unlock(&workers->lock);
    return NULL;
}

status workers_start(struct workers *workers, int count, const char *name, struct error *error) {
    *workers = (struct workers){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
    list_init(&workers->urgent);
    list_init(&workers->spare);
    int failure = 0;
    pthread_mutex_lock(&workers->lock);
    while (workers->count < count &&
           !(failure = pthread_create(&workers->threads[workers->count], NULL, work, workers)))
        pthread_setname_np(workers->threads[workers->count++], name);
    pthread_mutex_unlock(&workers->lock);
    return failure ? FAIL(error, OUT_OF_MEMORY, "cannot start a thread: %s", strerror(failure)) : STATUS_OK;
}

static struct link *line_of(struct workers *workers, const struct account *user) {
    LIST_EACH (at, &workers->urgent)
        if (CONTAINER_OF(at, struct chore, link)->user == user)
            return &CONTAINER_OF(at, struct chore, link)->behind;
    return &workers->urgent;
}

void workers_add(struct workers *workers, struct chore *chore, bool urgent) {
    pthread_mutex_lock(&workers->lock);
    list_init(&chore->behind);
    list_append(urgent ? line_of(workers, chore->user) : &workers->spare, &chore->link);
    pthread_cond_signal(&workers->changed);
    pthread_mutex_unlock(&workers->lock);
}

void workers_trim_heaps(struct workers *workers) {
    pthread_mutex_lock(&workers->lock);
    workers->trims++;
    pthread_cond_broadcast(&workers->changed);
    pthread_mutex_unlock(&workers->lock);
}

void workers_stop(struct workers *workers) {
    pthread_mutex_lock(&workers->lock);
    workers->stopping = true;
    pthread_cond_broadcast(&workers->changed);
    pthread_mutex_unlock(&workers->lock);
    for (int i = 0; i < workers->count; i++)
        pthread_join(workers->threads[i], NULL);
}
