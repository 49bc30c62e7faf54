// The turns that connections take.
//
// A socket's event, or a call from a session, only puts its connection on the rota. The work is done in short
// turns with polls between them. So no session is ever re-entered, a turn's replies leave in one write, and a
// new request waits for one turn of a flood.
#include "daemon/net/internal.h"

#include "base/clock.h"

// A connection begins no request after this long, and the loop then polls.
static const double TURN_SECONDS = 100e-6;

static void take_turns(uv_idle_t *turn);

static void schedule_as(struct connection *connection, bool busy) {
    if (!list_is_empty(&connection->in_ready))
        return;
    rota_add(&connection->set->rota, connection->party, &connection->in_ready, busy);
    uv_idle_start(&connection->set->turn, take_turns);
}

void connection_schedule(struct connection *connection) {
    schedule_as(connection, false);
}

static void on_event(uv_poll_t *poll, int result, int events) {
    struct connection *connection = poll->data;
    if (result < 0) {
        connection_close_now(connection);
        return;
    }
    connection->events |= events;
    connection_schedule(connection);
}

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
            connection_end_without_goodbye(connection);
        return true;
    }
    if (!connection->starved || !(connection->events & UV_READABLE))
        return true;

    connection->events &= ~UV_READABLE;
    enum transfer transfer = stream_receive(&connection->stream, &connection->set->spares);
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
        connection_end_without_goodbye(connection);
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

void connection_note_buffers(const struct connection *connection) {
    const struct stream *stream = &connection->stream;
    if (connection->session)
        session_note_buffers(connection->session, stream->capacity + stream->output.capacity,
                             stream_unsent(stream));
}

bool connection_serve(struct connection *connection) {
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
        connection_say_goodbye(connection);

    // This turn sends what the session has just written.
    rota_remove(connection->party, &connection->in_ready);
    if (!flush(connection))
        return false;
    if (connection->phase == PHASE_FLUSHING && !stream_unsent(&connection->stream)) {
        stream_end_output(&connection->stream);
        connection->phase = PHASE_LINGERING;
    }
    if (connection->phase == PHASE_LINGERING && connection->exhausted)
        return false;

    connection_note_buffers(connection);
    if (can_deliver(connection) || awaits_hidden_input(connection))
        schedule_as(connection, true);
    watch(connection);
    connection_keep_ticking(connection);
    return true;
}

void connection_take_turn(struct connection *connection) {
    if (!connection_serve(connection))
        connection_close_now(connection);
}

static void take_turns(uv_idle_t *turn) {
    struct connections *set = CONTAINER_OF(turn, struct connections, turn);
    double start = clock_seconds(), end = start + TURN_SECONDS;
    for (struct link *link; start < end && (link = rota_take(&set->rota));) {
        struct connection *connection = CONTAINER_OF(link, struct connection, in_ready);
        struct party *party = connection->party;
        connection_take_turn(connection);
        double now = clock_seconds();
        party->served += now - start;
        start = now;
    }
    if (list_is_empty(&set->rota.parties))
        uv_idle_stop(turn);
}

void connection_shake_hands(struct guest *guest) {
    struct connection *connection = CONTAINER_OF(guest, struct connection, guest);
    enum handshake state = stream_shake_hands(&connection->stream);
    if (state == HANDSHAKE_FAILED) {
        connection_close_now(connection);
        return;
    }
    if (state == HANDSHAKE_NOT_TLS)
        FAIL_CONNECTION(connection, PROTOCOL_ERROR, "this port takes TLS: connect to it with tls://");
    connection->handshake_events = state == HANDSHAKE_WANTS_INPUT  ? UV_READABLE
                                   : state == HANDSHAKE_WANTS_ROOM ? UV_WRITABLE
                                                                   : 0;
    connection_schedule(connection);
}
