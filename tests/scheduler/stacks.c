// Which queues run as a stack, and that each is still served, billed and stopped by itself.
#include "fake.h"

#include <sched.h>

enum { RUNS_MAX = 16, STRETCHES_IN_FLIGHT = 3 };

static const double STEP_SECONDS = 50e-6;

// As a job's run: stretches of steps are always queued ahead, each followed by a download.
static struct run {
    struct queue *queue;
    struct routine *routine;
    struct tensor *input, *stop;
    int64_t stretch, steps;
    bool ending;
    status code; // Of its first failure.
} runs[RUNS_MAX];

static int run_count;

static void submit_stretch(struct run *run);

static void stretch_done(struct work *work) {
    struct run *run = work->context;
    if (!work->failure)
        run->steps += work->repeats;
    else if (run->code == STATUS_OK)
        run->code = work->failure->error.code;
    if (run->code == STATUS_OK && !run->ending)
        submit_stretch(run);
}

static void submit_stretch(struct run *run) {
    struct work *work = work_on(run->routine, run->input, NULL);
    work->repeats = run->stretch;
    work->stop = tensor_keep(run->stop);
    work->is_step = true;
    work->done = stretch_done;
    work->context = run;
    work_submit(run->queue, work);
    work_submit(run->queue, work_download(run->input, 0, sizeof(float), 3));
}

static void start(struct account *user, double step_seconds) {
    struct run *run = &runs[run_count];
    struct account *job = account_new(user);
    *run = (struct run){queue_new(fake.device, job), routine_taking(step_seconds, CHECKS),
                        .stretch = 40 + run_count++};
    account_release(job);
    run->input = input_for(run->queue);
    run->stop = tensor_of_bytes(fake.device, sizeof(struct error_record), job);
    work_submit(run->queue, work_zero(run->stop, 1));
    for (int i = 0; i < STRETCHES_IN_FLIGHT; i++)
        submit_stretch(run);
}

// Each is of a user of its own, unless one is given.
static void start_several(int count, struct account *user, double step_seconds) {
    for (int i = 0; i < count; i++)
        start(user, step_seconds);
}

static void open_stacking(int streams, int stack_streams, int width) {
    fake_open(streams, GIB, false);
    fake.device->description.stack_streams = stack_streams;
    fake.stack_width = width;
    run_count = 0;
}

static void forget_the_past(void) {
    fake.runs = 0;
    fake.longest_run = 0;
    memset(fake.stacks, 0, sizeof fake.stacks);
}

// Lets the runs find their seats, and then watches them.
static void settle_and_watch(double seconds) {
    fake_advance(0.05);
    for (int i = 0; i < run_count; i++) {
        const struct stacked *stacked = runs[i].routine->stacked;
        while (stacked && fake.stack_width && !fake.stacks_fail && !stacked->width)
            sched_yield();
    }
    fake_advance(0.15);
    forget_the_past();
    fake_advance(seconds);
}

static int all_stacks(void) {
    int stacks = 0;
    for (int members = 0; members <= BACKEND_STACK_MAX; members++)
        stacks += fake.stacks[members];
    return stacks;
}

static void expect_only_stacks_of(int members) {
    ck_assert_int_gt(fake.stacks[members], 0);
    ck_assert_int_eq(all_stacks(), fake.stacks[members]);
    ck_assert_int_eq(fake.runs, 0);
}

static bool has_stacked_executable(const struct compiled *compiled) {
    pthread_mutex_lock(&fake.device->plans.lock);
    bool has = compiled->stacked != NULL;
    pthread_mutex_unlock(&fake.device->plans.lock);
    return has;
}

// The executable for stacks goes with the last of the runs.
static void finish(void) {
    for (int i = 0; i < run_count; i++) {
        runs[i].ending = true;
        queue_close(runs[i].queue);
    }
    fake_drain();
    struct compiled *cached = runs[0].routine->compiled;
    for (int i = 0; i < run_count; i++) {
        tensor_release(runs[i].input);
        tensor_release(runs[i].stop);
        routine_release(runs[i].routine);
    }
    while (has_stacked_executable(cached))
        sched_yield();
    fake_close();
}

