// Valid requests from awkward clients: fast, slow, deaf, many and dying. The fixture checks that the
// neighbour carries on and that nothing is left behind.
#include "base/memory.h"
#include "process.h"
#include "support/test.h"

#include <poll.h>
#include <pwd.h>
#include <sys/socket.h>
#include <unistd.h>

enum { STUCK_MILLISECONDS = 500 };

static char filler[LIMIT_PAYLOAD_BYTES];

static struct wire greet_on(bool tcp) {
    struct address_text address = {SOCKET};
    if (tcp)
        snprintf(address.text, sizeof address.text, "tcp:%.64s",
                 process_await(&tensord, "listening on tcp:").text);
    return tcp ? wire_greet_as(address.text, &neighbour, "remote") : wire_greet(address.text);
}

// False if the daemon has stopped reading.
static bool flush_unless_stuck(struct wire *wire) {
    while (!wire_try_flush(wire))
        if (poll(&(struct pollfd){wire->descriptor, POLLOUT}, 1, STUCK_MILLISECONDS) < 1)
            return false;
    return true;
}

START_TEST(the_user_comes_from_the_socket_or_the_token) {
    struct wire wire = greet_on(_i);
    const struct passwd *self = getpwuid(geteuid());
    if (_i || self)
        ck_assert(message_is_text(message_find(&wire.body, "user"), _i ? "remote" : self->pw_name));
    expect_served(&wire);

    // The neighbour is this process too, on the Unix socket; only its own user may see it.
    json_t *stats = fetch_stats(&wire), *clients = json_object_get(stats, "clients");
    ck_assert_uint_eq(json_array_size(clients), _i ? 1 : 2);
    if (!_i)
        ck_assert_int_eq(json_integer_value(json_object_get(json_array_get(clients, 0), "pid")), getpid());
    json_decref(stats);
    wire_close(&wire);
}
END_TEST

START_TEST(a_long_chain_is_pipelined_behind_the_hello) {
    enum { LINKS = 20000 };
    struct wire wire = wire_connect(SOCKET);
    int32_t value = 0;
    wire_queue(&wire, "{'do': 'hello', 'version': 1}");
    wire_queue_with(&wire, &value, sizeof value,
                    "{'do': 'upload', 'out': '#0', 'dtype': 'int32', 'shape': []}");
    for (int i = 0; i < LINKS; i++) {
        wire_queue(&wire, "{'do': 'op', 'op': 'add', 'args': ['#%d', 1], 'out': ['#%d']}", i % 2, 1 - i % 2);
        wire_queue(&wire, "{'do': 'free', 'handles': ['#%d']}", i % 2);
    }
    int64_t read = wire_queue(&wire, "{'do': 'read', 'tensor': '#0'}");
    expect_reply(&wire, 0);
    expect_reply(&wire, read);
    ck_assert_uint_eq(wire.payload_size, sizeof value);
    memcpy(&value, wire.payload, sizeof value);
    ck_assert_int_eq(value, LINKS);
    wire_close(&wire);
}
END_TEST

START_TEST(a_client_may_send_one_byte_at_a_time) {
    struct wire wire = wire_connect(SOCKET);
    wire_queue(&wire, "{'do': 'hello', 'version': 1}");
    wire_queue_with(&wire, "slow", 4, "{'do': 'upload', 'out': '#1', 'dtype': 'uint8', 'shape': [6]}");
    wire_queue_with(&wire, "ly", 2, "{'do': 'more'}");
    int64_t read = wire_queue(&wire, "{'do': 'read', 'tensor': '#1'}");
    for (size_t i = 0; i < wire.queued.size; i++) {
        ck_assert_int_eq(send(wire.descriptor, wire.queued.bytes + i, 1, MSG_NOSIGNAL), 1);
        expect_served(&neighbour); // By then the daemon has read the byte.
    }
    wire.queued.size = 0;
    expect_reply(&wire, 0);
    expect_reply(&wire, read);
    ck_assert(wire.payload_size == 6 && memcmp(wire.payload, "slowly", 6) == 0);
    wire_close(&wire);
}
END_TEST

START_TEST(a_large_tensor_goes_both_ways_in_frames) {
    enum { BYTES = 5 * LIMIT_PAYLOAD_BYTES + 12345 };
    char *bytes = memory_allocate(BYTES);
    for (int i = 0; i < BYTES; i++)
        bytes[i] = (char)(i % 251);
    struct wire wire = greet_on(_i);
    wire_queue(&wire, "{'do': 'upload', 'out': '#1', 'dtype': 'uint8', 'shape': [%d]}", BYTES);
    for (size_t at = 0; at < BYTES; at += LIMIT_PAYLOAD_BYTES)
        wire_queue_with(&wire, bytes + at, MIN(BYTES - at, LIMIT_PAYLOAD_BYTES), "{'do': 'more'}");

    int64_t read = wire_queue(&wire, "{'do': 'read', 'tensor': '#1'}");
    size_t at = 0;
    for (bool more = true; more; at += wire.payload_size) {
        struct error error;
        expect_reply(&wire, read);
        ck_assert(at + wire.payload_size <= BYTES &&
                  memcmp(wire.payload, bytes + at, wire.payload_size) == 0);
        ck_assert(!FIELD(bool, &wire.body, "more", &more, &error));
    }
    ck_assert_uint_eq(at, BYTES);
    memory_free(bytes);
    wire_close(&wire);
}
END_TEST

