// Who runs when: slices, streams, orders and cancellation.
#include "fake.h"

#include <sched.h>

START_TEST(queues_run_side_by_side_and_their_seconds_add_up) {
    fake_open(8, GIB, false);
    struct queue *queues[3];
    for (int i = 0; i < COUNT_OF(queues); i++)
        flood(queues[i] = queue_of_new_user(), 1e-3);
    fake_advance(0.9);
    ck_assert_int_eq(fake.most_streams, 3);
    ck_assert_double_eq_tol((double)fake.device->executor.busy_nanoseconds * 1e-9, 0.9, 0.001);
    for (int i = 0; i < COUNT_OF(queues); i++) {
        ck_assert_double_eq_tol(account_seconds(queues[i]->account), 0.3, 0.001);
        queue_close(queues[i]);
    }
    fake_close();
}

START_TEST(a_long_launch_is_cut_so_that_a_short_request_gets_in) {
    fake_open(1, 4 * (int64_t)GIB, false);
    struct queue *hog = queue_of_new_user(), *visitor = queue_of_new_user();
    flood(hog, 1);
    fake_advance(0.3);
    ck_assert_double_le(fake.longest_run, 0.06);
    for (int i = 0; i < 3; i++) {
        struct outcome outcome = {0};
        double sent = fake.now;
        submit_taking(visitor, 0.1e-3, &outcome, NULL);
        fake_advance(0.4);
        ck_assert(outcome.done);
        ck_assert_double_le(outcome.when - sent, 0.12);
    }
    queue_close(hog);
    queue_close(visitor);
    fake_close();
}

START_TEST(closing_a_queue_cancels_its_work_within_two_slices) {
    fake_open(2, 4 * (int64_t)GIB, false);
    struct queue *queue = queue_of_new_user();
    struct outcome running = {0}, waiting = {0};
    submit_taking(queue, 1, &running, NULL);
    submit_taking(queue, 1, &waiting, NULL);
    fake_advance(0.2);
    queue_close(queue);
    fake_drain();
    ck_assert_int_eq(running.code, STATUS_CANCELLED);
    ck_assert_int_eq(waiting.code, STATUS_CANCELLED);
    ck_assert_double_le(waiting.when, 0.32);
    fake_close();
}

START_TEST(a_cancelled_assign_that_has_begun_to_write_finishes) {
    fake_open(2, 4 * (int64_t)GIB, false);
    struct queue *queue = queue_of_new_user();
    struct type type = {DTYPE_FLOAT32, SHAPE((int64_t)(plain_rules.bytes_per_second / 16))};
    struct tensor *state = tensor_new(fake.device, &type, queue->account);
    work_submit(queue, work_zero(state, 0));
    fake_drain();

    struct graph graph;
    struct routine *routine;
    struct error error;
    graph_init(&graph);
    struct value *x = graph_input(&graph, &type, true);
    graph_assign(&graph, x, build_pointwise(&graph, POINTWISE_plus, x, x, NULL));
    ck_assert(!routine_once(fake.device, NULL, &graph, (struct values){0}, &routine, &error));
    graph_free(&graph);
    while (routine->compiled->state == COMPILATION_PENDING)
        sched_yield();
    struct outcome begun = {0}, waiting = {0};
    work_submit(queue, work_on(routine, state, &begun));
    work_submit(queue, work_on(routine, state, &waiting));
    fake_advance(0.2);
    ck_assert(!begun.done);
    queue_cancel(queue);
    fake_drain();
    ck_assert_int_eq(begun.code, STATUS_OK);
    ck_assert_int_eq(waiting.code, STATUS_CANCELLED);
    tensor_release(state);
    routine_release(routine);
    queue_close(queue);
    fake_close();
}

START_TEST(an_order_holds_across_queues) {
    fake_open(2, GIB, false);
    struct queue *first = queue_of_new_user(), *second = queue_of_new_user();
    struct outcome slow = {0}, quick = {0};
    struct order *order = order_new(0);
    submit_taking(first, 20e-3, &slow, order);
    submit_taking(second, 1e-3, &quick, order);
    fake_drain();
    ck_assert_double_ge(quick.when, slow.when + 1e-3);
    order_release(order);
    queue_close(first);
    queue_close(second);
    fake_close();
}

static enum optimization level_of_next_run(void) {
    struct graph graph;
    struct routine *routine;
    struct error error;
    graph_init(&graph);
    struct value *x = FLOATS(&graph, 4);
    ck_assert_int_eq(
        routine_once(fake.device, NULL, &graph, VALUES(FORMULA(&graph, "exp(x) + 1", x)), &routine, &error),
        STATUS_OK);
    while (routine->compiled->state == COMPILATION_PENDING)
        sched_yield();
    enum optimization level = routine->compiled->optimization;
    routine_release(routine);
    graph_free(&graph);
    return level;
}

START_TEST(where_compiling_is_slow_a_graph_is_fused_once_it_repeats) {
    fake_open(1, GIB, true);
    ck_assert_int_eq(level_of_next_run(), OPTIMIZE_WITHIN_OPS);
    ck_assert_int_eq(fake.device->plans.entries, 1);
    ck_assert_int_eq(level_of_next_run(), OPTIMIZE_WITHIN_OPS);
    ck_assert_int_eq(fake.device->plans.entries, 2);
    while (fake.device->plans.speculations)
        sched_yield();
    ck_assert_int_eq(level_of_next_run(), OPTIMIZE_ALL);
    ck_assert_int_eq(fake.device->plans.misses, 1);
    fake_close();
}

START_TEST(the_plan_cache_is_bounded_and_keeps_what_is_in_use) {
    fake_open(1, GIB, false);
    for (int i = 0; i < PLAN_CACHE_ENTRIES + 50; i++) {
        routine_release(routine_taking(1e-6 * (i + 1), COMPUTES));
        level_of_next_run();
    }
    ck_assert_int_eq(fake.device->plans.entries, PLAN_CACHE_ENTRIES);
    ck_assert_int_eq(fake.device->plans.misses, PLAN_CACHE_ENTRIES + 51);
    fake_close();
}

void add_tests(TCase *tests) {

    tcase_add_test(tests, queues_run_side_by_side_and_their_seconds_add_up);
    tcase_add_test(tests, a_long_launch_is_cut_so_that_a_short_request_gets_in);
    tcase_add_test(tests, closing_a_queue_cancels_its_work_within_two_slices);
    tcase_add_test(tests, a_cancelled_assign_that_has_begun_to_write_finishes);
    tcase_add_test(tests, an_order_holds_across_queues);
    tcase_add_test(tests, where_compiling_is_slow_a_graph_is_fused_once_it_repeats);
    tcase_add_test(tests, the_plan_cache_is_bounded_and_keeps_what_is_in_use);
}
