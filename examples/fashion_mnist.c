// Trains a 784-512-512-10 network on Fashion-MNIST. The daemon holds the data and runs the training loop.
#include "idx.h"
#include "progress.h"
#include "settings.h"

#include <err.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <tensord.h>

enum { LAYERS = 3, PARAMETERS = 2 * LAYERS, BATCH_SIZE = 128 };

static const int64_t widths[LAYERS + 1] = {IDX_PIXELS, 512, 512, 10};
static const char *const names[PARAMETERS] = {"1.weight", "1.bias",   "2.weight",
                                              "2.bias",   "3.weight", "3.bias"};

// This is recorded, not run, so its tensors need no freeing and its ops no checks.
static td_status classify(td_client *td, td_pass *pass, void *context) {
    (void)context;
    const td_tensor *parameters = pass->parameters.items;
    td_tensor images = pass->batch.items[0], labels = pass->batch.items[1], x, guesses, hits, accuracy;
    td_cast(td, images, TD_FLOAT32, &x);
    td_mul(td, x, td_float(1.0 / 255), &x);
    for (size_t layer = 0; layer < LAYERS; layer++) {
        td_linear(td, x, parameters[2 * layer], parameters[2 * layer + 1], &x);
        if (layer < LAYERS - 1)
            td_relu(td, x, &x);
    }
    td_cross_entropy(td, x, labels, TD_NONE, -100, "mean", 0.0, &pass->loss);

    td_argmax(td, x, 1, false, &guesses);
    td_eq(td, guesses, labels, &hits);
    td_mean(td, hits, TD_NO_INTS, false, TD_FLOAT32, &accuracy);
    return td_pass_metric(pass, "accuracy", accuracy);
}

static td_status create_job(td_client *td, const struct settings *settings, td_job **job) {
    td_weight parameters[PARAMETERS];
    TD_TRY(td_seed(td, settings->seed));
    for (size_t layer = 0; layer < LAYERS; layer++) {
        td_tensor noise, weight, bias;
        TD_TRY(td_randn(td, TD_INTS(widths[layer + 1], widths[layer]), TD_FLOAT32, &noise));
        TD_TRY(td_mul(td, noise, td_float(sqrt(2.0 / (double)widths[layer])), &weight));
        TD_TRY(td_zeros(td, TD_INTS(widths[layer + 1]), TD_FLOAT32, &bias));
        td_free(td, noise);
        parameters[2 * layer] = td_parameter(names[2 * layer], weight);
        parameters[2 * layer + 1] = td_parameter(names[2 * layer + 1], bias);
    }

    td_optimizer optimizer = TD_OPTIMIZER_INIT("adamw");
    td_job_options options = TD_JOB_OPTIONS_INIT;
    options.name = settings->name;
    options.seed = settings->seed;
    TD_TRY(td_job_create(td, parameters, PARAMETERS, classify, NULL, &optimizer, &options, job));
    for (size_t i = 0; i < PARAMETERS; i++)
        td_free(td, parameters[i].tensor);
    return TD_OK;
}

static td_status upload(td_client *td, const struct samples *samples, td_dataset **dataset) {
    size_t count = (size_t)samples->count;
    td_array columns[] = {
        {TD_UINT8, TD_INTS(samples->count, IDX_PIXELS), samples->images, count * IDX_PIXELS},
        {TD_UINT8, TD_INTS(samples->count), samples->labels, count}};
    return td_dataset_upload(td, columns, 2, dataset);
}

static td_status train(td_job *job, const td_dataset *dataset, int epochs, td_progress *progress) {
    td_run_options run = TD_RUN_OPTIONS_INIT;
    run.batch_size = BATCH_SIZE;
    run.flush_every = (td_dataset_samples(dataset) + BATCH_SIZE - 1) / BATCH_SIZE; // Means over each epoch.
    for (int epoch = 1; epoch <= epochs; epoch++) {
        // Small last steps settle the weights, for a point or so of accuracy.
        if (epoch == epochs && epoch > 1)
            TD_TRY(td_job_tune(job, TD_SETTINGS(TD_NUMBER("lr", 1e-4))));
        TD_TRY(td_job_run(job, dataset, &run));
        struct progress_bar bar = {epoch, epochs, progress->step};
        do {
            TD_TRY(td_job_watch(job, progress));
            progress_bar_update(&bar, progress);
        } while (progress->state == TD_JOB_QUEUED || progress->state == TD_JOB_RUNNING);
        if (progress->state != TD_JOB_FINISHED) // Someone has paused or cancelled it.
            break;
    }
    return TD_OK;
}

static td_status train_and_test(td_client *td, const struct settings *settings,
                                const struct samples *training, const struct samples *test, double *percent) {
    td_dataset *training_set, *test_set;
    td_job *job;
    td_progress progress = TD_PROGRESS_INIT;
    TD_TRY(upload(td, training, &training_set));
    TD_TRY(upload(td, test, &test_set));
    TD_TRY(create_job(td, settings, &job));
    TD_TRY(train(job, training_set, settings->epochs, &progress));

    td_metrics metrics;
    TD_TRY(td_job_evaluate(job, test_set, NULL, &metrics));
    *percent = 100 * td_metric_value(metrics, "accuracy");
    printf("%s: test accuracy %.2f%%, device time %.2f s on %s\n", progress.name, *percent,
           progress.device_seconds, progress.device);
    return settings->name ? TD_OK : td_job_delete(job);
}

int main(int argc, char **argv) {
    struct settings settings = settings_parse(argc, argv);
    struct samples training = idx_read_samples(settings.data, "train");
    struct samples test = idx_read_samples(settings.data, "t10k");

    td_client *td;
    td_connect_options options = TD_CONNECT_OPTIONS_INIT;
    options.name = settings.name;
    options.device = settings.device;
    double percent = 0;
    if (td_connect(&options, &td) != TD_OK ||
        train_and_test(td, &settings, &training, &test, &percent) != TD_OK)
        errx(EXIT_FAILURE, "%s", td_error_message(td));
    td_disconnect(td);
    idx_free_samples(&training);
    idx_free_samples(&test);

    if (percent < settings.min_accuracy)
        errx(EXIT_FAILURE, "the test accuracy is below %g%%", settings.min_accuracy);
    return EXIT_SUCCESS;
}
