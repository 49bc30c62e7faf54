// Looks for the GPUs, folders and sockets that the settings name.
#include "daemon/config/check.h"

#include "base/log.h"
#include "kernels/backend.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <sys/stat.h>

// Any cpu:N can be opened.
static status check_device(const char *name, struct error *error) {
    static const char gpu[] = "cuda:";
    const struct backend *cuda;
    if (strncmp(name, gpu, strlen(gpu)) != 0)
        return STATUS_OK;
    int count;
    if (backend_find("cuda", &cuda, error) != STATUS_OK || cuda->count(&count, error) != STATUS_OK)
        return error_prefix(error, "%s is missing", name);
    if (strtol(name + strlen(gpu), NULL, 10) >= count)
        return FAIL(error, NOT_FOUND, "%s is missing: the number of GPUs is %d", name, count);
    return STATUS_OK;
}

// The mode is 0 if nothing is there, or if that is hidden from this user.
static status find_mode(const char *path, mode_t *mode, struct error *error) {
    struct stat file = {0};
    if (stat(path, &file) != 0 && errno != ENOENT && errno != EACCES)
        return FAIL(error, INVALID_ARGUMENT, "cannot use %s: %s", path, strerror(errno));
    *mode = file.st_mode;
    return STATUS_OK;
}

static status check_folder(const char *path, bool private, struct error *error) {
    mode_t mode;
    TRY(find_mode(path, &mode, error));
    if (mode && !S_ISDIR(mode))
        return FAIL(error, INVALID_ARGUMENT, "%s is not a folder", path);
    if (private && (mode & S_ISVTX))
        return FAIL(error, INVALID_ARGUMENT, "%s is a shared folder; give the daemon one of its own", path);
    return STATUS_OK;
}

// A missing folder is no mistake, since a service manager may make it just before the start.
static status check_socket(struct address address, struct error *error) {
    mode_t mode;
    if (address.kind != ADDRESS_UNIX)
        return STATUS_OK;
    TRY(find_mode(address.path, &mode, error));
    if (mode && !S_ISSOCK(mode))
        return FAIL(error, INVALID_ARGUMENT, "%s is a file that is not a socket", address.path);
    const char *folder = dirname(address.path);
    struct stat about;
    if (stat(folder, &about) != 0 && errno == ENOENT)
        log_warning("the folder %s, where a socket is to be, does not exist yet", folder);
    return STATUS_OK;
}

status check_machine(const struct options *options, struct error *error) {
    for (int i = 0; i < options->devices.count; i++)
        if (check_device(options->devices.items[i], error) != STATUS_OK)
            return options_blame(options, "device", i, error);
    for (int i = 0; i < options->addresses.count; i++)
        if (check_socket(options->addresses.items[i], error) != STATUS_OK)
            return options_blame(options, "listen", i, error);
    if (check_folder(options->state_folder.bytes, true, error) != STATUS_OK)
        return options_blame(options, "state_dir", 0, error);
    if (check_folder(options->cache_folder.bytes, false, error) != STATUS_OK)
        return options_blame(options, "cache_dir", 0, error);
    return STATUS_OK;
}