START_TEST(stacks_follow_the_number_of_runs) {
    open_stacking(20, 2, BACKEND_STACK_MAX);
    struct account *user = account_new(NULL);
    start_several(2, user, STEP_SECONDS);
    settle_and_watch(0.05);
    ck_assert_int_eq(all_stacks(), 0);

    start_several(14, user, STEP_SECONDS);
    settle_and_watch(0.1);
    expect_only_stacks_of(8);

    for (int i = 0; i < 10; i++)
        queue_cancel_onwards(runs[i].queue);
    settle_and_watch(0.1);
    expect_only_stacks_of(3);
    for (int i = 0; i < run_count; i++)
        ck_assert_int_eq(runs[i].code, i < 10 ? STATUS_CANCELLED : STATUS_OK);
    account_release(user);
    finish();
}
END_TEST

START_TEST(a_stack_that_is_too_wide_divides) {
    open_stacking(20, 1, BACKEND_STACK_MAX);
    struct account *user = account_new(NULL);
    start_several(12, user, STEP_SECONDS);
    settle_and_watch(0.05);
    expect_only_stacks_of(12);
    fake.device->description.stack_streams = 3;
    settle_and_watch(0.05);
    expect_only_stacks_of(4);
    account_release(user);
    finish();
}
END_TEST

START_TEST(too_few_runs_or_a_profiled_one_stay_apart) {
    open_stacking(20, 1, BACKEND_STACK_MAX);
    fake.device->description.stack_least_members = 4;
    start_several(3, NULL, STEP_SECONDS);
    settle_and_watch(0.05);
    ck_assert_int_eq(all_stacks(), 0);

    start_several(2, NULL, STEP_SECONDS);
    runs[0].queue->account->profiles = 1;
    settle_and_watch(0.05);
    ck_assert(fake.stacks[4] > 0 && fake.stacks[5] == 0 && fake.timed_runs > 0);
    finish();
}
END_TEST

START_TEST(each_plan_has_stacks_of_its_own) {
    open_stacking(_i ? 20 : 1, 1, BACKEND_STACK_MAX);
    struct account *user = account_new(NULL);
    start_several(3, user, STEP_SECONDS);
    start_several(5, user, 2 * STEP_SECONDS);
    settle_and_watch(0.2);
    ck_assert(fake.stacks[3] > 0 && fake.stacks[5] > 0);
    ck_assert_int_eq(fake.stacks[6] + fake.stacks[7] + fake.stacks[8], 0);
    account_release(user);
    finish();
}
END_TEST

START_TEST(more_runs_than_a_stack_holds_are_served_alike) {
    open_stacking(1, 1, 4);
    struct account *user = account_new(NULL);
    start_several(7, user, STEP_SECONDS);
    settle_and_watch(1);
    ck_assert_int_gt(fake.stacks[4], 0);
    for (int i = 0; i < run_count; i++)
        ck_assert_double_eq_tol((double)runs[i].steps / (double)runs[0].steps, 1, 0.05);
    account_release(user);
    finish();
}
END_TEST

START_TEST(users_share_by_weight_and_their_bills_add_up) {
    open_stacking(_i ? 20 : 1, _i ? 2 : 1, BACKEND_STACK_MAX);
    struct account *many = account_new(NULL), *few = account_new(NULL);
    few->weight = 3;
    start_several(12, many, STEP_SECONDS);
    start_several(2, few, STEP_SECONDS);
    settle_and_watch(1);
    ck_assert_int_gt(all_stacks(), 0);

    double steps[2] = {0}, bills = 0;
    for (int i = 0; i < run_count; i++) {
        steps[i >= 12] += (double)runs[i].steps;
        bills += account_seconds(runs[i].queue->account);
    }
    ck_assert_double_eq_tol(steps[1] / steps[0], 3, 0.3);
    ck_assert_double_eq_tol(account_seconds(few) / account_seconds(many), 3, 0.1);
    ck_assert_double_eq_tol(bills, (double)fake.device->executor.busy_nanoseconds * 1e-9, 5e-3);
    account_release(many);
    account_release(few);
    finish();
}
END_TEST

