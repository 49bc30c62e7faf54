// A client on a raw socket, which sends whatever a test tells it to. Any surprise fails the test.
#pragma once

#include "base/text.h"
#include "protocol/frame.h"
#include "protocol/reader.h"

struct wire {
    int descriptor;
    void (*pump)(void); // If set, it is called in place of sleeping, to run a loop in this process.
    int64_t requests;   // How many have been queued, and so the next one's number.
    struct text queued;

    // The latest frame received.
    char *frame;
    msgpack_zone zone;
    msgpack_object body;
    const char *payload;
    size_t payload_size;
};

struct wire wire_adopt(int descriptor);
struct wire wire_connect(const char *text);

// Connects, and completes the handshake.
struct wire wire_greet(const char *address);

// The same with a new token for the user, which `admin` asks for.
struct wire wire_greet_as(const char *address, struct wire *admin, const char *user);
void wire_close(struct wire *wire);

// Queues a request, and returns its number. The body is JSON with single quotes, in which '#7' is handle 7.
int64_t wire_queue(struct wire *wire, const char *format, ...) PRINTF_LIKE(2, 3);
int64_t wire_queue_with(struct wire *wire, const void *payload, size_t size, const char *format, ...)
    PRINTF_LIKE(4, 5);
void wire_queue_header(struct wire *wire, uint32_t body_size, uint32_t payload_size);

void wire_flush(struct wire *wire);

// Sends as much of the queue as the socket takes without waiting. False if some is left.
bool wire_try_flush(struct wire *wire);

// Flushes, and takes the next frame. False at the end of the stream.
bool wire_receive(struct wire *wire);

// Each of these takes the next frame that is not a heartbeat.
void expect_reply(struct wire *wire, int64_t request);
void expect_error(struct wire *wire, int64_t request, status code, const char *words);

// An error without `re`, and then the end of the stream.
void expect_goodbye(struct wire *wire, status code, const char *words);

#define expect_words(text, words) \
    ck_assert_msg(strstr(text, words), "expected \"%s\" in \"%.2000s\"", words, text)
