// What a user may hold at once. Any thread may use these.
#pragma once

#include "base/error.h"

#include <stdint.h>

struct account;

#define QUOTA_UNLIMITED INT64_MAX

// X(id, its key in the config, what it counts, whether that is bytes)
#define RESOURCE_TABLE(X)                               \
    X(DEVICE_MEMORY, "memory", "device memory", true)   \
    X(HOST_MEMORY, "host_memory", "host memory", true)  \
    X(DISK, "disk", "disk space", true)                 \
    X(CONNECTIONS, "connections", "connections", false) \
    X(JOBS, "jobs", "jobs", false)                      \
    X(COMPILATIONS, "compilations", "compilations", false)

enum resource {
#define X(id, key, what, bytes) RESOURCE_##id,
    RESOURCE_TABLE(X)
#undef X
        RESOURCE_COUNT
};

// Counts an amount against the account's user, or fails with STATUS_QUOTA_EXCEEDED and the figures.
// Device memory is counted for each device, by its pool, and not through these.
status quota_take(struct account *account, enum resource resource, int64_t amount, struct error *error);
void quota_give(struct account *account, enum resource resource, int64_t amount);
