// Bad frames and bad requests. Each gets a clear error; the fixture checks that the neighbour carries on
// and that nothing is left behind.
#include "base/memory.h"
#include "process.h"
#include "support/test.h"

#include <sys/socket.h>

#define BYTES(literal) literal, sizeof(literal) - 1

static const struct {
    bool greeted;
    const char *bytes;
    unsigned size;
    status code;
    const char *words;
} bad_frames[] = {
    {false, BYTES("GET / HTTP/1.1\r\n\r\n"), STATUS_PROTOCOL_ERROR, "not a tensord handshake"},
    {false, BYTES("\x01\0\0\0\x01\0\0\0\x80x"), STATUS_PROTOCOL_ERROR, "not a tensord handshake"},
    {false, BYTES("\xdd\xff\xff\xff\xff"), STATUS_PROTOCOL_ERROR, "truncated"},
    {false, BYTES("\x05\0\0\0\0\0\0\0\xdd\xff\xff\xff\xff"), STATUS_PROTOCOL_ERROR, "declares 4294967295"},
    {true, BYTES("\x05\0\0\0\0\0\0\0\xdd\xff\xff\xff\xff"), STATUS_PROTOCOL_ERROR, "declares 4294967295"},
    {true, BYTES("\xff\xff\xff\xff\0\0\0\0"), STATUS_LIMIT_EXCEEDED, "body is 4294967295 bytes"},
    {true, BYTES("\x01\0\0\0\xff\xff\xff\xff"), STATUS_LIMIT_EXCEEDED, "payload is 4294967295 bytes"},
    {true, BYTES("\x10\0\0"), STATUS_PROTOCOL_ERROR, "truncated"},
    {true, BYTES("\x10\0\0\0\0\0\0\0\x81\xa2"), STATUS_PROTOCOL_ERROR, "truncated"},
    {true, BYTES("\x01\0\0\0\0\0\x40\0\x80some"), STATUS_PROTOCOL_ERROR, "truncated"},
    {true, BYTES("\0\0\0\0\0\0\0\0"), STATUS_PROTOCOL_ERROR, "msgpack"},
    {true, BYTES("\x01\0\0\0\0\0\0\0\x07"), STATUS_PROTOCOL_ERROR, "not a msgpack map"},
};

START_TEST(a_bad_frame_ends_its_connection) {
    struct wire wire = bad_frames[_i].greeted ? wire_greet(SOCKET) : wire_connect(SOCKET);
    text_append(&wire.queued, bad_frames[_i].bytes, bad_frames[_i].size);
    wire_flush(&wire);
    shutdown(wire.descriptor, SHUT_WR);
    expect_goodbye(&wire, bad_frames[_i].code, bad_frames[_i].words);
    wire_close(&wire);
}
END_TEST

START_TEST(garbage_ends_its_connection) {
    unsigned short seed[3] = {7};
    for (int round = 0; round < 60; round++) {
        struct wire wire = round % 3 ? wire_greet(SOCKET) : wire_connect(SOCKET);
        if (round % 2)
            wire_queue_header(&wire, 2000, 0);
        for (int i = 0; i < 2000; i++)
            text_append(&wire.queued, &(char){(char)nrand48(seed)}, 1);
        ck_assert(wire_receive(&wire) && message_find(&wire.body, "error") &&
                  !message_find(&wire.body, "re"));
        ck_assert(!wire_receive(&wire));
        wire_close(&wire);
    }
}
END_TEST

static const struct {
    const char *request;
    status code;
    const char *words;
} bad_hellos[] = {
    {"{'do': 'sync'}", STATUS_PROTOCOL_ERROR, "hello"},
    {"{}", STATUS_PROTOCOL_ERROR, "hello"},
    {"{'do': 'hello', 'version': 0}", STATUS_UNSUPPORTED, "version"},
    {"{'do': 'hello'}", STATUS_INVALID_ARGUMENT, "version"},
    {"{'do': 'hello', 'version': 1, 'name': 'a\\nb'}", STATUS_INVALID_ARGUMENT, "name"},
    {"{'do': 'hello', 'version': 1, 'device': 'cuda:99'}", STATUS_INVALID_ARGUMENT, "cuda:99"},
};

