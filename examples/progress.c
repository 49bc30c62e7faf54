// Shows an epoch's progress. Each line has a name and is written at once, so several programs can share
// a terminal or a log.
#include "progress.h"

#include <stdio.h>
#include <unistd.h>

enum { BAR_WIDTH = 20 };

struct progress_bar progress_bar_start(const char *name, int epoch, int epochs, int64_t step) {
    return (struct progress_bar){
        .name = name, .epoch = epoch, .epochs = epochs, .first_step = step, .step = step};
}

void progress_bar_update(struct progress_bar *bar, const td_progress *progress) {
    bar->loss_sum += progress->metrics.loss * (double)(progress->step - bar->step);
    bar->accuracy_sum += progress->metrics.values[0] * (double)(progress->step - bar->step);
    bar->step = progress->step;
    bool terminal = isatty(STDOUT_FILENO), running = progress->state == TD_JOB_RUNNING;
    double steps = (double)(bar->step - bar->first_step);
    if (steps == 0 || (running && !terminal))
        return;

    printf("%s%s: epoch %d/%d", terminal ? "\033[K" : "", bar->name, bar->epoch, bar->epochs);
    if (running) {
        double filled = BAR_WIDTH * steps / (double)(progress->last_step - bar->first_step);
        fputs(" [", stdout);
        for (int i = 0; i < BAR_WIDTH; i++)
            putchar(i < filled ? '=' : ' ');
        putchar(']');
    }
    printf(" loss %.4f, accuracy %.1f%%%c", bar->loss_sum / steps, 100 * bar->accuracy_sum / steps,
           running ? '\r' : '\n');
    fflush(stdout);
}
