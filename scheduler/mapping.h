// A client's memory, mapped into the daemon, which transfers read and write where it lies. The client can
// change it at any moment, so nothing but a copy ever looks at it.
//
// Pinning it for a GPU and unmapping it take long, and are left to that device's workers.
#pragma once

#include "base/references.h"
#include "scheduler/quota.h"
#include "scheduler/workers.h"

struct device;

struct mapping {
    char *bytes;
    int64_t size;

    references references; // Its owner's, and a worker's while that is pinning.
    struct account *user;
    struct device *device;
    bool wants_pinning;
    _Atomic bool closed;
    _Atomic int64_t pinned; // So many of its first bytes are.
    struct chore chore;
};

// The size of a file that is safe to map: a memfd that has its pages and is sealed against shrinking.
status mapping_measure(int descriptor, int64_t *size, struct error *error);

// Maps such a file, and takes its size from the user's quota of host memory.
status mapping_open(int descriptor, int64_t size, struct account *account, struct device *device,
                    struct mapping **mapping, struct error *error);

// Once no work uses it.
void mapping_close(struct mapping *mapping);

// Begins to pin it, if the device gains by that. Transfers need not wait: they are staged until it is.
void mapping_pin(struct mapping *mapping, struct device *device);

// How many bytes from `at` on can go in one pinned transfer. For any thread.
int64_t mapping_pinned_bytes(const struct mapping *mapping, const char *at);
