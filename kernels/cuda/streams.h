// A device's streams, with their marks and their transfers to and from the host. For one thread.
#pragma once

#include "base/list.h"
#include "kernels/backend.h"
#include "kernels/cuda/driver.h"

enum { URGENT_STREAMS = 4, STREAM_COUNT = 16 + URGENT_STREAMS };

struct stream {
    CUstream handle;
    CUevent events[BACKEND_MARKS_MAX]; // Mark n uses n % BACKEND_MARKS_MAX.
    uint64_t marks_made, marks_finished;
    struct link transfers; // In order.
};

struct streams {
    struct stream all[STREAM_COUNT];
    struct link spare_transfers;
    ARRAY(struct slab *) slabs;
};

// The streams start as all zeros, and are closed even after a failure.
status streams_open(struct streams *streams, struct error *error);
void streams_close(struct streams *streams);

// As in struct backend.
status streams_upload(struct streams *streams, int stream, void *address, const void *host, int64_t size,
                      struct error *error);
status streams_download(struct streams *streams, int stream, void *host, const void *address, int64_t size,
                        struct error *error);
status streams_mark(struct streams *streams, int stream, struct error *error);
status streams_poll(struct streams *streams, int stream, int *finished, struct error *error);
