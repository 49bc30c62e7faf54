// Threads for what is too slow for the loop and for an executor: such as compiling or writing a file.
#pragma once

#include "base/error.h"
#include "base/list.h"

#include <pthread.h>

// A user has all but one at most, so another's chore need not wait for any of theirs to end.
enum { WORKERS_MAX = 5 };

struct account;

struct chore {
    struct link link;
    void (*run)(struct chore *chore);
    const struct account *user; // Whose turn it takes; NULL for the daemon's own. Only compared.
    struct link behind;         // While it is its user's first: their other chores.
};

struct workers {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct link urgent; // Each user's first chore, in the order of their turns.
    struct link spare;
    const struct account *serving[WORKERS_MAX]; // The users whose chores are running, in any order.
    int busy;
    int64_t trims; // How many have been asked for.
    bool stopping;
    int count;
    pthread_t threads[WORKERS_MAX];
};

// Call workers_stop even if this fails.
status workers_start(struct workers *workers, int count, const char *name, struct error *error);

// On any thread. Users take turns, and each one's urgent chores begin in order. A chore that nobody waits for
// is not urgent.
void workers_add(struct workers *workers, struct chore *chore, bool urgent);

// Has each thread trim its own heap, once it has no chore.
void workers_trim_heaps(struct workers *workers);

// Runs every chore that is left, and those that they add.
void workers_stop(struct workers *workers);
