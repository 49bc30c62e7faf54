// Threads for what is too slow for the loop and for an executor: such as compiling or writing a file.
#pragma once

#include "base/error.h"
#include "base/list.h"

#include <pthread.h>

enum { WORKERS_MAX = 4 };

struct chore {
    struct link link;
    void (*run)(struct chore *chore);
};

struct workers {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct link urgent, spare;
    bool stopping;
    int count;
    pthread_t threads[WORKERS_MAX];
};

// Call workers_stop even if this fails.
status workers_start(struct workers *workers, int count, const char *name, struct error *error);

// On any thread. A chore that nobody waits for is not urgent.
void workers_add(struct workers *workers, struct chore *chore, bool urgent);

// Runs every chore that is left, and those that they add.
void workers_stop(struct workers *workers);
