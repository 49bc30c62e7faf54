// A job, and the graphs that the daemon has for it.
#pragma once

#include "object.h"

struct td_job {
    struct object object; // Its variants are the graphs that have been sent.
    td_loss_function *loss;
    void *context;
    struct name name;
    struct name metrics[TD_METRICS_MAX];
    size_t metric_count, parameter_count;
    struct type parameters[];
};

// Each records and sends the graphs that the daemon lacks: for this batch, or for a pass over this dataset.
td_status job_prepare_step(td_job *job, td_tensors batch);
td_status job_prepare_pass(td_job *job, bool training, const td_dataset *dataset, int64_t batch_size,
                           bool drop_last);

// Reads a reply's "metrics".
td_status job_read_metrics(const td_job *job, td_metrics *metrics);
