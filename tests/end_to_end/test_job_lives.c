// A job's states: it pauses, resumes, stops early, and outlives its client and the daemon.
#include "classifier.h"

#include <math.h>
#include <unistd.h>

enum { ENDLESS = 1000000000, POLL_MICROSECONDS = 5000 };

// It converges, so rounding stays small however many steps a test happens to take.
static const struct recipe gentle = {.lr = 0.01, .momentum = 0.5, .weight_decay = 0.5};

static td_progress advance(td_job *job, int64_t step) {
    td_progress progress = {sizeof progress, .step = step};
    OK(td_job_watch(job, &progress));
    ck_assert(progress.state == TD_JOB_RUNNING && progress.step > step);
    return progress;
}

static void reconnect(const struct test_daemon *daemon, struct classifier *classifier, const char *name) {
    td_disconnect(td);
    td = connect_to(daemon);
    OK(td_job_open(td, name, &classifier->job));
}

struct history {
    int64_t steps, validations;
};

static td_status count_in_order(const td_measurement *row, void *context) {
    struct history *history = context;
    ++*(row->training ? &history->steps : &history->validations);
    return row->step == history->steps && isfinite(td_metric_value(row->metrics, "loss")) ? TD_OK
                                                                                          : TD_INTERNAL;
}

// Each step is there once.
static void expect_history(td_job *job, int64_t steps, int64_t validations) {
    struct history history = {0};
    int64_t cursor = 0;
    for (int i = 0; i < 2; i++)
        OK(td_job_metrics(job, &cursor, count_in_order, &history));
    ck_assert_int_eq(history.steps, steps);
    ck_assert_int_eq(history.validations, validations);
}

START_TEST(a_run_pauses_resumes_and_is_cancelled_between_steps) {
    await_memory_used(0);
    struct classifier classifier = classifier_create(gentle, "moody");
    td_run_options run = in_order(ENDLESS);
    OK(td_job_run(classifier.job, classifier.dataset, &run));
    reconnect(&shared_daemon, &classifier, "moody");
    td_progress progress = TD_PROGRESS_INIT;
    for (int round = 0; round < 3; round++) {
        advance(classifier.job, progress.step);
        OK((round < 2 ? td_job_pause : td_job_cancel)(classifier.job, &progress));
        ck_assert_int_eq(progress.state, round < 2 ? TD_JOB_PAUSED : TD_JOB_CANCELLED);
        await_memory_used(0);
        plain_steps_to(&classifier, progress.step);
        expect_weights_agree(&classifier);
        ck_assert_int_eq(td_job_resume(classifier.job, NULL), round < 2 ? TD_OK : TD_FAILED_PRECONDITION);
    }
    expect_history(classifier.job, progress.step, 0);

    // The next run goes on within the epoch, with the graphs that the first client sent.
    run.steps = 4;
    classifier.dataset = classifier_dataset(&classifier);
    plain_steps_to(&classifier, run_to_the_end(classifier.job, classifier.dataset, run).step);
    ck_assert_int_eq(classifier.steps, progress.step + 4);
    expect_weights_agree(&classifier);
    td_metrics metrics;
    OK(td_job_evaluate(classifier.job, classifier.dataset, NULL, &metrics));
    expect_score(metrics, plain_evaluate(&classifier, 0, SAMPLES));
}

START_TEST(a_fed_job_pauses_without_its_client_and_tells_the_next_its_step) {
    td_job_options options = {sizeof options, "fed", .if_exists = TD_IF_EXISTS_RESUME};
    seed_test(1);
    struct classifier classifier = classifier_create_with(usual_adamw, &options);
    ck_assert(!td_job_resumed(classifier.job));
    job_step(&classifier, 0, BATCH);
    OK(td_sync(td));
    reconnect(&shared_daemon, &classifier, "fed");
    td_progress progress = TD_PROGRESS_INIT;
    for (; td_job_status(classifier.job, &progress) == TD_OK && progress.state == TD_JOB_RUNNING;)
        usleep(POLL_MICROSECONDS);
    ck_assert(progress.state == TD_JOB_PAUSED && progress.step == 1);

    seed_test(1);
    classifier = classifier_create_with(usual_adamw, &options);
    ck_assert(td_job_resumed(classifier.job));
    job_step(&classifier, BATCH, BATCH);
    plain_steps_to(&classifier, 2);
    expect_weights_agree(&classifier);
}

