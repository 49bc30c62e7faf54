// Training: optimizers against plain C, runs over datasets, metrics and evaluation.
#include "classifier.h"

#include "base/sizes.h"

#include <math.h>

static const struct recipe optimizers[] = {
    {.lr = 0.3, .weight_decay = 0.05},
    {.lr = 0.1, .momentum = 0.8, .dampening = 0.3, .weight_decay = 0.01},
    {.lr = 0.1, .momentum = 0.9, .nesterov = true},
    {true, .lr = 0.05, .beta1 = 0.9, .beta2 = 0.999, .eps = 1e-8, .weight_decay = 0.2},
};

static int size_of_batch(int index) {
    return MIN(BATCH, SAMPLES - index % BATCHES * BATCH);
}

static struct score plain_batch(struct classifier *classifier, int index) {
    return plain_step(classifier, index % BATCHES * BATCH, size_of_batch(index));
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
    struct classifier classifier = classifier_create(usual_adamw, NULL);
    td_run_options run = in_order(1);
    run.drop_last = true;
    run.priority = TD_BACKGROUND;
    run.steps = 5;
    td_progress progress = run_to_the_end(classifier.job, classifier.dataset, run);
    ck_assert_int_eq(progress.step, 5);
    ck_assert_int_eq(progress.epoch, 2);
    ck_assert_int_eq(progress.priority, TD_BACKGROUND);
    for (int i = 0; i < 5; i++)
        plain_batch(&classifier, i % 2);
    expect_weights_agree(&classifier);
}

START_TEST(tuning_takes_effect_in_order) {
    struct classifier classifier = classifier_create(usual_adamw, NULL);
    for (int i = 0; i < BATCHES; i++) {
        job_step(&classifier, i * BATCH, size_of_batch(i));
        plain_batch(&classifier, i);
        classifier.optimizer.lr /= 2;
        OK(td_job_tune(classifier.job, TD_SETTINGS(TD_NUMBER("lr", classifier.optimizer.lr))));
    }
    classifier.optimizer.weight_decay = 1;
    OK(td_job_tune_groups(classifier.job, &TD_SETTINGS(TD_NUMBER("weight_decay", 1)), 1));
    run_to_the_end(classifier.job, classifier.dataset, in_order(1));
    for (int i = 0; i < BATCHES; i++)
        plain_batch(&classifier, i);
    expect_weights_agree(&classifier);
}

START_TEST(a_parameter_is_a_snapshot) {
    struct classifier classifier = classifier_create(usual_adamw, NULL);
    struct array start = job_weights(&classifier);
    td_tensor weight, bias;
    OK(td_job_tensor(classifier.job, "weight", &weight));
    OK(td_job_tensor(classifier.job, "bias", &bias));
    OK(td_assign(td, bias, td_int(100)));
    job_step(&classifier, 0, BATCH);
    plain_batch(&classifier, 0);
    expect_weights_agree(&classifier);
    ck_assert(download(weight).values[0] == start.values[0]);
}

START_TEST(a_run_reports_its_metrics) {
    struct classifier classifier = classifier_create(usual_adamw, NULL);
    td_run_options run = in_order(1);
    run.batch_size = 100; // One short batch.
    run.flush_every = 1;
    for (int epoch = 0; epoch < 3; epoch++) {
        td_metrics got = run_to_the_end(classifier.job, classifier.dataset, run).metrics;
        expect_score(got, plain_step(&classifier, 0, SAMPLES));
        ck_assert_uint_eq(got.count, 2);
    }
}

