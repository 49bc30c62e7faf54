// Training: optimizers against plain C, runs over datasets, metrics and evaluation.
#include "classifier.h"

#include "base/sizes.h"

#include <math.h>

enum { BATCH = 8, BATCHES = 3 }; // The last has six samples.

static const td_optimizer optimizers[] = {
    TD_SGD_INIT,
    {sizeof(td_optimizer), TD_SGD, .lr = 0.3, .weight_decay = 0.05},
    {sizeof(td_optimizer), TD_SGD, .lr = 0.1, .momentum = 0.9},
    {sizeof(td_optimizer), TD_SGD, .lr = 0.1, .momentum = 0.8, .dampening = 0.3, .weight_decay = 0.01},
    {sizeof(td_optimizer), TD_SGD, .lr = 0.1, .momentum = 0.9, .nesterov = true},
    TD_ADAMW_INIT,
    {sizeof(td_optimizer), TD_ADAMW, .lr = 0.05, .beta1 = 0.7, .beta2 = 0.9, .eps = 1e-3,
     .weight_decay = 0.2},
};

static const td_optimizer *const adamw = &optimizers[COUNT_OF(optimizers) - 1];

static int size_of_batch(int index) {
    return MIN(BATCH, SAMPLES - index % BATCHES * BATCH);
}

static td_metrics plain_batch(struct classifier *classifier, int index) {
    return plain_step(classifier, index % BATCHES * BATCH, size_of_batch(index));
}

static td_progress run_to_the_end(td_job *job, const td_dataset *dataset, td_run_options run) {
    td_progress progress = TD_PROGRESS_INIT;
    OK(td_job_run(job, dataset, &run));
    OK(td_job_wait(job, &progress));
    ck_assert_int_eq(progress.state, TD_JOB_IDLE);
    ck_assert_int_eq(progress.step, progress.last_step);
    return progress;
}

static td_run_options in_order(int64_t epochs) {
    return (td_run_options){sizeof(td_run_options), .batch_size = BATCH, .epochs = epochs};
}

START_TEST(steps_agree_with_plain_c) {
    enum { STEPS = 4 * BATCHES };
    struct classifier classifier = classifier_create(optimizers[_i], NULL);
    td_tensor losses[STEPS];
    for (int i = 0; i < STEPS; i++)
        losses[i] = job_step(&classifier, i % BATCHES * BATCH, size_of_batch(i));
    for (int i = 0; i < STEPS; i++) {
        double expected = plain_batch(&classifier, i).loss, loss;
        OK(td_item(td, losses[i], &loss));
        ck_assert_double_eq_tol(loss, expected, 2e-5);
    }
    expect_weights_agree(&classifier);
}

START_TEST(a_run_without_shuffling_equals_its_steps) {
    seed_test(1);
    struct classifier run = classifier_create(optimizers[_i], NULL);
    seed_test(1);
    struct classifier stepped = classifier_create(optimizers[_i], NULL);
    td_progress progress = run_to_the_end(run.job, run.dataset, in_order(4));
    ck_assert_int_eq(progress.step, 4 * BATCHES);
    ck_assert_int_eq(progress.epoch, 4);
    ck_assert(progress.device_seconds > 0);
    for (int i = 0; i < 4 * BATCHES; i++) {
        job_step(&stepped, i % BATCHES * BATCH, size_of_batch(i));
        plain_batch(&run, i);
    }
    expect_close("the run's weights", job_weights(&run), job_weights(&stepped), tolerance_of(TD_FLOAT32));
    expect_weights_agree(&run);
}

START_TEST(a_run_can_count_steps_and_drop_the_short_batch) {
    struct classifier classifier = classifier_create(*adamw, NULL);
    td_run_options run = in_order(1);
    run.drop_last = true;
    run.steps = 5;
    td_progress progress = run_to_the_end(classifier.job, classifier.dataset, run);
    ck_assert_int_eq(progress.step, 5);
    ck_assert_int_eq(progress.epoch, 2);
    for (int i = 0; i < 5; i++)
        plain_batch(&classifier, i % 2);
    expect_weights_agree(&classifier);
}

START_TEST(tuning_takes_effect_in_order) {
    struct classifier classifier = classifier_create(*adamw, NULL);
    for (int i = 0; i < BATCHES; i++) {
        job_step(&classifier, i * BATCH, size_of_batch(i));
        plain_batch(&classifier, i);
        OK(td_job_tune(classifier.job, "lr", classifier.optimizer.lr /= 2));
    }
    OK(td_job_tune(classifier.job, "weight_decay", classifier.optimizer.weight_decay = 1));
    run_to_the_end(classifier.job, classifier.dataset, in_order(1));
    for (int i = 0; i < BATCHES; i++)
        plain_batch(&classifier, i);
    expect_weights_agree(&classifier);
}

