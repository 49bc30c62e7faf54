// The life of a connection, and the turns that all of them take.
//
// A socket's event, or a call from a session, only puts its connection on the rota. The work is done
// in serve(), in short turns with polls between them. So no session is ever re-entered, a turn's
// replies leave in one write, and a new request waits for one turn of a flood.
#include "daemon/net/connections.h"

#include "base/clock.h"
#include "base/log.h"
#include "daemon/net/liveness.h"
#include "daemon/net/stream.h"
#include "protocol/limits.h"
#include "protocol/writer.h"

#include <inttypes.h>
#include <openssl/ssl.h>
#include <unistd.h>

// A connection begins no request after this long, and the loop then polls.
static const double TURN_SECONDS = 100e-6;

enum {
    TICK_MILLISECONDS = 200,
    FAREWELL_MILLISECONDS = 2000,
    ZONE_BYTES = 64 * KIB,
    GUESTS_MAX = 1024, // Connections that have not said hello; at most half of the limit on all.
};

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

static void take_turns(uv_idle_t *turn);
static void on_event(uv_poll_t *poll, int result, int events);
static void on_tick(uv_timer_t *tick);

static void schedule_as(struct connection *connection, bool busy) {
    if (!list_is_empty(&connection->in_ready))
        return;
    rota_add(&connection->set->rota, connection->party, &connection->in_ready, busy);
    uv_idle_start(&connection->set->turn, take_turns);
}

static void schedule(struct connection *connection) {
    schedule_as(connection, false);
}

static void keep_ticking(struct connection *connection) {
    if (!uv_is_active((uv_handle_t *)&connection->tick))
        uv_timer_start(&connection->tick, on_tick, TICK_MILLISECONDS, TICK_MILLISECONDS);
}

static void set_deadline(struct connection *connection, uint64_t milliseconds) {
    connection->deadline = uv_now(connection->tick.loop) + milliseconds;
    keep_ticking(connection);
}

// --- What a session calls. ---

struct text *connection_output(struct connection *connection) {
    schedule(connection);
    return &connection->stream.output;
}

bool connection_is_congested(const struct connection *connection) {
    return stream_unsent(&connection->stream) >= LIMIT_UNSENT_BYTES;
}

void connection_set_greeted(struct connection *connection) {
    connection->greeted = true;
    lobby_leave(&connection->set->lobby, &connection->guest);
    if (connection->phase == PHASE_OPEN)
        connection->deadline = 0;
}

void connection_join(struct connection *connection, struct party *party) {
    bool ready = !list_is_empty(&connection->in_ready);
    rota_remove(connection->party, &connection->in_ready);
    connection->party = party;
    if (ready)
        schedule(connection);
}

double connection_heartbeat_seconds(const struct connection *connection) {
    return connection->set->heartbeat_seconds;
}

void connection_hold(struct connection *connection, bool held) {
    if (connection->held && !held)
        schedule(connection);
    connection->held = held;
}

void connection_fail(struct connection *connection, const struct error *error) {
    if (connection->phase != PHASE_OPEN)
        return;
    connection->phase = PHASE_ENDING;
    connection->goodbye = *error;
    connection->active = true;
    set_deadline(connection, FAREWELL_MILLISECONDS);
    schedule(connection);
}

// --- Closing. ---

