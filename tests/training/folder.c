// A state folder for one test.
#include "training/folder.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

struct folder folder;
struct error error;

void state_make(void) {
    folder = folder_create();
}

void state_remove(void) {
    folder_remove(&folder);
}

static status count_one(void *count, const char *name, struct error *unused) {
    (void)name, (void)unused;
    ++*(int *)count;
    return STATUS_OK;
}

int count_files(const char *name) {
    int count = 0;
    MUST(disk_list(path_join(folder.path, name).text, count_one, &count, &error));
    return count;
}

int64_t file_size(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 ? facts.st_size : -1;
}

void flip_bit(const char *path, int64_t offset) {
    struct disk_file file;
    char byte = 0;
    MUST(disk_open(&file, path, O_RDWR, &error));
    MUST(disk_read(&file, offset, &byte, 1, &error));
    byte ^= 1;
    MUST(disk_write(&file, offset, &byte, 1, &error));
    disk_close(&file);
}

void limit_file_size(int64_t bytes) {
    struct rlimit limit;
    signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &limit);
    limit.rlim_cur = bytes < 0 ? limit.rlim_max : (rlim_t)bytes;
    ck_assert_int_eq(setrlimit(RLIMIT_FSIZE, &limit), 0);
}
