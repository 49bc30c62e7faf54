// The tables of jobs, checkpoints and metrics, and the checkpoints' files.
#include "training/store/catalog.h"

#include "base/log.h"
#include "training/store/database.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    PAGE_ROWS = 256,
    PAGE_BYTES = 512 * KIB,
    PURGED_ROWS = 32, // In one transaction, whose log must fit in the reserve.
};

// A release only ever adds to this list.
static const char *const migrations[] = {
    "CREATE TABLE jobs (id INTEGER PRIMARY KEY, user TEXT NOT NULL, name TEXT NOT NULL,"
    "                   summary BLOB NOT NULL, UNIQUE (user, name));"
    "CREATE TABLE checkpoints (job INTEGER, number INTEGER, step INTEGER NOT NULL, best INTEGER NOT NULL,"
    "                          PRIMARY KEY (job, number)) WITHOUT ROWID;"
    "CREATE TABLE metrics (job INTEGER NOT NULL, number INTEGER NOT NULL, validation INTEGER NOT NULL,"
    "                      objective TEXT NOT NULL, step INTEGER NOT NULL, epoch INTEGER NOT NULL, time REAL,"
    "                      names BLOB NOT NULL, numbers BLOB NOT NULL, place INTEGER NOT NULL,"
    "                      epoch_steps INTEGER NOT NULL, PRIMARY KEY (job, number));"
    "CREATE TABLE tokens (id TEXT PRIMARY KEY, user TEXT NOT NULL, hash TEXT NOT NULL,"
    "                     admin INTEGER NOT NULL, created INTEGER NOT NULL, read_only INTEGER NOT NULL);"
    "CREATE TABLE named_versions (id INTEGER PRIMARY KEY, owner TEXT NOT NULL, name TEXT NOT NULL,"
    "                             number INTEGER NOT NULL, tensors BLOB NOT NULL);"
    "CREATE TABLE named_sets (owner TEXT, name TEXT, version INTEGER NOT NULL, readers BLOB NOT NULL,"
    "                         PRIMARY KEY (owner, name)) WITHOUT ROWID;"
    "CREATE TABLE usage (hour INTEGER, user TEXT, device TEXT, nanoseconds INTEGER NOT NULL,"
    "                    steps INTEGER NOT NULL, byte_seconds REAL NOT NULL, peak_bytes INTEGER NOT NULL,"
    "                    PRIMARY KEY (hour, user, device)) WITHOUT ROWID;"
    "CREATE INDEX usage_by_user ON usage (user, hour, device);",
    NULL,
};

typedef ARRAY(int64_t) numbers;

struct catalog {
    struct database database;
    struct disk_path checkpoints;
    ARRAY(struct job_row) undeleted; // With only their ids and names.
};

struct database *catalog_database(struct catalog *catalog) {
    return &catalog->database;
}

void job_row_free(struct job_row *row) {
    text_free(&row->summary);
    ARRAY_FREE(&row->checkpoints);
}

bool job_rows_share_name(const struct job_row *one, const struct job_row *other) {
    return strcmp(one->name.text, other->name.text) == 0 && strcmp(one->user.text, other->user.text) == 0;
}

static void metric_row_free(struct metric_row *row) {
    text_free(&row->names);
    text_free(&row->values);
}

void metric_rows_free(metric_rows *rows) {
    for (int i = 0; i < rows->count; i++)
        metric_row_free(&rows->items[i]);
    ARRAY_FREE(rows);
}

static struct name file_name(int64_t job, int64_t number) {
    struct name name;
    snprintf(name.text, sizeof name.text, "%" PRId64 "-%" PRId64 ".safetensors", job, number);
    return name;
}

static struct disk_path file_path(const struct catalog *catalog, int64_t job, int64_t number) {
    return path_join(catalog->checkpoints.text, file_name(job, number).text);
}

void catalog_checkpoint_path(const struct catalog *catalog, int64_t job, int64_t number, struct text *path) {
    text_print(path, "%s", file_path(catalog, job, number).text);
}

// --- Reading ---

static status take_numbers(void *context, sqlite3_stmt *row, struct error *error) {
    for (int column = 0; column < sqlite3_column_count(row); column++)
        if (!ARRAY_PUSH((numbers *)context, sqlite3_column_int64(row, column)))
            return FAIL_MEMORY(error);
    return STATUS_OK;
}

static struct text column_bytes(sqlite3_stmt *row, int column) {
    const void *bytes = sqlite3_column_blob(row, column);
    size_t size = (size_t)sqlite3_column_bytes(row, column);
    struct text text = {.failed = size && !bytes};
    if (text_reserve(&text, size))
        text_append(&text, bytes, bytes ? size : 0);
    return text;
}

