// The state folder's index of jobs, their checkpoints and their metrics: an SQLite database, and the files
// that it names. For one thread at a time.
//
// A write that finds the disk full gives up some space that the catalog keeps in reserve and tries again, so
// jobs can still be cancelled and deleted. The reserve comes back once there is room. Metrics without a row
// never use it.
#pragma once

#include "base/memory.h"
#include "base/text.h"
#include "protocol/reader.h"

struct catalog;
struct database;

struct checkpoint_row {
    int64_t number; // Names its file, and rises with each one of the job.
    int64_t step;
    bool best;
    int64_t bytes; // Of its file. It is not stored.
};

struct job_row {
    int64_t id;
    struct name user, name;
    struct text summary; // What is known of the job without reading a checkpoint, as msgpack.
    ARRAY(struct checkpoint_row) checkpoints; // The oldest first.
};

void job_row_free(struct job_row *row);
bool job_rows_share_name(const struct job_row *one, const struct job_row *other);

// The values of some steps in a row, or of one validation.
struct metric_row {
    int64_t number; // Counts the job's rows from 1.
    bool validation;
    struct name objective;
    int64_t step, epoch;
    int64_t place, epoch_steps; // In a run: the first row's place in its epoch, and an epoch's length.
    double time;
    struct text names;  // Each ends with a newline.
    struct text values; // Rows of float64, with one for each name.
};

typedef ARRAY(struct metric_row) metric_rows;
void metric_rows_free(metric_rows *rows);

// Makes or opens it, refuses one from a later release, and removes the files that it does not name.
status catalog_open(const char *state_folder, struct catalog **catalog, struct error *error);
void catalog_close(struct catalog *catalog);

// For the tables that other files keep.
struct database *catalog_database(struct catalog *catalog);

// Calls `take` for each job, which takes over the row.
status catalog_read_jobs(struct catalog *catalog,
                         status (*take)(void *context, struct job_row *row, struct error *error),
                         void *context, struct error *error);

// Where a checkpoint's file goes, in a folder that exists. For any thread.
void catalog_checkpoint_path(const struct catalog *catalog, int64_t job, int64_t number, struct text *path);

// One transaction, which is durable when it returns unless `row` is NULL.
struct catalog_change {
    int64_t job;
    // Unless NULL, the job's new row, which also replaces any other of that user and name. The files of
    // checkpoints that it no longer lists are removed afterwards.
    const struct job_row *row;
    // Unless 0, the metrics from this number on are dropped, before those below are added.
    int64_t drop_metrics_from;
    metric_rows metrics; // They need no job row yet; catalog_open drops those that have none.
};

status catalog_write(struct catalog *catalog, const struct catalog_change *change, struct error *error);

// Removes the job's row, metrics and files, of which there may be none. If that fails, it is tried again
// after each durable change, and at the close. It also fails while an earlier deletion of that name does.
// Only the row's id and names are read.
status catalog_delete(struct catalog *catalog, const struct job_row *job, struct error *error);

// For a file whose change failed. A crash might yet bring that change to light, so the file is removed only
// after the next durable one.
void catalog_abandon_checkpoint(struct catalog *catalog, int64_t job, int64_t number);

// The step at which the job's latest row of metrics begins; 0 if it has none, or it cannot be read.
int64_t catalog_last_step(struct catalog *catalog, int64_t job);

// Appends the rows after a number, in order, until they reach 256 rows or about 512 KiB.
status catalog_read_metrics(struct catalog *catalog, int64_t job, int64_t after, metric_rows *rows,
                            struct error *error);