#define FAIL_CONNECTION(connection, code, ...)         \
    do {                                               \
        struct error cause;                            \
        error_set(&cause, STATUS_##code, __VA_ARGS__); \
        connection_fail(connection, &cause);           \
    } while (0)

static void end_without_goodbye(struct connection *connection) {
    connection_fail(connection, &(struct error){.code = STATUS_OK});
}

static void close_session(struct connection *connection) {
    connection_join(connection, &connection->set->nobody);
    if (connection->session)
        session_close(connection->session);
    connection->session = NULL;
}

static void say_goodbye(struct connection *connection) {
    close_session(connection);
    connection->phase = PHASE_FLUSHING;
    if (connection->goodbye.code == STATUS_OK)
        return;
    struct text *out = &connection->stream.output;
    size_t begin = write_frame_begin(out);
    write_map(out, 1);
    WRITE_FIELD(map, out, "error", 2);
    WRITE_FIELD(string, out, "code", status_name(connection->goodbye.code));
    WRITE_FIELD(string, out, "message", connection->goodbye.message);
    write_frame_end(out, begin, 0);
}

static void finish_if_empty(struct connections *set) {
    if (!set->closing || set->unfreed)
        return;
    msgpack_zone_destroy(&set->zone);
    SSL_CTX_free(set->tls);
    set->tls = NULL; // A reload may still come before a restart.
    uv_close((uv_handle_t *)&set->turn, NULL);
    uv_close((uv_handle_t *)&set->pulse, NULL);
    uv_close((uv_handle_t *)&set->lobby.rest, NULL);
}

static void on_tick_closed(uv_handle_t *tick) {
    struct connection *connection = tick->data;
    struct connections *set = connection->set;
    memory_free(connection);
    set->unfreed--;
    finish_if_empty(set);
}

static void on_poll_closed(uv_handle_t *poll) {
    struct connection *connection = poll->data;
    uv_close((uv_handle_t *)&connection->tick, on_tick_closed);
}

static void close_now(struct connection *connection) {
    connection->phase = PHASE_CLOSED;
    close_session(connection);
    list_remove(&connection->in_all);
    rota_remove(connection->party, &connection->in_ready);
    lobby_leave(&connection->set->lobby, &connection->guest);
    if (--connection->set->count == 0)
        uv_timer_stop(&connection->set->pulse);
    uv_timer_stop(&connection->tick);
    uv_close((uv_handle_t *)&connection->poll, on_poll_closed);
    stream_close(&connection->stream);
}

// --- One turn. ---

// False if the socket is of no more use.
static bool note_transfer(struct connection *connection, enum transfer transfer) {
    connection->active |= transfer == TRANSFER_MOVED;
    connection->exhausted |= transfer == TRANSFER_ENDED;
    return transfer != TRANSFER_BROKEN;
}

static bool takes_requests(const struct connection *connection) {
    return connection->phase == PHASE_OPEN && !connection->held && !connection_is_congested(connection) &&
           !connection->stream.output.failed;
}

static bool awaits_hidden_input(const struct connection *connection) {
    return stream_has_hidden_input(&connection->stream) && connection->starved && takes_requests(connection);
}

static bool receive(struct connection *connection) {
    if (awaits_hidden_input(connection))
        connection->events |= UV_READABLE;
    if (!connection->events)
        return true;
    if (connection->phase != PHASE_OPEN)
        return note_transfer(connection, stream_discard(&connection->stream));
    if (!takes_requests(connection)) {
        if (connection->events & UV_DISCONNECT)
            end_without_goodbye(connection);
        return true;
    }
    if (!connection->starved || !(connection->events & UV_READABLE))
        return true;

    connection->events &= ~UV_READABLE;
    enum transfer transfer = stream_receive(&connection->stream);
    size_t waiting = stream_waiting(&connection->stream);
    connection->heard = true;
    if (transfer == TRANSFER_MOVED)
        connection->starved = false;
    else if (transfer == TRANSFER_NO_MEMORY)
        FAIL_CONNECTION(connection, OUT_OF_MEMORY, "out of host memory for a frame");
    else if (transfer == TRANSFER_ENDED && waiting)
        FAIL_CONNECTION(connection, PROTOCOL_ERROR,
                        "a frame is truncated: the stream ends after %zu of its bytes", waiting);
    else if (transfer == TRANSFER_ENDED)
        end_without_goodbye(connection);
    return note_transfer(connection, transfer);
}

static status deliver_one(struct connection *connection, struct error *error) {
    struct frame frame;
    TRY(stream_take_frame(&connection->stream, connection->greeted, &frame, error));
    connection->starved = !frame.body;
    if (!frame.body)
        return STATUS_OK;
    struct request request = {
        .number = connection->requests++,
        .payload = frame.body + frame.header.body_size,
        .payload_size = frame.header.payload_size,
    };
    TRY(frame_body_decode(frame.body, frame.header.body_size, &connection->set->zone, &request.body, error));
    connection->behind = true;
    session_request(connection->session, &request);
    return STATUS_OK;
}

static bool can_deliver(const struct connection *connection) {
    return !connection->starved && takes_requests(connection);
}

static void deliver(struct connection *connection) {
    struct error error;
    double end = clock_seconds() + TURN_SECONDS;
    for (bool in_time = true; in_time && can_deliver(connection); in_time = clock_seconds() < end)
        if (deliver_one(connection, &error) != STATUS_OK)
            connection_fail(connection, &error);

    // A session that is held or congested has all the requests that it is going to get for now.
    if (connection->behind && connection->phase == PHASE_OPEN && !can_deliver(connection)) {
        connection->behind = false;
        session_caught_up(connection->session);
    }
}

static bool flush(struct connection *connection) {
    if (connection->stream.output.failed)
        return false;
    bool socket_is_full = connection->watched & UV_WRITABLE && !(connection->events & UV_WRITABLE);
    if (!stream_unsent(&connection->stream) || socket_is_full)
        return true;

    bool was_congested = connection_is_congested(connection);
    if (!note_transfer(connection, stream_send(&connection->stream)))
        return false;
    connection->spoke = true;
    connection->unacknowledged = !connection->local;
    if (was_congested && !connection_is_congested(connection) && connection->phase == PHASE_OPEN)
        session_drained(connection->session);
    return true;
}

static int wanted_events(const struct connection *connection) {
    if (connection->handshake_events)
        return guest_awaits_step(&connection->guest) ? 0 : connection->handshake_events;
    int writable = stream_unsent(&connection->stream) ? UV_WRITABLE : 0;
    if (connection->phase != PHASE_OPEN)
        return writable | (connection->exhausted ? 0 : UV_READABLE);

    // A change costs system calls, so a pause lets the poll be until unwanted input really wakes it.
    bool harmless = connection->watched & UV_READABLE && !(connection->events & UV_READABLE);
    return writable | UV_DISCONNECT | (takes_requests(connection) || harmless ? UV_READABLE : 0);
}

static void watch(struct connection *connection) {
    int wanted = wanted_events(connection);
    if (wanted != connection->watched)
        uv_poll_start(&connection->poll, wanted, on_event);
    connection->watched = wanted;
    connection->events = 0;
}

static void note_buffers(const struct connection *connection) {
    const struct stream *stream = &connection->stream;
    if (connection->session)
        session_note_buffers(connection->session, stream->capacity + stream->output.capacity,
                             stream_unsent(stream));
}

// False once the connection is to be closed.
static bool serve(struct connection *connection) {
    if (connection->handshake_events) {
        if (connection->events)
            lobby_request_step(&connection->set->lobby, &connection->guest);
        watch(connection);
        return true;
    }
    if (!receive(connection))
        return false;
    deliver(connection);
    if (connection->phase == PHASE_ENDING)
        say_goodbye(connection);

    rota_remove(connection->party,
                &connection->in_ready); // This turn sends what the session has just written.
    if (!flush(connection))
        return false;
    if (connection->phase == PHASE_FLUSHING && !stream_unsent(&connection->stream)) {
        stream_end_output(&connection->stream);
        connection->phase = PHASE_LINGERING;
    }
    if (connection->phase == PHASE_LINGERING && connection->exhausted)
        return false;

    note_buffers(connection);
    if (can_deliver(connection) || awaits_hidden_input(connection))
        schedule_as(connection, true);
    watch(connection);
    keep_ticking(connection);
    return true;
}

static void take_turn(struct connection *connection) {
    if (!serve(connection))
        close_now(connection);
}

static void take_turns(uv_idle_t *turn) {
    struct connections *set = CONTAINER_OF(turn, struct connections, turn);
    double start = clock_seconds(), end = start + TURN_SECONDS;
    for (struct link *link; start < end && (link = rota_take(&set->rota));) {
        struct connection *connection = CONTAINER_OF(link, struct connection, in_ready);
        struct party *party = connection->party;
        take_turn(connection);
        double now = clock_seconds();
        party->served += now - start;
        start = now;
    }
    if (list_is_empty(&set->rota.parties))
        uv_idle_stop(turn);
}

// --- Events and time. ---

static void on_event(uv_poll_t *poll, int result, int events) {
    struct connection *connection = poll->data;
    if (result < 0) {
        close_now(connection);
        return;
    }
    connection->events |= events;
    schedule(connection);
}

static void shake_hands(struct guest *guest) {
    struct connection *connection = CONTAINER_OF(guest, struct connection, guest);
    enum handshake state = stream_shake_hands(&connection->stream);
    if (state == HANDSHAKE_FAILED) {
        close_now(connection);
        return;
    }
    if (state == HANDSHAKE_NOT_TLS)
        FAIL_CONNECTION(connection, PROTOCOL_ERROR, "this port takes TLS: connect to it with tls://");
    connection->handshake_events = state == HANDSHAKE_WANTS_INPUT  ? UV_READABLE
                                   : state == HANDSHAKE_WANTS_ROOM ? UV_WRITABLE
                                                                   : 0;
    schedule(connection);
}

// A client that waits for nothing gets no heartbeats, since it may not read for hours. One that has been
// heard and not answered may be waiting behind what it has sent.
//
// They also expose a held TCP peer that has died: its hang-up is stuck behind the bytes that are not being
// read, but its kernel answers any data with a reset.
static bool needs_heartbeat(const struct connection *connection) {
    if (!connection->greeted || connection->phase != PHASE_OPEN || stream_unsent(&connection->stream))
        return false;
    return connection->held || (connection->heard && !connection->spoke) ||
           session_owes_reply(connection->session);
}

static bool has_vanished(struct connection *connection) {
    if (!connection->unacknowledged)
        return false;
    enum liveness state = liveness_check(connection->stream.descriptor, connection->set->heartbeat_seconds);
    connection->unacknowledged = state == LIVENESS_PENDING;
    return state == LIVENESS_VANISHED;
}

// An idle connection costs no system call here.
static void on_pulse(uv_timer_t *pulse) {
    struct connections *set = CONTAINER_OF(pulse, struct connections, pulse);
    LIST_EACH (link, &set->all) {
        struct connection *connection = CONTAINER_OF(link, struct connection, in_all);
        if (has_vanished(connection))
            close_now(connection);
        else if (needs_heartbeat(connection))
            text_append(connection_output(connection), FRAME_HEARTBEAT, FRAME_HEARTBEAT_BYTES);
        connection->heard = connection->spoke = false;
    }
}

static void on_tick(uv_timer_t *tick) {
    struct connection *connection = tick->data;
    bool late = connection->deadline && uv_now(tick->loop) >= connection->deadline;
    bool quiet = !connection->active && list_is_empty(&connection->in_ready);
    connection->active = false;

    if (connection->phase != PHASE_OPEN || connection->handshake_events) {
        if (late || (quiet && connection->phase == PHASE_LINGERING))
            close_now(connection);
    } else if (late) {
        FAIL_CONNECTION(connection, PROTOCOL_ERROR, "no hello came within %d seconds of connecting",
                        LIMIT_HELLO_SECONDS);
    } else if (quiet) {
        stream_trim(&connection->stream);
        note_buffers(connection);
        if (!connection->deadline)
            uv_timer_stop(tick);
    }
}

// --- The set. ---

status connections_init(struct connections *set, uv_loop_t *loop, struct service *service, int64_t limit,
                        struct error *error) {
    *set = (struct connections){.service = service, .limit = limit, .heartbeat_seconds = HEARTBEAT_SECONDS};
    if (!msgpack_zone_init(&set->zone, ZONE_BYTES))
        return FAIL_MEMORY(error);
    list_init(&set->all);
    rota_init(&set->rota);
    party_init(&set->nobody, false);
    uv_idle_init(loop, &set->turn);
    uv_timer_init(loop, &set->pulse);
    lobby_init(&set->lobby, loop, shake_hands);
    return STATUS_OK;
}

void connections_set_tls(struct connections *set, SSL_CTX *tls) {
    if (!tls)
        return;
    SSL_CTX_free(set->tls);
    set->tls = tls;
}

// A guest's descriptor is needed at once, so it gets one turn to hear why.
static void make_way(struct connections *set) {
    int64_t guests_max = MIN(GUESTS_MAX, set->limit / 2);
    while (set->lobby.count && (set->lobby.count >= guests_max || set->count >= set->limit)) {
        struct connection *connection =
            CONTAINER_OF(lobby_find_excess(&set->lobby), struct connection, guest);
        FAIL_CONNECTION(connection, LIMIT_EXCEEDED, "too many connections have not said hello yet");
        serve(connection);
        close_now(connection);
    }
}

static void admit(struct connection *connection, const struct peer *peer) {
    struct connections *set = connection->set;
    if (set->count > set->limit) {
        FAIL_CONNECTION(connection, LIMIT_EXCEEDED,
                        "the daemon has all the %" PRId64 " connections that its limit on open files allows",
                        set->limit);
        return;
    }
    if (!peer->local)
        liveness_probe_when_idle(connection->stream.descriptor, set->heartbeat_seconds);
    connection->session = session_open(set->service, connection, peer);
    if (!connection->session)
        FAIL_CONNECTION(connection, OUT_OF_MEMORY, "out of host memory for a session");
}

void connections_add(struct connections *set, int descriptor, const struct peer *peer) {
    make_way(set);
    struct connection *connection = NEW(struct connection);
    int result = connection ? uv_poll_init(set->turn.loop, &connection->poll, descriptor) : UV_ENOMEM;
    if (result < 0) {
        log_warning("dropped a new connection: %s", uv_strerror(result));
        memory_free(connection);
        close(descriptor);
        return;
    }
    uv_timer_init(set->turn.loop, &connection->tick);
    connection->poll.data = connection->tick.data = connection;
    connection->set = set;
    connection->party = &set->nobody;
    connection->stream.descriptor = descriptor;
    connection->local = peer->local;
    connection->starved = true;
    connection->handshake_events = peer->tls ? UV_READABLE : 0;
    connection->events = peer->tls ? 0 : UV_READABLE; // The hello is often there already.
    list_init(&connection->in_ready);
    list_append(&set->all, &connection->in_all);
    set_deadline(connection, (uint64_t)LIMIT_HELLO_SECONDS * 1000);
    lobby_enter(&set->lobby, &connection->guest, descriptor, peer);
    set->unfreed++;
    uint64_t interval = (uint64_t)(set->heartbeat_seconds * 1000);
    if (set->count++ == 0)
        uv_timer_start(&set->pulse, on_pulse, interval, interval);

    if (peer->tls && !stream_start_tls(&connection->stream, set->tls)) {
        close_now(connection);
        return;
    }
    admit(connection, peer);
    take_turn(connection); // Now, so that a burst of real clients does not fill the lobby.
}

void connections_close(struct connections *set, const struct error *goodbye) {
    LIST_EACH (link, &set->all) {
        struct connection *connection = CONTAINER_OF(link, struct connection, in_all);
        connection_fail(connection, goodbye);
        close_session(connection);
        if (connection->handshake_events)
            close_now(connection);
    }
    set->closing = true;
    finish_if_empty(set);
}
