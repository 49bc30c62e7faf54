// Turns a grid's source into machine code with NVRTC, which needs no GPU.
#pragma once

#include "kernels/cuda/compile/disk_cache.h"

// During a process's first compilation, NVRTC takes SIGINT and SIGTERM, and exits if one comes. This gets
// that over with, for a daemon that has nothing to lose yet.
status compiler_start(int architecture, struct error *error);

// The architecture is 10 * major + minor. `cache` may be NULL. The caller frees the cubin even after a
// failure. Any threads may call this at once.
status compile_source(const char *source, int architecture, struct disk_cache *cache, struct text *cubin,
                      struct error *error);
