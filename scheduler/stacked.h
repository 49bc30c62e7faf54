// A plan's second executable, for stacks. It lives as long as the routines that have asked for it, and not as
// long as the cached plan, since what a backend keeps for stacks can be large.
#pragma once

#include "scheduler/plan_cache.h"

struct stacked {
    struct compiled *compiled; // A reference.
    int users;                 // Under the plan cache's lock.
    _Atomic int width;         // The most members: 0 until it is compiled, and if the backend declines.
    struct executable *executable;
    struct chore chore;
};

// The first to ask has it compiled in the background. NULL when memory runs out.
struct stacked *stacked_acquire(struct compiled *compiled);

// It may be slow. Accepts NULL.
void stacked_release(struct stacked *stacked);

static inline int stacked_width(const struct stacked *stacked) {
    return stacked ? stacked->width : 0;
}
