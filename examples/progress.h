// Shows an epoch's progress: a bar on a terminal, and one plain line when the epoch ends.
#pragma once

#include <tensord.h>

struct progress_bar {
    const char *name;
    int epoch, epochs;
    int64_t first_step, step;
    double loss_sum, accuracy_sum; // Over the steps between those two.
};

struct progress_bar progress_bar_start(const char *name, int epoch, int epochs, int64_t step);

// The job's first metric is its accuracy.
void progress_bar_update(struct progress_bar *bar, const td_progress *progress);
