// One client process of the benchmark: it repeats a task as its standard input says, and reports the times.
// driver/workers.py describes the exchange.
#include "task.h"
#include "workloads.h"

#include "base/clock.h"
#include "base/memory.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct task *const tasks[] = {&job_run_task, &job_step_task, &round_trip_task, &chain_task,
                                           &ping_pong_task};

static const struct task *find_task(const char *name) {
    for (int i = 0; i < COUNT_OF(tasks); i++)
        if (strcmp(tasks[i]->name, name) == 0)
            return tasks[i];
    return NULL;
}

static td_status load_workload(struct bench *bench, const char *name, const char *path) {
    bench->workload = find_workload(name);
    if (!bench->workload)
        return BENCH_FAIL(bench, "there is no workload \"%s\"", name);
    FILE *file = fopen(path, "rb");
    if (!file)
        return BENCH_FAIL(bench, "cannot open %s: %s", path, strerror(errno));
    char block[BUFSIZ];
    for (size_t size; (size = fread(block, 1, sizeof block, file)) > 0;)
        text_append(&bench->tensors, block, size);
    bool failed = ferror(file) || bench->tensors.failed;
    fclose(file);
    return failed ? BENCH_FAIL(bench, "cannot read %s", path) : TD_OK;
}

// Returns the rate.
static double report(const struct bench *bench, struct round round) {
    printf("%" PRId64 " %.9f %.9f %.9g\n", round.count, round.start, round.end, bench->loss);
    fflush(stdout);
    return (double)round.count / (round.end - round.start);
}

// Repeats the task, and reports the time since `start`.
static td_status measure(const struct task *task, struct bench *bench, int64_t count, double start,
                         double *rate) {
    TD_TRY(task->repeat(bench, count));
    *rate = report(bench, (struct round){count, start, clock_seconds()});
    return TD_OK;
}

static td_status watch(const struct task *task, struct bench *bench, double seconds) {
    struct round round;
    TD_TRY(task->watch(bench, seconds, &round));
    report(bench, round);
    return TD_OK;
}

static td_status serve(const struct task *task, struct bench *bench) {
    double start = clock_seconds(), rate;
    td_connect_options options = TD_CONNECT_OPTIONS_INIT;
    options.name = "bench";
    options.device = bench->device;
    if (task->connects)
        TD_TRY(td_connect(&options, &bench->td));
    TD_TRY(task->prepare(bench));
    TD_TRY(measure(task, bench, 1, start, &rate));

    // Work is sent ahead, so a window's count comes from the rate of the one before.
    for (char line[64]; fgets(line, sizeof line, stdin);) {
        char *unit;
        double amount = strtod(line, &unit);
        bool timed = strcmp(unit, " seconds\n") == 0;
        if (!(amount > 0) || (!timed && strcmp(unit, " times\n") != 0))
            return BENCH_FAIL(bench, "expected \"N times\" or \"N seconds\", got \"%s\"", line);
        int64_t count = (int64_t)ceil(timed ? amount * rate : amount);
        TD_TRY(timed && task->watch ? watch(task, bench, amount)
                                    : measure(task, bench, count, clock_seconds(), &rate));
    }
    return TD_OK;
}

int main(int argc, char **argv) {
    const struct task *task = argc > 1 ? find_task(argv[1]) : NULL;
    if (!task || argc != (task->trains ? 5 : 3)) {
        fprintf(stderr, "usage: bench_client TASK DEVICE [WORKLOAD TENSORS_FILE], as bench/run calls it\n");
        return 2;
    }

    struct bench bench = {.device = argv[2], .loss = NAN};
    td_status result = task->trains ? load_workload(&bench, argv[3], argv[4]) : TD_OK;
    if (result == TD_OK)
        result = serve(task, &bench);
    if (result != TD_OK)
        fprintf(stderr, "%s\n", bench.error.code ? bench.error.message : td_error_message(bench.td));
    if (task->finish && task->finish() != TD_OK && result == TD_OK) {
        fprintf(stderr, "%s\n", td_error_message(bench.td));
        result = TD_INTERNAL;
    }
    td_disconnect(bench.td);
    text_free(&bench.tensors);
    return result != TD_OK;
}
