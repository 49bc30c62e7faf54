// A linear classifier as a job, and the same in plain C.
#include "classifier.h"

#include "base/sizes.h"

#include <math.h>

enum { BIAS = CLASSES * FEATURES };

const struct recipe usual_adamw = {true,         .lr = 0.05,  .beta1 = 0.7,
                                   .beta2 = 0.9, .eps = 1e-3, .weight_decay = 0.2};

td_optimizer optimizer_of(struct recipe recipe) {
    const td_setting sgd[] = {TD_NUMBER("lr", recipe.lr), TD_NUMBER("weight_decay", recipe.weight_decay),
                              TD_NUMBER("momentum", recipe.momentum),
                              TD_NUMBER("dampening", recipe.dampening),
                              TD_SWITCH("nesterov", recipe.nesterov)};
    const td_setting adamw[COUNT_OF(sgd)] = {sgd[0], sgd[1], TD_NUMBER("beta1", recipe.beta1),
                                             TD_NUMBER("beta2", recipe.beta2), TD_NUMBER("eps", recipe.eps)};
    td_settings settings = {memcpy(scratch(sizeof sgd), recipe.adamw ? adamw : sgd, sizeof sgd),
                            COUNT_OF(sgd)};
    return (td_optimizer){sizeof(td_optimizer), recipe.adamw ? "adamw" : "sgd", settings};
}

void expect_score(td_metrics got, struct score expected) {
    ck_assert_double_eq_tol(td_metric_value(got, "loss"), expected.loss, 2e-5);
    ck_assert_double_eq_tol(td_metric_value(got, "accuracy"), expected.accuracy, 1e-6);
}

td_status classify(td_client *client, td_pass *pass, void *context) {
    (void)client, (void)context;
    td_tensor labels = pass->batch.items[1];
    td_tensor logits = EVALUATE("linear(a, b, c)", pass->batch.items[0], pass->parameters.items[0],
                                pass->parameters.items[1]);
    pass->loss = EVALUATE("cross_entropy(a, b)", logits, labels);
    return td_pass_metric(pass, "accuracy",
                          EVALUATE("mean(cast(eq(argmax(a, 1), b), 'float32'))", logits, labels));
}

td_dataset *classifier_dataset(const struct classifier *classifier) {
    td_dataset *dataset;
    td_tensors columns = TD_TENSORS(upload(classifier->features), upload(classifier->labels));
    OK(td_dataset_create(td, columns, &dataset));
    td_free_all(td, columns);
    return dataset;
}

struct classifier classifier_create(struct recipe optimizer, const char *name) {
    return classifier_create_with(optimizer, &(td_job_options){sizeof(td_job_options), name});
}

struct classifier classifier_create_with(struct recipe optimizer, const td_job_options *options) {
    struct classifier classifier = {.optimizer = optimizer};
    classifier.features = array_uniform(TD_FLOAT32, TD_INTS(SAMPLES, FEATURES), -1, 1);
    classifier.labels = array_uniform(TD_INT64, TD_INTS(SAMPLES), 0, CLASSES);
    classifier.dataset = classifier_dataset(&classifier);
    struct array weight = array_uniform(TD_FLOAT32, TD_INTS(CLASSES, FEATURES), -1, 1);
    struct array bias = array_uniform(TD_FLOAT32, TD_INTS(CLASSES), -1, 1);
    memcpy(classifier.weights, weight.values, BIAS * sizeof(double));
    memcpy(classifier.weights + BIAS, bias.values, CLASSES * sizeof(double));

    td_weight parameters[] = {td_parameter("weight", upload(weight)), td_parameter("bias", upload(bias))};
    td_optimizer settings = optimizer_of(optimizer);
    OK(td_job_create(td, parameters, 2, classify, NULL, &settings, options, &classifier.job));
    td_free_all(td, TD_TENSORS(parameters[0].tensor, parameters[1].tensor));
    return classifier;
}

static td_tensor upload_rows(struct array array, int first, int count) {
    int64_t width = array.count / array.type.shape[0];
    array.values += first * width;
    array.type.shape[0] = count;
    array.count = count * width;
    return upload(array);
}

td_tensor job_step(const struct classifier *classifier, int first, int count) {
    td_tensors batch = TD_TENSORS(upload_rows(classifier->features, first, count),
                                  upload_rows(classifier->labels, first, count));
    td_tensor loss;
    OK(td_job_step(classifier->job, batch, &loss));
    td_free_all(td, batch);
    return loss;
}

