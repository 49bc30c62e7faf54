// An SQLite database that goes on working on a full disk. For one thread at a time.
#pragma once

#include "base/memory.h"
#include "protocol/reader.h"
#include "training/store/disk.h"

#include <sqlite3.h>
#include <stddef.h>

enum { DATABASE_STATEMENTS_MAX = 48 };

struct database {
    sqlite3 *connection;
    struct disk_path path;
    struct {
        const char *sql;
        sqlite3_stmt *prepared;
    } statements[DATABASE_STATEMENTS_MAX];
    struct disk_file reserve; // Holds disk space, and nothing else.
    int64_t reserved, most_reserved;
    int format;                        // Of this release.
    ARRAY(struct disk_path) abandoned; // Files that go after the next durable transaction.
};

// Script n of the NULL-terminated `migrations` turns version n into the next. Close it even if this fails.
// What it holds on opening survives a loss of power, so files that it does not name may be removed.
status database_open(struct database *database, const char *folder, const char *const *migrations,
                     struct error *error);
void database_close(struct database *database);

struct parameter {
    int kind; // Such as SQLITE_INTEGER; 0 ends a list.
    int64_t integer;
    double real;
    const char *bytes;
    size_t size;
};

#define SQL_INTEGER(value) ((struct parameter){SQLITE_INTEGER, .integer = (value)})
#define SQL_REAL(value) ((struct parameter){SQLITE_FLOAT, .real = (value)})
#define SQL_TEXT(string) ((struct parameter){SQLITE_TEXT, .bytes = (string), .size = strlen(string)})
#define SQL_BLOB(text) ((struct parameter){SQLITE_BLOB, .bytes = (text).bytes, .size = (text).size})

struct query {
    const char *sql; // A literal: its address finds it prepared the next time.
    struct parameter parameters[12];
    status (*take)(void *context, sqlite3_stmt *row, struct error *error); // May be NULL.
    void *context;
    const bool *enough; // Unless NULL, no row is taken once this is true.
};

status database_query(struct database *database, const struct query *query, struct error *error);

struct name column_name(sqlite3_stmt *row, int column);

// A statement that gives no rows, and its parameters.
#define DATABASE_RUN(database, error, sql, ...) \
    database_query(database, &(struct query){sql, {__VA_ARGS__}}, error)

struct transaction {
    status (*body)(void *context, struct error *error); // May be called again after a rollback.
    void *context;
    bool durable;   // It and all before it survive a loss of power.
    bool essential; // It may use the reserve.
};

status database_transact(struct database *database, const struct transaction *transaction,
                         struct error *error);

// After much has been deleted: gives the space back, first of all to the reserve.
void database_shrink(struct database *database);

// Removes a file that only a failed transaction names. A crash might yet bring that transaction to light,
// since even a full disk may show only at the sync. So the file stays until a durable one has succeeded,
// which is tried at once.
void database_abandon(struct database *database, struct disk_path file);
