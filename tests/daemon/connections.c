// The promises of daemon/connection.h, on a loop that the test turns by hand and a session that it scripts.
#include "daemon/net/connections.h"
#include "base/clock.h"
#include "daemon/net/listener.h"
#include "daemon/net/stream.h"
#include "protocol/writer.h"
#include "support/injection.h"
#include "support/test.h"
#include "wire.h"

#include <netinet/ip.h>
#include <sys/resource.h>
#include <unistd.h>

enum { CLIENTS_MAX = 20, GUESTS_MAX = 1024 };

struct session {
    struct connection *connection;
    int64_t requests, payload_sum;
    int caught_up, drained, closed;
    bool in_call, owes;
};

static uv_loop_t loop;
static struct connections set;
static struct session sessions[GUESTS_MAX + 1];
static int session_count;
static uint64_t skipped_milliseconds, clock_readings;
static char filler[LIMIT_PAYLOAD_BYTES];

// Takes the place of libuv's, so that a test can skip to a deadline.
uint64_t uv_now(const uv_loop_t *unused) { // NOLINT(readability-inconsistent-declaration-parameter-name)
    (void)unused;
    return uv_hrtime() / 1000000 + skipped_milliseconds;
}

// Takes the place of the real one, so that every request lasts two microseconds and nothing else takes time.
double clock_seconds(void) {
    int64_t requests = 0;
    for (int i = 0; i < session_count; i++)
        requests += sessions[i].requests;
    return 2e-6 * (double)requests + 1e-9 * (double)++clock_readings;
}

// --- The session. A request's keys say what it is to do. ---

static void reply(struct session *session, int64_t request, size_t payload_size) {
    struct text *out = connection_output(session->connection);
    size_t begin = write_frame_begin(out);
    write_map(out, 1);
    WRITE_FIELD(integer, out, "re", request);
    write_frame_end(out, begin, payload_size);
    text_append(out, filler, payload_size);
}

struct session *session_open(struct service *service, struct connection *connection,
                             const struct peer *peer) {
    (void)service, (void)peer;
    sessions[session_count].connection = connection;
    return &sessions[session_count++];
}

void session_request(struct session *session, const struct request *request) {
    if (session->closed || request->number != session->requests++)
        ck_abort_msg("request %ld came out of turn", request->number);
    session->in_call = true;
    connection_set_greeted(session->connection);
    for (size_t i = 0; i < request->payload_size; i++)
        session->payload_sum += request->payload[i];
    const msgpack_object *size = message_find(&request->body, "reply");
    if (message_find(&request->body, "fail"))
        connection_fail(session->connection, &(struct error){STATUS_UNSUPPORTED, "as asked"});
    if (message_find(&request->body, "hold"))
        connection_hold(session->connection, true);
    if (size)
        reply(session, request->number, size->via.u64);
    session->in_call = false;
}

void session_caught_up(struct session *session) {
    session->caught_up++;
}

void session_drained(struct session *session) {
    ck_assert(!connection_is_congested(session->connection));
    session->drained++;
}

void session_note_buffers(struct session *session, size_t bytes, size_t unsent) {
    (void)session, (void)bytes, (void)unsent;
}

bool session_owes_reply(const struct session *session) {
    return session->owes;
}

void session_close(struct session *session) {
    ck_assert(!session->in_call && !session->closed++);
}

// --- The loop. ---

static void turn(void) {
    uv_run(&loop, UV_RUN_NOWAIT);
}

static void settle(void) {
    for (int i = 0; i < 100; i++)
        turn();
}

// Fails if the loop spins instead of sleeping until then.
static void sleep_until_closed(const struct session *session) {
    for (int turns = 0; !session->closed; turns++) {
        ck_assert_int_lt(turns, 100);
        uv_run(&loop, UV_RUN_ONCE);
    }
}

static void set_up(void) {
    struct error error;
    ck_assert_int_eq(uv_loop_init(&loop), 0);
    ck_assert_int_eq(connections_init(&set, &loop, NULL, CLIENTS_MAX, &error), STATUS_OK);
    set.heartbeat_seconds = 0.1;
}

