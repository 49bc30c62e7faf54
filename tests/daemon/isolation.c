// What a client on a raw socket can learn of the daemon and of other users.
#include "process.h"

#include "base/memory.h"
#include "support/test.h"

#include <fcntl.h>
#include <unistd.h>

static struct address_text tcp_address(void) {
    struct address_text address;
    snprintf(address.text, sizeof address.text, "tcp:%.64s",
             process_await(&tensord, "listening on tcp:").text);
    return address;
}

// A wrong device would otherwise be answered with the list of devices.
START_TEST(nothing_is_told_before_the_client_is_known) {
    static const char *const hellos[] = {"'device': 'cpu:9'", "'device': 'cpu:9', 'token': ''",
                                         "'priority': 'interactive', 'token': 'tensord_'"};
    for (int i = 0; i < COUNT_OF(hellos); i++) {
        struct wire wire = wire_connect(tcp_address().text);
        wire_queue(&wire, "{'do': 'hello', 'version': 1, %s}", hellos[i]);
        wire_queue(&wire, "{'do': 'stats'}");
        expect_goodbye(&wire, STATUS_UNAUTHENTICATED, "token");
        wire_close(&wire);
    }

    // The catalog's thread works in order, so the log has begun by the time that a token is made.
    expect_reply(&neighbour, wire_queue(&neighbour, "{'do': 'token_create', 'user': 'alice'}"));
    char log[KIB] = {0};
    int file = open(".local/state/tensord/audit.log", O_RDONLY);
    ck_assert_int_gt(read(file, log, sizeof log - 1), 0);
    close(file);
    expect_words(log, "\"address\":\"127.0.0.1\"},\"action\":\"connect\"");
}

START_TEST(anothers_handles_mean_nothing) {
    static const char *const requests[] = {
        "{'do': 'read', 'tensor': '#1'}",
        "{'do': 'describe', 'tensor': '#1'}",
        "{'do': 'dataset', 'out': '#9', 'tensors': ['#1']}",
        "{'do': 'dataset_finish', 'dataset': '#2'}",
        "{'do': 'file_read', 'file': '#3', 'offset': 0, 'size': 4}",
        "{'do': 'job_status', 'job': '#4'}",
        "{'do': 'job_delete', 'job': '#4'}",
    };
    struct wire alice = wire_greet_as(SOCKET, &neighbour, "alice"),
                bob = wire_greet_as(SOCKET, &neighbour, "bob");
    wire_queue_with(&alice, "mine", 4, "{'do': 'upload', 'out': '#1', 'dtype': 'float32', 'shape': [1]}");
    expect_reply(&alice, wire_queue(&alice, "{'do': 'dataset', 'out': '#2', 'tensors': ['#1']}"));
    wire_queue(&alice, "{'do': 'file', 'out': '#3', 'size': 4}");
    wire_queue_with(&alice, "mine", 4, "{'do': 'file_write', 'file': '#3'}");
    expect_reply(&alice,
                 wire_queue(&alice, "{'do': 'job_create', 'out': '#4', 'optimizer': {'kind': 'sgd', 'lr': 1},"
                                    " 'tensors': [{'name': 'w', 'tensor': '#1'}]}"));

    for (int i = 0; i < COUNT_OF(requests); i++)
        expect_error(&bob, wire_queue(&bob, "%s", requests[i]), STATUS_INVALID_ARGUMENT, "handle");
    wire_queue(&bob, "{'do': 'free', 'handles': ['#1', '#2', '#3', '#4']}");
    wire_queue_with(&bob, "ours", 4, "{'do': 'upload', 'out': '#1', 'dtype': 'float32', 'shape': [1]}");
    wire_queue(&bob, "{'do': 'sync'}");
    ck_assert(wire_receive(&bob));

    expect_reply(&alice, wire_queue(&alice, "%s", requests[0]));
    ck_assert_mem_eq(alice.payload, "mine", 4);
    for (int i = 1; i < COUNT_OF(requests); i++)
        expect_reply(&alice, wire_queue(&alice, "%s", requests[i]));
    wire_close(&alice);
    wire_close(&bob);
}

START_TEST(bytes_that_were_not_sent_cannot_be_read) {
    struct wire bob = wire_greet_as(SOCKET, &neighbour, "bob");
    wire_queue_with(&bob, "half", 4, "{'do': 'upload', 'out': '#1', 'dtype': 'uint8', 'shape': [4096]}");
    for (int i = 0; i < 2; i++)
        expect_error(&bob, wire_queue(&bob, "{'do': 'read', 'tensor': '#1'}"), STATUS_INVALID_ARGUMENT,
                     "got 4 bytes");
    wire_queue(&bob, "{'do': 'file', 'out': '#2', 'size': 4096}");
    wire_queue_with(&bob, "half", 4, "{'do': 'file_write', 'file': '#2'}");
    expect_error(&bob, wire_queue(&bob, "{'do': 'file_read', 'file': '#2', 'offset': 8, 'size': 64}"),
                 STATUS_FAILED_PRECONDITION, "only 4 of");

    expect_reply(&bob,
                 wire_queue(&bob, "{'do': 'job_create', 'out': '#3', 'optimizer': {'kind': 'sgd', 'lr': 1},"
                                  " 'tensors': [{'name': 'w', 'dtype': 'float32', 'shape': [1024]}]}"));
    for (int live = 0; live < 2; live++) {
        wire_queue(&bob, "{'do': 'job_tensor', 'job': '#3', 'name': 'w', 'out': '#%d', 'live': %s}", 4 + live,
                   live ? "true" : "false");
        expect_error(&bob, wire_queue(&bob, "{'do': 'read', 'tensor': '#%d'}", 4 + live),
                     STATUS_FAILED_PRECONDITION, "no value");
    }
    expect_error(&bob, wire_queue(&bob, "{'do': 'job_export', 'job': '#3', 'out': '#6'}"),
                 STATUS_FAILED_PRECONDITION, "no value");
    wire_close(&bob);
}

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, neighbourhood_set_up, neighbourhood_tear_down);
    tcase_add_test(tests, nothing_is_told_before_the_client_is_known);
    tcase_add_test(tests, anothers_handles_mean_nothing);
    tcase_add_test(tests, bytes_that_were_not_sent_cannot_be_read);
}
