// Makes memory that the daemon can map, and passes bytes through the ring.
#include "shared.h"

#include "request.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

static int new_memfd(void) {
    return memfd_create("tensord", MFD_CLOEXEC | MFD_ALLOW_SEALING);
}

td_status shared_ask_hello(td_client *td) {
    int family = AF_UNSPEC;
    getsockopt(td->socket, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof family});
    int descriptor = family == AF_UNIX ? new_memfd() : -1;
    td_status code = request_ask_with_descriptor(td, descriptor);
    if (descriptor >= 0)
        close(descriptor);
    return code;
}

void write_span(struct text *out, struct span span) {
    if (!span.handle) {
        write_nil(out);
        return;
    }
    write_array(out, 3);
    write_handle(out, span.handle);
    write_integer(out, (int64_t)span.offset);
    write_integer(out, (int64_t)span.size);
}

static void unmap(struct shared *shared) {
    munmap(shared->bytes, shared->size);
    list_remove(&shared->link);
    memory_free(shared);
}

void shared_unmap_all(td_client *td) {
    LIST_EACH (at, &td->shared)
        unmap(CONTAINER_OF(at, struct shared, link));
}

static td_status offer(td_client *td, struct shared *shared, int descriptor, bool optional) {
    uint64_t handle = new_handles(td, 1);
    struct text *out = request_begin(td, "share", 2);
    WRITE_FIELD(handle, out, "out", handle);
    WRITE_FIELD(bool, out, "optional", optional);
    TD_TRY(request_ask_with_descriptor(td, descriptor));
    shared->handle = handle;
    return TD_OK;
}

static bool allocate_pages(int descriptor, size_t size) {
    int cause;
    while ((cause = posix_fallocate(descriptor, 0, (off_t)size)) == EINTR) {
    }
    errno = cause;
    return !cause && fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0;
}

static td_status map(td_client *td, int descriptor, size_t size, struct shared **shared) {
    char *bytes = descriptor >= 0 && allocate_pages(descriptor, size)
                      ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, descriptor, 0)
                      : MAP_FAILED;
    if (bytes == MAP_FAILED)
        return REFUSE(td, OUT_OF_MEMORY, "cannot make %zu bytes of shared memory: %m", size);
    *shared = NEW(struct shared);
    if (!*shared) {
        munmap(bytes, size);
        return REFUSE_MEMORY(td);
    }
    **shared = (struct shared){.bytes = bytes, .size = size};
    list_append(&td->shared, &(*shared)->link);
    return TD_OK;
}

static td_status make(td_client *td, size_t size, bool optional, struct shared **shared) {
    *shared = NULL;
    int descriptor = new_memfd();
    td_status code = map(td, descriptor, size, shared);
    if (*shared && td->shares_memory)
        code = offer(td, *shared, descriptor, optional);
    if (descriptor >= 0)
        close(descriptor);
    if (code == TD_OK)
        return TD_OK;
    if (*shared)
        unmap(*shared);
    *shared = NULL;
    return code;
}

td_status td_shared_allocate(td_client *td, size_t size, void **memory) {
    *memory = NULL;
    TD_TRY(client_check(td));
    if (size > (size_t)LIMIT_SHARED_GIB * GIB)
        return REFUSE(td, LIMIT_EXCEEDED, "td_shared_allocate: %zu bytes are past the limit of %d GiB", size,
                      LIMIT_SHARED_GIB);
    struct shared *shared;
    td_status code = make(td, MAX(size, 1), false, &shared);
    *memory = shared ? shared->bytes : NULL;
    return code;
}

void td_shared_free(td_client *td, void *memory) {
    LIST_EACH (at, &td->shared) {
        struct shared *shared = CONTAINER_OF(at, struct shared, link);
        if (shared->bytes != memory)
            continue;
        if (shared->handle)
            request_free(td, shared->handle);
        unmap(shared);
        return;
    }
}

struct span shared_find(const td_client *td, const void *bytes, size_t size) {
    if (size <= SPAN_LEAST_BYTES)
        return (struct span){0};
    LIST_EACH (at, &td->shared) {
        const struct shared *shared = CONTAINER_OF(at, struct shared, link);
        size_t offset = (uintptr_t)bytes - (uintptr_t)shared->bytes;
        if (offset < shared->size && size <= shared->size - offset)
            return (struct span){shared->handle, offset, size};
    }
    return (struct span){0};
}

td_status shared_reclaim(td_client *td, struct span span) {
    struct text *out = request_begin(td, "reclaim", 1);
    WRITE_FIELD(span, out, "span", span);
    return request_ask(td);
}

// A ring costs about as much to make as its size does to send. After a refusal, the next try is much later.
bool ring_carries(td_client *td, size_t size) {
    struct ring *ring = &td->ring;
    if (size <= SPAN_LEAST_BYTES || !td->shares_memory)
        return false;
    ring->missed += ring->shared ? 0 : size;
    if (!ring->shared && ring->missed >= RING_BYTES + ring->patience &&
        make(td, RING_BYTES, true, &ring->shared) != TD_OK)
        ring->patience = 4 * ring->missed;
    return ring->shared != NULL;
}

// The C library sees one piece at a time, and so would first read into the cache all that it overwrites.
void ring_copy(char *to, const char *from, size_t size) {
    size_t done = 0;
#ifdef __SSE2__
    if (size == RING_PIECE_BYTES) {
        done = -(uintptr_t)to % sizeof(__m128i);
        memcpy(to, from, done);
        for (; size - done >= sizeof(__m128i); done += sizeof(__m128i))
            _mm_stream_si128((void *)(to + done), _mm_loadu_si128((const void *)(from + done)));
        _mm_sfence();
    }
#endif
    memcpy(to + done, from + done, size - done);
}

td_status ring_put(td_client *td, const char *bytes, size_t size, struct span *span) {
    enum { HALF = RING_BYTES / 2, CACHE_LINE_BYTES = 64 };
    struct ring *ring = &td->ring;
    size_t offset = ring->next;
    if (offset % HALF + size > HALF)
        offset = (size_t)round_up((int64_t)offset, HALF);
    offset %= RING_BYTES;
    if (offset % HALF == 0 && ring->lent[offset / HALF])
        TD_TRY(shared_reclaim(td, (struct span){ring->shared->handle, offset, HALF}));
    ring->lent[offset / HALF] = true;
    ring->next = (size_t)round_up((int64_t)(offset + size), CACHE_LINE_BYTES);
    ring_copy(ring->shared->bytes + offset, bytes, size);
    *span = (struct span){ring->shared->handle, offset, size};
    return TD_OK;
}

td_status ring_clear(td_client *td) {
    struct ring *ring = &td->ring;
    if (ring->lent[0] || ring->lent[1])
        TD_TRY(shared_reclaim(td, (struct span){ring->shared->handle, 0, RING_BYTES}));
    ring->lent[0] = ring->lent[1] = false;
    ring->next = 0;
    return TD_OK;
}