static void tear_down(void) {
    connections_close(&set, &(struct error){STATUS_UNAVAILABLE, "over"});
    for (int i = 0; i < session_count; i++)
        ck_assert_int_eq(sessions[i].closed, 1);
    uv_run(&loop, UV_RUN_DEFAULT);
    ck_assert_int_eq(uv_loop_close(&loop), 0);
}

static void on_client(void *owner, int descriptor, const struct peer *peer) {
    connections_add(owner, descriptor, peer);
}

static struct wire add_client(void) {
    int ends[2];
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    connections_add(&set, ends[0], &(struct peer){.local = true});
    struct wire wire = wire_adopt(ends[1]);
    wire.pump = turn;
    return wire;
}

static struct wire add_tcp_client(void) {
    struct listener *listener;
    struct error error;
    struct address address = {ADDRESS_TCP, .host = "127.0.0.1"};
    ck_assert_int_eq(listener_open(&loop, &address, -1, on_client, &set, &listener, &error), STATUS_OK);
    struct wire wire = wire_connect(address_text(listener_address(listener)).text);
    wire.pump = turn;
    for (int before = session_count; session_count == before;)
        turn();
    listener_close(listener);
    return wire;
}

// Returns how many bytes went before the daemon stopped reading.
static size_t send_until_stuck(struct wire *wire) {
    for (size_t sent = 0;; sent += 16 * KIB) {
        wire_queue_with(wire, filler, 16 * KIB, "{}");
        if (wire_try_flush(wire))
            continue;
        settle();
        if (!wire_try_flush(wire))
            return sent;
    }
}

// --- The tests. ---

START_TEST(frames_arrive_whole_however_they_are_cut) {
    unsigned short seed[3] = {(unsigned short)_i};
    struct wire wire = add_client();
    int64_t sum = 0;
    memset(filler, 1, sizeof filler);
    wire_queue(&wire, "{}");
    for (int i = 0; i < 200; i++) {
        size_t size = i == 100 ? sizeof filler : (size_t)nrand48(seed) % (1U << nrand48(seed) % 18);
        wire_queue_with(&wire, filler, size, "{}");
        sum += (int64_t)size;
    }
    for (size_t at = 0; at < wire.queued.size; turn()) {
        size_t piece = 1 + (size_t)nrand48(seed) % (1U << nrand48(seed) % 18);
        ssize_t sent = write(wire.descriptor, wire.queued.bytes + at, MIN(piece, wire.queued.size - at));
        at += (size_t)MAX(sent, 0);
    }
    settle();
    ck_assert_int_eq(sessions[0].requests, 201);
    ck_assert_int_eq(sessions[0].payload_sum, sum);
    wire_close(&wire);
}
END_TEST

START_TEST(a_flood_takes_turns_with_its_neighbour) {
    struct wire flood = add_client(), neighbour = add_client();
    for (int i = 0; i < 10000; i++)
        wire_queue(&flood, "{}");
    wire_flush(&flood);
    expect_reply(&neighbour, wire_queue(&neighbour, "{'reply': 0}"));
    ck_assert_int_lt(sessions[0].requests, 200);
    while (uv_is_active((uv_handle_t *)&set.turn))
        settle();
    ck_assert_int_eq(sessions[0].requests, 10000);
    ck_assert(sessions[0].caught_up > 0 && sessions[0].caught_up < 10);
    wire_close(&flood);
    wire_close(&neighbour);
}
END_TEST

static struct wire add_flood(struct party *party) {
    struct wire flood = add_client();
    connection_join(sessions[session_count - 1].connection, party);
    for (int i = 0; i < 3000; i++)
        wire_queue(&flood, "{}");
    return flood;
}

static int64_t requests_of_first(int count) {
    int64_t requests = 0;
    for (int i = 0; i < count; i++)
        requests += sessions[i].requests;
    return requests;
}

