// A job's weights on their way in and out: exports, loading, and live tensors.
#include "classifier.h"

#include "base/sizes.h"

#include <stdio.h>

static td_status append(const void *bytes, size_t size, void *file) {
    text_append(file, bytes, size);
    return TD_OK;
}

static struct text exported(td_job *job, td_export_options options) {
    struct text file = {0};
    options.size = sizeof options;
    OK(td_job_export(job, &options, append, &file));
    return file;
}

// Takes the file.
static void load(td_job *job, struct text file) {
    OK(td_job_load(job, file.bytes, file.size, NULL, NULL));
    text_free(&file);
}

static td_job *job_of(const td_weight *weights, size_t count) {
    td_job *job;
    OK(td_job_create(td, weights, count, NULL, NULL, &(td_optimizer)TD_OPTIMIZER_INIT("sgd"), NULL, &job));
    return job;
}

static td_tensor tensor_of(td_job *job, const char *name) {
    td_tensor tensor;
    OK(td_job_tensor(job, name, &tensor));
    return tensor;
}

START_TEST(a_whole_export_carries_the_optimizer_to_another_job) {
    struct classifier classifier = classifier_create(usual_adamw, NULL);
    run_to_the_end(classifier.job, classifier.dataset, in_order(2));
    struct text file = exported(classifier.job, (td_export_options){.whole = true});
    classifier.job = classifier_create(usual_adamw, NULL).job;
    load(classifier.job, file);
    EXPECT(tensor_of(classifier.job, "optimizer/main/updates"), "int64[]{6}");
    job_step(&classifier, 0, BATCH);
    plain_steps_to(&classifier, 2 * BATCHES + 1);
    expect_weights_agree(&classifier);
}

START_TEST(a_checkpoint_can_be_exported_after_later_steps) {
    struct classifier classifier = classifier_create(usual_adamw, NULL);
    job_step(&classifier, 0, BATCH);
    OK(td_job_checkpoint(classifier.job, NULL));
    job_step(&classifier, BATCH, BATCH);
    td_export_options options = {sizeof options, TD_EXPORT_STEP, .step = 77};
    FAILS(td_job_export(classifier.job, &options, append, NULL), TD_NOT_FOUND, "");
    options.step = 1;
    load(classifier.job, exported(classifier.job, options));
    plain_steps_to(&classifier, 1);
    expect_weights_agree(&classifier);
}

START_TEST(loading_lists_the_names_at_fault) {
    td_weight ours[] = {td_parameter("shared", evaluate("float32[2]")),
                        td_buffer("ours", evaluate("int8[1]"))};
    td_weight theirs[] = {td_parameter("theirs", evaluate("float32[2]{5, 6}")),
                          td_buffer("cache", ours[1].tensor)};
    theirs[0].aliases = WORDS("shared");
    theirs[1].unsaved = true;
    td_job *job = job_of(ours, 2);
    struct text file = exported(job_of(theirs, 2), (td_export_options){0});
    const td_loaded *loaded;
    td_load_options options = {sizeof options, TD_ALLOW_UNUSED};
    FAILS(td_job_load(job, file.bytes, file.size, &options, &loaded), TD_INVALID_ARGUMENT, "ours");
    options.allow = TD_ALLOW_MISSING;
    FAILS(td_job_load(job, file.bytes, file.size, &options, &loaded), TD_INVALID_ARGUMENT, "theirs");
    options.allow |= TD_ALLOW_UNUSED;
    FAILS(td_job_load(job, file.bytes, file.size - 1, &options, &loaded), TD_INVALID_ARGUMENT, "");
    EXPECT(tensor_of(job, "shared"), "float32[2]");

    OK(td_job_load(job, file.bytes, file.size, &options, &loaded));
    text_free(&file);
    ck_assert(strcmp(loaded->missing[0], "ours") == 0 && !loaded->missing[1]);
    ck_assert(strcmp(loaded->unused[0], "theirs") == 0 && !loaded->unused[1]);
    EXPECT(tensor_of(job, "shared"), "float32[2]{5, 6}");
}

