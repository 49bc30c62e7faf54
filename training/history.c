// Reads a job's metrics back, from the catalog and from what is on its way there.
#include "training/internal.h"

struct reading_back {
    struct errand errand;
    struct answer *answer;
    struct catalog *catalog;
    int64_t id;
    metric_rows rows;
};

static status read_rows(struct errand *errand, struct error *error) {
    struct reading_back *reading = CONTAINER_OF(errand, struct reading_back, errand);
    return catalog_read_metrics(reading->catalog, reading->id, reading->answer->after, &reading->rows, error);
}

static void offer_rows(struct answer *answer, const metric_rows *rows) {
    for (int r = 0; r < rows->count && !answer->row_count; r++)
        if (rows->items[r].number > answer->after) {
            answer->rows = &rows->items[r];
            answer->row_count = MIN(rows->count - r, 16);
        }
}

// Rows that the catalog did not have yet when it was read are still in memory.
static void rows_read(struct errand *errand) {
    struct reading_back *reading = CONTAINER_OF(errand, struct reading_back, errand);
    struct answer *answer = reading->answer;
    struct job *job = answer->job;
    answer->rows = reading->rows.items;
    answer->row_count = reading->rows.count;
    if (job->storage->writing)
        offer_rows(answer, job->storage->writing);
    offer_rows(answer, &job->storage->unwritten);
    answer_give(answer, &errand->error);
    metric_rows_free(&reading->rows);
    memory_free(reading);
    job_called_back(job);
}

status job_read_metrics(struct job *job, int64_t after, struct answer *answer, struct error *error) {
    struct reading_back *reading = NEW(struct reading_back);
    if (!reading)
        return FAIL_MEMORY(error);
    *reading = (struct reading_back){{read_rows, rows_read}, answer, job->trainer->catalog, job->row.id};
    answer->job = job;
    answer->after = after;
    job_add_errand(job, ERRANDS_CATALOG, &reading->errand);
    return STATUS_OK;
}