// A turn is 50 requests. The neighbour is of another party, or with _i, of the same.
START_TEST(sixteen_floods_get_the_time_of_one) {
    enum { FLOODS = 16 };
    static struct party many, one;
    struct wire floods[FLOODS + 1];
    party_init(&many, false);
    party_init(&one, false);
    for (int i = 0; i <= FLOODS; i++)
        floods[i] = add_flood(i < FLOODS ? &many : &one);
    struct wire neighbour = add_client();
    if (_i)
        connection_join(sessions[FLOODS + 1].connection, &many);
    for (int i = 0; i <= FLOODS; i++)
        wire_flush(&floods[i]);
    while (sessions[FLOODS].requests < 2000)
        turn();
    int64_t before = requests_of_first(FLOODS);
    ck_assert_int_lt(llabs(before - sessions[FLOODS].requests), 150);

    expect_reply(&neighbour, wire_queue(&neighbour, "{'reply': 0}"));
    ck_assert_int_le(requests_of_first(FLOODS) - before, 150);
    for (int i = 0; i <= FLOODS; i++)
        wire_close(&floods[i]);
    wire_close(&neighbour);
}
END_TEST

START_TEST(an_interactive_party_goes_first_but_starves_nobody) {
    static struct party normal, interactive;
    party_init(&normal, false);
    party_init(&interactive, true);
    struct wire floods[] = {add_flood(&normal), add_flood(&interactive)};
    wire_flush(&floods[0]);
    wire_flush(&floods[1]);
    while (sessions[1].requests < 400)
        turn();
    ck_assert_int_eq(sessions[0].requests, 0);
    while (sessions[1].requests < 2000)
        turn();
    ck_assert_int_gt(sessions[0].requests, 1400);
    wire_close(&floods[0]);
    wire_close(&floods[1]);
}
END_TEST

START_TEST(a_late_reply_leaves_before_the_loop_sleeps) {
    struct wire wire = add_client();
    wire_queue(&wire, "{}");
    wire_flush(&wire);
    settle();
    ck_assert_int_eq(sessions[0].caught_up, 1);
    reply(&sessions[0], 0, 0);
    turn();
    wire.pump = NULL;
    expect_reply(&wire, 0);
    wire_close(&wire);
}
END_TEST

START_TEST(held_requests_resume_without_new_input) {
    struct wire wire = add_client();
    wire_queue(&wire, "{'hold': 1}");
    wire_queue(&wire, "{'reply': 0}");
    wire_flush(&wire);
    settle();
    ck_assert_int_eq(sessions[0].requests, 1);
    connection_hold(sessions[0].connection, false);
    ck_assert_int_eq(sessions[0].requests, 1);
    expect_reply(&wire, 1);

    wire_queue(&wire, "{'hold': 1}");
    ck_assert_uint_lt(send_until_stuck(&wire), MIB);
    ck_assert_int_gt(uv_backend_timeout(&loop), 0);
    connection_hold(sessions[0].connection, false);
    expect_reply(&wire, wire_queue(&wire, "{'reply': 0}"));
    wire_close(&wire);
}
END_TEST

START_TEST(a_peer_that_dies_while_held_is_noticed) {
    struct wire wire = _i ? add_tcp_client() : add_client();
    wire_queue(&wire, "{'hold': 1}");
    send_until_stuck(&wire);
    wire_close(&wire);
    sleep_until_closed(&sessions[0]);
    ck_assert_int_eq(sessions[0].requests, 1);
}
END_TEST

static void on_time(uv_timer_t *timer) {
    uv_stop(timer->loop);
}

static void run_for(uint64_t milliseconds) {
    uv_timer_t timer;
    uv_timer_init(&loop, &timer);
    uv_update_time(&loop);
    uv_timer_start(&timer, on_time, milliseconds, 0);
    uv_run(&loop, UV_RUN_DEFAULT);
    uv_close((uv_handle_t *)&timer, NULL);
    turn();
}

