// A non-blocking socket with its two buffers, and perhaps TLS. Every byte of a client's passes through
// stream_receive and stream_send, and nothing above them touches the socket's data.
#pragma once

#include "base/text.h"
#include "daemon/net/parking.h"
#include "daemon/net/spares.h"
#include "protocol/frame.h"

#include <openssl/types.h>

// All zeros but the descriptor is a new one. It holds no memory until bytes move.
struct stream {
    int descriptor;
    SSL *tls;
    struct parking parking;

    char *input;
    size_t taken, received, capacity; // Offsets into input; the bytes between the first two are waiting.
    size_t frame_size;                // Of the frame that is arriving, once its header has.
    size_t largest_frame;             // That has come whole since the last trim.
    bool filled;                      // The latest read ran out of room.

    struct text output;
    size_t sent;
};

// Points into the stream, until its next call.
struct frame {
    struct frame_header header;
    const char *body; // The payload follows.
};

enum transfer {
    TRANSFER_MOVED,
    TRANSFER_BLOCKED,
    TRANSFER_ENDED, // The peer sends no more.
    TRANSFER_BROKEN,
    TRANSFER_NO_MEMORY,
};

enum handshake {
    HANDSHAKE_DONE,
    HANDSHAKE_WANTS_INPUT,
    HANDSHAKE_WANTS_ROOM,
    HANDSHAKE_NOT_TLS, // The peer has begun with something else, and the stream is now a plain one.
    HANDSHAKE_FAILED,
};

// False when memory runs out. Otherwise nothing is read or sent until stream_shake_hands is done.
bool stream_start_tls(struct stream *stream, SSL_CTX *context);
enum handshake stream_shake_hands(struct stream *stream);

// Whether a read has something to give although the socket may not be readable.
bool stream_has_hidden_input(const struct stream *stream);

// One read. Call it only when no whole frame is waiting.
enum transfer stream_receive(struct stream *stream, struct spares *spares);

// One read, thrown away together with all that was waiting.
enum transfer stream_discard(struct stream *stream);

// Takes the next frame. Its body is NULL if it has not all arrived.
status stream_take_frame(struct stream *stream, bool greeted, struct frame *frame, struct error *error);

// Whether the payload that was just taken is large, and has the input buffer much to itself. If so, the
// caller may have that buffer to free; NULL when there is no memory for another.
bool stream_can_give_input(const struct stream *stream, size_t payload_size);
void *stream_give_input(struct stream *stream, struct spares *spares);

// One write, of as much output as the socket takes.
enum transfer stream_send(struct stream *stream);

// Tells the peer that no more output follows.
void stream_end_output(struct stream *stream);

// Gives back the memory that waiting bytes do not need.
void stream_trim(struct stream *stream);

void stream_close(struct stream *stream);

static inline size_t stream_waiting(const struct stream *stream) {
    return stream->received - stream->taken;
}

static inline size_t stream_unsent(const struct stream *stream) {
    return stream->output.size - stream->sent;
}