START_TEST(a_name_is_taken_until_its_job_is_replaced_or_deleted) {
    td_job *first = classifier_create(usual_adamw, "taken").job, *job;
    td_optimizer sgd = TD_OPTIMIZER_INIT("sgd");
    td_weight weight = td_parameter("a", evaluate("float32[2]"));
    td_job_options options = {sizeof options, "taken"};
    FAILS(td_job_create(td, &weight, 1, NULL, NULL, &sgd, &options, &job), TD_ALREADY_EXISTS, "taken");
    options.if_exists = TD_IF_EXISTS_RESUME;
    ck_assert_int_ne(td_job_create(td, &weight, 1, NULL, NULL, &sgd, &options, &job), TD_OK);
    options.if_exists = TD_IF_EXISTS_REPLACE;
    OK(td_job_create(td, &weight, 1, NULL, NULL, &sgd, &options, &job));
    FAILS(td_job_pause(first, NULL), TD_NOT_FOUND, "");
    OK(td_job_delete(job));
    FAILS(td_job_open(td, "taken", &job), TD_NOT_FOUND, "taken");
}

START_TEST(a_run_stops_early_and_keeps_its_best_checkpoint) {
    struct classifier classifier = classifier_create(gentle, NULL);
    td_run_options run = in_order(ENDLESS);
    run.validation = classifier.dataset;
    run.patience = 2;
    run.maximize = true; // The loss falls, so the first is the best.
    td_progress progress = run_to_the_end(classifier.job, classifier.dataset, run);
    ck_assert_int_eq(progress.step, 3 * BATCHES);
    plain_steps_to(&classifier, progress.step);
    expect_score(progress.validation, plain_evaluate(&classifier, 0, SAMPLES));
    expect_history(classifier.job, progress.step, 3);
    const td_description *description;
    OK(td_job_describe(classifier.job, &description));
    ck_assert_int_eq(description->best_checkpoint, BATCHES);
}

// With SIGTERM, and then with SIGKILL.
START_TEST(jobs_outlive_the_daemon) {
    struct test_daemon daemon;
    daemon_start(&daemon, NULL);
    td_disconnect(td);
    td = connect_to(&daemon);
    struct classifier fed = classifier_create(usual_adamw, "fed"),
                      running = classifier_create(gentle, "running");
    job_step(&fed, 0, BATCH);
    OK(td_job_checkpoint(fed.job, NULL));
    td_run_options run = in_order(ENDLESS);
    run.checkpoint_every = 50;
    OK(td_job_run(running.job, running.dataset, &run));
    td_progress progress = advance(running.job, 200);

    daemon_restart(&daemon, _i);
    reconnect(&daemon, &running, "running");
    int64_t seen = progress.step;
    OK(td_job_status(running.job, &progress));
    ck_assert(_i || progress.step >= seen);
    advance(running.job, progress.step + 10);
    OK(td_job_cancel(running.job, &progress));
    plain_steps_to(&running, progress.step);
    expect_weights_agree(&running);
    expect_history(running.job, progress.step, 0);

    OK(td_job_open(td, "fed", &fed.job));
    job_step(&fed, BATCH, BATCH);
    plain_steps_to(&fed, 2);
    expect_weights_agree(&fed);
    td_disconnect(td);
    daemon_stop(&daemon);
    td = connect_to(&shared_daemon);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_run_pauses_resumes_and_is_cancelled_between_steps);
    tcase_add_test(tests, a_fed_job_pauses_without_its_client_and_tells_the_next_its_step);
    tcase_add_test(tests, a_name_is_taken_until_its_job_is_replaced_or_deleted);
    tcase_add_test(tests, a_run_stops_early_and_keeps_its_best_checkpoint);
    tcase_add_loop_test(tests, jobs_outlive_the_daemon, 0, 2);
    add_harness(tests, NULL);
}
