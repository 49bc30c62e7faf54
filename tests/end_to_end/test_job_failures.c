// A step applies wholly or not at all, and a job's mistakes get clear errors.
#include "classifier.h"

#include <math.h>

enum { SMALL_BATCH = 4, GOOD_STEPS = 2, BAD_SAMPLE = GOOD_STEPS * SMALL_BATCH + 1 };

static const struct damage {
    double value;
    bool in_label;
    td_status code;
    const char *words;
} damages[] = {
    {CLASSES, true, TD_INVALID_ARGUMENT, "out of range"},
    {-1, true, TD_INVALID_ARGUMENT, "out of range"},
    {NAN, false, TD_NOT_FINITE, ""},
    {INFINITY, false, TD_NOT_FINITE, ""},
};

static void apply_damage(struct classifier *classifier, const struct damage *damage) {
    if (damage->in_label)
        classifier->labels.values[BAD_SAMPLE] = damage->value;
    else
        classifier->features.values[BAD_SAMPLE * FEATURES] = damage->value;
}

static void expect_stopped(const struct classifier *classifier, const struct damage *damage) {
    td_progress progress = TD_PROGRESS_INIT;
    FAILS(td_job_wait(classifier->job, &progress), damage->code, damage->words);
    ck_assert_int_eq(progress.state, TD_JOB_FAILED);
    ck_assert_int_eq(progress.step, GOOD_STEPS);
}

// The second half of the runs have more steps queued behind the bad one.
START_TEST(a_bad_step_leaves_the_weights_exactly_as_they_were) {
    const struct damage *damage = &damages[_i % COUNT_OF(damages)];
    struct classifier classifier = classifier_create(usual_adamw, NULL);
    apply_damage(&classifier, damage);
    for (int i = 0; i < GOOD_STEPS; i++)
        job_step(&classifier, i * SMALL_BATCH, SMALL_BATCH);
    struct array before = job_weights(&classifier);

    td_tensor loss = job_step(&classifier, GOOD_STEPS * SMALL_BATCH, SMALL_BATCH);
    for (int i = 0; _i >= COUNT_OF(damages) && i < 40; i++)
        loss = job_step(&classifier, 0, SMALL_BATCH);
    FAILS(td_sync(td), damage->code, damage->words);
    expect_close("the weights", job_weights(&classifier), before, 0);
    float value;
    FAILS(td_read(td, loss, &value, sizeof value), damage->code, damage->words);
    expect_stopped(&classifier, damage);
}

START_TEST(a_run_stops_at_its_last_good_step) {
    seed_test(1);
    struct classifier classifier = classifier_create(usual_adamw, NULL);
    seed_test(1);
    struct classifier twin = classifier_create(usual_adamw, NULL);
    apply_damage(&classifier, &damages[_i]);
    td_run_options run = {sizeof run, .batch_size = SMALL_BATCH, .epochs = 50};
    OK(td_job_run(classifier.job, classifier_dataset(&classifier), &run));
    run.steps = GOOD_STEPS;
    OK(td_job_run(twin.job, twin.dataset, &run));
    expect_stopped(&classifier, &damages[_i]);
    OK(td_job_wait(twin.job, NULL));
    expect_close("the weights", job_weights(&classifier), job_weights(&twin), 0);
}

START_TEST(a_run_that_rarely_flushes_still_stops_soon) {
    struct classifier classifier = classifier_create(usual_adamw, NULL);
    apply_damage(&classifier, &damages[0]);
    td_run_options run = {sizeof run, .batch_size = SAMPLES, .steps = 1000000000, .flush_every = 1000000000};
    OK(td_job_run(classifier.job, classifier_dataset(&classifier), &run));
    FAILS(td_job_wait(classifier.job, NULL), damages[0].code, damages[0].words);
}

START_TEST(a_parameter_asked_for_before_its_job_was_deleted_arrives) {
    struct classifier classifier = classifier_create(usual_adamw, NULL);
    td_run_options run = {sizeof run, .batch_size = SMALL_BATCH, .steps = 1000000000};
    OK(td_job_run(classifier.job, classifier_dataset(&classifier), &run));
    td_tensor bias;
    OK(td_job_tensor(classifier.job, "bias", &bias));
    OK(td_job_delete(classifier.job));
    float values[CLASSES];
    OK(td_read(td, bias, values, sizeof values));
}

START_TEST(a_bad_label_in_an_evaluation_leaves_the_job_working) {
    struct classifier classifier = classifier_create(usual_adamw, NULL);
    apply_damage(&classifier, &damages[0]);
    td_metrics metrics;
    FAILS(td_job_evaluate(classifier.job, classifier_dataset(&classifier), NULL, &metrics),
          TD_INVALID_ARGUMENT, "out of range");
    job_step(&classifier, 0, SMALL_BATCH);
    plain_step(&classifier, 0, SMALL_BATCH);
    expect_weights_agree(&classifier);
}

static td_status run_expression(td_client *client, td_pass *pass, void *expression) {
    (void)client;
    pass->loss = EVALUATE(expression, pass->parameters.items[0], pass->parameters.items[1]);
    return TD_OK;
}

static td_status create(const char *expression, const char *first, struct recipe recipe, td_job **job) {
    td_weight parameters[] = {td_parameter("a", evaluate(first)),
                              td_parameter("b", evaluate("float32[2]{1, 0}"))};
    td_optimizer optimizer = optimizer_of(recipe);
    return td_job_create(td, parameters, 2, run_expression, (void *)expression, &optimizer, NULL, job);
}