static status take_checkpoint(void *context, sqlite3_stmt *row, struct error *error) {
    struct checkpoint_row checkpoint = {sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1),
                                        sqlite3_column_int(row, 2)};
    return ARRAY_PUSH(&((struct job_row *)context)->checkpoints, checkpoint) ? STATUS_OK : FAIL_MEMORY(error);
}

struct job_reading {
    struct catalog *catalog;
    status (*take)(void *context, struct job_row *row, struct error *error);
    void *context;
};

static status take_job(void *context, sqlite3_stmt *row, struct error *error) {
    const struct job_reading *reading = context;
    struct job_row job = {sqlite3_column_int64(row, 0), column_name(row, 1), column_name(row, 2),
                          column_bytes(row, 3)};
    struct query query = {"SELECT number, step, best FROM checkpoints WHERE job = ? ORDER BY number",
                          {SQL_INTEGER(job.id)},
                          take_checkpoint,
                          &job};
    status result =
        job.summary.failed ? FAIL_MEMORY(error) : database_query(&reading->catalog->database, &query, error);
    for (int c = 0; c < job.checkpoints.count; c++)
        job.checkpoints.items[c].bytes =
            disk_size(file_path(reading->catalog, job.id, job.checkpoints.items[c].number).text);
    if (result == STATUS_OK)
        return reading->take(reading->context, &job, error);
    job_row_free(&job);
    return result;
}

status catalog_read_jobs(struct catalog *catalog,
                         status (*take)(void *context, struct job_row *row, struct error *error),
                         void *context, struct error *error) {
    struct query query = {"SELECT id, user, name, summary FROM jobs ORDER BY id", .take = take_job,
                          .context = &(struct job_reading){catalog, take, context}};
    return database_query(&catalog->database, &query, error);
}

struct page {
    metric_rows *rows;
    size_t bytes;
    bool full;
};

static status take_metrics(void *context, sqlite3_stmt *row, struct error *error) {
    struct page *page = context;
    struct metric_row metrics = {
        .number = sqlite3_column_int64(row, 0),
        .validation = sqlite3_column_int(row, 1),
        .objective = column_name(row, 2),
        .step = sqlite3_column_int64(row, 3),
        .epoch = sqlite3_column_int64(row, 4),
        .place = sqlite3_column_int64(row, 8),
        .epoch_steps = sqlite3_column_int64(row, 9),
        .time = sqlite3_column_double(row, 5),
        .names = column_bytes(row, 6),
        .values = column_bytes(row, 7),
    };
    if (metrics.names.failed || metrics.values.failed || !ARRAY_PUSH(page->rows, metrics)) {
        metric_row_free(&metrics);
        return FAIL_MEMORY(error);
    }
    page->bytes += metrics.names.size + metrics.values.size;
    page->full = page->bytes >= PAGE_BYTES;
    return STATUS_OK;
}

status catalog_read_metrics(struct catalog *catalog, int64_t job, int64_t after, metric_rows *rows,
                            struct error *error) {
    struct page page = {rows};
    struct query query = {
        "SELECT number, validation, objective, step, epoch, time, names, numbers, place, epoch_steps"
        " FROM metrics WHERE job = ? AND number > ? ORDER BY number LIMIT ?",
        {SQL_INTEGER(job), SQL_INTEGER(after), SQL_INTEGER(PAGE_ROWS)},
        take_metrics,
        &page,
        &page.full};
    return database_query(&catalog->database, &query, error);
}

int64_t catalog_last_step(struct catalog *catalog, int64_t job) {
    numbers steps = {0};
    struct error ignored;
    struct query query = {"SELECT step FROM metrics WHERE job = ? ORDER BY number DESC LIMIT 1",
                          {SQL_INTEGER(job)},
                          take_numbers,
                          &steps};
    database_query(&catalog->database, &query, &ignored);
    int64_t step = steps.count ? steps.items[0] : 0;
    ARRAY_FREE(&steps);
    return step;
}

// --- Writing ---

struct writing {
    struct catalog *catalog;
    const struct catalog_change *change;
    numbers jobs;  // Whose rows were removed.
    numbers files; // That those listed: pairs of a job and a number.
    bool more;
};

static status delete_some_metrics(void *context, struct error *error) {
    struct writing *writing = context;
    struct database *database = &writing->catalog->database;
    TRY(DATABASE_RUN(database, error,
                     "DELETE FROM metrics WHERE rowid IN"
                     " (SELECT rowid FROM metrics WHERE job = ? ORDER BY number DESC LIMIT ?)",
                     SQL_INTEGER(writing->change->job), SQL_INTEGER(PURGED_ROWS)));
    writing->more = sqlite3_changes(database->connection) == PURGED_ROWS;
    return STATUS_OK;
}

