// Starts the driver, and opens and describes a GPU.
#include "kernels/cuda/device.h"

#include "base/log.h"
#include "kernels/cuda/compile/compiler.h"
#include "kernels/cuda/probe.h"
#include "kernels/cuda/variants.h"

#include <stdlib.h>

enum { DISK_CACHE_BYTES = 256 * MIB };

// While one stack's launch is bound by memory, or is ending, another's can compute.
enum { STACK_STREAMS = 2, STACK_LEAST_MEMBERS = 4 };

// They outlast their devices, since a reading may.
static struct probe probes[64];

// Streams share eight hardware queues by default, and those on one queue wait for each other.
// NCCL is to make all its connections before any kernel waits for them, and to open no port for monitoring.
static CUresult start_driver(void) {
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", false);
    setenv("NCCL_RUNTIME_CONNECT", "0", false);
    setenv("NCCL_RAS_ENABLE", "0", false);
    return cuInit(0);
}

status device_count(int *count, struct error *error) {
    CUresult started = start_driver();
    if (driver_status(started, "cuInit", error) != STATUS_OK)
        return error->code = started == CUDA_ERROR_NO_DEVICE ? STATUS_NOT_FOUND : STATUS_UNAVAILABLE;
    return DRIVER(error, cuDeviceGetCount(count));
}

static status measure(CUdevice handle, struct gpu *gpu, struct error *error) {
    int major, minor, kilohertz, memory_kilohertz, bus_bits;
    const struct {
        CUdevice_attribute attribute;
        int *value;
    } questions[] = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &gpu->multiprocessors},
        {CU_DEVICE_ATTRIBUTE_CLOCK_RATE, &kilohertz},
        {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, &memory_kilohertz},
        {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, &bus_bits},
        {CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO, &gpu->float32_per_float64},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &gpu->shared_bytes},
    };
    for (int i = 0; i < COUNT_OF(questions); i++)
        TRY(DRIVER(error, cuDeviceGetAttribute(questions[i].value, questions[i].attribute, handle)));
    gpu->architecture = 10 * major + minor;
    gpu->cycles_per_second = 1e3 * kilohertz;
    gpu->bytes_per_second = 2e3 * memory_kilohertz * bus_bits / 8; // Two transfers in each cycle.
    return STATUS_OK;
}

static status describe(struct backend_device *device, struct backend_description *description,
                       struct error *error) {
    size_t free_bytes, total_bytes;
    TRY(DRIVER(error, cuMemGetInfo(&free_bytes, &total_bytes)));
    *description =
        (struct backend_description){.memory_bytes = (int64_t)total_bytes,
                                     .streams = STREAM_COUNT,
                                     .urgent_streams = URGENT_STREAMS,
                                     .compiles = true,
                                     .rules = &device->rules.rules,
                                     .stack_streams = STACK_STREAMS,
                                     .stack_least_members = device->always_stacks ? 2 : STACK_LEAST_MEMBERS};
    return DRIVER(error, cuDeviceGetName(description->model, sizeof description->model, device->handle));
}

static status make_context(struct backend_device *device, int index, struct error *error) {
    CUuuid uuid;
    struct probe unused, *probe = index < COUNT_OF(probes) ? &probes[index] : &unused;
    TRY(DRIVER(error, cuDeviceGetUuid(&uuid, device->handle)));
    probe_begin(probe, nvml_load(), (const unsigned char *)uuid.bytes);
    TRY(DRIVER(error, cuDevicePrimaryCtxRetain(&device->context, device->handle)));
    probe_settle(probe);
    return STATUS_OK;
}

void device_sense(int index, struct sensors *sensors) {
    if (index < COUNT_OF(probes))
        probe_read(&probes[index], sensors);
}

static status start(struct backend_device *device, int index, const struct backend_options *options,
                    struct error *error) {
    struct gpu gpu;
    TRY(DRIVER(error, cuDeviceGet(&device->handle, index)));
    TRY(measure(device->handle, &gpu, error));
    device->rules = gpu_rules_for(gpu);
    device->always_stacks = options->stacking == STACKING_ALWAYS;
    if (compiler_start(gpu.architecture, error) != STATUS_OK) // One such GPU must not stop the others.
        log_warning("work on cuda:%d will fail: %s", index, error->message);
    TRY(make_context(device, index, error));
    modules_init(&device->modules, device->context, gpu.architecture);
    TRY(DRIVER(error, cuCtxSetCurrent(device->context)));
    // The default, 1 KiB for every thread that can be resident, is half of a context's memory. The driver
    // grows the stacks if a kernel needs more.
    TRY(DRIVER(error, cuCtxSetLimit(CU_LIMIT_STACK_SIZE, THREAD_STACK_BYTES)));
    if (options->cache_folder)
        TRY(disk_cache_open(options->cache_folder, DISK_CACHE_BYTES, &device->modules.disk, error));
    TRY(streams_open(&device->streams, error));
    static library_open *const opens[LIBRARY_COUNT] = {matmul_open, solver_open, cudnn_open};
    for (int i = 0; i < LIBRARY_COUNT; i++)
        TRY(opens[i](&gpu, &device->rules.libraries[i], error));
    return STATUS_OK;
}

status device_open(int index, const struct backend_options *options, struct backend_device **device,
                   struct backend_description *description, struct error *error) {
    int count;
    if (device_count(&count, error) != STATUS_OK)
        return error->code = STATUS_UNAVAILABLE;
    if (index < 0 || index >= count)
        return FAIL(error, NOT_FOUND, "there is no cuda:%d: the driver finds %d GPUs", index, count);
    struct backend_device *opened = NEW(struct backend_device);
    if (!opened)
        return FAIL_MEMORY(error);
    if (start(opened, index, options, error) != STATUS_OK ||
        describe(opened, description, error) != STATUS_OK) {
        device_close(opened);
        return error->code;
    }
    *device = opened;
    return STATUS_OK;
}

void device_close(struct backend_device *device) {
    if (device->context) {
        cuCtxSetCurrent(device->context);
        streams_close(&device->streams);
        frees_add(&device->frees, 0);
        for (int i = 0; i < LIBRARY_COUNT; i++)
            if (device->rules.libraries[i])
                device->rules.libraries[i]->close(device->rules.libraries[i]);
        stopwatch_free(device);
        variants_close(device);
        modules_free(&device->modules);
        cuCtxSetCurrent(NULL);
        cuDevicePrimaryCtxRelease(device->handle);
    }
    memory_free(device);
}
