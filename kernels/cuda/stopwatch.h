// Times launches with a kernel of one thread between each two, which reads the GPU's clock.
//
// To the GPU such a stamp is a launch like any other, so a CUDA graph stays a plain chain of kernels, and two
// stamps in a row show what one costs. An event would be another kind of node, and a call to read for each.
#pragma once

#include "kernels/backend.h"
#include "kernels/cuda/modules.h"

// All zeros until it is prepared.
struct stopwatch {
    struct module *module;
    CUdeviceptr spans; // BACKEND_SPANS_MAX for each stream.
};

// Where the spans of one slice go, on the GPU. All zeros times nothing.
struct stamps {
    CUfunction function;
    CUdeviceptr spans;
    int32_t first; // The launch whose span is the first.
};

// The device's context is current in all of these.
status stopwatch_prepare(struct backend_device *device, struct error *error);
void stopwatch_free(struct backend_device *device);
struct stamps stopwatch_stamps(const struct stopwatch *stopwatch, int stream, struct slice slice);

static inline CUdeviceptr stamps_span(struct stamps stamps, int32_t launch) {
    return stamps.spans ? stamps.spans + sizeof(struct launch_span) * (size_t)(launch - stamps.first) : 0;
}

// As executable_run, with the stamps.
status stamps_run(struct stamps stamps, const struct executable *executable, const struct bindings *bindings,
                  struct slice slice, CUstream stream, struct error *error);
