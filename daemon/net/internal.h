// What the files that look after connections share among themselves.
#pragma once

#include "daemon/net/connections.h"
#include "daemon/net/stream.h"

enum phase {
    PHASE_OPEN,
    PHASE_ENDING,    // The session is closed at the next turn.
    PHASE_FLUSHING,  // The last output is leaving.
    PHASE_LINGERING, // Input is discarded, since closing on a peer that is sending would hide the goodbye.
    PHASE_CLOSED,
};

struct connection {
    struct connections *set;
    struct link in_all, in_ready;
    struct party *party;
    struct session *session;
    struct stream stream;
    enum phase phase;
    struct guest guest;
    int handshake_events; // What the TLS handshake waits for; 0 once it is over.

    uv_poll_t poll;
    int watched, events; // What the poll waits for, and what it has found that is not yet dealt with.
    uv_timer_t tick;     // Stops while the connection is idle.
    uint64_t deadline;   // Of the handshake or the farewell, in the loop's time; 0 if there is none.

    int64_t requests;
    bool local, greeted, held;
    bool starved;        // No whole frame is waiting.
    bool behind;         // The session is owed a session_caught_up.
    bool active;         // Bytes have moved since the last tick.
    bool exhausted;      // The peer sends no more.
    bool heard, spoke;   // Bytes have come, or gone, since the last pulse.
    bool unacknowledged; // The peer's host may not have all that was sent.
    struct error goodbye;
};

#define FAIL_CONNECTION(connection, code, ...)         \
    do {                                               \
        struct error cause;                            \
        error_set(&cause, STATUS_##code, __VA_ARGS__); \
        connection_fail(connection, &cause);           \
    } while (0)

// --- connection.c ---

void connection_end_without_goodbye(struct connection *connection);
void connection_close_session(struct connection *connection);

// Closes the session, and writes the last frame.
void connection_say_goodbye(struct connection *connection);

// Its memory lasts until the loop has closed its handles.
void connection_close_now(struct connection *connection);
void connections_finish_if_empty(struct connections *set);

// --- turns.c ---

// Puts it on the rota, unless it is there.
void connection_schedule(struct connection *connection);

// One turn. The first returns false once the connection is to be closed, and the second closes it.
bool connection_serve(struct connection *connection);
void connection_take_turn(struct connection *connection);

// One step of the TLS handshake.
void connection_shake_hands(struct guest *guest);
void connection_note_buffers(const struct connection *connection);

// --- timers.c ---

void connection_keep_ticking(struct connection *connection);
void connection_set_deadline(struct connection *connection, uint64_t milliseconds);
void connections_on_pulse(uv_timer_t *pulse);
