// Compiles a plan for stacks, once for all who want it at a time.
#include "scheduler/stacked.h"

#include "base/log.h"
#include "scheduler/device.h"

static void compile(struct chore *chore) {
    struct stacked *stacked = CONTAINER_OF(chore, struct stacked, chore);
    struct device *device = stacked->compiled->device;
    struct executable *executable;
    struct error error;
    int width;
    status result = device->backend->compile_stacked(device->handle, &stacked->compiled->plan, &executable,
                                                     &width, &error);
    if (result == STATUS_OK) {
        stacked->executable = executable;
        stacked->width = width;
    } else if (result != STATUS_UNSUPPORTED) {
        log_warning("%s: a plan cannot be stacked: %s", device->name, error.message);
    }
    stacked_release(stacked);
}

// Its one user so far is the chore.
static struct stacked *start(struct compiled *compiled) {
    struct stacked *stacked = NEW(struct stacked);
    if (!stacked)
        return NULL;
    reference_take(&compiled->references);
    *stacked = (struct stacked){compiled, 1, .chore = {.run = compile}};
    workers_add(&compiled->device->workers, &stacked->chore, false);
    return stacked;
}

struct stacked *stacked_acquire(struct compiled *compiled) {
    pthread_mutex_t *lock = &compiled->device->plans.lock;
    pthread_mutex_lock(lock);
    struct stacked *stacked = compiled->stacked = compiled->stacked ? compiled->stacked : start(compiled);
    if (stacked)
        stacked->users++;
    pthread_mutex_unlock(lock);
    return stacked;
}

void stacked_release(struct stacked *stacked) {
    if (!stacked)
        return;
    struct device *device = stacked->compiled->device;
    pthread_mutex_lock(&device->plans.lock);
    bool is_last = --stacked->users == 0;
    if (is_last)
        stacked->compiled->stacked = NULL;
    pthread_mutex_unlock(&device->plans.lock);
    if (!is_last)
        return;
    if (stacked->executable)
        device->backend->discard_executable(device->handle, stacked->executable);
    compiled_release(stacked->compiled);
    memory_free(stacked);
}
