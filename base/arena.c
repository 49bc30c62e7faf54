// Memory for things that die together.
#include "base/arena.h"

#include "base/memory.h"
#include "base/sizes.h"

#include <string.h>

enum { FIRST_CHUNK_BYTES = 960, LARGEST_CHUNK_BYTES = 256 * KIB };

struct arena_chunk {
    struct arena_chunk *previous;
    size_t size;
    char bytes[];
};

static void *take(struct arena *arena, size_t size) {
    size = (size_t)round_up((int64_t)size, sizeof(int64_t));
    if (!arena->chunk || arena->chunk->size - arena->used < size) {
        size_t next = arena->chunk ? arena->chunk->size * 4 : FIRST_CHUNK_BYTES;
        next = MAX(MIN(next, LARGEST_CHUNK_BYTES), size);
        struct arena_chunk *chunk = memory_allocate(sizeof *chunk + next);
        if (!chunk)
            return NULL;
        *chunk = (struct arena_chunk){.previous = arena->chunk, .size = next};
        *arena = (struct arena){.chunk = chunk};
    }
    arena->used += size;
    return arena->chunk->bytes + arena->used - size;
}

void *arena_allocate(struct arena *arena, size_t size) {
    void *memory = take(arena, size);
    return memory ? memset(memory, 0, size) : NULL;
}

void *arena_duplicate(struct arena *arena, const void *source, size_t size) {
    void *memory = take(arena, size);
    return memory && size ? memcpy(memory, source, size) : memory;
}

void arena_free(struct arena *arena) {
    while (arena->chunk) {
        struct arena_chunk *previous = arena->chunk->previous;
        memory_free(arena->chunk);
        arena->chunk = previous;
    }
    arena->used = 0;
}
