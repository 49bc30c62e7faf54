// The catalog keeps what it is given, and the files that it lists.
#include "training/rows.h"
#include "training/store/database.h"

#include <sqlite3.h>
#include <sys/wait.h>
#include <unistd.h>

static void close_catalog(void) {
    catalog_close(catalog);
    catalog = NULL;
}

START_TEST(rows_outlast_the_catalog) {
    MUST(write_job(7, "x'); DROP TABLE jobs; --", 2, 4));
    MUST(write_job(3, "b", 1, 0));
    MUST(write_metrics(7, 1, 5, 8));
    catalog_reopen();
    ck_assert_str_eq(list_jobs(), "3 alice/b:; 7 alice/x'); DROP TABLE jobs; --:2,3,4; ");
    ck_assert_int_eq(count_metrics(7), 5);
    ck_assert_int_eq(count_metrics(3), 0);
}

static void open_and_die(bool writes) {
    close_catalog();
    pid_t child = fork();
    if (child == 0) {
        if (catalog_open(folder.path, &catalog, &error) == STATUS_OK && writes &&
            write_job(1, "a", 1, 1) == STATUS_OK)
            write_metrics(1, 1, 3, 8);
        raise(SIGKILL);
    }
    ck_assert_int_eq(waitpid(child, NULL, 0), child);
}

START_TEST(rows_outlast_a_killed_process) {
    open_and_die(true);
    catalog_reopen();
    ck_assert_str_eq(list_jobs(), "1 alice/a:1; ");
    ck_assert_int_eq(count_metrics(1), 3);
}

// An open removes files on the word of those rows, and a loss of power may still take a log that is not
// synced.
START_TEST(rows_that_an_open_has_seen_outlast_the_log) {
    open_and_die(true);
    open_and_die(false);
    ck_assert_int_eq(unlink(path_join(folder.path, "catalog.db-wal").text), 0);
    catalog_reopen();
    ck_assert_str_eq(list_jobs(), "1 alice/a:1; ");
}

START_TEST(a_write_removes_only_files_that_were_listed) {
    for (int number = 1; number <= 4; number++)
        touch_checkpoint(1, number);
    MUST(write_job(1, "a", 1, 2));
    MUST(write_job(1, "a", 2, 3));
    ck_assert(!checkpoint_exists(1, 1) && checkpoint_exists(1, 2) && checkpoint_exists(1, 4));
}

START_TEST(opening_removes_what_no_row_owns) {
    struct disk_file draft;
    MUST(draft_open(&draft, path_join(folder.path, "checkpoints/2-1.safetensors").text, &error));
    disk_close(&draft);
    for (int job = 1; job <= 3; job++) {
        touch_checkpoint(job, 1);
        touch_checkpoint(job, 2);
        MUST(write_metrics(job, 1, 70, 8));
    }
    MUST(write_job(2, "a", 1, 1));
    catalog_reopen();
    ck_assert(count_files("checkpoints") == 1 && checkpoint_exists(2, 1));
    ck_assert(count_metrics(1) == 0 && count_metrics(2) == 70 && count_metrics(3) == 0);
}

START_TEST(a_row_replaces_the_job_of_its_name) {
    touch_checkpoint(1, 1);
    touch_checkpoint(2, 1);
    MUST(write_job(1, "a", 1, 1));
    MUST(write_metrics(1, 1, 3, 8));
    MUST(write_metrics(2, 1, 2, 8));
    MUST(catalog_write(catalog, &(struct catalog_change){5, &(struct job_row){5, {"bob"}, {"a"}, {"a", 1}}},
                       &error));
    MUST(write_job(2, "a", 1, 1));
    ck_assert_str_eq(list_jobs(), "2 alice/a:1; 5 bob/a:; ");
    ck_assert(!checkpoint_exists(1, 1) && checkpoint_exists(2, 1));
    ck_assert(count_metrics(1) == 0 && count_metrics(2) == 2);
}

START_TEST(deleting_gives_back_the_space) {
    touch_checkpoint(1, 1);
    MUST(write_job(1, "a", 1, 1));
    MUST(write_metrics(1, 1, 100, 10 * KIB));
    MUST(write_metrics(2, 1, 3, 8));
    catalog_reopen();
    ck_assert_int_gt(file_size(path_join(folder.path, "catalog.db").text), 1000 * KIB);
    MUST(catalog_delete(catalog, &(struct job_row){1}, &error));
    MUST(catalog_delete(catalog, &(struct job_row){9}, &error));
    ck_assert_str_eq(list_jobs(), "");
    ck_assert(count_files("checkpoints") == 0 && count_metrics(1) == 0);
    ck_assert_int_lt(file_size(path_join(folder.path, "catalog.db").text), 64 * KIB);
}

START_TEST(metrics_are_dropped_from_a_number_on) {
    MUST(write_metrics(1, 1, 9, 8));
    MUST(write_metrics(2, 1, 9, 8));
    MUST(catalog_write(catalog, &(struct catalog_change){1, .drop_metrics_from = 4}, &error));
    ck_assert(count_metrics(1) == 3 && count_metrics(2) == 9);
}

