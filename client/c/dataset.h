// A dataset, as a job needs to know it.
#pragma once

#include "object.h"

struct td_dataset {
    struct object object;
    int64_t samples;
    size_t column_count;
    struct type columns[]; // With the samples as their first size.
};