START_TEST(a_parameter_is_a_snapshot) {
    struct classifier classifier = classifier_create(*adamw, NULL);
    struct array start = job_weights(&classifier);
    td_tensor weight, bias;
    OK(td_job_parameter(classifier.job, "weight", &weight));
    OK(td_job_parameter(classifier.job, "bias", &bias));
    OK(td_assign(td, bias, td_int(100)));
    job_step(&classifier, 0, BATCH);
    plain_batch(&classifier, 0);
    expect_weights_agree(&classifier);
    ck_assert(download(weight).values[0] == start.values[0]);
}

START_TEST(a_run_reports_its_metrics) {
    struct classifier classifier = classifier_create(*adamw, NULL);
    td_run_options run = in_order(1);
    run.batch_size = 100; // One short batch, so there is one report.
    for (int epoch = 0; epoch < 3; epoch++) {
        td_metrics got = run_to_the_end(classifier.job, classifier.dataset, run).metrics;
        td_metrics expected = plain_step(&classifier, 0, SAMPLES);
        ck_assert_double_eq_tol(got.loss, expected.loss, 2e-5);
        ck_assert_double_eq_tol(got.values[0], expected.values[0], 1e-6);
        ck_assert(isnan(got.values[1]));
    }
}

START_TEST(evaluation_weighs_each_sample_once_and_changes_nothing) {
    struct classifier classifier = classifier_create(*adamw, NULL);
    job_step(&classifier, 0, BATCH);
    plain_batch(&classifier, 0);
    td_metrics expected = plain_evaluate(&classifier, 0, SAMPLES), got;
    for (int64_t batch_size = 1; batch_size < 2 * SAMPLES; batch_size *= 3) {
        OK(td_job_evaluate(classifier.job, classifier.dataset, batch_size, &got));
        ck_assert_double_eq_tol(got.loss, expected.loss, 2e-5);
        ck_assert_double_eq_tol(got.values[0], expected.values[0], 1e-6);
    }
    job_step(&classifier, BATCH, BATCH);
    plain_batch(&classifier, 1);
    expect_weights_agree(&classifier);
}

// The loss is an expression in one parameter, a, and one column, b; there is another for evaluation.
static td_status run_expression(td_client *client, td_pass *pass, void *context) {
    (void)client;
    const char **expressions = context;
    pass->loss = EVALUATE(expressions[!pass->training], pass->parameters.items[0], pass->batch.items[0]);
    return TD_OK;
}

static td_job *simple_job(const char **expressions, const char *parameter, double momentum, int64_t seed) {
    td_optimizer sgd = {sizeof sgd, TD_SGD, .lr = 1, .momentum = momentum};
    td_job_options options = {sizeof options, .seed = seed};
    td_job *job;
    OK(td_job_create(td, &(td_parameter){"a", evaluate(parameter)}, 1, run_expression, expressions, &sgd,
                     &options, &job));
    return job;
}

static td_tensor parameter_of(td_job *job) {
    td_tensor parameter;
    OK(td_job_parameter(job, "a", &parameter));
    return parameter;
}

static td_dataset *dataset_of(const char *column) {
    td_dataset *dataset;
    OK(td_dataset_create(td, TD_TENSORS(evaluate(column)), &dataset));
    return dataset;
}

// A step adds 1 to the weight of each sample in its batch, and momentum makes that tell when.
static td_job *counting_job(double momentum, int64_t seed) {
    static const char *expressions[] = {"neg(sum(mul(a, eq(b, arange(101)))))"};
    return simple_job(expressions, "zeros([101], 'float64')", momentum, seed);
}

static td_tensor after_shuffled_epoch(td_job *job) {
    td_run_options run = TD_RUN_OPTIONS_INIT;
    run.batch_size = 7;
    run_to_the_end(job, dataset_of("int64[101, 1]"), run);
    return parameter_of(job);
}

static double differences(td_tensor a, td_tensor b) {
    return download(EVALUATE("sum(gt(abs(sub(a, b)), 1e-9))", a, b)).values[0];
}

START_TEST(a_shuffled_epoch_takes_every_sample_once) {
    td_job *job = counting_job(0, _i);
    for (int epoch = 1; epoch <= 3; epoch++)
        ck_assert(differences(after_shuffled_epoch(job), td_int(epoch)) == 0);
}