START_TEST(a_finite_loss_with_an_infinite_gradient_changes_no_parameter) {
    td_job *job;
    td_tensor a;
    OK(create("sum(add(a, sqrt(b)))", "float32[2]{3, 4}", usual_adamw, &job));
    OK(td_job_step(job, TD_TENSORS(evaluate("float32[1]")), NULL));
    FAILS(td_sync(td), TD_NOT_FINITE, "");
    OK(td_job_tensor(job, "a", &a));
    EXPECT(a, "float32[2]{3, 4}");
}

START_TEST(a_job_that_makes_no_sense_is_refused) {
    td_job *job;
    td_tensors batch = TD_TENSORS(evaluate("float32[1]"));
    FAILS(create("sum(a)", "int32[2]", usual_adamw, &job), TD_INVALID_ARGUMENT, "int32");
    ck_assert_ptr_null(job);
    FAILS(create("sum(a)", "float32[2]", (struct recipe){.lr = -1}, &job), TD_INVALID_ARGUMENT, "lr");

    OK(create("mul(a, b)", "float32[2]", usual_adamw, &job));
    FAILS(td_job_step(job, batch, NULL), TD_INVALID_ARGUMENT, "[2]");
    OK(create("none", "float32[2]", usual_adamw, &job));
    FAILS(td_job_step(job, batch, NULL), TD_INVALID_ARGUMENT, "pass->loss");
    OK(create("sum(mul(a, b))", "float32[3]", usual_adamw, &job));
    FAILS(td_job_step(job, batch, NULL), TD_INVALID_ARGUMENT, "mul");
}

START_TEST(a_wrong_request_leaves_the_job_working) {
    struct classifier classifier = classifier_create(usual_adamw, NULL);
    td_tensor tensor;
    FAILS(td_job_tune(classifier.job, TD_SETTINGS(TD_NUMBER("speed", 1))), TD_INVALID_ARGUMENT, "speed");
    FAILS(td_job_tune(classifier.job, TD_SETTINGS(TD_NUMBER("lr", NAN))), TD_INVALID_ARGUMENT, "lr");
    OK(td_job_tensor(classifier.job, "gain", &tensor));
    FAILS(td_sync(td), TD_NOT_FOUND, "gain");
    td_run_options run = {sizeof run, .batch_size = 0, .epochs = 1};
    FAILS(td_job_run(classifier.job, classifier.dataset, &run), TD_INVALID_ARGUMENT, "batch size");
    run = (td_run_options){sizeof run, .batch_size = SMALL_BATCH, .epochs = -1};
    FAILS(td_job_run(classifier.job, classifier.dataset, &run), TD_INVALID_ARGUMENT, "epochs");
    run = (td_run_options){sizeof run, .batch_size = SAMPLES + 1, .drop_last = true, .epochs = 1};
    FAILS(td_job_run(classifier.job, classifier.dataset, &run), TD_INVALID_ARGUMENT, "batch");

    job_step(&classifier, 0, SMALL_BATCH);
    plain_step(&classifier, 0, SMALL_BATCH);
    expect_weights_agree(&classifier);
}

START_TEST(a_running_job_takes_no_second_run_and_can_be_deleted) {
    await_memory_used(0);
    struct classifier classifier = classifier_create(usual_adamw, NULL);
    td_run_options run = {sizeof run, .batch_size = SMALL_BATCH, .epochs = 1000000000};
    OK(td_job_run(classifier.job, classifier.dataset, &run));
    FAILS(td_job_run(classifier.job, classifier.dataset, &run), TD_FAILED_PRECONDITION, "run");
    OK(td_job_tune(classifier.job, TD_SETTINGS(TD_NUMBER("lr", 0.01))));
    ck_assert(isfinite(job_weights(&classifier).values[0]));
    OK(td_job_delete(classifier.job));
    td_dataset_free(classifier.dataset);
    await_memory_used(0);
}

START_TEST(a_dataset_has_columns_of_one_length) {
    td_dataset *dataset;
    td_tensor column = evaluate("float32[3, 2]");
    FAILS(td_dataset_create(td, TD_TENSORS(column, evaluate("int64[4]")), &dataset), TD_INVALID_ARGUMENT,
          "4");
    FAILS(td_dataset_create(td, TD_TENSORS(evaluate("int64[]")), &dataset), TD_INVALID_ARGUMENT, "");
    FAILS(td_dataset_create(td, TD_NO_TENSORS, &dataset), TD_INVALID_ARGUMENT, "column");
    FAILS(td_dataset_upload(td, &(td_array){TD_INT16, TD_INTS(2), "abc", 3}, 1, &dataset),
          TD_INVALID_ARGUMENT, "takes 4 bytes");
    OK(td_dataset_create(td, TD_TENSORS(column), &dataset));
    ck_assert_int_eq(td_dataset_samples(dataset), 3);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_bad_step_leaves_the_weights_exactly_as_they_were, 0, 2 * COUNT_OF(damages));
    tcase_add_loop_test(tests, a_run_stops_at_its_last_good_step, 0, COUNT_OF(damages));
    tcase_add_test(tests, a_run_that_rarely_flushes_still_stops_soon);
    tcase_add_test(tests, a_parameter_asked_for_before_its_job_was_deleted_arrives);
    tcase_add_test(tests, a_bad_label_in_an_evaluation_leaves_the_job_working);
    tcase_add_test(tests, a_finite_loss_with_an_infinite_gradient_changes_no_parameter);
    tcase_add_test(tests, a_job_that_makes_no_sense_is_refused);
    tcase_add_test(tests, a_wrong_request_leaves_the_job_working);
    tcase_add_test(tests, a_running_job_takes_no_second_run_and_can_be_deleted);
    tcase_add_test(tests, a_dataset_has_columns_of_one_length);
    add_harness(tests, NULL);
}
