// A non-blocking socket with its two buffers, and perhaps TLS.
#include "daemon/net/stream.h"

#include "base/memory.h"
#include "base/sizes.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    SMALLEST_INPUT_BYTES = 4 * KIB,
    READ_AHEAD_BYTES = 64 * KIB,
    TLS_BYTES_PER_TURN = 256 * KIB, // About 0.1 ms of the loop's time.
};

static enum transfer outcome(ssize_t result) {
    if (result >= 0)
        return result ? TRANSFER_MOVED : TRANSFER_ENDED;
    return errno == EAGAIN || errno == EINTR ? TRANSFER_BLOCKED : TRANSFER_BROKEN;
}

// --- TLS. SSL_get_error trusts the thread's queue of errors, so that is cleared before each call. ---

bool stream_start_tls(struct stream *stream, SSL_CTX *context) {
    stream->tls = SSL_new(context);
    return stream->tls && SSL_set_fd(stream->tls, stream->descriptor);
}

// A handshake record begins 22, 3, and a minor version that is not 0. A hello's third byte is 0.
static bool begins_without_tls(int descriptor) {
    unsigned char start[3] = {SSL3_RT_HANDSHAKE, SSL3_VERSION_MAJOR, 1};
    recv(descriptor, start, sizeof start, MSG_PEEK);
    return start[0] != SSL3_RT_HANDSHAKE || !start[2];
}

enum handshake stream_shake_hands(struct stream *stream) {
    if (!BIO_number_read(SSL_get_rbio(stream->tls)) && begins_without_tls(stream->descriptor)) {
        SSL_free(stream->tls);
        stream->tls = NULL;
        return HANDSHAKE_NOT_TLS;
    }
    ERR_clear_error();
    switch (SSL_get_error(stream->tls, SSL_accept(stream->tls))) {
    case SSL_ERROR_NONE:
        return HANDSHAKE_DONE;
    case SSL_ERROR_WANT_READ:
        return HANDSHAKE_WANTS_INPUT;
    case SSL_ERROR_WANT_WRITE:
        return HANDSHAKE_WANTS_ROOM;
    default:
        return HANDSHAKE_FAILED;
    }
}

bool stream_has_hidden_input(const struct stream *stream) {
    return stream->tls && (SSL_pending(stream->tls) || SSL_get_shutdown(stream->tls) & SSL_RECEIVED_SHUTDOWN);
}

// Returns as recv and send do. A call of OpenSSL's moves one record, which is at most 16 KiB.
static ssize_t move_records(SSL *tls, bool sending, char *bytes, size_t size) {
    size_t done = 0;
    int result = 1;
    ERR_clear_error();
    for (size_t more; result && done < MIN(size, TLS_BYTES_PER_TURN); done += result ? more : 0)
        result = sending ? SSL_write_ex(tls, bytes + done, size - done, &more)
                         : SSL_read_ex(tls, bytes + done, size - done, &more);
    int cause = SSL_get_error(tls, result);
    bool blocked = cause == SSL_ERROR_WANT_READ || cause == SSL_ERROR_WANT_WRITE;
    bool ended = cause == SSL_ERROR_ZERO_RETURN && !sending;
    errno = blocked ? EAGAIN : EPROTO;
    return result || ended || (blocked && done) ? (ssize_t)done : -1;
}

// --- The buffers. ---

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

// A large frame gets a buffer of its own size, which can be given away with it. That only saves a copy.
static void fit_input(struct stream *stream, struct spares *spares) {
    size_t size = stream->frame_size;
    if (size <= READ_AHEAD_BYTES || size > stream->largest_frame || spare_fits(stream->capacity, size))
        return;
    char *input = spares_take(spares, size);
    if (!input)
        return;
    stream->received = stream_waiting(stream);
    memcpy(input, stream->input + stream->taken, stream->received);
    spares_keep(spares, stream->input);
    stream->input = input;
    stream->taken = 0;
    stream->capacity = size;
}

enum transfer stream_receive(struct stream *stream, struct spares *spares) {
    // A read stops at the end of a large frame, so the next one lands at the front and is never moved.
    size_t reach = MAX(stream->frame_size, READ_AHEAD_BYTES);
    fit_input(stream, spares);
    compact_input(stream);

    // A header alone buys no more memory than real bytes have filled: beyond that the buffer doubles.
    bool cramped = stream->filled || stream->received == stream->capacity;
    if (cramped && stream->capacity < reach &&
        !resize_input(stream, MIN(MAX(stream->capacity * 2, SMALLEST_INPUT_BYTES), reach)))
        return TRANSFER_NO_MEMORY;

    size_t room = MIN(stream->capacity, reach) - stream->received;
    char *end = stream->input + stream->received;
    ssize_t size = stream->tls ? move_records(stream->tls, false, end, room)
                               : parking_receive(&stream->parking, stream->descriptor, end, room);
    stream->received += (size_t)MAX(size, 0);
    stream->filled = stream->received == stream->capacity;
    return outcome(size);
}

enum transfer stream_discard(struct stream *stream) {
    stream->taken = stream->received = stream->frame_size = 0;
    char ignored[READ_AHEAD_BYTES];
    return outcome(recv(stream->descriptor, ignored, sizeof ignored, 0));
}

status stream_take_frame(struct stream *stream, bool greeted, struct frame *frame, struct error *error) {
    frame->body = NULL;
    if (!stream_waiting(stream)) // No request that came with a descriptor is left to claim it.
        parking_clear(&stream->parking);
    if (stream_waiting(stream) < FRAME_HEADER_BYTES)
        return STATUS_OK;
    const char *start = stream->input + stream->taken;
    TRY(frame_header_decode(start, greeted, &frame->header, error));
    stream->frame_size = (size_t)FRAME_HEADER_BYTES + frame->header.body_size + frame->header.payload_size;
    if (stream_waiting(stream) < stream->frame_size)
        return STATUS_OK;
    frame->body = start + FRAME_HEADER_BYTES;
    stream->taken += stream->frame_size;
    stream->largest_frame = MAX(stream->largest_frame, stream->frame_size);
    stream->frame_size = 0;
    return STATUS_OK;
}

bool stream_can_give_input(const struct stream *stream, size_t payload_size) {
    return !stream_waiting(stream) && payload_size > MAX(READ_AHEAD_BYTES, stream->capacity / 4 * 3);
}

void *stream_give_input(struct stream *stream, struct spares *spares) {
    char *given = stream->input, *next = spares_take(spares, stream->capacity);
    if (!next)
        return NULL;
    stream->input = next;
    stream->taken = stream->received = 0;
    return given;
}

enum transfer stream_send(struct stream *stream) {
    struct text *output = &stream->output;
    char *start = output->bytes + stream->sent;
    ssize_t size = stream->tls ? move_records(stream->tls, true, start, stream_unsent(stream))
                               : send(stream->descriptor, start, stream_unsent(stream), MSG_NOSIGNAL);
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

void stream_end_output(struct stream *stream) {
    if (stream->tls)
        SSL_shutdown(stream->tls);
    shutdown(stream->descriptor, SHUT_WR);
}

void stream_trim(struct stream *stream) {
    if (!stream_unsent(stream) && !stream->output.failed)
        text_free(&stream->output);

    stream->largest_frame = 0;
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
    SSL_free(stream->tls);
    close(stream->descriptor);
    memory_free(stream->input);
    text_free(&stream->output);
    *stream = (struct stream){.descriptor = -1};
}
