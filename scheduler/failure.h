// An error that outlives its request: it is shared by every tensor that it poisons.
#pragma once

#include "base/error.h"
#include "base/references.h"

#include <stdint.h>

struct failure {
    references references;
    int64_t request; // That caused it.
    struct error error;
};

// Never NULL: when memory runs out, the failure says that instead.
struct failure *failure_new(const struct error *error, int64_t request);

// The host is out of memory. Not a new reference.
struct failure *failure_of_memory(void);

// These accept NULL.
struct failure *failure_keep(struct failure *failure);
void failure_release(struct failure *failure);

// Makes *first the earlier of itself and the other, holding a reference of its own to that one.
void failure_merge(struct failure **first, struct failure *other);
