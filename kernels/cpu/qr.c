// QR on the CPU: LAPACK on one thread for each matrix.
#include "graph/plan/qr.h"
#include "kernels/cpu/runner.h"

#include <lapacke.h>
#include <string.h>

enum {
    TASKS_MAX = 256,
    TASK_FLOPS_MIN = 1 << 18,
    PANEL_COLUMNS = 32, // LAPACK works in panels as wide as this, given that much room for each column.
};

static int64_t count_tasks(const struct builtin_launch *launch) {
    return MIN(MIN(qr_of(launch).batch, TASKS_MAX), 1 + launch->builtin.flops / TASK_FLOPS_MIN);
}

static int work_elements(const struct qr *qr) {
    return (int)MIN(MAX(qr->columns, qr->q_columns) * MIN(qr->columns, PANEL_COLUMNS), INT32_MAX);
}

// The reflectors' factors, then LAPACK's work. Every task's is aligned alike, and so rounds alike.
static int64_t task_bytes(const struct qr *qr) {
    return round_up((qr->columns + work_elements(qr)) * qr->item, BUFFER_ALIGNMENT);
}

static struct division divide(const struct launch *launch) {
    struct qr qr = qr_of(launch->builtin);
    int64_t tasks = count_tasks(launch->builtin);
    return (struct division){.tasks = {tasks}, .workspace_bytes = tasks * task_bytes(&qr), .shared = true};
}

static const void *prepare(struct arena *arena, const struct launch *launch, const struct loops *loops) {
    (void)loops;
    struct qr qr = qr_of(launch->builtin);
    return arena_duplicate(arena, &qr, sizeof qr);
}

// These routines fail only on invalid sizes.
static void factor(const struct qr *qr, void *a, void *q, void *factors) {
    int m = (int)qr->rows, n = (int)qr->columns, room = work_elements(qr);
    void *work = (char *)factors + n * qr->item;
    bool wide = qr->item == sizeof(double);
    if (wide)
        LAPACKE_dgeqrf_work(LAPACK_COL_MAJOR, m, n, a, m, factors, work, room);
    else
        LAPACKE_sgeqrf_work(LAPACK_COL_MAJOR, m, n, a, m, factors, work, room);
    if (!q)
        return;
    memcpy(q, a, (size_t)(qr->rows * n * qr->item));
    if (wide)
        LAPACKE_dorgqr_work(LAPACK_COL_MAJOR, m, (int)qr->q_columns, n, q, m, factors, work, room);
    else
        LAPACKE_sorgqr_work(LAPACK_COL_MAJOR, m, (int)qr->q_columns, n, q, m, factors, work, room);
}

static void run(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const struct job *job = context;
    const struct qr *qr = job->prepared;
    const struct layout *results = job->launch->builtin->results;
    char *a = job_buffer(job, results[0].buffer),
         *q = qr->q_columns ? job_buffer(job, results[1].buffer) : NULL;
    char *factors = (char *)job_buffer(job, job->launch->workspace) + task * task_bytes(qr);
    int64_t tasks = count_tasks(job->launch->builtin), column_bytes = qr->rows * qr->item;
    for (int64_t i = part_start(qr->batch, tasks, task); i < part_start(qr->batch, tasks, task + 1); i++)
        factor(qr, a + i * qr->columns * column_bytes, q ? q + i * qr->q_columns * column_bytes : NULL,
               factors);
}

const struct runner qr_runner = {.divide = divide, .prepare = prepare, .run = run};
