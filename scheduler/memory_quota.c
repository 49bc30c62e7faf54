// How much of a device's memory a user's quotas allow.
#include "scheduler/memory_pool.h"

int64_t memory_pool_quota(const struct memory_pool *pool, struct account *account) {
    const struct account *user = account_user(account);
    int64_t own = user->quotas[RESOURCE_DEVICE_MEMORY], host = user->quotas[RESOURCE_HOST_MEMORY];
    return pool->is_host_memory ? MIN(own, host) : own;
}

int64_t memory_pool_quota_room(const struct memory_pool *pool, struct account *account) {
    const struct account *user = account_user(account);
    int64_t own = user->quotas[RESOURCE_DEVICE_MEMORY] - user->bytes[pool->device_number];
    int64_t host = pool->is_host_memory ? quota_room(account, RESOURCE_HOST_MEMORY) : QUOTA_UNLIMITED;
    return MIN(own, host);
}

int64_t memory_pool_room(const struct memory_pool *pool, struct account *account) {
    int64_t left = pool->limit - pool->used, allowed = memory_pool_quota_room(pool, account);
    return MIN(left, allowed);
}

// For more than a CPU has at all, the quota of host memory is not the cause to name.
status memory_pool_check_quota(const struct memory_pool *pool, struct account *account, int64_t size,
                               struct error *error) {
    const struct account *user = account_user(account);
    int64_t quota = user->quotas[RESOURCE_DEVICE_MEMORY], held = user->bytes[pool->device_number];
    if (size > 0 && size > quota - held)
        quota_refuse(RESOURCE_DEVICE_MEMORY, size, held, quota, error);
    else if (!pool->is_host_memory || size > pool->limit ||
             quota_check(account, RESOURCE_HOST_MEMORY, size, error) == STATUS_OK)
        return STATUS_OK;
    error_prefix(error, "%s", pool->device_name);
    return STATUS_QUOTA_EXCEEDED;
}
