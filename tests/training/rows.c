// Fills and reads a catalog.
#include "training/rows.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

struct catalog *catalog;

void catalog_reopen(void) {
    catalog_close(catalog);
    MUST(catalog_open(folder.path, &catalog, &error));
}

status write_job(int64_t id, const char *name, int64_t first, int64_t last) {
    struct job_row row = {id, {"alice"}};
    snprintf(row.name.text, sizeof row.name.text, "%s", name);
    text_print(&row.summary, "%s", name);
    for (int64_t number = first; number <= last; number++)
        ck_assert(
            ARRAY_PUSH(&row.checkpoints, (struct checkpoint_row){number, number * 10, number == first}));
    status result = catalog_write(catalog, &(struct catalog_change){id, &row}, &error);
    job_row_free(&row);
    return result;
}

status write_metrics(int64_t job, int64_t first, int64_t last, int bytes) {
    struct catalog_change change = {job};
    for (int64_t number = first; number <= last; number++) {
        struct metric_row row = {number,     number % 2, {"main"},   number * 10,
                                 number * 2, number * 3, number * 4, (double)number + 0.5};
        text_print(&row.names, "loss\n");
        ck_assert(text_reserve(&row.values, (size_t)bytes));
        memset(row.values.bytes, (char)number, row.values.size = (size_t)bytes);
        ck_assert(ARRAY_PUSH(&change.metrics, row));
    }
    status result = catalog_write(catalog, &change, &error);
    metric_rows_free(&change.metrics);
    return result;
}

void touch_checkpoint(int64_t job, int64_t number) {
    struct text path = {0};
    struct disk_file file;
    catalog_checkpoint_path(catalog, job, number, &path);
    MUST(disk_open(&file, path.bytes, O_WRONLY | O_CREAT, &error));
    disk_close(&file);
    text_free(&path);
}

bool checkpoint_exists(int64_t job, int64_t number) {
    struct text path = {0};
    catalog_checkpoint_path(catalog, job, number, &path);
    bool exists = file_size(path.bytes) >= 0;
    text_free(&path);
    return exists;
}

static status describe_job(void *text, struct job_row *row, struct error *unused) {
    (void)unused;
    ck_assert_str_eq(row->summary.bytes, row->name.text);
    text_print(text, "%" PRId64 " %s/%s:", row->id, row->user.text, row->name.text);
    for (int i = 0; i < row->checkpoints.count; i++) {
        const struct checkpoint_row *checkpoint = &row->checkpoints.items[i];
        ck_assert(checkpoint->step == checkpoint->number * 10 && checkpoint->best == (i == 0));
        text_print(text, "%s%" PRId64, i ? "," : "", checkpoint->number);
    }
    text_print(text, "; ");
    job_row_free(row);
    return STATUS_OK;
}

const char *list_jobs(void) {
    static struct text text;
    text.size = 0;
    text_append(&text, "", 0);
    MUST(catalog_read_jobs(catalog, describe_job, &text, &error));
    return text.bytes;
}

int64_t count_metrics(int64_t job) {
    for (int64_t count = 0;;) {
        metric_rows rows = {0};
        MUST(catalog_read_metrics(catalog, job, count, &rows, &error));
        if (!rows.count)
            return count;
        for (const struct metric_row *row = rows.items; row < rows.items + rows.count; row++) {
            count++;
            ck_assert(row->number == count && row->validation == count % 2 && row->step == count * 10 &&
                      row->epoch == count * 2 && row->place == count * 3 && row->epoch_steps == count * 4 &&
                      row->time == (double)count + 0.5 && strcmp(row->objective.text, "main") == 0 &&
                      strcmp(row->names.bytes, "loss\n") == 0 &&
                      row->values.bytes[row->values.size - 1] == (char)count);
        }
        metric_rows_free(&rows);
    }
}
