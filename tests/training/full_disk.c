// The state folder on a small file system that is really full. It is mounted where only this program sees it.
#include "training/data/intake.h"
#include "training/rows.h"
#include "training/samples.h"
#include "training/store/safetensors.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <unistd.h>

enum { EXIT_SKIPPED = 77, JOBS = 100 };

static bool write_setting(const char *path, const char *format, unsigned number) {
    int file = open(path, O_WRONLY | O_CLOEXEC);
    return file >= 0 && dprintf(file, format, number) > 0 && close(file) == 0;
}

static bool enter_own_namespace(void) {
    unsigned user = geteuid(), group = getegid();
    return unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 && write_setting("/proc/self/uid_map", "0 %u 1", user) &&
           write_setting("/proc/self/setgroups", "deny", 0) &&
           write_setting("/proc/self/gid_map", "0 %u 1", group) &&
           mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0;
}

static void set_up(void) {
    ck_assert_int_eq(mount("tmpfs", folder.path, "tmpfs", 0, "size=16m"), 0);
    catalog_reopen();
    datasets_reopen();
}

static void tear_down(void) {
    catalog_close(catalog);
    catalog = NULL;
    datasets_end();
    ck_assert_int_eq(umount(folder.path), 0);
}

// As another program would, down to the last page.
static void fill_disk(void) {
    static const char zeros[256 * KIB];
    struct disk_file file;
    MUST(disk_open(&file, path_join(folder.path, "filler").text, O_WRONLY | O_CREAT | O_APPEND, &error));
    while (write(file.descriptor, zeros, sizeof zeros) > 0)
        continue;
    disk_close(&file);
}

static void make_room(void) {
    disk_remove(path_join(folder.path, "filler").text);
}

static struct name name_of(int job) {
    struct name name;
    snprintf(name.text, sizeof name.text, "job-%d", job);
    return name;
}

// Before each change, the disk is filled again and a running job tries to log more.
START_TEST(jobs_can_still_be_changed_and_deleted) {
    int64_t rows = 0;
    for (int job = 1; job <= JOBS; job++)
        MUST(write_job(job, name_of(job).text, 1, 2));
    MUST(write_metrics(2, 1, 5000, KIB));
    for (int change = 0; change < 2 * JOBS - 1; change++) {
        if (change == JOBS / 2) {
            catalog_close(catalog);
            catalog = NULL;
            fill_disk();
            catalog_reopen();
        }
        fill_disk();
        status result;
        while ((result = write_metrics(1, rows + 1, rows + 1, 8 * KIB)) == STATUS_OK)
            rows++;
        MUST_FAIL(result, DISK_FULL, "No space left");
        if (change < JOBS)
            MUST(write_job(change + 1, name_of(change + 1).text, 2, 3));
        else
            MUST(catalog_delete(catalog, &(struct job_row){change - JOBS + 2}, &error));
    }
    ck_assert_str_eq(list_jobs(), "1 alice/job-1:2,3; ");
    ck_assert(count_metrics(1) == rows && count_metrics(2) == 0);

    make_room();
    MUST(write_metrics(1, rows + 1, rows + 1, 8));
    ck_assert_int_eq(file_size(path_join(folder.path, "reserve").text), 4 * MIB);
}

START_TEST(a_change_too_large_for_the_reserve_changes_nothing) {
    touch_checkpoint(1, 1);
    MUST(write_job(1, "a", 1, 1));
    fill_disk();
    struct job_row row = {1, {"alice"}, {"a"}, {memory_zeroed(6, MIB), 6 * MIB}};
    MUST_FAIL(catalog_write(catalog, &(struct catalog_change){1, &row}, &error), DISK_FULL, "catalog.db");
    job_row_free(&row);
    ck_assert_str_eq(list_jobs(), "1 alice/a:1; ");
    ck_assert(checkpoint_exists(1, 1));
    fill_disk();
    MUST(catalog_delete(catalog, &(struct job_row){1}, &error));
}

START_TEST(a_checkpoint_leaves_no_part_behind) {
    struct tensor_set set = {0};
    MUST(tensor_set_add(&set, &(struct named_tensor){"large", {DTYPE_UINT8, SHAPE(16 * MIB)}}, &error));
    MUST_FAIL(safetensors_write(path_join(folder.path, "checkpoints/1-1.safetensors").text, &set, &error),
              DISK_FULL, "No space left");
    ck_assert_int_eq(count_files("checkpoints"), 0);
    tensor_set_free(&set);
}

START_TEST(a_new_dataset_takes_the_room_of_unused_ones_only) {
    struct dataset *used = example_dataset((struct example){100, 4000}), *added;
    struct disk_path unused[2];
    for (int i = 0; i < 2; i++) {
        struct dataset *dataset = example_dataset((struct example){101 + i, 4000});
        unused[i] = dataset_path(dataset);
        dataset_release(dataset);
    }
    fill_disk();
    MUST_FAIL(example_upload((struct example){300, 4000}, &added, NULL), DISK_FULL, "it needs 1.1 MiB");
    ck_assert_int_eq(count_files("datasets"), 3);
    MUST(example_upload((struct example){90, 4000}, &added, NULL));
    ck_assert(file_size(unused[0].text) < 0 && file_size(unused[1].text) > 0);
    ck_assert(file_size(dataset_path(used).text) > 0);
    dataset_release(used);
    dataset_release(added);
}

START_TEST(the_cache_gives_way_when_the_disk_fills_during_an_upload) {
    static const char zeros[300 * KIB];
    struct intake *intake;
    struct dataset *dataset;
    bool begun;
    dataset_release(example_dataset((struct example){100, 4000}));
    MUST(intake_new(datasets, "alice", &(struct type){DTYPE_INT16, SHAPE(sizeof zeros)}, 1, NULL, &intake,
                    &error));
    MUST(intake_begin(intake, &begun, &dataset, &error));
    fill_disk();
    MUST(intake_write(intake, zeros, sizeof zeros, &error));
    MUST_FAIL(intake_write(intake, zeros, sizeof zeros, &error), DISK_FULL, "No space left");
    intake_free(intake);
    ck_assert_int_eq(count_files("datasets"), 0);
}

// This one is here because a real disk would take seconds to sync so many files.
START_TEST(the_cache_is_bounded_while_there_is_room) {
    enum { MOST = 1024 };
    struct dataset *used = example_dataset((struct example){1, 0});
    struct disk_path oldest[2];
    for (int i = 0; i < MOST + 2; i++) {
        struct dataset *dataset = example_dataset((struct example){1, 1 + i});
        if (i < 2)
            oldest[i] = dataset_path(dataset);
        dataset_release(dataset);
    }
    ck_assert(file_size(oldest[0].text) < 0 && file_size(oldest[1].text) > 0);
    ck_assert_int_eq(count_files("datasets"), 1 + MOST + 1);
    dataset_release(used);
}

void add_tests(TCase *tests) {
    if (!enter_own_namespace()) {
        perror("skipped: this system gives no mount namespace");
        exit(EXIT_SKIPPED);
    }
    tcase_add_checked_fixture(tests, state_make, state_remove);
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, jobs_can_still_be_changed_and_deleted);
    tcase_add_test(tests, a_change_too_large_for_the_reserve_changes_nothing);
    tcase_add_test(tests, a_checkpoint_leaves_no_part_behind);
    tcase_add_test(tests, a_new_dataset_takes_the_room_of_unused_ones_only);
    tcase_add_test(tests, the_cache_gives_way_when_the_disk_fills_during_an_upload);
    tcase_add_test(tests, the_cache_is_bounded_while_there_is_room);
}