START_TEST(evaluation_weighs_each_sample_once_and_changes_nothing) {
    struct classifier classifier = classifier_create(usual_adamw, NULL);
    job_step(&classifier, 0, BATCH);
    plain_batch(&classifier, 0);
    td_metrics got;
    for (int64_t batch_size = 1; batch_size < 2 * SAMPLES; batch_size *= 3) {
        OK(td_job_evaluate(classifier.job, classifier.dataset,
                           &(td_evaluate_options){sizeof(td_evaluate_options), batch_size}, &got));
        expect_score(got, plain_evaluate(&classifier, 0, SAMPLES));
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
    td_optimizer sgd = optimizer_of((struct recipe){.lr = 1, .momentum = momentum});
    td_job_options options = {sizeof options, .seed = seed};
    td_job *job;
    OK(td_job_create(td, (td_weight[]){td_parameter("a", evaluate(parameter))}, 1, run_expression,
                     expressions, &sgd, &options, &job));
    return job;
}

static td_tensor parameter_of(td_job *job) {
    td_tensor parameter;
    OK(td_job_tensor(job, "a", &parameter));
    return parameter;
}

static td_dataset *dataset_of(const char *column) {
    td_dataset *dataset;
    OK(td_dataset_create(td, TD_TENSORS(evaluate(column)), &dataset));
    return dataset;
}

// A step adds 1 to the weight of each sample in its batch, and momentum makes that tell when.
static td_job *counting_job(double momentum, int64_t seed) {
    static const char *expressions[] = {"neg(sum(mul(a, eq(b, arange(101)))))", "sum(a)"};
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
    OK(td_job_evaluate(jobs[0], dataset_of("float32[2]{4, 8}"),
                       &(td_evaluate_options){sizeof(td_evaluate_options), 1}, &metrics));
    ck_assert_double_eq_tol(td_metric_value(metrics, "loss"), 3, 1e-6);
}

START_TEST(watching_shows_a_run_advance) {
    struct classifier classifier = classifier_create(usual_adamw, "watched");
    ck_assert_str_eq(td_job_name(classifier.job), "watched");
    td_run_options run = in_order(200);
    td_progress progress = TD_PROGRESS_INIT;
    OK(td_job_run(classifier.job, classifier.dataset, &run));
    td_dataset_free(classifier.dataset);
    do {
        int64_t before = progress.step;
        OK(td_job_watch(classifier.job, &progress));
        ck_assert(progress.step > before || progress.state == TD_JOB_FINISHED);
        ck_assert_int_eq(progress.last_step, 200 * BATCHES);
        ck_assert(isfinite(td_metric_value(progress.metrics, "loss")));
    } while (progress.state == TD_JOB_RUNNING);
    ck_assert_int_eq(progress.step, 200 * BATCHES);

    json_t *stats = read_stats();
    const char *name, *state;
    json_int_t step;
    ck_assert_int_eq(
        json_unpack(stats, "{s:[{s:s, s:s, s:I}]}", "jobs", "name", &name, "state", &state, "step", &step),
        0);
    ck_assert(strcmp(name, "watched") == 0 && strcmp(state, "finished") == 0 && step == progress.step);
    json_decref(stats);
}

// Each step subtracts its learning rate from the parameter, times the sum of its batch.
static td_job *descending_job(td_optimizer optimizer) {
    static const char *expressions[] = {"mul(a, sum(b))", "mul(a, mean(b))"};
    td_job *job;
    OK(td_job_create(td, (td_weight[]){td_parameter("a", evaluate("zeros([], 'float64')"))}, 1,
                     run_expression, expressions, &optimizer, NULL, &job));
    return job;
}

static td_optimizer plain_sgd(void) {
    return optimizer_of((struct recipe){.lr = 1});
}

START_TEST(a_schedule_spans_steps_and_runs_until_another_is_set) {
    td_optimizer sgd = {sizeof sgd, "sgd", TD_SETTINGS(TD_NUMBER("lr", 8)), .schedule = "exponential",
                        TD_SETTINGS(TD_NUMBER("gamma", 0.5))};
    td_job *job = descending_job(sgd);
    td_dataset *one = dataset_of("float64[1]{1}");
    OK(td_job_step(job, TD_TENSORS(evaluate("float64[1]{1}")), NULL));
    run_to_the_end(job, one, in_order(3));
    EXPECT(parameter_of(job), "float64[]{-15}");
    OK(td_job_schedule_table(job, WORDS("lr"), evaluate("float64[2, 1, 1]{100, 1000}"), 2));
    run_to_the_end(job, one, in_order(5));
    EXPECT(parameter_of(job), "float64[]{-3215}");
    OK(td_job_schedule(job, "constant", TD_SETTINGS(TD_NUMBER("warmup", 2))));
    run_to_the_end(job, one, in_order(3));
    EXPECT(parameter_of(job), "float64[]{-3235}");
}

START_TEST(gradients_add_up_until_they_are_applied_as_their_mean) {
    td_job *job = descending_job((td_optimizer){sizeof(td_optimizer), "sgd",
                                                TD_SETTINGS(TD_NUMBER("lr", 1), TD_NUMBER("accumulate", 2))});
    run_to_the_end(job, dataset_of("float64[5]{1, 3, 10, 30, 100}"),
                   (td_run_options){sizeof(td_run_options), 1, .epochs = 1});
    EXPECT(parameter_of(job), "float64[]{-22}");
    td_step_options options = {sizeof options, .compute_only = true};
    OK(td_job_step_with(job, TD_TENSORS(evaluate("float64[1]{200}")), &options, NULL));
    OK(td_job_step_with(job, TD_TENSORS(evaluate("float64[2]{200, 400}")), &options, NULL));
    EXPECT(parameter_of(job), "float64[]{-22}");
    options.changes = TD_SETTINGS(TD_NUMBER("lr", 10));
    OK(td_job_apply(job, &options));
    EXPECT(parameter_of(job), "float64[]{-3022}");
}

START_TEST(a_numbered_step_is_taken_once) {
    td_job *job = descending_job(plain_sgd());
    td_tensors batch = TD_TENSORS(evaluate("float64[1]{1}"));
    td_step_options options = {sizeof options, .numbered = true};
    td_tensor loss;
    for (int i = 0; i < 4; i++) {
        options.number = i / 2;
        OK(td_job_step_with(job, batch, &options, &loss));
    }
    ck_assert(isnan(download(loss).values[0]));
    options.number = 3;
    OK(td_job_step_with(job, batch, &options, NULL));
    ck_assert_int_ne(td_sync(td), TD_OK);
    EXPECT(parameter_of(job), "float64[]{-2}");
}

static td_status scale_batch(td_client *client, td_tensors inputs, td_tensor *results, void *factor) {
    return td_mul(client, inputs.items[0], td_int(*(int *)factor), results);
}

START_TEST(a_transform_is_in_front_of_its_own_run_alone) {
    td_job *job = descending_job(plain_sgd());
    td_dataset *dataset = dataset_of("float64[3]{1, 2, 3}");
    int factor = 10;
    td_run_options run = {sizeof run, 2, .epochs = 1, .validation = dataset};
    OK(td_program_create(td, scale_batch, &factor, 1, NULL, &run.transform));
    ck_assert_double_eq_tol(td_metric_value(run_to_the_end(job, dataset, run).validation, "loss"), -120,
                            1e-9);
    factor = 100;
    run.validation_transform = run.transform;
    run.transform = NULL;
    ck_assert_double_eq_tol(td_metric_value(run_to_the_end(job, dataset, run).validation, "loss"), -13200,
                            1e-9);

    td_job *opened;
    td_metrics metrics;
    OK(td_job_open(td, td_job_name(job), &opened));
    OK(td_job_evaluate(opened, dataset_of("float64[5]{1, 1, 1, 1, 1}"),
                       &(td_evaluate_options){sizeof(td_evaluate_options), .variant = "validation transform"},
                       &metrics));
    ck_assert_double_eq_tol(td_metric_value(metrics, "loss"), -6600, 1e-9);
}

START_TEST(objectives_share_the_weights_and_nothing_else) {
    static const char *expressions[] = {"neg(mul(a, sum(b)))", "a"};
    td_job *job = descending_job(plain_sgd()), *other;
    td_optimizer sgd = optimizer_of((struct recipe){.lr = 10, .momentum = 0.5});
    FAILS(td_job_objective(job, "up", run_expression, expressions, NULL, &other), TD_NOT_FOUND, "up");
    OK(td_job_objective(job, "up", run_expression, expressions, &sgd, &other));
    td_tensors batch = TD_TENSORS(evaluate("float64[1]{1}"));
    for (int i = 0; i < 4; i++)
        OK(td_job_step(i % 2 ? job : other, batch, NULL));
    td_job_free(other);
    EXPECT(parameter_of(job), "float64[]{23}");

    const td_description *description;
    OK(td_job_describe(job, &description));
    ck_assert_uint_eq(description->objective_count, 2);
    const td_objective *up = description->objectives[1];
    ck_assert(strcmp(up->name, "up") == 0 && strcmp(up->optimizer->kind, "sgd") == 0 && up->position == 2);
    ck_assert(strcmp(up->optimizer->settings.items[0].name, "lr") == 0 &&
              up->optimizer->settings.items[0].number == 10);
}

START_TEST(lbfgs_finds_a_minimum_in_steps_and_runs) {
    static const char *expressions[] = {"sum(cosh(sub(a, b)))", "sum(a)"};
    td_optimizer lbfgs = {sizeof lbfgs, "lbfgs",
                          TD_SETTINGS(TD_TEXT("line_search_fn", "strong_wolfe"), TD_NUMBER("max_iter", 4),
                                      TD_NUMBER("history_size", 3))};
    td_job *job;
    td_tensor loss;
    OK(td_job_create(td, (td_weight[]){td_parameter("a", evaluate("zeros([3], 'float64')"))}, 1,
                     run_expression, expressions, &lbfgs, NULL, &job));
    OK(td_job_step(job, TD_TENSORS(evaluate("float64[1, 3]{0, 1, -2}")), &loss));
    ck_assert_double_eq_tol(download(loss).values[0], 1 + cosh(1) + cosh(2), 1e-9);
    ck_assert_int_eq(run_to_the_end(job, dataset_of("float64[1, 3]{0, 1, -2}"), in_order(4)).step, 5);
    expect_close("the minimum", download(parameter_of(job)), array_of("float64[3]{0, 1, -2}"), 1e-4);
}

static td_status count_samples(td_client *client, td_pass *pass, void *context) {
    (void)context;
    td_tensor seen = pass->buffers.items[0];
    pass->loss = EVALUATE("mul(a, b)", pass->parameters.items[0], seen);
    return pass->training ? td_assign(client, seen, EVALUATE("add(a, sum(b))", seen, pass->batch.items[0]))
                          : TD_OK;
}

START_TEST(a_loss_function_can_assign_to_a_buffer) {
    td_weight weights[] = {td_buffer("seen", evaluate("int64[]{0}")),
                           td_parameter("a", evaluate("float32[]{0}"))};
    td_optimizer sgd = plain_sgd();
    td_job *job;
    td_tensor seen;
    OK(td_job_create(td, weights, 2, count_samples, NULL, &sgd, NULL, &job));
    run_to_the_end(job, dataset_of("ones([20], 'int64')"), in_order(1));
    OK(td_job_tensor(job, "seen", &seen));
    EXPECT(seen, "int64[]{20}");
    EXPECT(parameter_of(job), "float32[]{-24}");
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
    tcase_add_test(tests, a_schedule_spans_steps_and_runs_until_another_is_set);
    tcase_add_test(tests, gradients_add_up_until_they_are_applied_as_their_mean);
    tcase_add_test(tests, a_numbered_step_is_taken_once);
    tcase_add_test(tests, a_transform_is_in_front_of_its_own_run_alone);
    tcase_add_test(tests, objectives_share_the_weights_and_nothing_else);
    tcase_add_test(tests, a_loss_function_can_assign_to_a_buffer);
    tcase_add_test(tests, lbfgs_finds_a_minimum_in_steps_and_runs);
    add_harness(tests, NULL);
}