static bool has_input(const struct wire *wire) {
    return recv(wire->descriptor, &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT) > 0;
}

START_TEST(only_a_client_that_may_be_waiting_gets_heartbeats) {
    struct wire wires[4];
    for (int i = 0; i < COUNT_OF(wires); i++) {
        wires[i] = add_client();
        expect_reply(&wires[i], wire_queue(&wires[i], "{'reply': 0}"));
    }
    run_for(250);
    sessions[1].owes = true;
    connection_hold(sessions[2].connection, true);
    wire_queue_header(&wires[3], 100, 0);
    wire_flush(&wires[3]);
    run_for(250);
    settle();
    for (int i = 0; i < COUNT_OF(wires); i++) {
        ck_assert_int_eq(has_input(&wires[i]), i > 0);
        wire_close(&wires[i]);
    }
}
END_TEST

// The client's kernel then drops all that comes for this socket, and so answers nothing.
static void pull_cable(const struct wire *wire) {
    ck_assert_int_eq(setsockopt(wire->descriptor, IPPROTO_IP, IP_MINTTL, &(int){MAXTTL}, sizeof(int)), 0);
}

// One vanishes while idle and one while it is sent heartbeats. Of the others, one is idle and one never
// reads.
START_TEST(a_host_that_vanishes_is_told_from_a_client_that_is_quiet) {
    struct wire wires[4];
    for (int i = 0; i < COUNT_OF(wires); i++) {
        wires[i] = add_tcp_client();
        expect_reply(&wires[i], wire_queue(&wires[i], "{'reply': 0}"));
    }
    for (int i = 0; i < 4; i++)
        wire_queue(&wires[3], "{'reply': %d}", LIMIT_PAYLOAD_BYTES);
    wire_flush(&wires[3]);
    run_for(300);
    pull_cable(&wires[0]);
    pull_cable(&wires[1]);
    sessions[1].owes = true;
    while (!sessions[0].closed || !sessions[1].closed)
        uv_run(&loop, UV_RUN_ONCE);
    ck_assert(!sessions[2].closed && !sessions[3].closed);
    for (int i = 0; i < COUNT_OF(wires); i++)
        wire_close(&wires[i]);
}
END_TEST

START_TEST(the_oldest_that_has_not_said_hello_makes_way) {
    set.limit = 4; // So two may wait to say hello.
    struct wire greeted = add_client();
    expect_reply(&greeted, wire_queue(&greeted, "{'reply': 0}"));
    struct wire oldest = add_client(), older = add_client(), newest = add_client();
    expect_goodbye(&oldest, STATUS_LIMIT_EXCEEDED, "not said hello");
    struct wire *others[] = {&greeted, &older, &newest};
    for (int i = 0; i < COUNT_OF(others); i++) {
        expect_reply(others[i], wire_queue(others[i], "{'reply': 0}"));
        wire_close(others[i]);
    }
    wire_close(&oldest);
}
END_TEST

START_TEST(guests_are_bounded_however_much_room_there_is) {
    static struct wire guests[GUESTS_MAX + 1];
    struct rlimit files;
    ck_assert_int_eq(getrlimit(RLIMIT_NOFILE, &files), 0);
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}), 0);
    set.limit = INT32_MAX;
    for (int i = 0; i < COUNT_OF(guests); i++)
        guests[i] = add_client();
    expect_goodbye(&guests[0], STATUS_LIMIT_EXCEEDED, "not said hello");
    expect_reply(&guests[1], wire_queue(&guests[1], "{'reply': 0}"));
    for (int i = 0; i < COUNT_OF(guests); i++)
        wire_close(&guests[i]);
}
END_TEST

