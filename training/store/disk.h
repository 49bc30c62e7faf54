// Files in the state folder: reading them, and writing them wholly or not at all. These wait for the disk.
#pragma once

#include "base/error.h"

#include <limits.h>
#include <stdint.h>

// Describes errno. No room is STATUS_DISK_FULL, and a fault of the file or the disk STATUS_DATA_LOSS.
status disk_fail(const char *verb, const char *path, struct error *error);

struct disk_path {
    char text[PATH_MAX];
};

struct disk_path path_join(const char *folder, const char *name);

// Makes a folder in the state folder, unless it is there. Its path leaves room for any file's name.
status disk_make_folder(const char *state_folder, const char *name, struct disk_path *folder,
                        struct error *error);

// Calls `visit` with the name of each file in a folder, which it may remove.
status disk_list(const char *folder, status (*visit)(void *context, const char *name, struct error *error),
                 void *context, struct error *error);

// A file that is not there is fine, and any other failure is logged.
void disk_remove(const char *path);

// 0 for a file that cannot be found.
int64_t disk_size(const char *path);

struct disk_file {
    int descriptor; // Negative while it is closed.
    struct disk_path path;
};

status disk_open(struct disk_file *file, const char *path, int flags, struct error *error);
void disk_close(struct disk_file *file);

// All of the bytes, or a failure.
status disk_read(const struct disk_file *file, int64_t offset, void *bytes, int64_t size,
                 struct error *error);
status disk_write(const struct disk_file *file, int64_t offset, const void *bytes, int64_t size,
                  struct error *error);

// A draft is a new file under a name of its own that starts with `prefix`. End it with draft_discard, which
// does nothing once the draft has been published or if it could not be made.
status draft_open(struct disk_file *draft, const char *prefix, struct error *error);
void draft_discard(struct disk_file *draft);

// Durably gives the draft a path in the same folder, in place of any file there.
status draft_publish(struct disk_file *draft, const char *path, struct error *error);