START_TEST(metrics_come_in_bounded_pages) {
    metric_rows small = {0}, large = {0};
    MUST(write_metrics(1, 1, 300, 8));
    MUST(write_metrics(2, 1, 10, 128 * KIB));
    MUST(catalog_read_metrics(catalog, 1, 10, &small, &error));
    MUST(catalog_read_metrics(catalog, 2, 0, &large, &error));
    ck_assert(small.count == 256 && small.items[0].number == 11 && large.count == 4);
    metric_rows_free(&small);
    metric_rows_free(&large);
}

START_TEST(the_log_stays_short) {
    MUST(write_metrics(1, 1, 6, MIB));
    for (int number = 7; number < 100; number++) {
        MUST(write_metrics(1, number, number, 64 * KIB));
        ck_assert_int_lt(file_size(path_join(folder.path, "catalog.db-wal").text), 3 * MIB);
    }
}

START_TEST(a_limit_on_file_size_is_a_full_disk) {
    MUST(write_job(1, "a", 1, 1));
    limit_file_size(256 * KIB);
    status result = write_metrics(1, 1, 10, 64 * KIB);
    limit_file_size(-1);
    MUST_FAIL(result, DISK_FULL, "catalog.db");
    ck_assert_int_eq(count_metrics(1), 0);
    MUST(write_metrics(1, 1, 10, 64 * KIB));
}

START_TEST(a_later_or_damaged_catalog_is_refused_and_nothing_removed) {
    struct disk_path path = path_join(folder.path, "catalog.db");
    touch_checkpoint(1, 1);
    close_catalog();
    sqlite3 *database;
    ck_assert_int_eq(sqlite3_open(path.text, &database), SQLITE_OK);
    ck_assert_int_eq(sqlite3_exec(database, "PRAGMA user_version = 99", NULL, NULL, NULL), SQLITE_OK);
    sqlite3_close(database);
    MUST_FAIL(catalog_open(folder.path, &catalog, &error), UNSUPPORTED, "later release");
    flip_bit(path.text, 0);
    MUST_FAIL(catalog_open(folder.path, &catalog, &error), DATA_LOSS, "catalog.db");
    ck_assert_int_eq(count_files("checkpoints"), 1);
}

static int count;

static status take_count(void *context, sqlite3_stmt *row, struct error *failure) {
    (void)context, (void)failure;
    count = sqlite3_column_int(row, 0);
    return STATUS_OK;
}

// Opens a database with the scripts, and counts its rows.
static status migrate_and_count(const char *const *scripts) {
    struct database database;
    struct disk_path path;
    TRY(disk_make_folder(folder.path, "migrated", &path, &error));
    struct query query = {"SELECT count(*) FROM things", .take = take_count};
    status result = database_open(&database, path.text, scripts, &error);
    if (result == STATUS_OK)
        result = database_query(&database, &query, &error);
    database_close(&database);
    return result;
}

START_TEST(migrations_run_once_each_and_wholly_or_not_at_all) {
    const char *first = "CREATE TABLE things (a); INSERT INTO things VALUES (1);";
    const char *second = "ALTER TABLE things ADD COLUMN b; INSERT INTO things VALUES (2, 2);";
    MUST(migrate_and_count((const char *[]){first, NULL}));
    ck_assert_int_ne(migrate_and_count((const char *[]){first, second, "NO SQL", NULL}), STATUS_OK);
    MUST(migrate_and_count((const char *[]){first, NULL}));
    ck_assert_int_eq(count, 1);
    for (int again = 0; again < 2; again++) {
        MUST(migrate_and_count((const char *[]){first, second, NULL}));
        ck_assert_int_eq(count, 2);
    }
    MUST_FAIL(migrate_and_count((const char *[]){first, NULL}), UNSUPPORTED, "later release");
}

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, state_make, state_remove);
    tcase_add_checked_fixture(tests, catalog_reopen, close_catalog);
    tcase_add_test(tests, rows_outlast_the_catalog);
    tcase_add_test(tests, rows_outlast_a_killed_process);
    tcase_add_test(tests, rows_that_an_open_has_seen_outlast_the_log);
    tcase_add_test(tests, a_write_removes_only_files_that_were_listed);
    tcase_add_test(tests, opening_removes_what_no_row_owns);
    tcase_add_test(tests, a_row_replaces_the_job_of_its_name);
    tcase_add_test(tests, deleting_gives_back_the_space);
    tcase_add_test(tests, metrics_are_dropped_from_a_number_on);
    tcase_add_test(tests, metrics_come_in_bounded_pages);
    tcase_add_test(tests, the_log_stays_short);
    tcase_add_test(tests, a_limit_on_file_size_is_a_full_disk);
    tcase_add_test(tests, a_later_or_damaged_catalog_is_refused_and_nothing_removed);
    tcase_add_test(tests, migrations_run_once_each_and_wholly_or_not_at_all);
}