// The job is gone whether or not this works, and what is left is tried again at the next open.
static void purge_metrics(struct catalog *catalog, int64_t job) {
    struct writing writing = {catalog, &(struct catalog_change){job}, .more = true};
    struct transaction transaction = {delete_some_metrics, &writing, .essential = true};
    struct error error;
    status result = STATUS_OK;
    while (writing.more && result == STATUS_OK)
        result = database_transact(&catalog->database, &transaction, &error);
    if (result != STATUS_OK)
        log_warning("the metrics of a deleted job remain: %s", error.message);
    database_shrink(&catalog->database);
}

// Removes the row of the change's job, and any that has the name of its new one.
static status remove_rows(void *context, struct error *error) {
    struct writing *writing = context;
    struct database *database = &writing->catalog->database;
    const struct job_row *row = writing->change->row;
    writing->jobs.count = writing->files.count = 0;
    struct query jobs = {"DELETE FROM jobs WHERE id = ? OR (user = ? AND name = ?) RETURNING id",
                         {SQL_INTEGER(writing->change->job), SQL_TEXT(row ? row->user.text : ""),
                          SQL_TEXT(row ? row->name.text : "")},
                         take_numbers,
                         &writing->jobs};
    TRY(database_query(database, &jobs, error));
    for (int i = 0; i < writing->jobs.count; i++) {
        struct query checkpoints = {"DELETE FROM checkpoints WHERE job = ? RETURNING job, number",
                                    {SQL_INTEGER(writing->jobs.items[i])},
                                    take_numbers,
                                    &writing->files};
        TRY(database_query(database, &checkpoints, error));
    }
    return STATUS_OK;
}

static status add_row(struct database *database, int64_t job, const struct job_row *row,
                      struct error *error) {
    if (row->summary.failed)
        return FAIL_MEMORY(error);
    TRY(DATABASE_RUN(database, error, "INSERT INTO jobs VALUES (?, ?, ?, ?)", SQL_INTEGER(job),
                     SQL_TEXT(row->user.text), SQL_TEXT(row->name.text), SQL_BLOB(row->summary)));
    for (int i = 0; i < row->checkpoints.count; i++) {
        const struct checkpoint_row *checkpoint = &row->checkpoints.items[i];
        TRY(DATABASE_RUN(database, error, "INSERT INTO checkpoints VALUES (?, ?, ?, ?)", SQL_INTEGER(job),
                         SQL_INTEGER(checkpoint->number), SQL_INTEGER(checkpoint->step),
                         SQL_INTEGER(checkpoint->best)));
    }
    return STATUS_OK;
}

static status add_metrics(struct database *database, int64_t job, const struct metric_row *row,
                          struct error *error) {
    if (row->names.failed || row->values.failed)
        return FAIL_MEMORY(error);
    return DATABASE_RUN(
        database, error, "INSERT OR REPLACE INTO metrics VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        SQL_INTEGER(job), SQL_INTEGER(row->number), SQL_INTEGER(row->validation),
        SQL_TEXT(row->objective.text), SQL_INTEGER(row->step), SQL_INTEGER(row->epoch), SQL_REAL(row->time),
        SQL_BLOB(row->names), SQL_BLOB(row->values), SQL_INTEGER(row->place), SQL_INTEGER(row->epoch_steps));
}

static status apply_change(void *context, struct error *error) {
    struct writing *writing = context;
    struct database *database = &writing->catalog->database;
    const struct catalog_change *change = writing->change;
    if (change->row) {
        TRY(remove_rows(writing, error));
        TRY(add_row(database, change->job, change->row, error));
    }
    if (change->drop_metrics_from)
        TRY(DATABASE_RUN(database, error, "DELETE FROM metrics WHERE job = ? AND number >= ?",
                         SQL_INTEGER(change->job), SQL_INTEGER(change->drop_metrics_from)));
    for (int i = 0; i < change->metrics.count; i++)
        TRY(add_metrics(database, change->job, &change->metrics.items[i], error));
    return STATUS_OK;
}

static bool lists(const struct catalog_change *change, int64_t job, int64_t number) {
    for (int i = 0; change->row && job == change->job && i < change->row->checkpoints.count; i++)
        if (change->row->checkpoints.items[i].number == number)
            return true;
    return false;
}

// Runs the transaction, and then removes what only the rows that it removed referred to.
static status commit(struct writing *writing, const struct transaction *transaction, struct error *error) {
    struct catalog *catalog = writing->catalog;
    status result = database_transact(&catalog->database, transaction, error);
    for (int i = 0; i < writing->files.count && result == STATUS_OK; i += 2) {
        int64_t job = writing->files.items[i], number = writing->files.items[i + 1];
        if (!lists(writing->change, job, number))
            disk_remove(file_path(catalog, job, number).text);
    }
    for (int i = 0; i < writing->jobs.count && result == STATUS_OK; i++)
        if (writing->jobs.items[i] != writing->change->job)
            purge_metrics(catalog, writing->jobs.items[i]);
    ARRAY_FREE(&writing->jobs);
    ARRAY_FREE(&writing->files);
    return result;
}

