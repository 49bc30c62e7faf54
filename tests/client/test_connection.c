// How the library finds a daemon, and bears with one that is slow, gone or wrong.
#include "../../client/c/dial.h"
#include "base/memory.h"
#include "base/sizes.h"
#include "fake_daemon.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

#define SYNCED \
    { "sync", "{'device_seconds': 1.5}" }
#define GOODBYE .body = "{'error': {'code': 'unavailable', 'message': 'shutting down'}}", .goodbye = true

// Long enough for the handshake on a busy machine.
static const double short_timeout = 1;

static struct fake_daemon fake;

START_TEST(both_transports_work) {
    fake_start(&fake, SCRIPT(HELLO, SYNCED), _i);
    td_client *td = fake_connect(&fake, 0, TD_OK);
    double seconds;
    OK(td, td_device_seconds(td, &seconds));
    ck_assert(seconds == 1.5);
    ck_assert_str_eq(td_device(td), "cpu:7");
    fake_finish(&fake, td, "sync\n");
}

START_TEST(the_option_comes_first_then_the_variable_then_the_users_socket) {
    fake_start(&fake, SCRIPT(HELLO), _i < 2);
    setenv("TENSORD_ADDRESS", _i == 0 ? "nonsense" : _i == 1 ? fake.address : "", 1);
    td_client *td;
    td_connect_options options = {sizeof options, .address = fake.address};
    OK(td, td_connect(_i == 0 ? &options : NULL, &td));
    fake_finish(&fake, td, "");
}

START_TEST(a_socket_that_another_user_listens_on_is_not_trusted) {
    fake_start(&fake, SCRIPT(HELLO), false);
    struct address address;
    struct error error;
    int descriptor;
    ck_assert_int_eq(address_of_user(&address, &error), STATUS_OK);
    ck_assert_int_eq(dial_owned(&address, geteuid() + 1, 0, &descriptor, &error), STATUS_PERMISSION_DENIED);
    ck_assert_int_eq(descriptor, -1);
    fake_finish(&fake, NULL, NULL);
}

static void expect_refusal(const td_connect_options *options, td_status code, const char *words) {
    td_client *td;
    td_tensor tensor = td_int(1);
    FAILS(td, td_connect(options, &td), code, words);
    FAILS(td, td_zeros(td, TD_INTS(1), TD_FLOAT32, &tensor), code, words);
    ck_assert_int_eq(tensor.kind, TD_KIND_NONE);
    td_disconnect(td);
}

START_TEST(a_wrong_address_is_explained) {
    struct folder folder = folder_create();
    struct text missing = {0};
    text_print(&missing, "unix:%s/missing", folder.path);
    td_connect_options options = {sizeof options, .address = missing.bytes};
    expect_refusal(&options, TD_UNAVAILABLE, "/missing: No such file");
    setenv("TENSORD_ADDRESS", missing.bytes, 1);
    expect_refusal(NULL, TD_UNAVAILABLE, "TENSORD_ADDRESS: cannot connect");
    options.timeout_seconds = -1;
    expect_refusal(&options, TD_INVALID_ARGUMENT, "timeout");
    expect_refusal(&(td_connect_options){sizeof options, "somewhere"}, TD_INVALID_ARGUMENT, "unix:PATH");
    text_free(&missing);
    folder_remove(&folder);
}

START_TEST(options_of_other_versions_are_understood) {
    fake_start(&fake, SCRIPT(HELLO), false);
    struct {
        td_connect_options known;
        int64_t newer;
    } options = {{sizeof options, fake.address, .timeout_seconds = -1}, 1};
    expect_refusal(&options.known, TD_UNSUPPORTED, "newer than this library");
    options.known.size = 0;
    expect_refusal(&options.known, TD_INVALID_ARGUMENT, "_INIT");

    td_client *td;
    options.newer = 0;
    options.known.size = _i ? sizeof options : offsetof(td_connect_options, timeout_seconds);
    options.known.timeout_seconds = _i ? 0 : -1;
    OK(td, td_connect(&options.known, &td));
    fake_finish(&fake, td, "");
}

static const struct bad_answer {
    struct cue cue;
    td_status code;
    const char *words;
} bad_hellos[] = {
    {{"hello", "{'version': 0, 'device': 'cpu:0'}"}, TD_UNSUPPORTED, "version 0"},
    {{"hello", "{'version': 1}"}, TD_PROTOCOL_ERROR, "device"},
    {{"hello", "{'error': {'code': 'permission_denied', 'message': 'no'}}", .goodbye = true},
     TD_PERMISSION_DENIED,
     "no"},
    {{"hello", RAW("HTTP/1.1 400 Bad Request\r\n")}, TD_PROTOCOL_ERROR, "bad reply"},
    {{"hello", .stall = true}, TD_DEADLINE_EXCEEDED, "within 1 seconds"},
};

START_TEST(a_bad_handshake_fails) {
    fake_start(&fake, SCRIPT(bad_hellos[_i].cue), false);
    td_client *td = fake_connect(&fake, short_timeout, bad_hellos[_i].code);
    FAILS(td, td_sync(td), bad_hellos[_i].code, bad_hellos[_i].words);
    fake_finish(&fake, td, "");
}

