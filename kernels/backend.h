// The one table of functions through which the scheduler uses a kind of device.
#pragma once

#include "base/sizes.h"
#include "graph/plan/plan.h"
#include "kernels/links.h"
#include "kernels/variants.h"

#include <math.h>

enum {
    BACKEND_STREAMS_MAX = 32,
    BACKEND_MARKS_MAX = 64,           // Unfinished marks on one stream.
    BACKEND_STACK_MAX = 16,           // Members of a stack.
    BACKEND_TRANSFER_BYTES = 1 * MIB, // Of one upload or download; one of each may precede a mark.
    BACKEND_SPANS_MAX = 2048,         // The launches of a run that is timed. One such may precede a mark.
};

// A backend's own types. The scheduler only passes them back.
struct backend_device;
struct executable; // A plan, compiled. Shared by all who run that plan.
struct instance;   // What repeated runs of an executable on the same memory can reuse.

// By default, a backend stacks only what it expects to gain from.
enum stacking { STACKING_AUTO, STACKING_ALWAYS, STACKING_OFF };

struct backend_options {
    const char *cache_folder; // For compiled kernels; made if it is missing. NULL keeps none on disk.
    int threads;              // For a CPU device; 0 is one for each core that the process may use.
    enum stacking stacking;
};

struct backend_description {
    char model[128];
    int64_t memory_bytes;
    int streams;        // Numbered from 0. Work on one stream runs in order.
    int urgent_streams; // The last few, whose work the device prefers.
    // Whether compiling a new fused kernel is slow, so that graphs seen only once should not be fused.
    bool compiles;
    const struct plan_rules *rules; // Lives as long as the device.
    // How many stacks of one plan are best run side by side. With 0, the device stacks nothing.
    int stack_streams;
    int stack_least_members; // Fewer are quicker on streams of their own.
};

// What the hardware says of itself. NaN is unknown.
struct sensors {
    double celsius, watts, limit_watts;
    double own_bytes; // All that this process holds.
    double outside_bytes, outside_processes;
    double overhead_bytes; // What of its own is not in the pool. The backend leaves it unknown.
};

#define SENSORS_UNKNOWN ((struct sensors){NAN, NAN, NAN, NAN, NAN, NAN, NAN})

// When a launch ran, in nanoseconds on a clock of the device's.
struct launch_span {
    int64_t begin, end;
    int64_t overhead; // One measurement of how much of that is the timing's own doing.
};

// Where a run's data is.
struct bindings {
    void *const *slots; // Device addresses. That of a slot without bytes may be NULL.
    const union scalar *scalars;
    struct launch_span
        *spans; // NULL, or one for each of the slice's launches. They are written as a download is.
};

// Launches [first, first + count), or with count 1, parts [piece, end) of that launch's `pieces`.
// The pieces of a launch are run in order on one stream, and together equal the whole.
struct slice {
    int32_t first, count;
    int32_t piece, end, pieces;
};

#define WHOLE_LAUNCHES(first, count) ((struct slice){first, count, 0, 1, 1})

// The slice's part in one of its launches.
static inline struct slice slice_launch(struct slice slice, int32_t launch) {
    return (struct slice){launch, 1, slice.piece, slice.end, slice.pieces};
}

struct backend {
    const char *kind; // "cpu" or "cuda".

    // The number of devices to use when none is named. NOT_FOUND is for a machine that has none.
    status (*count)(int *count, struct error *error);
    status (*open)(int index, const struct backend_options *options, struct backend_device **device,
                   struct backend_description *description, struct error *error);
    // After everything made on the device has been released.
    void (*close)(struct backend_device *device);

    // These four may be slow, and are called from any threads at once. The plan outlives its executable,
    // and that its instances. Nothing is discarded while work that uses it is unfinished.
    status (*compile)(struct backend_device *device, const struct plan *plan, struct executable **executable,
                      struct error *error);
    void (*discard_executable)(struct backend_device *device, struct executable *executable);
    // moving[slot] says that the slot's address differs from run to run. The other addresses change
    // rarely, which the instance must notice, and the scalars never do.
    status (*instantiate)(struct backend_device *device, struct executable *executable, const bool *moving,
                          struct instance **instance, struct error *error);
    void (*discard_instance)(struct backend_device *device, struct instance *instance);

    // The rest is called from one thread, the device's executor, or after that thread has ended.

    // Large segments for the pool, aligned to BUFFER_ALIGNMENT. Fails with STATUS_OUT_OF_MEMORY.
    status (*allocate)(struct backend_device *device, int64_t size, void **address, struct error *error);
    void (*release)(struct backend_device *device, void *address, int64_t size);

    // Each of these adds work to a stream, and may return before it is done. Host memory stays valid,
    // and a download's is not read, until a later mark on the stream has finished.
    // `instance` may be NULL. The bindings are not used after the call returns.
    status (*run)(struct backend_device *device, int stream, struct executable *executable,
                  struct instance *instance, const struct bindings *bindings, struct slice slice,
                  struct error *error);
    status (*upload)(struct backend_device *device, int stream, void *address, const void *host, int64_t size,
                     struct error *error);
    status (*download)(struct backend_device *device, int stream, void *host, const void *address,
                       int64_t size, struct error *error);
    status (*zero)(struct backend_device *device, int stream, void *address, int64_t size,
                   struct error *error);
    status (*mark)(struct backend_device *device, int stream, struct error *error);

    // Never waits. Gives how many of the stream's marks have finished since the last call.
    // A failure of mark or poll means that the device is lost.
    status (*poll)(struct backend_device *device, int stream, int *finished, struct error *error);

    // Succeeds before any run has `spans`. It may be slow, and is called from any threads, any number of
    // times. NULL if there is nothing to prepare.
    status (*prepare_timing)(struct backend_device *device, struct error *error);

    // NULL on a device that gains nothing by pinned memory. The first two may be slow, and are called from
    // any threads at once. What one device has pinned, all of its kind can use.
    status (*pin)(struct backend_device *device, void *host, int64_t size, struct error *error);
    void (*unpin)(struct backend_device *device, void *host);
    // As upload and download, for any number of bytes within what one call has pinned.
    status (*upload_pinned)(struct backend_device *device, int stream, void *address, const void *host,
                            int64_t size, struct error *error);
    status (*download_pinned)(struct backend_device *device, int stream, void *host, const void *address,
                              int64_t size, struct error *error);

    // As `compile`, for an executable that only run_stacked takes, with up to `width` members.
    // STATUS_UNSUPPORTED declines a plan that would gain nothing.
    status (*compile_stacked)(struct backend_device *device, const struct plan *plan,
                              struct executable **executable, int *width, struct error *error);
    // As a `run` of the whole plan for each member. None writes what another touches. After a failure other
    // than STATUS_DEVICE_LOST, nothing of it has run.
    status (*run_stacked)(struct backend_device *device, int stream, struct executable *executable,
                          const struct bindings *members, int count, struct error *error);

    // Sets what it knows of a device that has been opened, and may have been closed since. It may block for
    // any time, and is called from one thread that does nothing else. NULL if there are no sensors.
    void (*sense)(int index, struct sensors *sensors);

    const struct variant_table *variants; // NULL if there is nothing to tune.
    const struct link_table *links;       // NULL if a job can have only one of its devices.
};

// Finds the backend of a kind. The CUDA one is a module, loaded at the first call: STATUS_NOT_FOUND says that
// there is no driver, and STATUS_UNAVAILABLE that it was not built or that a library that it needs is
// missing.
status backend_find(const char *kind, const struct backend **backend, struct error *error);