static struct score plain_pass(const struct classifier *classifier, int first, int count, double *gradient) {
    struct score metrics = {0};
    for (int64_t sample = first; sample < first + count; sample++) {
        const double *x = classifier->features.values + sample * FEATURES;
        double logits[CLASSES], total = 0;
        int label = (int)classifier->labels.values[sample], guess = 0;
        for (int c = 0; c < CLASSES; c++) {
            logits[c] = classifier->weights[BIAS + c];
            for (int f = 0; f < FEATURES; f++)
                logits[c] += classifier->weights[c * FEATURES + f] * x[f];
            total += exp(logits[c]);
            guess = logits[c] > logits[guess] ? c : guess;
        }
        metrics.loss += (log(total) - logits[label]) / count;
        metrics.accuracy += (double)(guess == label) / count;
        for (int c = 0; c < CLASSES; c++) {
            double slope = (exp(logits[c]) / total - (c == label)) / count;
            gradient[BIAS + c] += slope;
            for (int f = 0; f < FEATURES; f++)
                gradient[c * FEATURES + f] += slope * x[f];
        }
    }
    return metrics;
}

struct score plain_evaluate(const struct classifier *classifier, int first, int count) {
    return plain_pass(classifier, first, count, (double[WEIGHTS]){0});
}

static void update_by_sgd(const struct recipe *sgd, int step, double gradient, double *weight,
                          double *velocity) {
    gradient += sgd->weight_decay * *weight;
    if (sgd->momentum != 0) {
        *velocity = step == 1 ? gradient : sgd->momentum * *velocity + (1 - sgd->dampening) * gradient;
        gradient = sgd->nesterov ? gradient + sgd->momentum * *velocity : *velocity;
    }
    *weight -= sgd->lr * gradient;
}

static void update_by_adamw(const struct recipe *adamw, int step, double gradient, double *weight,
                            double *mean, double *square) {
    *mean = adamw->beta1 * *mean + (1 - adamw->beta1) * gradient;
    *square = adamw->beta2 * *square + (1 - adamw->beta2) * gradient * gradient;
    double scale = sqrt(*square / (1 - pow(adamw->beta2, step))) + adamw->eps;
    *weight -= adamw->lr * (adamw->weight_decay * *weight + *mean / (1 - pow(adamw->beta1, step)) / scale);
}

struct score plain_step(struct classifier *classifier, int first, int count) {
    double gradient[WEIGHTS] = {0};
    struct score metrics = plain_pass(classifier, first, count, gradient);
    int step = ++classifier->steps;
    for (int i = 0; i < WEIGHTS; i++)
        if (!classifier->optimizer.adamw)
            update_by_sgd(&classifier->optimizer, step, gradient[i], &classifier->weights[i],
                          &classifier->first[i]);
        else
            update_by_adamw(&classifier->optimizer, step, gradient[i], &classifier->weights[i],
                            &classifier->first[i], &classifier->second[i]);
    return metrics;
}

td_run_options in_order(int64_t epochs) {
    return (td_run_options){sizeof(td_run_options), .batch_size = BATCH, .epochs = epochs};
}

void plain_steps_to(struct classifier *classifier, int64_t step) {
    while (classifier->steps < step) {
        int first = classifier->steps % BATCHES * BATCH;
        plain_step(classifier, first, MIN(BATCH, SAMPLES - first));
    }
}

td_progress run_to_the_end(td_job *job, const td_dataset *dataset, td_run_options run) {
    td_progress progress = TD_PROGRESS_INIT;
    OK(td_job_run(job, dataset, &run));
    OK(td_job_wait(job, &progress));
    ck_assert_int_eq(progress.state, TD_JOB_FINISHED);
    return progress;
}

struct array job_weights(const struct classifier *classifier) {
    td_tensor weight, bias;
    OK(td_job_tensor(classifier->job, "weight", &weight));
    OK(td_job_tensor(classifier->job, "bias", &bias));
    struct array all = array_zeros(TD_FLOAT32, TD_INTS(WEIGHTS));
    memcpy(all.values, download(weight).values, BIAS * sizeof(double));
    memcpy(all.values + BIAS, download(bias).values, CLASSES * sizeof(double));
    td_free_all(td, TD_TENSORS(weight, bias));
    return all;
}

void expect_weights_agree(struct classifier *classifier) {
    struct array plain = {{TD_FLOAT32, 1, {WEIGHTS}}, WEIGHTS, classifier->weights};
    expect_close("the weights", job_weights(classifier), plain, 2e-5);
}