START_TEST(a_client_that_never_reads_costs_bounded_memory) {
    enum { READS_MAX = 2000000, BATCH = 1000 }; // Even a thousand of the replies would pass the bound.
    struct wire wire = greet_on(_i);
    int64_t before = process_resident_bytes(&tensord);
    wire_queue_with(&wire, filler, MIB, "{'do': 'upload', 'out': '#1', 'dtype': 'uint8', 'shape': [%d]}",
                    MIB);
    do {
        for (int i = 0; i < BATCH; i++)
            wire_queue(&wire, "{'do': 'read', 'tensor': '#1'}");
        ck_assert_int_lt(wire.requests, READS_MAX);
    } while (flush_unless_stuck(&wire));
    expect_served(&neighbour);
    ck_assert_int_lt(process_resident_bytes(&tensord) - before, 512 * MIB); // With room for sanitizers.
    wire_close(&wire);
}
END_TEST

START_TEST(a_client_that_dies_with_work_waiting_leaves_nothing) {
    enum { REQUESTS_MAX = 2000000, BATCH = 1000 };
    struct wire wire = greet_on(_i);
    wire_queue_with(&wire, filler, 4 * MIB,
                    "{'do': 'upload', 'out': '#1', 'dtype': 'float32', 'shape': [1024, 1024]}");
    do {
        for (int i = 0; i < BATCH; i++) {
            wire_queue(&wire, "{'do': 'op', 'op': 'matmul', 'args': ['#1', '#1'], 'out': ['#2']}");
            wire_queue(&wire, "{'do': 'op', 'op': 'assign', 'args': ['#1', '#2'], 'out': []}");
            wire_queue(&wire, "{'do': 'free', 'handles': ['#2']}");
        }
        ck_assert_int_lt(wire.requests, REQUESTS_MAX);
    } while (flush_unless_stuck(&wire));
    expect_served(&neighbour);
    wire_close(&wire);
}
END_TEST

START_TEST(a_client_may_die_in_the_middle_of_an_upload) {
    struct wire wire = greet_on(false);
    wire_queue_with(&wire, filler, MIB, "{'do': 'upload', 'out': '#1', 'dtype': 'uint8', 'shape': [%d]}",
                    8 * MIB);
    wire_queue_with(&wire, filler, MIB, "{'do': 'more'}");
    wire.queued.size -= 100;
    wire_flush(&wire);
    wire_close(&wire);
    await_usage(&neighbour, 1, 0);
}
END_TEST

START_TEST(hundreds_of_clients_are_served) {
    enum { CLIENTS = 500 };
    struct wire *wires = NEW_ARRAY(struct wire, CLIENTS);
    for (int i = 0; i < CLIENTS; i++)
        wires[i] = greet_on(i % 2);
    await_usage(&neighbour, CLIENTS + 1, 0);
    for (int i = 0; i < CLIENTS; i++) {
        wire_queue_with(&wires[i], &i, sizeof i,
                        "{'do': 'upload', 'out': '#1', 'dtype': 'int32', 'shape': []}");
        wire_queue(&wires[i], "{'do': 'op', 'op': 'add', 'args': ['#1', '#1'], 'out': ['#2']}");
        wire_queue(&wires[i], "{'do': 'read', 'tensor': '#2'}");
        wire_flush(&wires[i]);
    }
    for (int i = 0; i < CLIENTS; i++) {
        int doubled = 2 * i;
        expect_reply(&wires[i], wires[i].requests - 1);
        ck_assert_mem_eq(wires[i].payload, &doubled, sizeof doubled);
        wire_close(&wires[i]);
    }
    memory_free(wires);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, neighbourhood_set_up, neighbourhood_tear_down);
    tcase_add_loop_test(tests, the_user_comes_from_the_socket_or_the_token, 0, 2);
    tcase_add_test(tests, a_long_chain_is_pipelined_behind_the_hello);
    tcase_add_test(tests, a_client_may_send_one_byte_at_a_time);
    tcase_add_loop_test(tests, a_large_tensor_goes_both_ways_in_frames, 0, 2);
    tcase_add_loop_test(tests, a_client_that_never_reads_costs_bounded_memory, 0, 2);
    tcase_add_loop_test(tests, a_client_that_dies_with_work_waiting_leaves_nothing, 0, 2);
    tcase_add_test(tests, a_client_may_die_in_the_middle_of_an_upload);
    tcase_add_test(tests, hundreds_of_clients_are_served);
}
