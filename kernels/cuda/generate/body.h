// A body: the device function that runs one block of one kernel, with the arguments that it takes.
// Kernels that differ only in sizes, strides, buffers, scalars and check numbers get the same text.
#pragma once

#include "kernels/cuda/generate/schedule.h"

struct body {
    struct text source; // Defines `struct arguments` and `run(arguments, block)`.
    struct arguments arguments;
    int64_t blocks;
    int32_t shared_bytes;
};

// Where a kernel's partials start.
struct partials {
    int32_t buffer;
    int64_t offset; // In bytes.
};

// False when memory runs out. The caller frees the body either way.
bool body_generate(const struct kernel *kernel, const struct schedule *schedule, struct partials partials,
                   struct body *body);

// The same for the body that combines the partials of such a schedule, and does what is left of the kernel.
bool body_generate_finish(const struct kernel *kernel, const struct schedule *schedule,
                          struct partials partials, int multiprocessors, struct body *body);

void body_free(struct body *body);