static status delete_job(struct catalog *catalog, int64_t job, struct error *error) {
    struct writing writing = {catalog, &(struct catalog_change){job}};
    TRY(commit(&writing, &(struct transaction){remove_rows, &writing, .durable = true, .essential = true},
               error));
    purge_metrics(catalog, job);
    return STATUS_OK;
}

// Of the jobs with the name of `namesake`, or of all if that is NULL.
static status finish_deletions(struct catalog *catalog, const struct job_row *namesake, struct error *error) {
    struct job_row *jobs = catalog->undeleted.items;
    for (int i = catalog->undeleted.count - 1; i >= 0; i--) {
        if (namesake && !job_rows_share_name(&jobs[i], namesake))
            continue;
        TRY(delete_job(catalog, jobs[i].id, error));
        jobs[i] = jobs[--catalog->undeleted.count];
    }
    return STATUS_OK;
}

static void retry_deletions(struct catalog *catalog) {
    struct error ignored;
    (void)finish_deletions(catalog, NULL, &ignored);
}

status catalog_write(struct catalog *catalog, const struct catalog_change *change, struct error *error) {
    struct writing writing = {catalog, change};
    struct transaction transaction = {apply_change, &writing, .durable = change->row != NULL,
                                      .essential = change->row || !change->metrics.count};
    TRY(commit(&writing, &transaction, error));
    if (transaction.durable)
        retry_deletions(catalog);
    return STATUS_OK;
}

status catalog_delete(struct catalog *catalog, const struct job_row *job, struct error *error) {
    if (delete_job(catalog, job->id, error) != STATUS_OK) {
        (void)ARRAY_PUSH(&catalog->undeleted, (struct job_row){job->id, job->user, job->name});
        return error->code;
    }
    TRY(finish_deletions(catalog, job, error));
    retry_deletions(catalog);
    return STATUS_OK;
}

void catalog_abandon_checkpoint(struct catalog *catalog, int64_t job, int64_t number) {
    database_abandon(&catalog->database, file_path(catalog, job, number));
}

// --- Opening ---

static status remove_if_unlisted(void *context, const char *name, struct error *error) {
    struct catalog *catalog = context;
    char *rest;
    int64_t job = strtoll(name, &rest, 10), number = *rest ? strtoll(rest + 1, NULL, 10) : 0;
    numbers found = {0};
    struct query query = {"SELECT 1 FROM checkpoints WHERE job = ? AND number = ?",
                          {SQL_INTEGER(job), SQL_INTEGER(number)},
                          take_numbers,
                          &found};
    status result = database_query(&catalog->database, &query, error);
    if (result == STATUS_OK && (!found.count || strcmp(name, file_name(job, number).text) != 0))
        disk_remove(path_join(catalog->checkpoints.text, name).text);
    ARRAY_FREE(&found);
    return result;
}

static status purge_orphans(struct catalog *catalog, struct error *error) {
    numbers jobs = {0};
    // Hops from each job's metrics to the next job's, instead of reading them all.
    struct query query = {"WITH RECURSIVE owners (job) AS (SELECT min(job) FROM metrics UNION ALL"
                          " SELECT (SELECT min(job) FROM metrics WHERE job > owners.job) FROM owners"
                          " WHERE job NOT NULL)"
                          " SELECT job FROM owners WHERE job NOT NULL AND job NOT IN (SELECT id FROM jobs)",
                          .take = take_numbers, .context = &jobs};
    status result = database_query(&catalog->database, &query, error);
    for (int i = 0; i < jobs.count; i++)
        purge_metrics(catalog, jobs.items[i]);
    ARRAY_FREE(&jobs);
    return result;
}

static status open_parts(struct catalog *catalog, const char *state_folder, struct error *error) {
    TRY(database_open(&catalog->database, state_folder, migrations, error));
    TRY(disk_make_folder(state_folder, "checkpoints", &catalog->checkpoints, error));
    TRY(disk_list(catalog->checkpoints.text, remove_if_unlisted, catalog, error));
    return purge_orphans(catalog, error);
}

status catalog_open(const char *state_folder, struct catalog **catalog, struct error *error) {
    *catalog = NEW(struct catalog);
    if (!*catalog)
        return FAIL_MEMORY(error);
    status result = open_parts(*catalog, state_folder, error);
    if (result != STATUS_OK) {
        catalog_close(*catalog);
        *catalog = NULL;
    }
    return result;
}

void catalog_close(struct catalog *catalog) {
    if (!catalog)
        return;
    retry_deletions(catalog);
    database_close(&catalog->database);
    ARRAY_FREE(&catalog->undeleted);
    memory_free(catalog);
}
