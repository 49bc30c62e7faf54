// A profile as text: a table of kernels for each graph.
#include "daemon/profile/summary.h"

#include <stdio.h>

struct figure {
    char text[24];
};

// Three or four digits, in the unit that suits. Each unit is a thousand of the one before.
static struct figure scaled(double value, const char *const *units, int count) {
    int unit = 0;
    for (; value >= 999.5 && unit < count - 1; unit++)
        value /= 1000;
    struct figure figure;
    snprintf(figure.text, sizeof figure.text, "%.*f%s", value < 9.995 ? 2 : value < 99.95, value,
             units[unit]);
    return figure;
}

static struct figure duration(double seconds) {
    static const char *const units[] = {" us", " ms", " s"};
    return scaled(seconds * 1e6, units, COUNT_OF(units));
}

static struct figure amount(double value) {
    static const char *const units[] = {"", "k", "M", "G", "T", "P"};
    struct figure figure;
    snprintf(figure.text, sizeof figure.text, "%.0f", value);
    return value < 999.5 ? figure : scaled(value, units, COUNT_OF(units));
}

static struct figure rate(double total, double seconds) {
    return seconds > 0 ? amount(total / seconds) : (struct figure){"-"};
}

static void print_graph(const struct graph_summary *graph, struct text *out) {
    const struct account *owner = graph->graph->account;
    int width = (int)strlen("SHAPE");
    for (int r = 0; r < graph->row_count; r++)
        width = MAX(width, (int)strlen(graph->rows[r]->shape));
    text_print(out, "\n%s %s on %s: %.6g x %s, in %d launches each\n", owner_kind(owner), owner->name.text,
               graph_device(graph)->name, graph->runs, duration(graph->seconds_per_run).text,
               graph->graph->routine->compiled->plan.launch_count);
    text_print(out, "%6s %8s %7s %8s %6s %6s %7s %7s  %-11s %-*s  OPS\n", "SHARE", "TIME", "CALLS", "EACH",
               "BYTES", "FLOPS", "BYTES/S", "FLOPS/S", "KERNEL", width, "SHAPE");
    for (int r = 0; r < graph->row_count; r++) {
        const struct kernel_row *row = graph->rows[r];
        text_print(out, "%5.1f%% %8s %7.6g %8s %6s %6s %7s %7s  %-11s %-*s  %s\n",
                   graph->seconds > 0 ? 100 * row->seconds / graph->seconds : 0, duration(row->seconds).text,
                   row->calls, duration(row->seconds / row->calls).text, amount(row->bytes).text,
                   amount(row->flops).text, rate(row->bytes * row->calls, row->seconds).text,
                   rate(row->flops * row->calls, row->seconds).text, row->kind, width, row->shape,
                   row->origin);
    }
}

void report_table(const struct summary *summary, struct text *out) {
    const struct profile *profile = summary->profile;
    text_print(out, "%s of kernels in %s%s\n", duration(summary->seconds).text,
               duration(profile->stopped - profile->started).text,
               profile->full ? ", when the profile was full" : "");
    if (!profile->events.count && !profile->full)
        text_print(out, "%s\n",
                   profile->subject->is_job ? "The job took no step in that time."
                                            : "No work ran in that time.");
    for (int g = 0; g < profile->graphs.count; g++)
        if (summary->ranked[g]->row_count)
            print_graph(summary->ranked[g], out);
}
