// Fails the host allocations, device allocations or disk writes that the file $TENSORD_FAULTS/counters names.
// It holds a struct injection, which a test changes while the daemon runs. Each failure logs its callers.
#include "base/log.h"
#include "scheduler/memory_pool.h"
#include "support/injection.h"
#include "training/store/disk.h"

#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static struct injection *counters;

// As offsets in this program, for addr2line.
static void log_callers(void) {
    void *frames[12];
    char offsets[COUNT_OF(frames) * 20] = "";
    Dl_info program, caller;
    dladdr((void *)log_callers, &program);
    for (int i = 2, count = backtrace(frames, COUNT_OF(frames)), size = 0; i < count; i++)
        if (dladdr(frames[i], &caller) && caller.dli_fbase == program.dli_fbase)
            size += snprintf(offsets + size, sizeof offsets - (size_t)size, " %#tx",
                             (char *)frames[i] - 1 - (char *)program.dli_fbase);
    log_notice("a failure is injected at%s", offsets);
}

__attribute__((constructor)) static void map_counters(void) {
    const char *folder = getenv("TENSORD_FAULTS");
    int file = folder ? open(path_join(folder, "counters").text, O_RDWR | O_CLOEXEC) : -1;
    if (file < 0)
        return;
    counters = mmap(NULL, sizeof(struct injection), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (counters == MAP_FAILED)
        abort();
    close(file);
    injection_use(counters, log_callers);
}

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming): the
// names are the linker's.
#define WRAP_POOL(function)                                                                 \
    __typeof__(function) __real_##function, __wrap_##function;                              \
    status __wrap_##function(struct memory_pool *pool, int64_t size, struct account *owner, \
                             struct block **block, struct error *error) {                   \
        if (!injection_strikes(FAULT_DEVICE))                                               \
            return __real_##function(pool, size, owner, block, error);                      \
        *block = NULL;                                                                      \
        return FAIL(error, OUT_OF_MEMORY, "%s is out of memory", pool->device_name);        \
    }

WRAP_POOL(memory_pool_take)
WRAP_POOL(memory_pool_take_scratch)
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)

static void hold_up(const char *function, const char *slow, enum fault fault) {
    if (strcmp(function, slow) == 0 && injection_strikes(fault))
        while (counters->fault == fault)
            usleep(1000);
}

static int disk_error(const char *function) {
    hold_up(function, "fsync", FAULT_SLOW_FSYNC);
    hold_up(function, "fdatasync", FAULT_SLOW_FDATASYNC);
    return injection_strikes(FAULT_DISK) ? EIO : injection_strikes(FAULT_DISK_FULL) ? ENOSPC : 0;
}

// These take the place of the C library's, and so SQLite's calls come here too.
// NOLINTBEGIN(bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name)
#define INTERPOSE(type, function, parameters, arguments)                            \
    type function parameters {                                                      \
        int number = disk_error(#function);                                         \
        if (!number)                                                                \
            return ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))arguments; \
        errno = number;                                                             \
        return -1;                                                                  \
    }

INTERPOSE(ssize_t, pwrite, (int file, const void *bytes, size_t size, off_t at), (file, bytes, size, at))
INTERPOSE(ssize_t, pwrite64, (int file, const void *bytes, size_t size, off64_t at), (file, bytes, size, at))
INTERPOSE(int, ftruncate, (int file, off_t size), (file, size))
INTERPOSE(int, ftruncate64, (int file, off64_t size), (file, size))
INTERPOSE(int, fsync, (int file), (file))
INTERPOSE(int, fdatasync, (int file), (file))
INTERPOSE(int, rename, (const char *from, const char *to), (from, to))
INTERPOSE(int, mkostemp, (char *pattern, int flags), (pattern, flags))
// NOLINTEND(bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name)
