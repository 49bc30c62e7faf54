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

const char *resource_key(enum resource resource);

// In all of these an account stands for its user, and NULL for the daemon itself, which has no quotas. Device
// memory is counted for each device, by its pool, and not through these.

// Counts an amount, or fails with STATUS_QUOTA_EXCEEDED and the figures.
status quota_take(struct account *account, enum resource resource, int64_t amount, struct error *error);

// Counts what exists already, or must not be refused, whatever the quota.
void quota_count(struct account *account, enum resource resource, int64_t amount);
void quota_give(struct account *account, enum resource resource, int64_t amount);

// Counts host memory, or with a negative amount stops counting it, that goes by itself: queued work, a
// socket's buffers, a checkpoint on its way. It slows its user down, and is never why something is refused.
void quota_count_in_transit(struct account *account, int64_t bytes);

// Whether the user should add no work until some of theirs is done.
bool quota_is_pressed(struct account *account);

// How much more could be taken; negative past the quota.
int64_t quota_room(struct account *account, enum resource resource);

// Fails as quota_take would.
status quota_check(struct account *account, enum resource resource, int64_t amount, struct error *error);
status quota_refuse(enum resource resource, int64_t amount, int64_t held, int64_t quota, struct error *error);

// An amount that a thing carries, and gives back when it goes. All zeros is none. For one thread at a time.
struct charge {
    struct account *user; // A reference.
    enum resource resource;
    int64_t amount;
};

// Each makes the charge that amount in all. The first leaves it as it was if the rise is past the quota.
status charge_take(struct charge *charge, struct account *account, enum resource resource, int64_t amount,
                   struct error *error);
void charge_count(struct charge *charge, struct account *account, enum resource resource, int64_t amount);
void charge_drop(struct charge *charge);
