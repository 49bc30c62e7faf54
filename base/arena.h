// Memory for things that die together.
#pragma once

#include <stddef.h>

// All zeros is an empty arena.
struct arena {
    struct arena_chunk *chunk;
    size_t used;
};

// Zeroed and aligned for any scalar or pointer; NULL when memory runs out.
void *arena_allocate(struct arena *arena, size_t size);
void *arena_duplicate(struct arena *arena, const void *source, size_t size);
void arena_free(struct arena *arena);

#define ARENA_ARRAY(arena, type, count) ((type *)arena_allocate(arena, sizeof(type) * (size_t)(count)))
