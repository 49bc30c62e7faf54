// A failed op poisons what depends on it, is reported once, and harms nothing else.
#include "expression.h"

// clang-format off
static const struct {
    const char *expression, *op, *detail;
} mistakes[] = {
    {"frobnicate(float32[1])", "frobnicate", "op"},
    {"relu()", "relu", "input"},
    {"relu(float32[1], 2)", "relu", "2"},
    {"relu('text')", "relu", "string"},
    {"relu(float32[1]).1", "relu", "2"},
    {"add(float32[2, 3], float32[4])", "add", "[2, 3]"},
    {"add(int32[1], int32[1], 0.5)", "add", "alpha"},
    {"where(float32[1], 1, 2)", "where", "bool"},
    {"zeros([-1])", "zeros", "-1"},
    {"zeros([2], 'complex64')", "zeros", "complex64"},
    {"arange(0, 5, 0)", "arange", "step"},
    {"rand([2], 'int32')", "rand", "int32"},
    {"dropout(float32[2], 1.5)", "dropout", "1.5"},
    {"softmax(int32[2], 0)", "softmax", "int32"},
    {"sum(float32[2], [1])", "sum", "1"},
    {"sum(float32[2, 2], [0, -2])", "sum", "dim"},
    {"mean(int32[2])", "mean", "int32"},
    {"amax(float32[2, 0], [1])", "amax", "[2, 0]"},
    {"reshape(float32[6], [4])", "reshape", "[4]"},
    {"permute(float32[2, 2], [0, 0])", "permute", "0"},
    {"expand(float32[2], [3])", "expand", "[3]"},
    {"slice(float32[2], 0, 0, 2, 0)", "slice", "step"},
    {"matmul(float32[2, 3], float32[2, 3])", "matmul", "[2, 3]"},
    {"matmul(float32[2], float64[2])", "matmul", "float64"},
    {"linear(float32[2, 3], float32[4, 2])", "linear", "[4, 2]"},
    {"cross_entropy(float32[2, 3], int64[3])", "cross_entropy", "[3]"},
    {"mse_loss(float32[1], float32[1], 'average')", "mse_loss", "average"},

    // These show only when the kernel runs.
    {"gather(float32[3], 0, int64[2]{0, 3})", "gather", "3"},
    {"index_select(float32[3], 0, int64[1]{-1000000000000})", "index_select", "-1000000000000"},
    {"cross_entropy(float32[2, 3], int64[2]{0, 17})", "cross_entropy", "17"},
    {"cross_entropy(float32[2, 3], int64[2]{-1, 0})", "cross_entropy", "-1"},
};
// clang-format on

static void expect_mistake(td_status code, int index) {
    FAILS(code, TD_INVALID_ARGUMENT, mistakes[index].op);
    FAILS(code, TD_INVALID_ARGUMENT, mistakes[index].detail);
}

START_TEST(a_mistake_poisons_only_what_depends_on_it) {
    td_tensor before = evaluate("add(float32[2], 1)"), bad = evaluate(mistakes[_i].expression);
    td_tensor dependent = EVALUATE("sum(neg(a))", bad), after = EVALUATE("mul(a, 2)", before);
    expect_mistake(td_sync(td), _i);
    OK(td_sync(td));
    EXPECT(before, "float32[2]{1, 2}");
    EXPECT(after, "float32[2]{2, 4}");

    float value;
    expect_mistake(td_read(td, dependent, &value, sizeof value), _i);
    td_free_all(td, TD_TENSORS(bad, dependent));
}

START_TEST(the_first_cause_is_reported_even_if_its_results_were_freed) {
    td_tensor good = evaluate("float32[]{5}");
    td_free(td, evaluate("reshape(float32[6], [4])"));
    td_free(td, evaluate("matmul(float32[2], float32[3])"));
    float value;
    FAILS(td_read(td, good, &value, sizeof value), TD_INVALID_ARGUMENT, "reshape");
    EXPECT(good, "float32[]{5}");
}

START_TEST(a_bad_label_is_reported_even_if_its_loss_was_freed) {
    td_free(td, evaluate("cross_entropy(float32[1, 3], int64[1]{3})"));
    FAILS(td_sync(td), TD_INVALID_ARGUMENT, "cross_entropy");
}

START_TEST(an_earlier_failure_in_a_kernel_comes_before_a_later_mistake) {
    evaluate("gather(float32[3], 0, int64[1]{3})");
    evaluate("reshape(float32[6], [4])");
    FAILS(td_sync(td), TD_INVALID_ARGUMENT, "gather");
}

