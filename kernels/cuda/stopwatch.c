// Loads the stamp's kernel, and puts it between launches.
#include "kernels/cuda/stopwatch.h"

#include "kernels/cuda/executable.h"
#include "kernels/cuda/generate/texts.h"

// As in stamp.cu.
struct stamp {
    CUdeviceptr ending, beginning;
    int64_t count;
};

_Static_assert(sizeof(struct launch_span) == 3 * sizeof(int64_t), "stamp.cu has the same span");
_Static_assert(BACKEND_SPANS_MAX * sizeof(struct launch_span) <= BACKEND_TRANSFER_BYTES,
               "they are one download");

static status load_stamp(struct backend_device *device, struct error *error) {
    struct grid grid = {.source = {(char *)stamp_text, strlen(stamp_text)}};
    struct module *module = NULL;
    status result = modules_acquire(&device->modules, &(struct grids){&grid, 1}, &module, error);
    if (result == STATUS_OK)
        device->stopwatch.module = module;
    else if (module)
        modules_release(&device->modules, module);
    return result;
}

status stopwatch_prepare(struct backend_device *device, struct error *error) {
    static pthread_mutex_t preparing = PTHREAD_MUTEX_INITIALIZER;
    struct stopwatch *stopwatch = &device->stopwatch;
    size_t bytes = sizeof(struct launch_span) * BACKEND_SPANS_MAX * STREAM_COUNT;
    pthread_mutex_lock(&preparing);
    status result = stopwatch->module ? STATUS_OK : load_stamp(device, error);
    if (result == STATUS_OK && !stopwatch->spans)
        result = DRIVER(error, cuMemAlloc(&stopwatch->spans, bytes));
    pthread_mutex_unlock(&preparing);
    return result;
}

void stopwatch_free(struct backend_device *device) {
    if (device->stopwatch.module)
        modules_release(&device->modules, device->stopwatch.module);
    if (device->stopwatch.spans)
        cuMemFree(device->stopwatch.spans);
}

struct stamps stopwatch_stamps(const struct stopwatch *stopwatch, int stream, struct slice slice) {
    return (struct stamps){module_function(stopwatch->module),
                           stopwatch->spans + sizeof(struct launch_span) * BACKEND_SPANS_MAX * (size_t)stream,
                           slice.first};
}

static status put(struct stamps stamps, struct stamp stamp, CUstream stream, struct error *error) {
    return DRIVER(error,
                  cuLaunchKernel(stamps.function, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&stamp}, NULL));
}

status stamps_run(struct stamps stamps, const struct executable *executable, const struct bindings *bindings,
                  struct slice slice, CUstream stream, struct error *error) {
    if (!stamps.spans)
        return executable_run(executable, bindings, slice, stream, error);
    CUdeviceptr previous = 0;
    for (int32_t i = slice.first; i < slice.first + slice.count; i++) {
        TRY(put(stamps, (struct stamp){previous, stamps_span(stamps, i)}, stream, error));
        TRY(executable_run(executable, bindings, slice_launch(slice, i), stream, error));
        previous = stamps_span(stamps, i);
    }
    TRY(put(stamps, (struct stamp){previous}, stream, error));
    return put(stamps, (struct stamp){previous, .count = slice.count}, stream, error);
}
