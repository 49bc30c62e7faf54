// Input buffers that are kept for the next upload.
#include "daemon/net/spares.h"

#include "base/memory.h"
#include "protocol/limits.h"

#include <malloc.h>

enum { SEARCHED = 8 }; // The columns of a batch have several sizes, and come back in turn.

// It lies at the start of its buffer.
struct spare {
    struct link link;
    size_t size;
};

void spares_init(struct spares *spares) {
    list_init(&spares->kept);
    spares->bytes = 0;
}

static struct spare *take_out(struct spares *spares, struct link *link) {
    struct spare *spare = CONTAINER_OF(link, struct spare, link);
    list_remove(link);
    spares->bytes -= spare->size;
    return spare;
}

void *spares_take(struct spares *spares, size_t size) {
    struct link *link = spares->kept.previous;
    for (int i = 0; i < SEARCHED && link != &spares->kept; i++, link = link->previous)
        if (spare_fits(CONTAINER_OF(link, struct spare, link)->size, size))
            return take_out(spares, link);
    return memory_allocate(size);
}

static void free_oldest(struct spares *spares, size_t bytes_left) {
    LIST_EACH (link, &spares->kept) {
        if (spares->bytes <= bytes_left)
            return;
        memory_free(take_out(spares, link));
    }
}

void spares_keep(struct spares *spares, void *buffer) {
    struct spare *spare = buffer;
    spare->size = malloc_usable_size(buffer);
    list_append(&spares->kept, &spare->link);
    spares->bytes += spare->size;
    free_oldest(spares, LIMIT_QUEUED_BYTES);
}

void spares_free(struct spares *spares) {
    free_oldest(spares, 0);
}