START_TEST(a_file_of_several_frames_fills_a_job_that_has_only_types) {
    td_tensor values = evaluate("rand([1500000])");
    td_job *source = job_of((td_weight[]){td_parameter("w", values)}, 1);
    td_job *target =
        job_of(&(td_weight){sizeof(td_weight), "w", .type = &(td_type){TD_FLOAT32, 1, {1500000}}}, 1);
    struct folder folder = folder_create();
    char path[64];
    snprintf(path, sizeof path, "%s/weights", folder.path);
    OK(td_job_download(source, path, NULL));
    OK(td_job_load_file(target, path, NULL, NULL));
    folder_remove(&folder);
    EXPECT(EVALUATE("sum(ne(a, b))", values, tensor_of(target, "w")), "int64[]{0}");
}

static td_status mean_of_batch(td_client *client, td_pass *pass, void *context) {
    (void)client, (void)context;
    pass->loss =
        EVALUATE("add(mean(cast(b, 'float64')), sum(a))", pass->parameters.items[0], pass->batch.items[0]);
    return TD_OK;
}

START_TEST(a_dataset_of_several_frames_arrives_whole_however_often_it_is_sent) {
    enum { ROWS = 10, WIDTH = MIB / 2 };
    uint8_t *bytes = scratch(ROWS * WIDTH);
    for (int row = 0; row < ROWS; row++)
        memset(bytes + (ptrdiff_t)row * WIDTH, row, WIDTH);
    td_job *job;
    OK(td_job_create(td, (td_weight[]){td_parameter("a", evaluate("float32[1]"))}, 1, mean_of_batch, NULL,
                     &(td_optimizer)TD_OPTIMIZER_INIT("sgd"), NULL, &job));
    for (int i = 0; i < 2; i++) {
        td_dataset *dataset;
        td_metrics metrics;
        OK(td_dataset_upload(td, &(td_array){TD_UINT8, TD_INTS(ROWS, WIDTH), bytes, ROWS * WIDTH}, 1,
                             &dataset));
        OK(td_job_evaluate(job, dataset, NULL, &metrics));
        ck_assert_double_eq_tol(td_metric_value(metrics, "loss"), 4.5, 1e-9);
    }
}

static td_status follow(td_client *client, td_pass *pass, void *leader) {
    (void)client;
    pass->loss =
        EVALUATE("mul(sum(mul(sub(a, b), sub(a, b))), 0.5)", pass->parameters.items[0], *(td_tensor *)leader);
    return TD_OK;
}

START_TEST(live_weights_are_seen_in_step_order) {
    struct classifier classifier = classifier_create(usual_adamw, NULL);
    td_tensor live, seen[BATCHES - 1], followed[BATCHES - 1];
    OK(td_job_live_tensor(classifier.job, "bias", &live));
    td_job *follower; // One of its steps takes it to the leader's bias.
    td_optimizer sgd = optimizer_of((struct recipe){.lr = 1});
    OK(td_job_create(td, (td_weight[]){td_parameter("a", evaluate("float32[4]"))}, 1, follow, &live, &sgd,
                     NULL, &follower));
    for (int i = 0; i < COUNT_OF(seen); i++) {
        job_step(&classifier, i * BATCH, BATCH);
        seen[i] = EVALUATE("mul(a, 1)", live);
        OK(td_job_step(follower, TD_TENSORS(evaluate("float32[1]")), NULL));
        followed[i] = tensor_of(follower, "a");
    }
    for (int i = 0; i < COUNT_OF(seen); i++) {
        plain_steps_to(&classifier, i + 1);
        struct array bias = {{TD_FLOAT32, 1, {CLASSES}}, CLASSES, classifier.weights + WEIGHTS - CLASSES};
        expect_close("an op's view", download(seen[i]), bias, 2e-5);
        expect_close("a job's view", download(followed[i]), bias, 2e-5);
    }
    OK(td_assign(td, live, td_int(0)));
    ck_assert_int_ne(td_sync(td), TD_OK);
    expect_weights_agree(&classifier);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_whole_export_carries_the_optimizer_to_another_job);
    tcase_add_test(tests, a_checkpoint_can_be_exported_after_later_steps);
    tcase_add_test(tests, loading_lists_the_names_at_fault);
    tcase_add_test(tests, a_file_of_several_frames_fills_a_job_that_has_only_types);
    tcase_add_test(tests, a_dataset_of_several_frames_arrives_whole_however_often_it_is_sent);
    tcase_add_test(tests, live_weights_are_seen_in_step_order);
    add_harness(tests, NULL);
}
