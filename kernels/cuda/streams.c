// A copy from or to ordinary memory makes the driver wait for the stream, so each passes through a pinned
// buffer, which is held until the next mark has finished. The limits on marks and transfers bound how many
// buffers there can be; they are made as they are needed.
#include "kernels/cuda/streams.h"

#include <string.h>

enum { SLAB_TRANSFERS = 16 };

struct transfer {
    struct link link;
    void *pinned;
    uint64_t mark;     // The number of the mark that follows it.
    void *destination; // Of a download.
    size_t size;
};

struct slab {
    void *pinned;
    struct transfer transfers[SLAB_TRANSFERS];
};

static status add_slab(struct streams *streams, struct error *error) {
    struct slab *slab = ARRAY_RESERVE(&streams->slabs, streams->slabs.count + 1) ? NEW(struct slab) : NULL;
    if (!slab)
        return FAIL_MEMORY(error);
    status result = DRIVER(error, cuMemHostAlloc(&slab->pinned, SLAB_TRANSFERS * BACKEND_TRANSFER_BYTES, 0));
    if (result != STATUS_OK) {
        memory_free(slab);
        return result;
    }
    streams->slabs.items[streams->slabs.count++] = slab;
    for (int i = 0; i < SLAB_TRANSFERS; i++) {
        slab->transfers[i].pinned = (char *)slab->pinned + i * BACKEND_TRANSFER_BYTES;
        list_append(&streams->spare_transfers, &slab->transfers[i].link);
    }
    return STATUS_OK;
}

status streams_open(struct streams *streams, struct error *error) {
    list_init(&streams->spare_transfers);
    int ordinary, urgent;
    TRY(DRIVER(error, cuCtxGetStreamPriorityRange(&ordinary, &urgent)));
    for (struct stream *stream = streams->all; stream < streams->all + STREAM_COUNT; stream++) {
        list_init(&stream->transfers);
        int priority = stream - streams->all < STREAM_COUNT - URGENT_STREAMS ? ordinary : urgent;
        TRY(DRIVER(error, cuStreamCreateWithPriority(&stream->handle, CU_STREAM_NON_BLOCKING, priority)));
        for (int i = 0; i < BACKEND_MARKS_MAX; i++)
            TRY(DRIVER(error, cuEventCreate(&stream->events[i], CU_EVENT_DISABLE_TIMING)));
    }
    // An upload and a download on every stream at once.
    while (streams->slabs.count * SLAB_TRANSFERS < 2 * STREAM_COUNT)
        TRY(add_slab(streams, error));
    return STATUS_OK;
}

void streams_close(struct streams *streams) {
    for (struct stream *stream = streams->all; stream < streams->all + STREAM_COUNT; stream++) {
        if (!stream->handle)
            break;
        cuStreamSynchronize(stream->handle);
        cuStreamDestroy(stream->handle);
        for (int i = 0; i < BACKEND_MARKS_MAX && stream->events[i]; i++)
            cuEventDestroy(stream->events[i]);
    }
    for (int i = 0; i < streams->slabs.count; i++) {
        cuMemFreeHost(streams->slabs.items[i]->pinned);
        memory_free(streams->slabs.items[i]);
    }
    ARRAY_FREE(&streams->slabs);
}

static status start_transfer(struct streams *streams, int stream, int64_t size, struct transfer **started,
                             struct error *error) {
    if (size > BACKEND_TRANSFER_BYTES)
        return FAIL(error, INTERNAL, "a transfer is larger than its staging buffer");
    if (list_is_empty(&streams->spare_transfers))
        TRY(add_slab(streams, error));
    // The latest to be used is the likeliest to be in the processor's cache.
    struct transfer *transfer = CONTAINER_OF(streams->spare_transfers.previous, struct transfer, link);
    list_remove(&transfer->link);
    list_append(&streams->all[stream].transfers, &transfer->link);
    transfer->mark = streams->all[stream].marks_made;
    transfer->destination = NULL;
    transfer->size = (size_t)size;
    *started = transfer;
    return STATUS_OK;
}

status streams_upload(struct streams *streams, int stream, void *address, const void *host, int64_t size,
                      struct error *error) {
    if (size == 0)
        return STATUS_OK;
    struct transfer *transfer;
    TRY(start_transfer(streams, stream, size, &transfer, error));
    memcpy(transfer->pinned, host, transfer->size);
    return DRIVER(error, cuMemcpyHtoDAsync((CUdeviceptr)address, transfer->pinned, transfer->size,
                                           streams->all[stream].handle));
}

status streams_download(struct streams *streams, int stream, void *host, const void *address, int64_t size,
                        struct error *error) {
    if (size == 0)
        return STATUS_OK;
    struct transfer *transfer;
    TRY(start_transfer(streams, stream, size, &transfer, error));
    TRY(DRIVER(error, cuMemcpyDtoHAsync(transfer->pinned, (CUdeviceptr)address, transfer->size,
                                        streams->all[stream].handle)));
    transfer->destination = host;
    return STATUS_OK;
}

static status lose(CUresult result, const char *call, struct error *error) {
    driver_failure(result, call, error);
    return error->code = STATUS_DEVICE_LOST;
}

status streams_mark(struct streams *streams, int stream, struct error *error) {
    struct stream *marked = &streams->all[stream];
    CUresult result = cuEventRecord(marked->events[marked->marks_made++ % BACKEND_MARKS_MAX], marked->handle);
    return result == CUDA_SUCCESS ? STATUS_OK : lose(result, "cuEventRecord", error);
}

static void finish_transfers(struct streams *streams, struct stream *stream) {
    LIST_EACH (at, &stream->transfers) {
        struct transfer *transfer = CONTAINER_OF(at, struct transfer, link);
        if (transfer->mark >= stream->marks_finished)
            break;
        if (transfer->destination)
            memcpy(transfer->destination, transfer->pinned, transfer->size);
        list_remove(at);
        list_append(&streams->spare_transfers, at);
    }
}

status streams_poll(struct streams *streams, int stream, int *finished, struct error *error) {
    struct stream *polled = &streams->all[stream];
    for (*finished = 0; polled->marks_finished < polled->marks_made; polled->marks_finished++, ++*finished) {
        CUresult result = cuEventQuery(polled->events[polled->marks_finished % BACKEND_MARKS_MAX]);
        if (result == CUDA_ERROR_NOT_READY)
            break;
        if (result != CUDA_SUCCESS)
            return lose(result, "cuEventQuery", error);
    }
    finish_transfers(streams, polled);
    return STATUS_OK;
}
