// A client that is deaf, slow, idle or greedy holds up nobody. Each test serves the neighbour, who is `td`,
// and then shows that the offender was not done.
#include "expression.h"

#include "daemon/wire.h"
#include "harness.h"
#include "support/users.h"

#include <math.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#define OFFENDER "mallory"

static void serve_neighbour(void) {
    td_tensor x = evaluate("float32[2, 2]"), square = EVALUATE("matmul(a, a)", x);
    EXPECT(square, "float32[2, 2]{2, 3, 6, 11}");
    td_free_all(td, TD_TENSORS(x, square));
}

static struct wire queue_hello(const struct test_token *token) {
    struct wire wire = wire_connect(shared_daemon.address);
    wire_queue(&wire, "{'do': 'hello', 'version': 1, 'token': '%s'}", token->text);
    return wire;
}

static struct wire greet_offender(void) {
    struct test_token token = daemon_token(&shared_daemon, OFFENDER, false);
    struct wire wire = queue_hello(&token);
    expect_reply(&wire, 0);
    return wire;
}

static double offender_seconds(void) {
    json_t *stats = read_stats(), *users = json_object_get(stats, "users");
    double seconds = 0;
    for (size_t i = 0; i < json_array_size(users); i++) {
        const json_t *user = json_array_get(users, i);
        if (strcmp(json_string_value(json_object_get(user, "name")), OFFENDER) == 0)
            seconds = json_number_value(json_object_get(user, "device_seconds"));
    }
    json_decref(stats);
    return seconds;
}

static void await_offender_busy(double seconds_before) {
    while (offender_seconds() < seconds_before + 0.02)
        usleep(2000);
}

START_TEST(one_that_never_reads) {
    enum { READS = 48 }; // Of a MiB each: more than its queue and its replies may hold together.
    struct wire deaf = greet_offender();
    wire_queue(&deaf, "{'do': 'op', 'op': 'ones', 'args': [[%d], 'uint8'], 'out': ['#1']}", MIB);
    int64_t first = deaf.requests;
    for (int i = 0; i < READS; i++)
        wire_queue(&deaf, "{'do': 'read', 'tensor': '#1'}");
    wire_flush(&deaf);
    for (int i = 0; i < 20; i++)
        serve_neighbour();
    for (int i = 0; i < READS; i++)
        expect_reply(&deaf, first + i);
    wire_close(&deaf);
}

// The neighbour is served after each byte, of the hello and then of a request.
START_TEST(one_that_sends_a_byte_at_a_time) {
    struct test_token token = daemon_token(&shared_daemon, OFFENDER, false);
    serve_neighbour(); // Compiling must not use up the time for the hello.
    struct wire slow = queue_hello(&token);
    int64_t sync = wire_queue(&slow, "{'do': 'sync'}");
    for (size_t i = 0; i < slow.queued.size; i++) {
        serve_neighbour();
        ck_assert_int_eq(send(slow.descriptor, slow.queued.bytes + i, 1, MSG_NOSIGNAL), 1);
    }
    slow.queued.size = 0;
    expect_reply(&slow, 0);
    expect_reply(&slow, sync);
    wire_close(&slow);
}

START_TEST(a_thousand_idle_connections) {
    enum { IDLERS = 1000 };
    struct rlimit files;
    ck_assert_int_eq(getrlimit(RLIMIT_NOFILE, &files), 0);
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}), 0);
    struct test_token token = daemon_token(&shared_daemon, OFFENDER, false);
    struct wire *idlers = scratch(sizeof(struct wire) * IDLERS);
    for (int i = 0; i < IDLERS; i++) {
        idlers[i] = queue_hello(&token);
        expect_reply(&idlers[i], 0);
    }
    serve_neighbour();
    td_client *newcomer = connect_to(&shared_daemon);
    ck_assert_int_eq(td_sync(newcomer), TD_OK);
    td_disconnect(newcomer);
    for (int i = 0; i < IDLERS; i++) {
        expect_reply(&idlers[i], wire_queue(&idlers[i], "{'do': 'sync'}"));
        wire_close(&idlers[i]);
    }
}

struct product {
    int64_t batch, m, k, n;
};

static td_status make_operands(td_client *client, struct product product, td_tensor *left, td_tensor *right) {
    td_tensor one;
    TD_TRY(td_rand(client, TD_INTS(1), TD_FLOAT32, &one));
    TD_TRY(td_expand(client, one, TD_INTS(product.batch, product.m, product.k), left));
    return td_expand(client, one, TD_INTS(product.batch, product.k, product.n), right);
}

#define TWO_TO(power) ((int64_t)1 << (power))

