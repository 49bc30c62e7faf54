// Random ops: their distributions, and what their values may and may not depend on.
#include "expression.h"

#include <math.h>

enum { COUNT = 100000 };

static double mean_power(struct array array, int power) {
    double sum = 0;
    for (int64_t i = 0; i < array.count; i++)
        sum += pow(array.values[i], power);
    return sum / (double)array.count;
}

static int64_t count_equal(struct array a, struct array b) {
    int64_t count = 0;
    for (int64_t i = 0; i < a.count; i++)
        count += a.values[i] == b.values[i];
    return count;
}

// The bounds in these are about five standard errors.
START_TEST(rand_is_uniform) {
    td_tensor tensor;
    OK(td_seed(td, 1));
    OK(td_rand(td, TD_INTS(COUNT), (td_dtype)_i, &tensor));
    struct array array = download(tensor);
    ck_assert_int_eq(array.type.dtype, _i);
    double neighbours = 0;
    for (int64_t i = 0; i < COUNT; i++) {
        if (!(array.values[i] >= 0 && array.values[i] < 1))
            ck_abort_msg("element %lld is %g", (long long)i, array.values[i]);
        neighbours += array.values[i] * array.values[(i + 1) % COUNT] / COUNT;
    }
    ck_assert_double_eq_tol(mean_power(array, 1), 1.0 / 2, 0.007);
    ck_assert_double_eq_tol(mean_power(array, 2), 1.0 / 3, 0.007);
    ck_assert_double_eq_tol(neighbours, 1.0 / 4, 0.007);
}

START_TEST(randn_is_normal) {
    td_tensor tensor;
    OK(td_seed(td, 2));
    OK(td_randn(td, TD_INTS(COUNT), (td_dtype)_i, &tensor));
    struct array array = download(tensor);
    ck_assert_double_eq_tol(mean_power(array, 1), 0, 0.016);
    ck_assert_double_eq_tol(mean_power(array, 2), 1, 0.025);
    ck_assert_double_eq_tol(mean_power(array, 4), 3, 0.16);
}

START_TEST(dropout_zeroes_at_its_rate_and_scales_the_rest) {
    struct array input = array_uniform(TD_FLOAT32, TD_INTS(COUNT / 100, 100), 1, 2);
    OK(td_seed(td, 3));
    struct array output = download(EVALUATE("dropout(a, 0.2)", upload(input)));
    double dropped = 0;
    for (int64_t i = 0; i < COUNT; i++) {
        dropped += output.values[i] == 0;
        input.values[i] *= output.values[i] == 0 ? 0 : 1.25;
    }
    ck_assert_double_eq_tol(dropped / COUNT, 0.2, 0.007);
    expect_close("dropout", output, input, tolerance_of(TD_FLOAT32));
}

static struct array draw_with_seed(int64_t seed) {
    OK(td_seed(td, seed));
    return download(evaluate("rand([100])"));
}

START_TEST(a_seed_fixes_the_numbers) {
    struct array first = draw_with_seed(7), next = download(evaluate("rand([100])"));
    ck_assert_int_eq(count_equal(first, next), 0);
    ck_assert_int_eq(count_equal(first, draw_with_seed(8)), 0);
    ck_assert_int_eq(count_equal(first, draw_with_seed(7)), 100);

    td_disconnect(td);
    td = connect_to(&shared_daemon);
    ck_assert_int_eq(count_equal(first, draw_with_seed(7)), 100);
}

START_TEST(connections_without_a_seed_differ) {
    struct array first = download(evaluate("rand([100], 'float64')"));
    td_disconnect(td);
    td = connect_to(&shared_daemon);
    ck_assert_int_eq(count_equal(first, download(evaluate("rand([100], 'float64')"))), 0);
}

// Runs the ops one at a time or all together, and keeps or frees the first.
static struct array draw_last_of_three(bool one_at_a_time) {
    static const char *const expressions[] = {"randn([50])", "dropout(ones([50]))", "rand([50])"};
    td_tensor results[3];
    OK(td_seed(td, 4));
    for (int i = 0; i < 3; i++) {
        results[i] = evaluate(expressions[i]);
        if (one_at_a_time)
            OK(td_sync(td));
    }
    if (!one_at_a_time)
        td_free(td, results[0]);
    return download(EVALUATE("add(a, b)", results[1], results[2]));
}

START_TEST(values_do_not_depend_on_when_ops_run) {
    expect_close("the draws", draw_last_of_three(false), draw_last_of_three(true), 0);
}

START_TEST(a_seed_leaves_queued_ops_alone) {
    struct array expected = draw_with_seed(5);
    OK(td_seed(td, 5));
    td_tensor queued = evaluate("rand([100])");
    OK(td_seed(td, 6));
    expect_close("the queued draw", download(queued), expected, 0);
}

static td_status draw_twice(td_client *client, td_tensors inputs, td_tensor *results, void *context) {
    (void)client, (void)inputs, (void)context;
    results[0] = evaluate("rand([100], 'float64')");
    results[1] = evaluate("rand([100], 'float64')");
    results[2] = EVALUATE("sub(transpose(reshape(a, [10, 10]), 0, 1), transpose(reshape(a, [10, 10]), 0, 1))",
                          results[0]);
    return TD_OK;
}

START_TEST(a_program_draws_afresh_at_each_replay) {
    enum { REPLAYS = 5 };
    td_program *program;
    td_tensor results[REPLAYS + 1][3];
    OK(td_program_create(td, draw_twice, NULL, 3, NULL, &program));
    for (int i = 0; i <= REPLAYS; i++) {
        if (i % REPLAYS == 0)
            OK(td_seed(td, 9));
        OK(td_program_call(program, TD_NO_TENSORS, results[i]));
    }
    for (int i = 0; i < REPLAYS; i++) {
        struct array first = download(results[i][0]);
        ck_assert_int_eq(count_equal(first, download(results[i][1])), 0);
        ck_assert_int_eq(count_equal(first, download(results[i + 1][0])), 0);
        ck_assert_int_eq(count_equal(download(results[i][1]), download(results[i + 1][0])), 0);
        EXPECT(EVALUATE("sum(abs(a))", results[i][2]), "float64[]{0}");
    }
    ck_assert_int_eq(count_equal(download(results[0][0]), download(results[REPLAYS][0])), 100);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, rand_is_uniform, TD_FLOAT16, TD_FLOAT64 + 1);
    tcase_add_loop_test(tests, randn_is_normal, TD_FLOAT16, TD_FLOAT64 + 1);
    tcase_add_test(tests, dropout_zeroes_at_its_rate_and_scales_the_rest);
    tcase_add_test(tests, a_seed_fixes_the_numbers);
    tcase_add_test(tests, connections_without_a_seed_differ);
    tcase_add_test(tests, values_do_not_depend_on_when_ops_run);
    tcase_add_test(tests, a_seed_leaves_queued_ops_alone);
    tcase_add_test(tests, a_program_draws_afresh_at_each_replay);
    add_harness(tests, NULL);
}
