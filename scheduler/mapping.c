// Maps, pins and unmaps a client's memory.
#include "scheduler/mapping.h"

#include "base/log.h"
#include "base/text.h"
#include "protocol/limits.h"
#include "scheduler/device.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <time.h>

// The driver may keep the executor waiting while it pins, so it gets a little at a time.
enum { PIN_BYTES = 4 * MIB, STAT_BLOCK_BYTES = 512 };

// Lets a waiting executor into the driver between two calls.
static const struct timespec UNPIN_PAUSE = {.tv_nsec = 200000};

// Touching a page past the end of a file, or a huge page that cannot be had, would kill the daemon. The seals
// are asked for first, since the other questions could wait for a file system of the client's.
status mapping_measure(int descriptor, int64_t *size, struct error *error) {
    int seals = fcntl(descriptor, F_GET_SEALS);
    struct statfs system;
    struct stat file;
    if (seals < 0 || fstatfs(descriptor, &system) != 0 || system.f_type != TMPFS_MAGIC ||
        fstat(descriptor, &file) != 0)
        return FAIL(error, INVALID_ARGUMENT, "the descriptor is not a memfd of ordinary pages");
    if (!(seals & F_SEAL_SHRINK))
        return FAIL(error, INVALID_ARGUMENT, "the memfd is not sealed against shrinking");
    *size = file.st_size;
    if (*size > (int64_t)LIMIT_SHARED_GIB * GIB)
        return FAIL(error, LIMIT_EXCEEDED, "%s is past the limit of %d GiB", size_text(*size).text,
                    LIMIT_SHARED_GIB);
    if (*size == 0 || file.st_blocks < *size / STAT_BLOCK_BYTES)
        return FAIL(error, INVALID_ARGUMENT, "the memfd lacks its pages: give it a size with fallocate");
    return STATUS_OK;
}

status mapping_open(int descriptor, int64_t size, struct account *account, struct device *device,
                    struct mapping **mapping, struct error *error) {
    struct account *user = account_user(account);
    if (user->mappings >= LIMIT_SHARED_MEMORIES)
        return FAIL(error, LIMIT_EXCEEDED, "you have the limit of %d shared memories", LIMIT_SHARED_MEMORIES);
    TRY(quota_take(user, RESOURCE_HOST_MEMORY, size, error));
    *mapping = NEW(struct mapping);
    char *bytes =
        *mapping ? mmap(NULL, (size_t)size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0) : MAP_FAILED;
    if (bytes == MAP_FAILED) {
        status result =
            *mapping ? FAIL(error, INVALID_ARGUMENT, "cannot map the memfd: %m") : FAIL_MEMORY(error);
        quota_give(user, RESOURCE_HOST_MEMORY, size);
        memory_free(*mapping);
        return result;
    }
    **mapping = (struct mapping){bytes, size, 1, account_keep(user), device};
    user->mappings++;
    return STATUS_OK;
}

static void give_to_worker(struct mapping *mapping, void (*run)(struct chore *)) {
    mapping->chore = (struct chore){.run = run, .user = mapping->user};
    workers_add(&mapping->device->workers, &mapping->chore, true);
}

static void unmap(struct chore *chore) {
    struct mapping *mapping = CONTAINER_OF(chore, struct mapping, chore);
    const struct device *device = mapping->device;
    for (int64_t offset = 0; offset < mapping->pinned; offset += PIN_BYTES) {
        device->backend->unpin(device->handle, mapping->bytes + offset);
        nanosleep(&UNPIN_PAUSE, NULL);
    }
    munmap(mapping->bytes, (size_t)mapping->size);
    quota_count_in_transit(mapping->user, -mapping->size);
    mapping->user->mappings--;
    account_release(mapping->user);
    memory_free(mapping);
}

static void release(struct mapping *mapping) {
    if (reference_drop(&mapping->references))
        give_to_worker(mapping, unmap);
}

void mapping_close(struct mapping *mapping) {
    quota_count_in_transit(mapping->user, mapping->size);
    quota_give(mapping->user, RESOURCE_HOST_MEMORY, mapping->size);
    mapping->closed = true;
    release(mapping);
}

static void pin_more(struct chore *chore) {
    struct mapping *mapping = CONTAINER_OF(chore, struct mapping, chore);
    const struct device *device = mapping->device;
    char *next = mapping->bytes + mapping->pinned;
    int64_t size = MIN(mapping->size - mapping->pinned, PIN_BYTES);
    struct error error;
    if (mapping->closed || size == 0) {
        release(mapping);
        return;
    }
    madvise(next, (size_t)size, MADV_POPULATE_WRITE); // So that the faults are not taken inside the driver.
    if (device->backend->pin(device->handle, next, size, &error) != STATUS_OK) {
        log_warning("%s: shared memory is staged, as it cannot be pinned: %s", device->name, error.message);
        release(mapping);
        return;
    }
    mapping->pinned += size;
    give_to_worker(mapping, pin_more);
}

void mapping_pin(struct mapping *mapping, struct device *device) {
    if (mapping->wants_pinning || !device->backend->pin)
        return;
    mapping->wants_pinning = true;
    mapping->device = device;
    reference_take(&mapping->references);
    give_to_worker(mapping, pin_more);
}

int64_t mapping_pinned_bytes(const struct mapping *mapping, const char *at) {
    int64_t offset = at - mapping->bytes, left = mapping->pinned - offset;
    return MIN(MAX(left, 0), PIN_BYTES - offset % PIN_BYTES);
}