START_TEST(unread_replies_stop_requests_until_they_drain) {
    enum { REQUESTS = 40 };
    struct wire wire = add_client();
    for (int i = 0; i < REQUESTS; i++)
        wire_queue(&wire, "{'reply': %d}", MIB);
    wire_flush(&wire);
    settle();
    ck_assert(connection_is_congested(sessions[0].connection));
    ck_assert_int_le(sessions[0].requests, LIMIT_UNSENT_BYTES / MIB + 2);
    int drained = sessions[0].drained;
    for (int i = 0; i < REQUESTS; i++) {
        expect_reply(&wire, i);
        ck_assert_uint_eq(wire.payload_size, MIB);
    }
    ck_assert_int_gt(sessions[0].drained, drained);
    wire_close(&wire);
}
END_TEST

START_TEST(the_goodbye_comes_last_and_reaches_a_peer_that_is_still_sending) {
    struct wire wire = _i ? add_tcp_client() : add_client();
    wire_queue(&wire, "{'fail': 1, 'reply': %d}", MIB);
    for (int i = 0; i < 3; i++)
        wire_queue_with(&wire, filler, sizeof filler, "{'reply': 0}");
    expect_reply(&wire, 0);
    expect_goodbye(&wire, STATUS_UNSUPPORTED, "as asked");
    ck_assert_int_eq(sessions[0].requests, 1);
    wire_close(&wire);
}
END_TEST

START_TEST(a_goodbye_that_is_never_read_is_given_up) {
    struct wire wire = add_client();
    wire_queue(&wire, "{'fail': 1, 'reply': %d}", LIMIT_PAYLOAD_BYTES);
    wire_flush(&wire);
    sleep_until_closed(&sessions[0]);
    skipped_milliseconds += 5000;
    uv_run(&loop, UV_RUN_DEFAULT);
    ck_assert_int_eq(set.count, 0);
    wire_close(&wire);
}
END_TEST

START_TEST(only_the_handshake_has_a_deadline) {
    struct wire greeted = add_client(), silent = add_client();
    expect_reply(&greeted, wire_queue(&greeted, "{'reply': 0}"));
    wire_queue_header(&silent, 100, 0);
    skipped_milliseconds += LIMIT_HELLO_SECONDS * 1000;
    expect_goodbye(&silent, STATUS_PROTOCOL_ERROR, "within 10 seconds");
    expect_reply(&greeted, wire_queue(&greeted, "{'reply': 0}"));
    wire_close(&greeted);
    wire_close(&silent);
}
END_TEST

START_TEST(running_out_of_memory_ends_only_that_connection) {
    struct wire neighbour = add_client();
    expect_reply(&neighbour, wire_queue(&neighbour, "{'reply': 0}"));
    struct wire request = wire_adopt(dup(neighbour.descriptor));
    wire_queue(&request, "{'reply': 1000}");
    int ends[2];
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    ck_assert_int_gt(write(ends[1], request.queued.bytes, request.queued.size), 0);

    memory_fail_after(_i);
    connections_add(&set, ends[0], &(struct peer){.local = true});
    settle();
    ck_assert_int_eq(memory_fail_after(0), 0);
    ck_assert(session_count == 1 || sessions[1].closed);
    expect_reply(&neighbour, wire_queue(&neighbour, "{'reply': 0}"));
    close(ends[1]);
    wire_close(&request);
    wire_close(&neighbour);
}
END_TEST

START_TEST(a_buffer_follows_the_bytes_that_have_come) {
    int ends[2];
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    struct stream stream = {.descriptor = ends[0]};
    struct wire wire = wire_adopt(ends[1]);
    struct frame frame = {0};
    struct error error;
    wire_queue_header(&wire, 0, LIMIT_PAYLOAD_BYTES);
    while (!frame.body) {
        wire_flush(&wire);
        while (!frame.body && stream_receive(&stream, &set.spares) == TRANSFER_MOVED)
            ck_assert_int_eq(stream_take_frame(&stream, true, &frame, &error), STATUS_OK);
        ck_assert_uint_le(stream.capacity, MAX(stream.received * 2, 4 * KIB));
        text_append(&wire.queued, filler, 32 * KIB);
    }

    wire.queued.size = 3;
    wire_flush(&wire);
    ck_assert_int_eq(stream_receive(&stream, &set.spares), TRANSFER_MOVED);
    stream_trim(&stream);
    ck_assert(stream_waiting(&stream) == 3 && stream.capacity <= 4 * KIB);
    stream_discard(&stream);
    stream_trim(&stream);
    ck_assert(!stream.input && !stream.output.bytes);

    wire_queue_header(&wire, 0, LIMIT_PAYLOAD_BYTES);
    wire_flush(&wire);
    while (stream_receive(&stream, &set.spares) == TRANSFER_MOVED)
        ck_assert_int_eq(stream_take_frame(&stream, true, &frame, &error), STATUS_OK);
    ck_assert_uint_le(stream.capacity, 4 * KIB);
    stream_close(&stream);
    wire_close(&wire);
    spares_free(&set.spares);
}
END_TEST

