// Shows an epoch's progress: a bar on a terminal, and one plain line when the epoch ends.
#pragma once

#include <tensord.h>

struct progress_bar {
    int epoch, epochs;
    int64_t first_step;
};

// The job has the metric "accuracy".
void progress_bar_update(const struct progress_bar *bar, const td_progress *progress);
