// Statements, transactions and migrations over SQLite, and the reserve for a full disk.
#include "training/store/database.h"

#include "base/sizes.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

// The reserve is given up a little at a time, since anyone may take what is left over.
enum { RESERVE_BYTES = 4 * MIB, RESERVE_STEP_BYTES = 128 * KIB };

// An exclusive lock needs no shared memory, which could not be made on a full disk. Overwriting deleted rows
// would need room in the log. The log is kept well below the reserve, which may have to pay for emptying it.
static const char settings[] = "PRAGMA locking_mode = EXCLUSIVE; PRAGMA secure_delete = OFF;"
                               "PRAGMA temp_store = MEMORY; PRAGMA wal_autocheckpoint = 256;"
                               "PRAGMA journal_size_limit = 2097152;";
static const char first_settings[] = "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL;";

// sqlite3_system_errno misses a commit that fails, so the log's file is asked too.
static int system_error(sqlite3 *connection) {
    int number = 0;
    sqlite3_file *log = NULL;
    sqlite3_file_control(connection, NULL, SQLITE_FCNTL_JOURNAL_POINTER, &log);
    if (log && log->pMethods)
        log->pMethods->xFileControl(log, SQLITE_FCNTL_LAST_ERRNO, &number);
    return number ? number : sqlite3_system_errno(connection);
}

static status fail(const struct database *database, int code, struct error *error) {
    if (code == SQLITE_NOMEM)
        return FAIL_MEMORY(error);
    if (code == SQLITE_FULL || code == SQLITE_IOERR || code == SQLITE_CANTOPEN) {
        errno = code == SQLITE_FULL ? ENOSPC : system_error(database->connection);
        if (errno)
            return disk_fail("use", database->path.text, error);
    }
    if (code == SQLITE_CONSTRAINT)
        return FAIL(error, INTERNAL, "%s: %s", database->path.text, sqlite3_errmsg(database->connection));
    return FAIL(error, DATA_LOSS, "cannot use %s: %s", database->path.text,
                sqlite3_errmsg(database->connection));
}

static status run_script(struct database *database, const char *sql, struct error *error) {
    int code = sqlite3_exec(database->connection, sql, NULL, NULL, NULL);
    return code == SQLITE_OK ? STATUS_OK : fail(database, code, error);
}

static status prepare(struct database *database, const char *sql, sqlite3_stmt **statement,
                      struct error *error) {
    int i = 0;
    while (database->statements[i].sql && database->statements[i].sql != sql)
        if (++i == DATABASE_STATEMENTS_MAX)
            return FAIL(error, INTERNAL, "the database has too many statements");
    int code = SQLITE_OK;
    if (!database->statements[i].prepared)
        code = sqlite3_prepare_v2(database->connection, sql, -1, &database->statements[i].prepared, NULL);
    database->statements[i].sql = sql;
    *statement = database->statements[i].prepared;
    return code == SQLITE_OK ? STATUS_OK : fail(database, code, error);
}

static int bind_parameter(sqlite3_stmt *statement, int number, const struct parameter *parameter) {
    const char *bytes = parameter->bytes ? parameter->bytes : "";
    switch (parameter->kind) {
    case SQLITE_INTEGER:
        return sqlite3_bind_int64(statement, number, parameter->integer);
    case SQLITE_FLOAT:
        return sqlite3_bind_double(statement, number, parameter->real);
    case SQLITE_TEXT:
        return sqlite3_bind_text64(statement, number, bytes, parameter->size, SQLITE_STATIC, SQLITE_UTF8);
    default:
        return sqlite3_bind_blob64(statement, number, bytes, parameter->size, SQLITE_STATIC);
    }
}

static status take_rows(struct database *database, sqlite3_stmt *statement, const struct query *query,
                        struct error *error) {
    for (int i = 0; query->parameters[i].kind; i++) {
        int code = bind_parameter(statement, i + 1, &query->parameters[i]);
        if (code != SQLITE_OK)
            return fail(database, code, error);
    }
    while (!query->enough || !*query->enough) {
        int code = sqlite3_step(statement);
        if (code != SQLITE_ROW)
            return code == SQLITE_DONE ? STATUS_OK : fail(database, code, error);
        if (query->take)
            TRY(query->take(query->context, statement, error));
    }
    return STATUS_OK;
}

status database_query(struct database *database, const struct query *query, struct error *error) {
    sqlite3_stmt *statement = NULL;
    TRY(prepare(database, query->sql, &statement, error));
    status result = take_rows(database, statement, query, error);
    sqlite3_reset(statement);
    sqlite3_clear_bindings(statement);
    return result;
}

struct name column_name(sqlite3_stmt *row, int column) {
    struct name name;
    const char *text = (const char *)sqlite3_column_text(row, column);
    snprintf(name.text, sizeof name.text, "%s", text ? text : "");
    return name;
}

static void fill_reserve(struct database *database) {
    while (database->reserved < RESERVE_BYTES &&
           posix_fallocate(database->reserve.descriptor, database->reserved, RESERVE_STEP_BYTES) == 0)
        database->reserved += RESERVE_STEP_BYTES;
    database->most_reserved = MAX(database->most_reserved, database->reserved);
}

