// Failures that come to light while later work is already in flight, and a device that is lost.
#include "fake.h"

static struct queue *queue;
static struct routine *checking, *computing, *assigning;
static struct tensor *input;

static void set_up(void) {
    fake_open(2, GIB, false);
    queue = queue_of_new_user();
    checking = routine_taking(0, CHECKS);
    computing = routine_taking(0, COMPUTES);
    assigning = routine_taking(0, ASSIGNS);
    input = input_for(queue);
}

static void tear_down(void) {
    tensor_release(input);
    routine_release(checking);
    routine_release(computing);
    routine_release(assigning);
    queue_close(queue);
    fake_close();
}

// Gives the work's output, which lives until the queue is drained.
static struct tensor *submit(struct routine *routine, struct tensor *from, struct outcome *outcome) {
    struct work *work = work_on(routine, from, outcome);
    struct tensor *output = work->output_count ? work->operands[1].tensor : NULL;
    work_submit(queue, work);
    return output;
}

START_TEST(nothing_is_assigned_from_a_result_that_a_check_may_yet_poison) {
    struct outcome derived = {0}, assigned = {0}, unrelated = {0};
    fake.stalled = true;
    fake.bad_index = _i;
    submit(assigning, submit(computing, submit(checking, input, NULL), &derived), &assigned);
    submit(computing, input, &unrelated);
    fake_advance(0.01);
    ck_assert_int_eq(fake.runs, 2);

    fake.stalled = false;
    fake_drain();
    ck_assert_int_eq(fake.runs, _i ? 3 : 4);
    ck_assert_int_eq(derived.code, _i ? STATUS_INVALID_ARGUMENT : STATUS_OK);
    ck_assert_int_eq(assigned.code, derived.code);
    ck_assert_int_eq(unrelated.code, STATUS_OK);
}

START_TEST(a_step_in_flight_is_not_blamed_for_the_one_after_it) {
    struct outcome outcomes[2] = {0};
    struct tensor *stop = input_for(queue), *bad = tensor_new(fake.device, &input->type, queue->account);
    bad->poison = failure_new(&(struct error){STATUS_INVALID_ARGUMENT, "a bad batch"}, 1);
    for (int i = 0; i < COUNT_OF(outcomes); i++) {
        struct work *work = work_on(checking, i ? bad : input, &outcomes[i]);
        work->stop = tensor_keep(stop);
        work_submit(queue, work);
    }
    fake.stalled = true;
    fake_advance(0.01);
    fake.stalled = false;
    fake_drain();
    ck_assert_int_eq(outcomes[0].code, STATUS_OK);
    ck_assert_int_eq(outcomes[1].code, STATUS_INVALID_ARGUMENT);
    ck_assert_ptr_eq(stop->poison, bad->poison);
    tensor_release(stop);
    tensor_release(bad);
}

static void keep_report(struct work *work) {
    *(struct error *)work->context = work->reported ? work->reported->error : (struct error){0};
}

START_TEST(a_failed_check_is_reported_once_with_its_value) {
    struct error reports[2];
    fake.bad_index = true;
    submit(checking, input, NULL);
    for (int i = 0; i < COUNT_OF(reports); i++) {
        struct work *barrier = work_barrier(3 + i);
        barrier->reports = true;
        barrier->done = keep_report;
        barrier->context = &reports[i];
        work_submit(queue, barrier);
    }
    fake_drain();
    ck_assert_str_eq(reports[0].message, "index 42 is bad");
    ck_assert_int_eq(reports[1].code, STATUS_OK);
}

START_TEST(a_lost_device_fails_the_work_in_flight_and_all_after_it) {
    struct outcome in_flight = {0}, later = {0};
    fake.stalled = true;
    submit(computing, input, &in_flight);
    fake_advance(0.01);
    ck_assert(!in_flight.done);
    fake.broken = true;
    fake_drain();
    submit(computing, input, &later);
    fake_drain();
    ck_assert_int_eq(in_flight.code, STATUS_DEVICE_LOST);
    ck_assert_int_eq(later.code, STATUS_DEVICE_LOST);
    ck_assert_int_eq(fake.runs, 1);
}

// Whenever the device fails, one of the two is implicated, and both have their turns.
START_TEST(a_suspect_is_never_in_flight_beside_another) {
    struct queue *other = queue_of_new_user();
    struct routine *lengthy = routine_taking(0.002, COMPUTES);
    struct tensor *other_input = input_for(other);
    struct outcome firsts[2] = {0};
    queue->account->suspect = true;
    for (int i = 0; i < 40; i++) {
        submit(lengthy, input, i ? NULL : &firsts[0]);
        work_submit(other, work_on(lengthy, other_input, i ? NULL : &firsts[1]));
    }
    fake_advance(0.05 + 0.001 * _i);
    ck_assert(firsts[0].done && firsts[1].done);
    fake.broken = true;
    fake_drain();
    ck_assert_int_eq(fake.most_streams, 1);
    ck_assert_int_eq(queue->account->implicated + other->account->implicated, 1);
    tensor_release(other_input);
    routine_release(lengthy);
    queue_close(other);
}

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, nothing_is_assigned_from_a_result_that_a_check_may_yet_poison, 0, 2);
    tcase_add_test(tests, a_step_in_flight_is_not_blamed_for_the_one_after_it);
    tcase_add_test(tests, a_failed_check_is_reported_once_with_its_value);
    tcase_add_test(tests, a_lost_device_fails_the_work_in_flight_and_all_after_it);
    tcase_add_loop_test(tests, a_suspect_is_never_in_flight_beside_another, 0, 4);
}
