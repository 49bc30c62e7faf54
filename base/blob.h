// Shared bytes in host memory. Whoever makes one fills it, and after that nobody changes it. Any thread may
// keep or release one.
#pragma once

#include "base/memory.h"
#include "base/references.h"

struct blob {
    references references;
    int64_t size;
    char bytes[];
};

// With any contents. NULL when memory runs out.
static inline struct blob *blob_new(int64_t size) {
    struct blob *blob = memory_allocate(sizeof *blob + (size_t)size);
    if (blob)
        *blob = (struct blob){1, size};
    return blob;
}

// These two accept NULL.
static inline struct blob *blob_keep(struct blob *blob) {
    if (blob)
        reference_take(&blob->references);
    return blob;
}

static inline void blob_release(struct blob *blob) {
    if (blob && reference_drop(&blob->references))
        memory_free(blob);
}

// Where some bytes start, perhaps unaligned. Without a blob they are all zeros.
struct piece {
    struct blob *blob;
    int64_t offset;
};