START_TEST(background_runs_do_not_ride_with_normal_ones) {
    open_stacking(1, 1, BACKEND_STACK_MAX);
    struct account *user = account_new(NULL);
    start_several(8, user, STEP_SECONDS);
    for (int i = 0; i < 4; i++)
        runs[i].queue->account->priority = PRIORITY_BACKGROUND;
    settle_and_watch(1);
    ck_assert_int_gt(fake.stacks[4], 0);
    ck_assert_int_lt(runs[0].steps, runs[7].steps / 8);
    account_release(user);
    finish();
}
END_TEST

START_TEST(stacks_narrow_to_fit_a_fine_slice) {
    open_stacking(20, 1, BACKEND_STACK_MAX);
    struct account *user = account_new(NULL);
    start_several(12, user, STEP_SECONDS);
    settle_and_watch(0.05);
    ck_assert_double_gt(fake.longest_run, 2 * FINE_SLICE_SECONDS);

    struct queue *server = queue_of_new_user();
    server->account->priority = PRIORITY_INTERACTIVE;
    submit_taking(server, 10e-6, NULL, NULL);
    settle_and_watch(0.05);
    ck_assert_int_gt(all_stacks(), 0);
    ck_assert_double_le(fake.longest_run, FINE_SLICE_SECONDS);
    queue_close(server);
    account_release(user);
    finish();
}
END_TEST

START_TEST(a_failed_check_stops_one_member) {
    open_stacking(20, 1, BACKEND_STACK_MAX);
    struct account *user = account_new(NULL);
    start_several(6, user, STEP_SECONDS);
    settle_and_watch(0.01);
    fake.bad_index = true;
    settle_and_watch(0.05);
    expect_only_stacks_of(5);
    int failed = 0;
    for (int i = 0; i < run_count; i++)
        failed += runs[i].code == STATUS_INVALID_ARGUMENT;
    ck_assert_int_eq(failed, 1);
    account_release(user);
    finish();
}
END_TEST

START_TEST(a_lost_device_implicates_every_member_and_a_suspect_runs_apart) {
    open_stacking(20, 1, BACKEND_STACK_MAX);
    start_several(4, NULL, STEP_SECONDS);
    runs[0].queue->account->suspect = true;
    settle_and_watch(0.1);
    ck_assert(fake.stacks[3] > 0 && fake.stacks[4] == 0 && fake.runs > 0);

    while (fake.device->executor.suspect || !runs[1].queue->runs || !runs[2].queue->runs ||
           !runs[3].queue->runs)
        fake_tick();
    fake.broken = true;
    fake_drain();
    for (int i = 0; i < run_count; i++) {
        ck_assert_int_eq(runs[i].code, STATUS_DEVICE_LOST);
        ck_assert_int_eq(runs[i].queue->account->implicated, i > 0);
    }
    finish();
}
END_TEST

START_TEST(runs_go_on_apart_if_the_backend_declines_or_fails) {
    open_stacking(20, 1, _i ? BACKEND_STACK_MAX : 0);
    start_several(4, NULL, STEP_SECONDS);
    settle_and_watch(0.01);
    fake.stacks_fail = true;
    settle_and_watch(0.05);
    ck_assert(all_stacks() == 0 && fake.runs > 0);
    for (int i = 0; i < run_count; i++)
        ck_assert(runs[i].code == STATUS_OK && !runs[i].queue->seat.taken);
    finish();
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, stacks_follow_the_number_of_runs);
    tcase_add_test(tests, a_stack_that_is_too_wide_divides);
    tcase_add_test(tests, too_few_runs_or_a_profiled_one_stay_apart);
    tcase_add_loop_test(tests, each_plan_has_stacks_of_its_own, 0, 2);
    tcase_add_test(tests, more_runs_than_a_stack_holds_are_served_alike);
    tcase_add_loop_test(tests, users_share_by_weight_and_their_bills_add_up, 0, 2);
    tcase_add_test(tests, background_runs_do_not_ride_with_normal_ones);
    tcase_add_test(tests, stacks_narrow_to_fit_a_fine_slice);
    tcase_add_test(tests, a_failed_check_stops_one_member);
    tcase_add_test(tests, a_lost_device_implicates_every_member_and_a_suspect_runs_apart);
    tcase_add_loop_test(tests, runs_go_on_apart_if_the_backend_declines_or_fails, 0, 2);
}