// Some file systems refuse to allocate on a full disk even what a file already has.
static status open_reserve(struct database *database, const char *folder, struct error *error) {
    TRY(disk_open(&database->reserve, path_join(folder, "reserve").text, O_RDWR | O_CREAT, error));
    off_t size = lseek(database->reserve.descriptor, 0, SEEK_END);
    database->reserved = MAX(size, 0) / RESERVE_STEP_BYTES * RESERVE_STEP_BYTES;
    fill_reserve(database);
    return STATUS_OK;
}

static bool spend_reserve(struct database *database) {
    if (database->reserved == 0)
        return false;
    database->reserved -= RESERVE_STEP_BYTES;
    return ftruncate(database->reserve.descriptor, database->reserved) == 0;
}

// Once the log has been copied into the database, it is written again from its start, which takes no space.
static bool rewind_log(struct database *database) {
    return sqlite3_wal_checkpoint_v2(database->connection, NULL, SQLITE_CHECKPOINT_RESTART, NULL, NULL) ==
           SQLITE_OK;
}

static status write_format(void *context, struct error *error) {
    struct database *database = context;
    char sql[48]; // A pragma takes no parameters.
    snprintf(sql, sizeof sql, "PRAGMA user_version = %d", database->format);
    return run_script(database, sql, error);
}

// A commit whose sync failed is whole in the log until another is written over it. One that changes nothing
// writes nothing, so the format is written again.
static status attempt(struct database *database, const struct transaction *transaction, struct error *error) {
    TRY(run_script(database,
                   transaction->durable ? "PRAGMA synchronous = FULL; BEGIN"
                                        : "PRAGMA synchronous = NORMAL; BEGIN",
                   error));
    status result = transaction->body(transaction->context, error);
    bool settles = transaction->durable && database->abandoned.count;
    if (result == STATUS_OK && settles)
        result = write_format(database, error);
    if (result == STATUS_OK)
        result = run_script(database, "COMMIT", error);
    if (!sqlite3_get_autocommit(database->connection))
        sqlite3_exec(database->connection, "ROLLBACK", NULL, NULL, NULL);
    if (result == STATUS_OK && settles) {
        for (int i = 0; i < database->abandoned.count; i++)
            disk_remove(database->abandoned.items[i].text);
        ARRAY_FREE(&database->abandoned);
    }
    return result;
}

status database_transact(struct database *database, const struct transaction *transaction,
                         struct error *error) {
    fill_reserve(database);
    if (!transaction->essential && database->reserved < database->most_reserved)
        return fail(database, SQLITE_FULL, error); // Its rows would have to be paid for from the reserve.
    status result = attempt(database, transaction, error);
    if (result != STATUS_DISK_FULL || !transaction->essential)
        return result;
    do {
        rewind_log(database);
        result = attempt(database, transaction, error);
    } while (result == STATUS_DISK_FULL && spend_reserve(database));
    fill_reserve(database);
    return result;
}

// Without memory to note it, the file stays until the next open.
void database_abandon(struct database *database, struct disk_path file) {
    struct error ignored;
    struct transaction overwrite = {write_format, database, .durable = true, .essential = true};
    if (database_transact(database, &overwrite, &ignored) == STATUS_OK)
        disk_remove(file.text);
    else
        (void)ARRAY_PUSH(&database->abandoned, file);
}

void database_shrink(struct database *database) {
    rewind_log(database);
    fill_reserve(database);
}

struct migration {
    struct database *database;
    const char *const *scripts;
    int version;
};

static status take_version(void *context, sqlite3_stmt *row, struct error *error) {
    struct migration *migration = context;
    migration->version = sqlite3_column_int(row, 0);
    if (migration->version < 0 || migration->version > migration->database->format)
        return FAIL(error, UNSUPPORTED, "%s is from a later release: it has format %d, and this one reads %d",
                    migration->database->path.text, migration->version, migration->database->format);
    return STATUS_OK;
}

static status migrate(void *context, struct error *error) {
    const struct migration *migration = context;
    for (int version = migration->version; version < migration->database->format; version++)
        TRY(run_script(migration->database, migration->scripts[version], error));
    return write_format(migration->database, error);
}

status database_open(struct database *database, const char *folder, const char *const *migrations,
                     struct error *error) {
    *database = (struct database){.path = path_join(folder, "catalog.db"), .reserve = {-1}};
    int code = sqlite3_open_v2(database->path.text, &database->connection,
                               SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX, NULL);
    if (code != SQLITE_OK)
        return fail(database, code, error);
    TRY(run_script(database, settings, error));

    struct migration migration = {database, migrations};
    while (migrations[database->format])
        database->format++;
    struct query version = {"PRAGMA user_version", .take = take_version, .context = &migration};
    TRY(database_query(database, &version, error));
    if (migration.version == 0)
        TRY(run_script(database, first_settings, error));
    // After a crash the log may hold a commit that was never synced. It now counts, and the files that it has
    // replaced will be removed, so it has to be made durable in one way or the other.
    bool is_durable = rewind_log(database);
    TRY(open_reserve(database, folder, error));
    if (is_durable && migration.version == database->format)
        return STATUS_OK;
    struct transaction transaction = {migrate, &migration, .durable = !is_durable, .essential = true};
    return database_transact(database, &transaction, error);
}

void database_close(struct database *database) {
    for (int i = 0; i < DATABASE_STATEMENTS_MAX; i++)
        sqlite3_finalize(database->statements[i].prepared);
    sqlite3_close(database->connection);
    disk_close(&database->reserve);
    ARRAY_FREE(&database->abandoned);
}