START_TEST(a_batch_of_ops_that_cannot_run_whole_loses_no_result_and_no_error) {
    td_tensor results[9];
    td_free(td, evaluate("gather(float32[3], 0, int64[1]{3})"));
    for (int i = 0; i < COUNT_OF(results); i++)
        results[i] = i == 4 ? evaluate("ones([137438953472])") : EVALUATE("add(float32[2], a)", td_int(1));
    FAILS(td_sync(td), TD_INVALID_ARGUMENT, "gather");
    float value;
    for (int i = 0; i < COUNT_OF(results); i++)
        if (i == 4)
            FAILS(td_read(td, EVALUATE("amax(slice(a, 0, 0, 1))", results[i]), &value, sizeof value),
                  TD_OUT_OF_MEMORY, "out of memory");
        else
            EXPECT(results[i], "float32[2]{1, 2}");
}

START_TEST(a_gather_from_nothing_is_poisoned) {
    td_tensor result = evaluate("gather(float32[0], 0, int64[1]{0})");
    FAILS(td_sync(td), TD_INVALID_ARGUMENT, "out of range");
    float value;
    FAILS(td_read(td, result, &value, sizeof value), TD_INVALID_ARGUMENT, "out of range");
}

START_TEST(a_size_that_overflows_is_refused) {
    td_tensor tensor;
    OK(td_zeros(td, TD_INTS(1LL << 40, 1LL << 40), TD_DEFAULT_DTYPE, &tensor));
    FAILS(td_sync(td), TD_LIMIT_EXCEEDED, "elements");
    evaluate("add(expand(1.0, [1099511627776, 1]), expand(1.0, [1099511627776]))");
    FAILS(td_sync(td), TD_LIMIT_EXCEEDED, "elements");
    evaluate("zeros([1, 1, 1, 1, 1, 1, 1, 1, 1])");
    FAILS(td_sync(td), TD_LIMIT_EXCEEDED, "dimensions");
}

START_TEST(a_handle_that_is_not_live_is_refused) {
    td_tensor freed = evaluate("float32[1]"), foreign;
    td_free(td, freed);
    OK(td_flush(td));
    EVALUATE("neg(a)", freed);
    FAILS(td_sync(td), TD_INVALID_ARGUMENT, "handle");
    td_free(td, freed);
    FAILS(td_sync(td), TD_INVALID_ARGUMENT, "handle");

    td_client *other = connect_to(&shared_daemon);
    ck_assert_int_eq(td_ones(other, TD_INTS(1), TD_FLOAT32, &foreign), TD_OK);
    ck_assert_int_eq(td_sync(other), TD_OK);
    float value;
    FAILS(td_read(td, foreign, &value, sizeof value), TD_INVALID_ARGUMENT, "handle");
    td_disconnect(other);
}

START_TEST(an_assign_that_fails_leaves_its_target_as_it_was) {
    td_tensor target = evaluate("float32[2]{1, 2}");
    OK(td_assign(td, target, evaluate("float32[3]")));
    FAILS(td_sync(td), TD_INVALID_ARGUMENT, "assign");
    EXPECT(target, "float32[2]{1, 2}");
    OK(td_assign(td, target, evaluate("gather(float32[3], 0, int64[2]{0, 3})")));
    FAILS(td_sync(td), TD_INVALID_ARGUMENT, "gather");
    EXPECT(target, "float32[2]{1, 2}");
}

START_TEST(an_unknown_device_is_refused) {
    td_client *client;
    td_connect_options options = TD_CONNECT_OPTIONS_INIT;
    options.address = shared_daemon.address;
    options.device = "tpu:3";
    ck_assert_int_eq(td_connect(&options, &client), TD_INVALID_ARGUMENT);
    ck_assert_ptr_nonnull(strstr(td_error_message(client), "tpu:3"));
    td_disconnect(client);
    ck_assert_str_eq(td_device(td), test_device());
}

START_TEST(a_daemon_that_stops_says_goodbye) {
    struct test_daemon daemon;
    daemon_start(&daemon, NULL);
    td_client *client = connect_to(&daemon);
    daemon_stop(&daemon);
    ck_assert_int_eq(td_sync(client), TD_UNAVAILABLE);
    ck_assert_ptr_nonnull(strstr(td_error_message(client), "shutting down"));
    td_disconnect(client);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_mistake_poisons_only_what_depends_on_it, 0, COUNT_OF(mistakes));
    tcase_add_test(tests, the_first_cause_is_reported_even_if_its_results_were_freed);
    tcase_add_test(tests, a_bad_label_is_reported_even_if_its_loss_was_freed);
    tcase_add_test(tests, an_earlier_failure_in_a_kernel_comes_before_a_later_mistake);
    tcase_add_test(tests, a_batch_of_ops_that_cannot_run_whole_loses_no_result_and_no_error);
    tcase_add_test(tests, a_gather_from_nothing_is_poisoned);
    tcase_add_test(tests, a_size_that_overflows_is_refused);
    tcase_add_test(tests, a_handle_that_is_not_live_is_refused);
    tcase_add_test(tests, an_assign_that_fails_leaves_its_target_as_it_was);
    tcase_add_test(tests, an_unknown_device_is_refused);
    tcase_add_test(tests, a_daemon_that_stops_says_goodbye);
    add_harness(tests, NULL);
}
