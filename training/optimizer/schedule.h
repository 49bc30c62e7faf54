// How hyper-parameters change from one update to the next. optimizer.h declares the functions.
#pragma once

#include "training/optimizer/kind.h"
#include "training/store/safetensors.h"

// All zeros is the constant one.
struct schedule {
    bool varies;
    struct named_tensor values; // Of a table; otherwise it has no blob.

    enum schedule_kind {
        SCHEDULE_CONSTANT,
        SCHEDULE_LINEAR,
        SCHEDULE_COSINE,
        SCHEDULE_STEP,
        SCHEDULE_EXPONENTIAL,
        SCHEDULE_TABLE,
    } kind;
    int64_t warmup, steps, every;
    double final, gamma;
    int columns[HYPERS_MAX]; // The hyper-parameter that each of a table's `names` is.
};
