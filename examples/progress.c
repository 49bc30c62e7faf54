// Shows an epoch's progress. Each line has a name and is written at once, so several programs can share
// a terminal or a log.
#include "progress.h"

#include <stdio.h>
#include <unistd.h>

enum { BAR_WIDTH = 20 };

void progress_bar_update(const struct progress_bar *bar, const td_progress *progress) {
    bool terminal = isatty(STDOUT_FILENO), running = progress->state == TD_JOB_RUNNING;
    double steps = (double)(progress->step - bar->first_step);
    if (steps == 0 || (running && !terminal))
        return;

    printf("%s%s: epoch %d/%d", terminal ? "\033[K" : "", progress->name, bar->epoch, bar->epochs);
    if (running) {
        double filled = BAR_WIDTH * steps / (double)(progress->last_step - bar->first_step);
        fputs(" [", stdout);
        for (int i = 0; i < BAR_WIDTH; i++)
            putchar(i < filled ? '=' : ' ');
        putchar(']');
    }
    printf(" loss %.4f, accuracy %.1f%%%c", td_metric_value(progress->metrics, "loss"),
           100 * td_metric_value(progress->metrics, "accuracy"), running ? '\r' : '\n');
    fflush(stdout);
}
