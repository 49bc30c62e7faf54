// The threads of a CPU device. One caller at a time hands out tasks, and takes its share of them.
#pragma once

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

struct pool;

// `scratch` is the running thread's own memory, aligned to a cache line.
typedef void pool_task(const void *context, int64_t task, void *scratch);

// `threads` counts the caller.
status pool_create(int threads, size_t scratch_bytes, struct pool **created, struct error *error);
void pool_destroy(struct pool *pool);

// Runs tasks [first, end) and returns when all are done. Unless `shared`, the caller runs them alone.
void pool_run(struct pool *pool, pool_task *run, const void *context, int64_t first, int64_t end,
              bool shared);
