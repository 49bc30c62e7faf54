// A device's loaded kernels, by source. Each is compiled once, however many ask for it and whenever they do.
#pragma once

#include "base/list.h"
#include "kernels/cuda/compile/disk_cache.h"
#include "kernels/cuda/driver.h"
#include "kernels/cuda/generate/grid.h"

#include <pthread.h>

struct module;

struct modules {
    CUcontext context;
    int architecture;
    struct disk_cache *disk; // May be NULL.
    pthread_mutex_t mutex;
    pthread_cond_t built;
    struct link used, unused; // The latter from the least recently used.
    int unused_count;
};

void modules_init(struct modules *modules, CUcontext context, int architecture);
void modules_free(struct modules *modules);

// Gives a module for each grid, compiling the missing ones in parallel. Whether or not it succeeds, the
// caller releases each of `acquired` that is not NULL.
status modules_acquire(struct modules *modules, const struct grids *grids, struct module **acquired,
                       struct error *error);
void modules_release(struct modules *modules, struct module *module);

CUfunction module_function(const struct module *module);
