// Reads and writes files in the state folder.
#include "training/store/disk.h"

#include "base/log.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static status status_of(int number) {
    switch (number) {
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
        return STATUS_DISK_FULL;
    case ENOMEM:
        return STATUS_OUT_OF_MEMORY;
    case EMFILE:
    case ENFILE:
        return STATUS_LIMIT_EXCEEDED;
    default:
        return STATUS_DATA_LOSS;
    }
}

status disk_fail(const char *verb, const char *path, struct error *error) {
    status code = status_of(errno);
    error_set(error, code, "cannot %s %s: %s", verb, path, strerror(errno));
    return code;
}

struct disk_path path_join(const char *folder, const char *name) {
    struct disk_path path;
    if (snprintf(path.text, sizeof path.text, "%s/%s", folder, name) >= (int)sizeof path.text)
        path.text[0] = '\0'; // No file has this path, and some other might have the cut one.
    return path;
}

static status sync_parent(struct disk_path path, struct error *error) {
    struct disk_file folder;
    TRY(disk_open(&folder, dirname(path.text), O_RDONLY | O_DIRECTORY, error));
    status result = fsync(folder.descriptor) == 0 ? STATUS_OK : disk_fail("write", folder.path.text, error);
    disk_close(&folder);
    return result;
}

status disk_make_folder(const char *state_folder, const char *name, struct disk_path *folder,
                        struct error *error) {
    if (strlen(state_folder) > PATH_MAX - 2 * (NAME_MAX + 1) - 1)
        return FAIL(error, INVALID_ARGUMENT, "the state folder's path is too long");
    *folder = path_join(state_folder, name);
    if (mkdir(folder->text, S_IRWXU) == 0)
        return sync_parent(*folder, error);
    return errno == EEXIST ? STATUS_OK : disk_fail("make the folder", folder->text, error);
}

status disk_list(const char *folder, status (*visit)(void *context, const char *name, struct error *error),
                 void *context, struct error *error) {
    DIR *entries = opendir(folder);
    if (!entries)
        return disk_fail("list", folder, error);
    status result = STATUS_OK;
    for (const struct dirent *entry; result == STATUS_OK && (entry = readdir(entries));)
        if (entry->d_name[0] != '.')
            result = visit(context, entry->d_name, error);
    closedir(entries);
    return result;
}

int64_t disk_size(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 ? facts.st_size : 0;
}

void disk_remove(const char *path) {
    if (unlink(path) != 0 && errno != ENOENT)
        log_warning("cannot remove %s: %s", path, strerror(errno));
}

status disk_open(struct disk_file *file, const char *path, int flags, struct error *error) {
    memmove(file->path.text, path, strnlen(path, PATH_MAX - 1) + 1);
    file->path.text[PATH_MAX - 1] = '\0';
    file->descriptor = open(path, flags | O_CLOEXEC, S_IRUSR | S_IWUSR);
    return file->descriptor >= 0 ? STATUS_OK : disk_fail("open", path, error);
}

void disk_close(struct disk_file *file) {
    if (file->descriptor >= 0)
        close(file->descriptor);
    file->descriptor = -1;
}

status disk_read(const struct disk_file *file, int64_t offset, void *bytes, int64_t size,
                 struct error *error) {
    for (int64_t done = 0; done < size;) {
        ssize_t count = pread(file->descriptor, (char *)bytes + done, (size_t)(size - done), offset + done);
        if (count == 0)
            return FAIL(error, DATA_LOSS, "%s is damaged: it ends too soon", file->path.text);
        if (count > 0)
            done += count;
        else if (errno != EINTR)
            return disk_fail("read", file->path.text, error);
    }
    return STATUS_OK;
}

status disk_write(const struct disk_file *file, int64_t offset, const void *bytes, int64_t size,
                  struct error *error) {
    for (int64_t done = 0; done < size;) {
        ssize_t count =
            pwrite(file->descriptor, (const char *)bytes + done, (size_t)(size - done), offset + done);
        if (count >= 0)
            done += count;
        else if (errno != EINTR)
            return disk_fail("write", file->path.text, error);
    }
    return STATUS_OK;
}

status draft_open(struct disk_file *draft, const char *prefix, struct error *error) {
    snprintf(draft->path.text, sizeof draft->path.text, "%s.XXXXXX", prefix);
    draft->descriptor = mkostemp(draft->path.text, O_CLOEXEC);
    if (draft->descriptor >= 0)
        return STATUS_OK;
    draft->path.text[0] = '\0';
    return disk_fail("make", prefix, error);
}

void draft_discard(struct disk_file *draft) {
    disk_close(draft);
    if (draft->path.text[0])
        disk_remove(draft->path.text);
    draft->path.text[0] = '\0';
}

status draft_publish(struct disk_file *draft, const char *path, struct error *error) {
    if (fsync(draft->descriptor) != 0 || rename(draft->path.text, path) != 0)
        return disk_fail("write", path, error);
    disk_close(draft);
    status result = sync_parent(draft->path, error);
    draft->path.text[0] = '\0';
    return result;
}
