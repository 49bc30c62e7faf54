// Memory that is shared with the daemon: what the caller has allocated, and a ring for all other large bytes.
#pragma once

#include "client.h"

enum {
    RING_BYTES = 32 * MIB, // Two halves: the caller fills one while the daemon empties the other.
    RING_PIECE_BYTES = LIMIT_PAYLOAD_BYTES,
    SPAN_LEAST_BYTES = 64 * KIB, // No more than this goes faster through the socket.
};

struct shared {
    struct link link; // In td->shared.
    uint64_t handle;  // 0 if the daemon does not have it.
    char *bytes;
    size_t size;
};

// A range of a shared memory. With a handle of 0 it is none.
struct span {
    uint64_t handle;
    size_t offset, size;
};

// As request_ask. On a Unix socket a descriptor goes along, for the daemon to say whether it has arrived.
td_status shared_ask_hello(td_client *td);

// Nil for none.
void write_span(struct text *out, struct span span);

// The span that these bytes are, if they lie in memory that the daemon has.
struct span shared_find(const td_client *td, const void *bytes, size_t size);

// Waits until the daemon has finished with a span.
td_status shared_reclaim(td_client *td, struct span span);

void shared_unmap_all(td_client *td);

// Call it before moving `size` bytes. Says whether the ring is to carry them, and makes it once that pays.
bool ring_carries(td_client *td, size_t size);

// Copies at most a piece into the ring, for the next request to name.
td_status ring_put(td_client *td, const char *bytes, size_t size, struct span *span);

// A memcpy into the ring or out of it.
void ring_copy(char *to, const char *from, size_t size);

// Waits until all of the ring is free.
td_status ring_clear(td_client *td);
