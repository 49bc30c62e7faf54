// The kernel cache on disk: what it finds, what it distrusts and what it drops.
#include "base/sizes.h"
#include "kernels/cuda/compile/compiler.h"
#include "support/test.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char root[64], folder[96], last_file[160];
static int64_t file_count, file_bytes;

static struct disk_cache *open_cache(int64_t most_bytes) {
    struct disk_cache *cache;
    struct error error;
    ck_assert_int_eq(disk_cache_open(folder, most_bytes, &cache, &error), STATUS_OK);
    return cache;
}

static void make_root(void) {
    snprintf(root, sizeof root, "/tmp/tensord-cache-XXXXXX");
    ck_assert_ptr_nonnull(mkdtemp(root));
    snprintf(folder, sizeof folder, "%s/cache/kernels", root);
}

static int remove_one(const char *path, const struct stat *facts, int kind, struct FTW *walk) {
    (void)facts, (void)kind, (void)walk;
    return remove(path);
}

static void remove_root(void) {
    ck_assert_int_eq(nftw(root, remove_one, 8, FTW_DEPTH | FTW_PHYS), 0);
}

static int count_one(const char *path, const struct stat *facts, int kind) {
    if (kind == FTW_F) {
        file_count++;
        file_bytes += facts->st_size;
        snprintf(last_file, sizeof last_file, "%s", path);
    }
    return 0;
}

static void count_files(void) {
    file_count = file_bytes = 0;
    ck_assert_int_eq(ftw(folder, count_one, 8), 0);
}

static void put(struct disk_cache *cache, int number, int size) {
    struct text key = {0}, value = {0};
    text_print(&key, "key %d", number);
    text_print(&value, "%*d", size, number);
    disk_cache_write(cache, &key, &value);
    text_free(&key);
    text_free(&value);
}

static bool has(struct disk_cache *cache, int number) {
    struct text key = {0}, value = {0};
    text_print(&key, "key %d", number);
    bool found = disk_cache_read(cache, &key, &value);
    ck_assert(found ? strtol(value.bytes, NULL, 10) == number : value.size == 0);
    text_free(&key);
    text_free(&value);
    return found;
}

static void flip_bit(const char *path, int64_t at) {
    char byte;
    int file = open(path, O_RDWR);
    ck_assert_int_eq(pread(file, &byte, 1, at), 1);
    byte ^= 1;
    ck_assert_int_eq(pwrite(file, &byte, 1, at), 1);
    close(file);
}

START_TEST(an_entry_with_any_damage_is_a_miss) {
    struct disk_cache *cache = open_cache(MIB);
    ck_assert(!has(cache, 1));
    put(cache, 1, 10);
    count_files();
    for (int64_t at = 0; at < 2 * file_bytes; at++) {
        ck_assert(has(cache, 1));
        if (at % 2)
            ck_assert_int_eq(truncate(last_file, at / 2), 0);
        else
            flip_bit(last_file, at / 2);
        ck_assert(!has(cache, 1));
        put(cache, 1, 10);
    }
    disk_cache_close(cache);
}
END_TEST

// File times are too coarse to tell quick writes apart.
static int age_one(const char *path, const struct stat *facts, int kind) {
    struct timespec earlier = {.tv_sec = facts->st_mtim.tv_sec - 10};
    return kind == FTW_F ? utimensat(AT_FDCWD, path, (struct timespec[]){earlier, earlier}, 0) : 0;
}

START_TEST(the_least_recently_used_are_dropped) {
    enum { BOUND = 64 * KIB, SIZE = 4 * KIB };
    struct disk_cache *cache = open_cache(BOUND);
    for (int i = 0; i < 40; i++) {
        put(cache, i, SIZE);
        count_files();
        ck_assert_int_le(file_bytes, BOUND);
        ck_assert_int_eq(ftw(folder, age_one, 8), 0);
        ck_assert(has(cache, 0));
    }
    disk_cache_close(cache);
    cache = open_cache(BOUND);
    ck_assert(has(cache, 0) && has(cache, 39) && !has(cache, 1));
    disk_cache_close(cache);
}
END_TEST

START_TEST(machine_code_is_kept_by_source_and_architecture) {
    static const int architectures[] = {90, 80, 90};
    struct disk_cache *cache = open_cache(MIB);
    struct text cubins[3] = {0};
    struct error error;
    for (int i = 0; i < 3; i++)
        ck_assert_int_eq(compile_source("ENTRY(int) {}", architectures[i], cache, &cubins[i], &error),
                         STATUS_OK);
    count_files();
    ck_assert_int_eq(file_count, 2);
    ck_assert_uint_eq(cubins[0].size, cubins[2].size);
    ck_assert_mem_eq(cubins[0].bytes, cubins[2].bytes, cubins[0].size);
    for (int i = 0; i < 3; i++)
        text_free(&cubins[i]);
    ck_assert_int_eq(disk_cache_open(last_file, MIB, &(struct disk_cache *){0}, &error), STATUS_UNAVAILABLE);
    disk_cache_close(cache);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, make_root, remove_root);
    tcase_add_test(tests, an_entry_with_any_damage_is_a_miss);
    tcase_add_test(tests, the_least_recently_used_are_dropped);
    tcase_add_test(tests, machine_code_is_kept_by_source_and_architecture);
}
