// Makes, checks and locks the daemon's folders.
#include "daemon/folders.h"

#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { OTHERS = S_IRWXG | S_IRWXO };

static status fail_with_errno(struct error *error, const char *verb, const char *path) {
    return FAIL(error, UNAVAILABLE, "cannot %s %s: %s", verb, path, strerror(errno));
}

status folder_make(const char *path, struct error *error) {
    char part[PATH_MAX];
    size_t length = strlen(path);
    if (length >= sizeof part)
        return FAIL(error, INVALID_ARGUMENT, "a folder's path is at most %zu bytes", sizeof part - 1);
    for (size_t end = 1; end <= length; end++) {
        if (path[end] != '/' && path[end] != '\0')
            continue;
        memcpy(part, path, end);
        part[end] = '\0';
        if (mkdir(part, S_IRWXU) != 0 && errno != EEXIST)
            return fail_with_errno(error, "make the folder", part);
    }
    struct stat folder;
    if (stat(path, &folder) != 0)
        return fail_with_errno(error, "use the folder", path);
    return S_ISDIR(folder.st_mode) ? STATUS_OK : FAIL(error, FAILED_PRECONDITION, "%s is not a folder", path);
}

static status check_owner(const char *path, const struct stat *folder, struct error *error) {
    if (folder->st_uid != geteuid())
        return FAIL(error, PERMISSION_DENIED,
                    "the folder %s belongs to user %u, and the daemon runs as user %u", path, folder->st_uid,
                    geteuid());
    return STATUS_OK;
}

static status make_private(int descriptor, const char *path, struct error *error) {
    struct stat folder;
    if (fstat(descriptor, &folder) != 0)
        return fail_with_errno(error, "use the folder", path);
    TRY(check_owner(path, &folder, error));
    if (folder.st_mode & S_ISVTX)
        return FAIL(error, PERMISSION_DENIED, "%s is a shared folder; give the daemon one of its own", path);
    if (!(folder.st_mode & OTHERS))
        return STATUS_OK;
    if (fchmod(descriptor, S_IRWXU) != 0)
        return fail_with_errno(error, "set the mode of", path);
    log_info("made the state folder %s private", path);
    return STATUS_OK;
}

static status take_lock(int descriptor, const char *path, struct error *error) {
    if (flock(descriptor, LOCK_EX | LOCK_NB) == 0)
        return STATUS_OK;
    if (errno != EWOULDBLOCK)
        return fail_with_errno(error, "lock", path);
    return FAIL(
        error, ALREADY_EXISTS,
        "another tensord has locked the state folder %s; stop it, or give this one its own --state-dir",
        path);
}

status folder_lock_state(const char *path, int *lock, struct error *error) {
    TRY(folder_make(path, error));
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return fail_with_errno(error, "open the folder", path);

    // The lock is on the folder itself, so there is no lock file for a cleaner to remove.
    if (make_private(folder, path, error) != STATUS_OK || take_lock(folder, path, error) != STATUS_OK) {
        close(folder);
        return error->code;
    }
    *lock = folder;
    return STATUS_OK;
}

status folder_make_for_socket(const char *socket_path, struct error *error) {
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", socket_path);
    const char *path = dirname(copy);
    struct stat folder;
    if ((mkdir(path, S_IRWXU) != 0 && errno != EEXIST) || lstat(path, &folder) != 0)
        return fail_with_errno(error, "make the folder", path);
    if (!S_ISDIR(folder.st_mode))
        return FAIL(error, PERMISSION_DENIED, "%s is %s, and the socket needs a real folder", path,
                    S_ISLNK(folder.st_mode) ? "a symbolic link" : "a file");
    TRY(check_owner(path, &folder, error));
    if (folder.st_mode & OTHERS)
        return FAIL(error, PERMISSION_DENIED,
                    "the socket's folder %s is not private: its mode is %o, expected 700", path,
                    folder.st_mode & ALLPERMS);
    return STATUS_OK;
}