START_TEST(the_order_depends_on_the_seed_and_the_epoch) {
    td_job *job = counting_job(0.9, 1);
    td_tensor first = after_shuffled_epoch(job);
    ck_assert(differences(first, after_shuffled_epoch(counting_job(0.9, 1))) == 0);
    ck_assert(differences(first, after_shuffled_epoch(counting_job(0.9, 2))) > 50);

    // In two like epochs, samples that share their first batch would end with the same weight.
    struct array once = download(first), twice = download(after_shuffled_epoch(job));
    int parted = 0;
    for (int i = 0; i < 101; i++)
        for (int j = 0; j < i; j++)
            parted += once.values[i] == once.values[j] && twice.values[i] != twice.values[j];
    ck_assert_int_gt(parted, 100);
}

START_TEST(dropout_differs_at_each_step_and_follows_the_job_seed) {
    static const char *expressions[] = {"neg(sum(dropout(a)))", "sum(mul(b, 0.5))"};
    td_job *jobs[] = {simple_job(expressions, "zeros([400])", 0, 5),
                      simple_job(expressions, "zeros([400])", 0, 5),
                      simple_job(expressions, "zeros([400])", 0, 6)};
    for (int step = 0; step < 2 * COUNT_OF(jobs); step++)
        OK(td_job_step(jobs[step % COUNT_OF(jobs)], TD_TENSORS(evaluate("float32[1]")), NULL));
    ck_assert_double_eq_tol(differences(parameter_of(jobs[0]), td_int(2)), 200, 50); // Kept twice, or never.
    ck_assert(differences(parameter_of(jobs[0]), parameter_of(jobs[1])) == 0);
    ck_assert(differences(parameter_of(jobs[0]), parameter_of(jobs[2])) > 100);

    td_metrics metrics;
    OK(td_job_evaluate(jobs[0], dataset_of("float32[2]{4, 8}"), 1, &metrics));
    ck_assert_double_eq_tol(metrics.loss, 3, 1e-6);
}

START_TEST(watching_shows_a_run_advance) {
    struct classifier classifier = classifier_create(*adamw, "watched");
    ck_assert_str_eq(td_job_name(classifier.job), "watched");
    td_run_options run = in_order(200);
    td_progress progress = TD_PROGRESS_INIT;
    OK(td_job_run(classifier.job, classifier.dataset, &run));
    td_dataset_free(classifier.dataset);
    do {
        int64_t before = progress.step;
        OK(td_job_watch(classifier.job, &progress));
        ck_assert(progress.step > before || progress.state == TD_JOB_IDLE);
        ck_assert_int_eq(progress.last_step, 200 * BATCHES);
        ck_assert(isfinite(progress.metrics.loss));
    } while (progress.state == TD_JOB_RUNNING);
    ck_assert_int_eq(progress.step, 200 * BATCHES);

    double seconds;
    OK(td_device_seconds(td, &seconds));
    ck_assert(seconds >= progress.device_seconds && progress.device_seconds > 0);
    json_t *stats = read_stats();
    const char *name, *state;
    json_int_t step;
    ck_assert_int_eq(
        json_unpack(stats, "{s:[{s:s, s:s, s:I}]}", "jobs", "name", &name, "state", &state, "step", &step),
        0);
    ck_assert(strcmp(name, "watched") == 0 && strcmp(state, "idle") == 0 && step == progress.step);
    json_decref(stats);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, watching_shows_a_run_advance);
    tcase_add_loop_test(tests, steps_agree_with_plain_c, 0, COUNT_OF(optimizers));
    tcase_add_loop_test(tests, a_run_without_shuffling_equals_its_steps, 0, COUNT_OF(optimizers));
    tcase_add_test(tests, a_run_can_count_steps_and_drop_the_short_batch);
    tcase_add_test(tests, tuning_takes_effect_in_order);
    tcase_add_test(tests, a_parameter_is_a_snapshot);
    tcase_add_test(tests, a_run_reports_its_metrics);
    tcase_add_test(tests, evaluation_weighs_each_sample_once_and_changes_nothing);
    tcase_add_loop_test(tests, a_shuffled_epoch_takes_every_sample_once, 0, 3);
    tcase_add_test(tests, the_order_depends_on_the_seed_and_the_epoch);
    tcase_add_test(tests, dropout_differs_at_each_step_and_follows_the_job_seed);
    add_harness(tests, NULL);
}
