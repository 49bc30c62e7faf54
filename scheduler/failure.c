// An error that outlives its request.
#include "scheduler/failure.h"

#include "base/memory.h"

// Its own reference is never dropped.
static struct failure out_of_memory = {1, 0, {STATUS_OUT_OF_MEMORY, "out of host memory"}};

struct failure *failure_of_memory(void) {
    return &out_of_memory;
}

struct failure *failure_new(const struct error *error, int64_t request) {
    struct failure *failure = memory_allocate(sizeof *failure);
    if (!failure)
        return failure_keep(&out_of_memory);
    *failure = (struct failure){1, request, *error};
    return failure;
}

struct failure *failure_keep(struct failure *failure) {
    if (failure)
        reference_take(&failure->references);
    return failure;
}

void failure_release(struct failure *failure) {
    if (failure && reference_drop(&failure->references))
        memory_free(failure);
}

void failure_merge(struct failure **first, struct failure *other) {
    if (!other || (*first && (*first)->request <= other->request))
        return;
    failure_release(*first);
    *first = failure_keep(other);
}