START_TEST(a_bad_handshake_ends_its_connection) {
    struct wire wire = wire_connect(SOCKET);
    wire_queue(&wire, "%s", bad_hellos[_i].request);
    wire_queue(&wire, "{'do': 'sync'}");
    expect_goodbye(&wire, bad_hellos[_i].code, bad_hellos[_i].words);
    wire_close(&wire);
}
END_TEST

START_TEST(a_newer_client_is_understood) {
    struct wire wire = wire_connect(SOCKET);
    struct error error;
    int64_t version;
    expect_reply(&wire,
                 wire_queue(&wire, "{'do': 'hello', 'version': 99, 'name': null, 'novel': {'a': [1]}}"));
    ck_assert(!FIELD(integer, &wire.body, "version", &version, &error) && version == PROTOCOL_VERSION);
    expect_reply(&wire, wire_queue(&wire, "{'novel': '#1', 'do': 'sync'}"));
    expect_error(&wire, wire_queue(&wire, "{'do': 'levitate'}"), STATUS_UNSUPPORTED, "levitate");
    expect_served(&wire);
    wire_close(&wire);
}
END_TEST

// Handle 1 is a float32[2, 3] and handle 2 a float32[4]. These requests have no reply of their own.
static const struct {
    const char *request;
    size_t payload_size;
    status code;
    const char *words;
} bad_requests[] = {
#define INVALID STATUS_INVALID_ARGUMENT
    {"{'do': 'op', 'op': 'levitate', 'args': ['#1'], 'out': ['#9']}", 0, INVALID, "levitate"},
    {"{'do': 'op', 'op': 'add', 'args': ['#1', '#77'], 'out': ['#9']}", 0, INVALID, "77"},
    {"{'do': 'op', 'op': 'add', 'args': ['#1', '#2'], 'out': ['#9']}", 0, INVALID, "[2, 3]"},
    {"{'do': 'op', 'op': 'add', 'args': ['#2', '#2'], 'out': ['#1']}", 0, INVALID, "in use"},
    {"{'do': 'op', 'op': 'add', 'args': ['#1', '#1'], 'out': []}", 0, INVALID, "add"},
    {"{'do': 'op', 'op': 'add', 'args': ['#1', '#1'], 'out': ['#9', '#10']}", 0, INVALID, "add"},
    {"{'do': 'op', 'op': 'add', 'args': ['#1'], 'out': ['#9']}", 0, INVALID, "add"},
    {"{'do': 'op', 'op': 'add', 'args': ['#1', 'one'], 'out': ['#9']}", 0, INVALID, "a string"},
    {"{'do': 'op', 'op': 'add', 'args': ['#1', '#1'], 'kwargs': {'zeal': 1}, 'out': ['#9']}", 0, INVALID,
     "zeal"},
    {"{'do': 'op', 'op': 'add', 'args': 5, 'out': ['#9']}", 0, INVALID, "args: expected a list"},
    {"{'do': 'op', 'op': 'add', 'args': ['#1', '#1'], 'out': [9]}", 0, INVALID, "expected a handle"},
    {"{'do': 'op', 'op': 5, 'out': ['#9']}", 0, INVALID, "expected a string"},
    {"{'do': 'op'}", 0, INVALID, "got nothing"},
    {"{'do': 'upload', 'out': '#1', 'dtype': 'uint8', 'shape': [4]}", 4, INVALID, "in use"},
    {"{'do': 'upload', 'out': '#9', 'dtype': 'float8', 'shape': [4]}", 4, INVALID, "float8"},
    {"{'do': 'upload', 'out': '#9', 'dtype': 'uint8', 'shape': 4}", 4, INVALID, "shape: expected a list"},
    {"{'do': 'upload', 'out': '#9', 'dtype': 'uint8', 'shape': [-4]}", 4, INVALID, "negative"},
    {"{'do': 'upload', 'out': '#9', 'dtype': 'uint8', 'shape': [4], 'device': 'cpu:7'}", 4, INVALID, "cpu:7"},
    {"{'do': 'upload', 'out': '#9', 'dtype': 'float32', 'shape': [4]}", 15, INVALID, "bytes"},
    {"{'do': 'upload', 'out': '#9', 'dtype': 'float32', 'shape': [4]}", 17, INVALID, "bytes"},
    {"{'do': 'upload', 'out': '#9', 'dtype': 'int64', 'shape': [4294967296, 4294967296]}", 0,
     STATUS_LIMIT_EXCEEDED, "elements"},
    {"{'do': 'upload', 'out': '#9', 'dtype': 'int64', 'shape': [1099511627776]}", 8, STATUS_OUT_OF_MEMORY,
     ""},
    {"{'do': 'op', 'op': 'max', 'args': [1, 0], 'out': ['#9', '#9']}", 0, INVALID, "in use"},
    {"{'do': 'free', 'handles': ['#77']}", 0, INVALID, "77"},
    {"{'do': 'free', 'handles': '#1'}", 0, INVALID, "expected a list"},
    {"{'do': 'seed', 'seed': 'lucky'}", 0, INVALID, "seed"},
#undef INVALID
};

