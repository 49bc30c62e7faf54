// Input buffers that have carried an upload, kept for the next. malloc would give their pages back to the
// kernel whenever a queue drains, and a page costs more to fault in than to fill.
#pragma once

#include "base/list.h"

#include <stdbool.h>
#include <stddef.h>

struct spares {
    struct link kept; // The latest is last.
    size_t bytes;
};

void spares_init(struct spares *spares);

// A client is charged for the size that it needs, so a much larger buffer does not do.
static inline bool spare_fits(size_t capacity, size_t size) {
    return size <= capacity && capacity <= size + size / 8;
}

// A buffer of at least that size, which memory_free accepts; NULL when memory runs out.
void *spares_take(struct spares *spares, size_t size);

// Takes over a large buffer. It keeps as much as one connection may have queued, and frees the oldest.
void spares_keep(struct spares *spares, void *buffer);

void spares_free(struct spares *spares);