static const struct product vast[] = {
    {1, TWO_TO(20), TWO_TO(20), TWO_TO(20)},
    {1, 1, TWO_TO(44), 1},
    {1, 64, TWO_TO(38), 64},
    {1, TWO_TO(22), 1, TWO_TO(22)},
    {1, TWO_TO(32), 4096, 4096},
    {1, 1, TWO_TO(22), TWO_TO(22)},
    {TWO_TO(32), 64, 64, 64},
    {1, 4096, TWO_TO(30), 4096},
};

// No device has the memory for one product that lasts an hour, unless its operands are never stored.
START_TEST(one_vast_matmul_is_refused_or_can_be_cancelled) {
    td_client *greedy = daemon_connect_as(&shared_daemon, OFFENDER);
    td_tensor left, right, product, total;
    ck_assert(!make_operands(greedy, vast[_i], &left, &right) && !td_matmul(greedy, left, right, &product) &&
              !td_sum(greedy, product, TD_NO_INTS, false, TD_DEFAULT_DTYPE, &total));
    td_free_all(greedy, TD_TENSORS(left, right, product));
    ck_assert_int_eq(td_set_deadline(greedy, INFINITY), TD_OK);
    serve_neighbour();
    ck_assert_int_eq(td_cancel(greedy), TD_OK);
    td_status code = td_read(greedy, total, &(float){0}, sizeof(float));
    ck_assert_msg(code == TD_CANCELLED || code == TD_OUT_OF_MEMORY || code == TD_LIMIT_EXCEEDED, "got %s: %s",
                  td_status_name(code), td_error_message(greedy));
    td_disconnect(greedy);
}

static td_status multiply_often(td_client *client, td_tensors inputs, td_tensor *results, void *context) {
    (void)context;
    results[0] = inputs.items[0];
    for (int i = 0; i < 100; i++)
        TD_TRY(td_matmul(client, results[0], inputs.items[1], &results[0]));
    return TD_OK;
}

// Hours of work for a CPU, and at least ten seconds for a GPU.
static td_status queue_hours(td_client *client, struct product product, td_tensor *result) {
    td_tensor right;
    td_program *program;
    TD_TRY(make_operands(client, product, result, &right));
    TD_TRY(td_program_create(client, multiply_often, NULL, 1, NULL, &program));
    for (int i = 0; i < 3000; i++) {
        td_tensor left = *result;
        TD_TRY(td_program_call(program, TD_TENSORS(left, right), result));
        td_free(client, left);
    }
    return td_flush(client);
}

static const struct product long_lasting[] = {
    {1, 2048, 2048, 2048}, {1, 128, 2048, 2048}, {1, TWO_TO(15), 128, 128}, {64, 256, 256, 256}};

enum ending { BY_CANCELLING, BY_ANOTHER_THREAD, BY_DEADLINE, BY_CLOSING };

static void *cancel(void *client) {
    return td_cancel(client) == TD_OK ? client : NULL;
}

// Each shape has its own ending.
START_TEST(hours_of_matmuls_are_cut_and_can_be_ended) {
    td_client *greedy = daemon_connect_as(&shared_daemon, OFFENDER);
    td_tensor result;
    pthread_t thread;
    double before = offender_seconds();
    if (_i == BY_DEADLINE)
        ck_assert_int_eq(td_set_deadline(greedy, 0.2), TD_OK);
    ck_assert_msg(!queue_hours(greedy, long_lasting[_i], &result), "%s", td_error_message(greedy));
    if (_i != BY_DEADLINE)
        await_offender_busy(before);
    serve_neighbour();

    if (_i == BY_CANCELLING)
        ck_assert_int_eq(td_cancel(greedy), TD_OK);
    if (_i == BY_ANOTHER_THREAD)
        ck_assert_int_eq(pthread_create(&thread, NULL, cancel, greedy), 0);
    if (_i != BY_CLOSING) {
        size_t size =
            sizeof(float) * (size_t)(long_lasting[_i].batch * long_lasting[_i].m * long_lasting[_i].n);
        ck_assert_int_eq(td_read(greedy, result, scratch(size), size),
                         _i == BY_DEADLINE ? TD_DEADLINE_EXCEEDED : TD_CANCELLED);
        ck_assert(!td_set_deadline(greedy, INFINITY) && !td_sync(greedy));
    }
    void *outcome;
    if (_i == BY_ANOTHER_THREAD)
        ck_assert(pthread_join(thread, &outcome) == 0 && outcome);
    td_disconnect(greedy);
    await_memory_used(0);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, one_that_never_reads);
    tcase_add_test(tests, one_that_sends_a_byte_at_a_time);
    tcase_add_test(tests, a_thousand_idle_connections);
    tcase_add_loop_test(tests, one_vast_matmul_is_refused_or_can_be_cancelled, 0, COUNT_OF(vast));
    tcase_add_loop_test(tests, hours_of_matmuls_are_cut_and_can_be_ended, 0, COUNT_OF(long_lasting));
    add_harness(tests, WORDS("--memory-limit", "256MiB"));
}
