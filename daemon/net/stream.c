// A non-blocking socket with its two buffers.
#include "daemon/net/stream.h"

#include "base/memory.h"
#include "base/sizes.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

enum { SMALLEST_INPUT_BYTES = 4 * KIB, READ_AHEAD_BYTES = 64 * KIB };

static enum transfer outcome(ssize_t result) {
    if (result >= 0)
        return result ? TRANSFER_MOVED : TRANSFER_ENDED;
    return errno == EAGAIN || errno == EINTR ? TRANSFER_BLOCKED : TRANSFER_BROKEN;
}

// Only the start of one frame is ever waiting here, so no byte is moved twice.
static void compact_input(struct stream *stream) {
    if (!stream->taken)
        return;
    stream->received -= stream->taken;
    memmove(stream->input, stream->input + stream->taken, stream->received);
    stream->taken = 0;
}

static bool resize_input(struct stream *stream, size_t capacity) {
    char *input = memory_resize(stream->input, capacity);
    if (!input)
        return false;
    stream->input = input;
    stream->capacity = capacity;
    return true;
}

enum transfer stream_receive(struct stream *stream) {
    // A read stops at the end of a large frame, so the next one lands at the front and is never moved.
    size_t reach = MAX(stream->frame_size, READ_AHEAD_BYTES);
    compact_input(stream);

    // A header alone buys no memory: the buffer doubles only after real bytes have filled it.
    bool cramped = stream->filled || stream->received == stream->capacity;
    if (cramped && stream->capacity < reach &&
        !resize_input(stream, MIN(MAX(stream->capacity * 2, SMALLEST_INPUT_BYTES), reach)))
        return TRANSFER_NO_MEMORY;

    size_t room = MIN(stream->capacity, reach) - stream->received;
    ssize_t size = recv(stream->descriptor, stream->input + stream->received, room, 0);
    stream->received += (size_t)MAX(size, 0);
    stream->filled = stream->received == stream->capacity;
    return outcome(size);
}

enum transfer stream_discard(struct stream *stream) {
    stream->taken = stream->received = stream->frame_size = 0;
    return stream_receive(stream);
}

status stream_take_frame(struct stream *stream, bool greeted, struct frame *frame, struct error *error) {
    frame->body = NULL;
    if (stream_waiting(stream) < FRAME_HEADER_BYTES)
        return STATUS_OK;
    const char *start = stream->input + stream->taken;
    TRY(frame_header_decode(start, greeted, &frame->header, error));
    stream->frame_size = (size_t)FRAME_HEADER_BYTES + frame->header.body_size + frame->header.payload_size;
    if (stream_waiting(stream) < stream->frame_size)
        return STATUS_OK;
    frame->body = start + FRAME_HEADER_BYTES;
    stream->taken += stream->frame_size;
    stream->frame_size = 0;
    return STATUS_OK;
}

enum transfer stream_send(struct stream *stream) {
    struct text *output = &stream->output;
    ssize_t size =
        send(stream->descriptor, output->bytes + stream->sent, stream_unsent(stream), MSG_NOSIGNAL);
    if (size <= 0)
        return outcome(size);
    stream->sent += (size_t)size;

    // Moving no more bytes than were sent keeps the cost linear.
    size_t unsent = stream_unsent(stream);
    if (unsent <= stream->sent) {
        memmove(output->bytes, output->bytes + stream->sent, unsent + 1);
        output->size = unsent;
        stream->sent = 0;
    }
    return TRANSFER_MOVED;
}

void stream_trim(struct stream *stream) {
    if (!stream_unsent(stream) && !stream->output.failed)
        text_free(&stream->output);

    size_t waiting = stream_waiting(stream);
    if (!waiting) {
        memory_free(stream->input);
        stream->input = NULL;
        stream->taken = stream->received = stream->capacity = 0;
    } else if (stream->capacity > MAX(waiting * 4, SMALLEST_INPUT_BYTES)) {
        compact_input(stream);
        resize_input(stream, waiting * 2); // If that fails, the larger buffer still serves.
    }
}

void stream_close(struct stream *stream) {
    close(stream->descriptor);
    memory_free(stream->input);
    text_free(&stream->output);
    *stream = (struct stream){.descriptor = -1};
}