static const struct bad_answer bad_reads[] = {
    {{"read", .goodbye = true}, TD_UNAVAILABLE, "closed the connection"},
    {{"read", GOODBYE}, TD_UNAVAILABLE, "shutting down"},
    {{"read", RAW("\x09\0\0\0\0\0\0\0\x81"), .goodbye = true}, TD_UNAVAILABLE, "closed the connection"},
    {{"read", RAW("\x05\0\0\0\0\0\0\0\xdd\xff\xff\xff\xff")}, TD_PROTOCOL_ERROR, "declares"},
    {{"read", RAW("\x01\0\0\0\0\0\0\0\x07")}, TD_PROTOCOL_ERROR, "not a msgpack map"},
    {{"read", RAW("\0\0\0\0\0\0\0\0")}, TD_PROTOCOL_ERROR, "bad reply"},
    {{"read", "{'re': 99}"}, TD_PROTOCOL_ERROR, "request 99"},
    {{"read", "{'error': 'oops'}"}, TD_PROTOCOL_ERROR, "code"},
    {{"read", "{'dtype': 'quaternion', 'shape': [4]}", "abcd"}, TD_PROTOCOL_ERROR, "quaternion"},
    {{"read", "{'dtype': 'uint8', 'shape': [4]}", "abc"}, TD_PROTOCOL_ERROR, "3 bytes of a tensor of 4"},
    {{"read", "{'dtype': 'uint8', 'shape': [4], 'more': true}", "abcde"}, TD_PROTOCOL_ERROR, "5 bytes"},
    {{"read", "{'dtype': 'uint8', 'shape': [4], 'more': true}", "ab", .stall = true},
     TD_DEADLINE_EXCEEDED,
     "respond"},
};

START_TEST(a_bad_reply_loses_the_connection_for_good) {
    const struct bad_answer *bad = &bad_reads[_i];
    fake_start(&fake, SCRIPT(HELLO, bad->cue), false);
    td_client *td = fake_connect(&fake, bad->cue.stall ? short_timeout : 0, TD_OK);
    td_tensor tensor;
    char bytes[4];
    OK(td, td_zeros(td, TD_INTS(4), TD_UINT8, &tensor));
    FAILS(td, td_read(td, tensor, bytes, sizeof bytes), bad->code, bad->words);
    td_free(td, tensor);
    FAILS(td, td_neg(td, tensor, &tensor), bad->code, bad->words);
    FAILS(td, td_flush(td), bad->code, bad->words);
    fake_finish(&fake, td, NULL);
}

START_TEST(an_error_reply_leaves_the_connection_working) {
    fake_start(&fake,
               SCRIPT(HELLO, {"sync", "{'error': {'code': 'out_of_memory', 'message': 'full\\u001b[2J'}}"},
                      {"sync", "{'error': {'code': 'too_hot', 'message': 'new'}}"},
                      {"sync", "{'error': {'code': 'ok', 'message': 'odd'}}"},
                      {"sync", "{'device_seconds': 2, 'news': [1]}", "an unasked payload"}, SYNCED),
               false);
    td_client *td = fake_connect(&fake, 0, TD_OK);
    FAILS(td, td_sync(td), TD_OUT_OF_MEMORY, "full?[2J");
    FAILS(td, td_sync(td), TD_INTERNAL, "new");
    FAILS(td, td_sync(td), TD_INTERNAL, "odd");
    OK(td, td_sync(td));
    OK(td, td_sync(td));
    fake_finish(&fake, td, NULL);
}

// More than any socket's buffers hold.
static td_status upload_much(td_client *td) {
    size_t size = 32 * MIB;
    td_tensor tensor;
    void *bytes = calloc(size, 1);
    td_status code = td_upload(td, TD_UINT8, TD_INTS((int64_t)size), bytes, size, &tensor);
    free(bytes);
    return code;
}

START_TEST(a_hang_up_during_a_send_raises_no_signal_and_keeps_its_reason) {
    signal(SIGPIPE, SIG_DFL);
    fake_start(&fake, SCRIPT(HELLO, {"upload", GOODBYE}), false);
    td_client *td = fake_connect(&fake, 0, TD_OK);
    FAILS(td, upload_much(td), TD_UNAVAILABLE, "shutting down");
    fake_finish(&fake, td, NULL);
}

static void ignore(int number) {
    (void)number;
}

// Sending or receiving, with or without a signal every few milliseconds.
START_TEST(a_wait_on_a_stalled_daemon_ends) {
    fake_start(&fake, SCRIPT({"hello", "{'version': 1, 'device': 'cpu:0'}", .stall = true}), false);
    td_client *td = fake_connect(&fake, short_timeout, TD_OK);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
    if (_i / 2)
        setitimer(ITIMER_REAL, &(struct itimerval){{.tv_usec = 5000}, {.tv_usec = 5000}}, NULL);
    td_status code = _i % 2 ? upload_much(td) : td_sync(td);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    FAILS(td, code, TD_DEADLINE_EXCEEDED, "did not respond");
    fake_finish(&fake, td, "");
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, both_transports_work, 0, 2);
    tcase_add_loop_test(tests, the_option_comes_first_then_the_variable_then_the_users_socket, 0, 3);
    tcase_add_test(tests, a_socket_that_another_user_listens_on_is_not_trusted);
    tcase_add_test(tests, a_wrong_address_is_explained);
    tcase_add_loop_test(tests, options_of_other_versions_are_understood, 0, 2);
    tcase_add_loop_test(tests, a_bad_handshake_fails, 0, COUNT_OF(bad_hellos));
    tcase_add_loop_test(tests, a_bad_reply_loses_the_connection_for_good, 0, COUNT_OF(bad_reads));
    tcase_add_test(tests, an_error_reply_leaves_the_connection_working);
    tcase_add_test(tests, a_hang_up_during_a_send_raises_no_signal_and_keeps_its_reason);
    tcase_add_loop_test(tests, a_wait_on_a_stalled_daemon_ends, 0, 4);
}