// As when batches of two columns follow a model's weights.
START_TEST(a_large_payload_needs_no_copy_whatever_came_before) {
    const size_t sizes[] = {2 * MIB, 400 * KIB, 100 * KIB, 400 * KIB, 100 * KIB, 3 * MIB, 70 * KIB};
    int ends[2];
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    struct stream stream = {.descriptor = ends[0]};
    struct wire wire = wire_adopt(ends[1]);
    for (size_t i = 0; i < sizeof filler; i++)
        filler[i] = (char)(i % 251);
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        wire_queue_header(&wire, 0, (uint32_t)sizes[i]);
        text_append(&wire.queued, filler + i, sizes[i]);
    }
    size_t sent = 0;
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        struct frame frame = {0};
        struct error error;
        while (!frame.body) {
            ssize_t size = write(ends[1], wire.queued.bytes + sent, wire.queued.size - sent);
            sent += (size_t)MAX(size, 0);
            ck_assert_int_eq(stream_receive(&stream, &set.spares), TRANSFER_MOVED);
            ck_assert_int_eq(stream_take_frame(&stream, true, &frame, &error), STATUS_OK);
        }
        ck_assert(stream_can_give_input(&stream, sizes[i]));
        void *given = stream_give_input(&stream, &set.spares);
        ck_assert(memcmp(frame.body, filler + i, sizes[i]) == 0);
        spares_keep(&set.spares, given);
    }
    stream_close(&stream);
    wire_close(&wire);
    spares_free(&set.spares);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, frames_arrive_whole_however_they_are_cut, 0, 4);
    tcase_add_test(tests, a_flood_takes_turns_with_its_neighbour);
    tcase_add_loop_test(tests, sixteen_floods_get_the_time_of_one, 0, 2);
    tcase_add_test(tests, an_interactive_party_goes_first_but_starves_nobody);
    tcase_add_test(tests, a_late_reply_leaves_before_the_loop_sleeps);
    tcase_add_test(tests, held_requests_resume_without_new_input);
    tcase_add_loop_test(tests, a_peer_that_dies_while_held_is_noticed, 0, 2);
    tcase_add_test(tests, only_a_client_that_may_be_waiting_gets_heartbeats);
    tcase_add_test(tests, a_host_that_vanishes_is_told_from_a_client_that_is_quiet);
    tcase_add_test(tests, the_oldest_that_has_not_said_hello_makes_way);
    tcase_add_test(tests, guests_are_bounded_however_much_room_there_is);
    tcase_add_test(tests, unread_replies_stop_requests_until_they_drain);
    tcase_add_loop_test(tests, the_goodbye_comes_last_and_reaches_a_peer_that_is_still_sending, 0, 2);
    tcase_add_test(tests, a_goodbye_that_is_never_read_is_given_up);
    tcase_add_test(tests, only_the_handshake_has_a_deadline);
    tcase_add_loop_test(tests, running_out_of_memory_ends_only_that_connection, 1, 5);
    tcase_add_test(tests, a_buffer_follows_the_bytes_that_have_come);
    tcase_add_test(tests, a_large_payload_needs_no_copy_whatever_came_before);
}
