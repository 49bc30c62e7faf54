// The CPU backend's table of functions: opening a device, its memory and its one stream.
#include "kernels/cpu/device.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "kernels/cpu/executable.h"

#include <cblas.h>
#include <cpuid.h>
#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    THREADS_MAX = 128, // OpenBLAS has a fixed number of buffers for concurrent callers.
    ZEROED_PER_TASK = 2 * MIB,
};

struct backend_device {
    struct cpu_rules rules;
    const struct loops *loops;
    struct pool *pool;
    bool always_stacks;
    int marks;
};

static status count_devices(int *count, struct error *error) {
    (void)error;
    *count = 1;
    return STATUS_OK;
}

static int usable_cores(void) {
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : THREADS_MAX;
}

static void name_processor(char *model, size_t size) {
    unsigned words[13] = {0};
    for (size_t i = 0; i < 3; i++)
        __get_cpuid(0x80000002 + i, &words[4 * i], &words[4 * i + 1], &words[4 * i + 2], &words[4 * i + 3]);
    const char *name = (const char *)words + strspn((const char *)words, " ");
    int length = (int)strlen(name);
    while (length > 0 && name[length - 1] == ' ')
        length--;
    (void)snprintf(model, size, "%.*s", length, name);
}

// OpenBLAS's own threads serve one call at a time, and round differently as their number changes.
static void keep_blas_on_its_caller(void) {
    openblas_set_num_threads(1);
}

static status open_device(int index, const struct backend_options *options, struct backend_device **opened,
                          struct backend_description *description, struct error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, keep_blas_on_its_caller);

    int threads = options->threads > 0 ? options->threads : usable_cores(), levels;
    threads = MIN(threads, THREADS_MAX);
    struct backend_device *device = NEW(struct backend_device);
    if (!device)
        return FAIL_MEMORY(error);
    *device = (struct backend_device){.rules = cpu_rules_for(threads), .loops = loops_supported(&levels)};
    device->always_stacks = options->stacking == STACKING_ALWAYS;
    status result = pool_create(threads, THREAD_SCRATCH_BYTES, &device->pool, error);
    if (result != STATUS_OK) {
        memory_free(device);
        return result;
    }

    *description = (struct backend_description){
        .memory_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
        .streams = 1,
        .rules = &device->rules.rules,
        .stack_streams = 1,
    };
    name_processor(description->model, sizeof description->model);
    log_info("cpu:%d: threads %d, loops %s, OpenBLAS core %s", index, threads, device->loops->name,
             openblas_get_corename());
    *opened = device;
    return STATUS_OK;
}

static void close_device(struct backend_device *device) {
    pool_destroy(device->pool);
    memory_free(device);
}

static status compile(struct backend_device *device, const struct plan *plan, struct executable **executable,
                      struct error *error) {
    return cpu_executable_create(plan, device->loops, device->rules.threads, executable, error);
}

static void discard_executable(struct backend_device *device, struct executable *executable) {
    (void)device;
    cpu_executable_destroy(executable);
}

// Nothing on the CPU is bound to addresses, so an executable serves as its own instance.
static status instantiate(struct backend_device *device, struct executable *executable, const bool *moving,
                          struct instance **instance, struct error *error) {
    (void)device, (void)moving, (void)error;
    *instance = (struct instance *)executable;
    return STATUS_OK;
}

static void discard_instance(struct backend_device *device, struct instance *instance) {
    (void)device, (void)instance;
}

static status allocate(struct backend_device *device, int64_t size, void **address, struct error *error) {
    (void)device;
    void *segment = mmap(NULL, (size_t)size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (segment == MAP_FAILED)
        return FAIL(error, OUT_OF_MEMORY, "cannot map %" PRId64 " bytes of memory: %s", size,
                    strerror(errno));
    madvise(segment, (size_t)size, MADV_HUGEPAGE);
    *address = segment;
    return STATUS_OK;
}

static void release(struct backend_device *device, void *address, int64_t size) {
    (void)device;
    munmap(address, (size_t)size);
}

static status run(struct backend_device *device, int stream, struct executable *executable,
                  struct instance *instance, const struct bindings *bindings, struct slice slice,
                  struct error *error) {
    (void)stream, (void)instance, (void)error;
    if (!bindings->spans)
        cpu_executable_run(executable, device->pool, bindings, slice);
    for (int32_t i = 0; bindings->spans && i < slice.count; i++) {
        int64_t begin = (int64_t)(clock_seconds() * 1e9);
        cpu_executable_run(executable, device->pool, bindings, slice_launch(slice, slice.first + i));
        bindings->spans[i] = (struct launch_span){begin, (int64_t)(clock_seconds() * 1e9)};
    }
    return STATUS_OK;
}

static status compile_stacked(struct backend_device *device, const struct plan *plan,
                              struct executable **executable, int *width, struct error *error) {
    if (!device->always_stacks && !cpu_leaves_threads_idle(plan, device->rules.threads))
        return FAIL(error, UNSUPPORTED, "the plan keeps the threads busy by itself");
    *width = BACKEND_STACK_MAX;
    return compile(device, plan, executable, error);
}

static status run_stacked(struct backend_device *device, int stream, struct executable *executable,
                          const struct bindings *members, int count, struct error *error) {
    (void)stream, (void)error;
    cpu_executable_run_stacked(executable, device->pool, members, count);
    return STATUS_OK;
}

static status copy(struct backend_device *device, int stream, void *to, const void *from, int64_t size,
                   struct error *error) {
    (void)device, (void)stream, (void)error;
    if (size > 0)
        memcpy(to, from, (size_t)size);
    return STATUS_OK;
}

struct span {
    char *address;
    int64_t size;
};

static void zero_part(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const struct span *span = context;
    int64_t first = task * ZEROED_PER_TASK;
    memset(span->address + first, 0, (size_t)MIN(ZEROED_PER_TASK, span->size - first));
}

static status zero(struct backend_device *device, int stream, void *address, int64_t size,
                   struct error *error) {
    (void)stream, (void)error;
    pool_run(device->pool, zero_part, &(struct span){address, size}, 0, divide_up(size, ZEROED_PER_TASK),
             true);
    return STATUS_OK;
}

static status mark(struct backend_device *device, int stream, struct error *error) {
    (void)stream, (void)error;
    device->marks++;
    return STATUS_OK;
}

static status poll_marks(struct backend_device *device, int stream, int *finished, struct error *error) {
    (void)stream, (void)error;
    *finished = device->marks;
    device->marks = 0;
    return STATUS_OK;
}

const struct backend cpu_backend = {
    .kind = "cpu",
    .count = count_devices,
    .open = open_device,
    .close = close_device,
    .compile = compile,
    .discard_executable = discard_executable,
    .instantiate = instantiate,
    .discard_instance = discard_instance,
    .allocate = allocate,
    .release = release,
    .run = run,
    .upload = copy,
    .download = copy,
    .zero = zero,
    .mark = mark,
    .poll = poll_marks,
    .compile_stacked = compile_stacked,
    .run_stacked = run_stacked,
    .links = &cpu_links,
};
