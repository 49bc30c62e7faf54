// Runs errands on workers, and hands them back to the loop.
#include "training/store/errands.h"

#include "base/freeing.h"
#include "base/memory.h"

static void free_block(struct chore *chore) {
    memory_free(chore);
}

// The block is its own chore.
static void take_block(void *block, void *workers) {
    *(struct chore *)block = (struct chore){.run = free_block};
    workers_add(workers, block, true);
}

status errands_start(struct errands *errands, void (*notify)(void *), void *context, struct error *error) {
    *errands = (struct errands){.notify = notify, .context = context, .lock = PTHREAD_MUTEX_INITIALIZER};
    list_init(&errands->ended);
    status catalog = workers_start(&errands->lanes[ERRANDS_CATALOG], 1, "catalog", error);
    status files = workers_start(&errands->lanes[ERRANDS_FILES], WORKERS_MAX, "files", error);
    status graphs = workers_start(&errands->lanes[ERRANDS_GRAPHS], WORKERS_MAX, "graphs", error);
    if (graphs == STATUS_OK)
        memory_pass_on_large_blocks(take_block, &errands->lanes[ERRANDS_GRAPHS]);
    status names = workers_start(&errands->lanes[ERRANDS_NAMES], 1, "names", error);
    return catalog != STATUS_OK ? catalog : files != STATUS_OK ? files : graphs != STATUS_OK ? graphs : names;
}

void errands_stop(struct errands *errands) {
    memory_pass_on_large_blocks(NULL, NULL);
    for (int lane = 0; lane < ERRAND_LANES; lane++)
        workers_stop(&errands->lanes[lane]);
}

static void run(struct chore *chore) {
    struct errand *errand = CONTAINER_OF(chore, struct errand, chore);
    struct errands *errands = errand->errands;
    errand->error.code = errand->run(errand, &errand->error);
    pthread_mutex_lock(&errands->lock);
    list_append(&errands->ended, &chore->link);
    pthread_mutex_unlock(&errands->lock);
    errands->notify(errands->context);
}

void errands_add(struct errands *errands, enum errand_lane lane, struct errand *errand) {
    errand->errands = errands;
    errand->chore.run = run;
    errand->chore.user = errand->account ? account_user(errand->account) : NULL;
    errands->outstanding++;
    workers_add(&errands->lanes[lane], &errand->chore, true);
}

void errands_collect(struct errands *errands) {
    struct link ended;
    list_init(&ended);
    pthread_mutex_lock(&errands->lock);
    list_append_all(&ended, &errands->ended);
    pthread_mutex_unlock(&errands->lock);
    LIST_EACH (at, &ended) {
        struct errand *errand = CONTAINER_OF(at, struct errand, chore.link);
        errands->outstanding--;
        errand->done(errand);
    }
}
