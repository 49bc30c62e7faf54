// A stand-in for the daemon, on a thread: it serves one client from a script, and writes down the requests.
#pragma once

#include "support/process.h"
#include "support/test.h"

#include <pthread.h>
#include <tensord.h>

// What to send when the request `on` comes; with no `on`, straight after the cue before.
struct cue {
    const char *on;
    const char *body; // JSON with ' for ". Its "re" is filled in, unless it has one or `goodbye` is set.
    const char *payload;
    const char *raw; // Bytes in place of a frame.
    size_t raw_size;
    int delay_milliseconds; // Before anything is sent.
    int beats;              // Heartbeats to send first, 20 in a second, while nothing is read.
    bool goodbye;           // Hangs up afterwards.
    bool stall;             // Reads no more afterwards.
};

#define RAW(bytes) .raw = (bytes), .raw_size = sizeof(bytes) - 1
#define HELLO \
    { "hello", "{'version': 1, 'device': 'cpu:7'}" }
#define SCRIPT(...) ((const struct cue[]){__VA_ARGS__, {0}})

struct fake_daemon {
    struct folder folder;
    char address[96];
    int listener;
    pthread_t thread;
    const struct cue *cue;
    bool has_first_handle;
    uint64_t first_handle;

    // A line for each request, such as "free handles=[#0 #2]". Handles count from the first that was seen,
    // nil values are left out, and a payload shows as "+SIZE".
    struct text transcript;
};

// Listens at $XDG_RUNTIME_DIR's socket, having set that to a folder of its own; or on loopback.
void fake_start(struct fake_daemon *fake, const struct cue *script, bool tcp);

// Connects with that timeout, and checks the status.
td_client *fake_connect(struct fake_daemon *fake, double timeout_seconds, td_status expected);

// Disconnects `td`, which may be NULL. Unless `transcript` is NULL, it is what came after the hello.
void fake_finish(struct fake_daemon *fake, td_client *td, const char *transcript);

#define FAILS(td, call, code, words)                                                                       \
    do {                                                                                                   \
        ck_assert_str_eq(td_status_name(call), td_status_name(code));                                      \
        ck_assert_msg(strstr(td_error_message(td), words), "the message is \"%s\"", td_error_message(td)); \
    } while (0)

#define OK(td, call) ck_assert_msg((call) == TD_OK, "%s: %s", #call, td_error_message(td))
