// An open GPU.
#pragma once

#include "kernels/backend.h"
#include "kernels/cuda/frees.h"
#include "kernels/cuda/library.h"
#include "kernels/cuda/modules.h"
#include "kernels/cuda/rules.h"
#include "kernels/cuda/stopwatch.h"
#include "kernels/cuda/streams.h"

enum { THREAD_STACK_BYTES = 128 };

struct backend_device {
    CUdevice handle;
    CUcontext context; // The primary one, which the libraries use too.
    struct gpu_rules rules;
    struct modules modules;
    struct streams streams;
    struct frees frees;
    bool always_stacks;
    struct stopwatch stopwatch;
    struct module *_Atomic trial_kernel; // NULL until tuning needs it.
};

// As in struct backend.
status device_count(int *count, struct error *error);
status device_open(int index, const struct backend_options *options, struct backend_device **device,
                   struct backend_description *description, struct error *error);
void device_close(struct backend_device *device);
void device_sense(int index, struct sensors *sensors);

extern const struct link_table cuda_links;
