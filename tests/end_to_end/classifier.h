// A linear classifier as a job, and the same in plain C to compare it with.
#pragma once

#include "expression.h"

enum { FEATURES = 6, CLASSES = 4, SAMPLES = 22, WEIGHTS = CLASSES * (FEATURES + 1) };

struct classifier {
    td_job *job;
    td_dataset *dataset;
    struct array features, labels;

    // The plain one. Its weight comes first, and then its bias.
    td_optimizer optimizer;
    double weights[WEIGHTS], first[WEIGHTS], second[WEIGHTS];
    int steps;
};

// Draws the data and the weights. The job's one metric is its accuracy. `name` may be NULL.
struct classifier classifier_create(td_optimizer optimizer, const char *name);

// A dataset of the samples as they are now.
td_dataset *classifier_dataset(const struct classifier *classifier);

// Each takes `count` samples from `first`. The job's step returns its loss.
td_tensor job_step(const struct classifier *classifier, int first, int count);
td_metrics plain_evaluate(const struct classifier *classifier, int first, int count);
td_metrics plain_step(struct classifier *classifier, int first, int count);

// In the plain one's layout.
struct array job_weights(const struct classifier *classifier);

void expect_weights_agree(struct classifier *classifier);
