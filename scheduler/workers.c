// Threads that run chores, the urgent ones first.
#include "scheduler/workers.h"

#include <string.h>

static void *work(void *argument) {
    struct workers *workers = argument;
    pthread_mutex_lock(&workers->lock);
    for (;;) {
        struct link *next = list_pop(list_is_empty(&workers->urgent) ? &workers->spare : &workers->urgent);
        if (next) {
            struct chore *chore = CONTAINER_OF(next, struct chore, link);
            pthread_mutex_unlock(&workers->lock);
            chore->run(chore);
            pthread_mutex_lock(&workers->lock);
        } else if (workers->stopping) {
            break;
        } else {
            pthread_cond_wait(&workers->changed, &workers->lock);
        }
    }
    pthread_mutex_unlock(&workers->lock);
    return NULL;
}

status workers_start(struct workers *workers, int count, const char *name, struct error *error) {
    *workers = (struct workers){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
    list_init(&workers->urgent);
    list_init(&workers->spare);
    for (; workers->count < count; workers->count++) {
        int failure = pthread_create(&workers->threads[workers->count], NULL, work, workers);
        if (failure)
            return FAIL(error, OUT_OF_MEMORY, "cannot start a thread: %s", strerror(failure));
        pthread_setname_np(workers->threads[workers->count], name);
    }
    return STATUS_OK;
}

void workers_add(struct workers *workers, struct chore *chore, bool urgent) {
    pthread_mutex_lock(&workers->lock);
    list_append(urgent ? &workers->urgent : &workers->spare, &chore->link);
    pthread_cond_signal(&workers->changed);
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
