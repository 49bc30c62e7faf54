// A linear classifier as a job, and the same in plain C to compare it with.
#pragma once

#include "expression.h"

enum { FEATURES = 6, CLASSES = 4, SAMPLES = 22, WEIGHTS = CLASSES * (FEATURES + 1) };

// SGD or AdamW, with every number given.
struct recipe {
    bool adamw, nesterov;
    double lr, weight_decay, momentum, dampening, beta1, beta2, eps;
};

extern const struct recipe usual_adamw;

// Its settings last until the test ends.
td_optimizer optimizer_of(struct recipe recipe);

// A loss and the metric "accuracy".
struct score {
    double loss, accuracy;
};

void expect_score(td_metrics got, struct score expected);

struct classifier {
    td_job *job;
    td_dataset *dataset;
    struct array features, labels;

    // The plain one. Its weight comes first, and then its bias.
    struct recipe optimizer;
    double weights[WEIGHTS], first[WEIGHTS], second[WEIGHTS];
    int steps;
};

// Draws the data and the weights. The job's one metric is its accuracy. `name` may be NULL.
struct classifier classifier_create(struct recipe optimizer, const char *name);
struct classifier classifier_create_with(struct recipe optimizer, const td_job_options *options);

td_status classify(td_client *client, td_pass *pass, void *context);

// A dataset of the samples as they are now.
td_dataset *classifier_dataset(const struct classifier *classifier);

// Each takes `count` samples from `first`. The job's step returns its loss.
td_tensor job_step(const struct classifier *classifier, int first, int count);
struct score plain_evaluate(const struct classifier *classifier, int first, int count);
struct score plain_step(struct classifier *classifier, int first, int count);

// Whole epochs in order, in batches of BATCH. The plain one takes the steps up to that number.
enum { BATCH = 8, BATCHES = 3 }; // The last has six samples.
td_run_options in_order(int64_t epochs);
void plain_steps_to(struct classifier *classifier, int64_t step);

// Expects the job to finish.
td_progress run_to_the_end(td_job *job, const td_dataset *dataset, td_run_options run);

// In the plain one's layout.
struct array job_weights(const struct classifier *classifier);

void expect_weights_agree(struct classifier *classifier);