START_TEST(a_bad_request_fails_the_next_sync_once) {
    static const float numbers[] = {1, 2, 3, 4, 5, 6};
    struct wire wire = wire_greet(SOCKET);
    wire_queue_with(&wire, numbers, 24, "{'do': 'upload', 'out': '#1', 'dtype': 'float32', 'shape': [2, 3]}");
    wire_queue_with(&wire, numbers, 16, "{'do': 'upload', 'out': '#2', 'dtype': 'float32', 'shape': [4]}");
    int64_t bad =
        wire_queue_with(&wire, numbers, bad_requests[_i].payload_size, "%s", bad_requests[_i].request);
    expect_error(&wire, wire_queue(&wire, "{'do': 'sync'}"), bad_requests[_i].code, bad_requests[_i].words);

    struct error error;
    int64_t blamed;
    ck_assert(!FIELD(integer, message_find(&wire.body, "error"), "request", &blamed, &error));
    ck_assert_int_eq(blamed, bad);
    expect_reply(&wire, wire_queue(&wire, "{'do': 'read', 'tensor': '#1'}"));
    ck_assert_uint_eq(wire.payload_size, sizeof numbers);
    ck_assert_mem_eq(wire.payload, numbers, sizeof numbers);
    expect_served(&wire);
    wire_close(&wire);
}
END_TEST

START_TEST(a_bad_question_is_answered_with_its_error) {
    struct wire wire = wire_greet(SOCKET);
    expect_error(&wire, wire_queue(&wire, "{'do': 'read', 'tensor': '#77'}"), STATUS_INVALID_ARGUMENT, "77");
    expect_error(&wire, wire_queue(&wire, "{'do': 'describe', 'tensor': 77}"), STATUS_INVALID_ARGUMENT,
                 "a handle");
    expect_error(&wire, wire_queue(&wire, "{'do': 'job_watch'}"), STATUS_INVALID_ARGUMENT, "job");
    expect_served(&wire);
    wire_close(&wire);
}
END_TEST

