// The CUDA graphs of an executable that runs again and again on the same memory.
#pragma once

#include "kernels/cuda/executable.h"

status instance_create(const struct executable *executable, const bool *moving, struct instance **instance,
                       struct error *error);
void instance_free(struct instance *instance);

// Runs whole launches: as graphs where they touch no moving slot, and one by one where they do.
status instance_run(struct instance *instance, const struct bindings *bindings, struct slice slice,
                    struct stamps stamps, CUstream stream, struct error *error);
