// Samples held on a device: columns that share their first size. For the loop's thread.
#pragma once

#include "scheduler/tensor.h"

struct dataset {
    references references;
    int64_t samples;
    int column_count;
    struct tensor *columns[];
};

// Keeps the columns without a copy, and freezes them.
status dataset_new(struct tensor *const *columns, int count, struct dataset **dataset, struct error *error);
struct dataset *dataset_keep(struct dataset *dataset);
void dataset_release(struct dataset *dataset);

// The type of one column of a batch.
struct type dataset_batch_type(const struct dataset *dataset, int column, int64_t batch_size);