START_TEST(poison_spreads_and_keeps_its_cause) {
    struct wire wire = wire_greet(SOCKET);
    wire_queue(&wire, "{'do': 'op', 'op': 'levitate', 'out': ['#1']}");
    wire_queue(&wire, "{'do': 'op', 'op': 'add', 'args': ['#1', 1], 'out': ['#2']}");
    wire_queue(&wire, "{'do': 'free', 'handles': ['#1']}");
    for (int i = 0; i < 2; i++)
        expect_error(&wire, wire_queue(&wire, "{'do': 'read', 'tensor': '#2'}"), STATUS_INVALID_ARGUMENT,
                     "levitate");
    expect_served(&wire);
    wire_close(&wire);
}
END_TEST

START_TEST(more_bytes_need_an_upload_with_room) {
    struct wire wire = wire_greet(SOCKET);
    if (_i)
        wire_queue_with(&wire, "ab", 2, "{'do': 'upload', 'out': '#1', 'dtype': 'uint8', 'shape': [4]}");
    wire_queue_with(&wire, "cde", 3, "{'do': 'more'}");
    expect_error(&wire, wire_queue(&wire, "{'do': 'sync'}"),
                 _i ? STATUS_INVALID_ARGUMENT : STATUS_FAILED_PRECONDITION, "");
    expect_served(&wire);
    wire_close(&wire);
}
END_TEST

START_TEST(an_interrupt_needs_the_key_and_lasts_until_its_cancel) {
    struct error error;
    struct name key;
    struct wire wire = wire_greet(SOCKET), side = wire_connect(SOCKET);
    ck_assert(!FIELD(name, &wire.body, "cancel_key", &key, &error));
    wire_queue(&side, "{'do': 'interrupt', 'key': '%.31s', 'number': 1}", key.text);
    expect_goodbye(&side, STATUS_NOT_FOUND, "no connection has that key");
    wire_close(&side);
    expect_served(&wire);

    for (int late = 0; late < 2; late++) {
        side = wire_connect(SOCKET);
        expect_reply(&side, wire_queue(&side, "{'do': 'interrupt', 'key': '%s', 'number': 1}", key.text));
        ck_assert(!wire_receive(&side));
        wire_close(&side);
        if (!late) {
            wire_queue(&wire, "{'do': 'op', 'op': 'ones', 'args': [[1]], 'out': ['#1']}");
            expect_error(&wire, wire_queue(&wire, "{'do': 'sync'}"), STATUS_CANCELLED, "cancelled");
            wire_queue(&wire, "{'do': 'cancel', 'number': 1}");
        }
        expect_served(&wire);
    }
    wire_close(&wire);
}
END_TEST

START_TEST(handles_belong_to_their_connection) {
    struct wire wire = wire_greet(SOCKET);
    wire_queue_with(&wire, "mine", 4, "{'do': 'upload', 'out': '#55', 'dtype': 'uint8', 'shape': [4]}");
    expect_reply(&wire, wire_queue(&wire, "{'do': 'sync'}"));
    expect_error(&neighbour, wire_queue(&neighbour, "{'do': 'read', 'tensor': '#55'}"),
                 STATUS_INVALID_ARGUMENT, "55");
    wire_close(&wire);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, neighbourhood_set_up, neighbourhood_tear_down);
    tcase_add_loop_test(tests, a_bad_frame_ends_its_connection, 0, COUNT_OF(bad_frames));
    tcase_add_test(tests, garbage_ends_its_connection);
    tcase_add_loop_test(tests, a_bad_handshake_ends_its_connection, 0, COUNT_OF(bad_hellos));
    tcase_add_test(tests, a_newer_client_is_understood);
    tcase_add_loop_test(tests, a_bad_request_fails_the_next_sync_once, 0, COUNT_OF(bad_requests));
    tcase_add_test(tests, a_bad_question_is_answered_with_its_error);
    tcase_add_test(tests, poison_spreads_and_keeps_its_cause);
    tcase_add_loop_test(tests, more_bytes_need_an_upload_with_room, 0, 2);
    tcase_add_test(tests, an_interrupt_needs_the_key_and_lasts_until_its_cancel);
    tcase_add_test(tests, handles_belong_to_their_connection);
}
