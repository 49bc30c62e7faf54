// Moves a job's weights: to tensors, and to and from safetensors files.
#include "job.h"

#include "kept.h"
#include "options.h"
#include "reply.h"
#include "request.h"
#include "tensor.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static td_status queue_tensor(td_job *job, const char *name, bool live, td_tensor *tensor) {
    uint64_t handle = new_handles(job->object.td, 1);
    struct text *out = job_request(job, "job_tensor", 3);
    WRITE_FIELD(string, out, "name", name);
    WRITE_FIELD(handle, out, "out", handle);
    WRITE_FIELD(bool, out, "live", live);
    return tensors_give(request_queue(job->object.td), handle, tensor, 1);
}

td_status td_job_tensor(td_job *job, const char *name, td_tensor *tensor) {
    return queue_tensor(job, name, false, tensor);
}

td_status td_job_live_tensor(td_job *job, const char *name, td_tensor *tensor) {
    return queue_tensor(job, name, true, tensor);
}

// A file is as large as the model, so its free does not wait in the buffer.
static td_status free_file(td_client *td, uint64_t file, td_status code) {
    struct error error = td->error;
    request_free(td, file);
    td_flush(td);
    td->error = error;
    return code;
}

static td_status ask_for_export(td_job *job, const td_export_options *given, uint64_t file) {
    td_client *td = job->object.td;
    td_export_options options = TD_EXPORT_OPTIONS_INIT;
    TD_TRY(OPTIONS_READ(td, td_export_options, &options, given));
    if ((unsigned)options.source > TD_EXPORT_STEP)
        return REFUSE(td, INVALID_ARGUMENT, "the source is %d, expected a td_export_source",
                      (int)options.source);
    struct text *out = job_request(job, "job_export", 3);
    WRITE_FIELD(handle, out, "out", file);
    WRITE_FIELD(bool, out, "whole", options.whole);
    if (options.source == TD_EXPORT_STEP)
        WRITE_FIELD(integer, out, "checkpoint", options.step);
    else
        WRITE_FIELD(optional_string, out, "checkpoint", options.source == TD_EXPORT_BEST ? "best" : NULL);
    return request_ask(td);
}

static td_status visit_file(td_client *td, uint64_t file, char *buffer, td_bytes_visitor *visit,
                            void *context) {
    int64_t size = 0;
    TD_TRY(REPLY_FIELD(integer, td, "size", &size));
    for (int64_t offset = 0, part; offset < size; offset += part) {
        part = MIN(size - offset, LIMIT_PAYLOAD_BYTES);
        struct text *out = request_begin(td, "file_read", 3);
        WRITE_FIELD(handle, out, "file", file);
        WRITE_FIELD(integer, out, "offset", offset);
        WRITE_FIELD(integer, out, "size", part);
        TD_TRY(request_ask(td));
        if (td->payload_left != (size_t)part)
            return reply_check(td, FAIL(&td->error, PROTOCOL_ERROR,
                                        "it has %zu bytes of a file, not %" PRId64, td->payload_left, part));
        TD_TRY(reply_take_payload(td, buffer));
        TD_TRY(VISIT(td, visit(buffer, (size_t)part, context)));
    }
    return TD_OK;
}

td_status file_take(td_client *td, uint64_t file, td_bytes_visitor *visit, void *context) {
    char *buffer = memory_allocate(LIMIT_PAYLOAD_BYTES);
    td_status code = buffer ? visit_file(td, file, buffer, visit, context) : REFUSE_MEMORY(td);
    memory_free(buffer);
    return free_file(td, file, code);
}

td_status td_job_export(td_job *job, const td_export_options *options, td_bytes_visitor *visit,
                        void *context) {
    td_client *td = job->object.td;
    uint64_t file = new_handles(td, 1);
    TD_TRY(ask_for_export(job, options, file));
    return file_take(td, file, visit, context);
}

static td_status refuse_path(td_client *td, const char *verb, const char *path) {
    status code = STATUS_INVALID_ARGUMENT;
    if (errno == ENOENT)
        code = STATUS_NOT_FOUND;
    else if (errno == EACCES || errno == EPERM || errno == EROFS)
        code = STATUS_PERMISSION_DENIED;
    else if (errno == ENOSPC || errno == EDQUOT)
        code = STATUS_DISK_FULL;
    error_set(&td->error, code, "cannot %s %s: %m", verb, path);
    return (td_status)code;
}

struct download {
    td_client *td;
    const char *path;
    int file;
};

static td_status write_part(const void *bytes, size_t size, void *context) {
    const struct download *download = context;
    for (size_t done = 0; done < size;) {
        ssize_t written = write(download->file, (const char *)bytes + done, size - done);
        if (written < 0 && errno != EINTR)
            return refuse_path(download->td, "write", download->path);
        done += (size_t)MAX(written, 0);
    }
    return TD_OK;
}

// Through a file beside it, which takes the name once it is whole.
static td_status download_into(td_job *job, int folder, const char *name, const char *path,
                               const td_export_options *options) {
    td_client *td = job->object.td;
    struct stat about;
    if (!*name || (fstatat(folder, name, &about, AT_SYMLINK_NOFOLLOW) == 0 && !S_ISREG(about.st_mode)))
        return REFUSE(td, INVALID_ARGUMENT, "cannot write %s: it is not a regular file", path);
    char partial[32];
    snprintf(partial, sizeof partial, ".%" PRIx64 ".partial", new_handles(td, 1)); // They start at random.
    struct download download = {td, path,
                                openat(folder, partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)};
    if (download.file < 0)
        return refuse_path(td, "write", path);
    td_status code = td_job_export(job, options, write_part, &download);
    if (code == TD_OK &&
        (fsync(download.file) != 0 || renameat(folder, partial, folder, name) != 0 || fsync(folder) != 0))
        code = refuse_path(td, "write", path);
    close(download.file);
    if (code != TD_OK)
        unlinkat(folder, partial, 0);
    return code;
}

td_status td_job_download(td_job *job, const char *path, const td_export_options *options) {
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    struct text parent = {0};
    text_print(&parent, "%.*s.", (int)(name - path), path);
    int folder = parent.failed ? -1 : open(parent.bytes, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    td_status code;
    if (folder < 0) {
        code = parent.failed ? REFUSE_MEMORY(job->object.td) : refuse_path(job->object.td, "write", path);
    } else {
        code = download_into(job, folder, name, path, options);
        close(folder);
    }
    text_free(&parent);
    return code;
}

static td_status load(td_job *job, uint64_t file, uint64_t allow, const td_loaded **loaded) {
    td_client *td = job->object.td;
    struct text *out = job_request(job, "job_load", 3);
    WRITE_FIELD(handle, out, "file", file);
    WRITE_FIELD(bool, out, "allow_missing", allow &TD_ALLOW_MISSING);
    WRITE_FIELD(bool, out, "allow_unused", allow &TD_ALLOW_UNUSED);
    TD_TRY(request_ask(td));
    if (!loaded)
        return TD_OK;
    struct keeper keeper = keeper_begin(td, &job->kept[KEPT_LOADED]);
    td_loaded *names = KEEP_ARRAY(&keeper, td_loaded, 1);
    if (names)
        *names = (td_loaded){keep_names(&keeper, &td->reply, "missing"),
                             keep_names(&keeper, &td->reply, "unused")};
    *loaded = keeper.code == TD_OK ? names : NULL;
    return keeper.code;
}

td_status td_job_load(td_job *job, const void *bytes, size_t size, const td_load_options *options,
                      const td_loaded **loaded) {
    td_client *td = job->object.td;
    td_load_options settings = TD_LOAD_OPTIONS_INIT;
    if (loaded)
        *loaded = NULL;
    TD_TRY(OPTIONS_READ(td, td_load_options, &settings, options));
    if (settings.allow & ~(uint64_t)(TD_ALLOW_MISSING | TD_ALLOW_UNUSED))
        return REFUSE(td, INVALID_ARGUMENT, "allow is %" PRIu64 ", expected TD_ALLOW_ flags", settings.allow);
    if (size > (size_t)LIMIT_FILE_GIB * GIB)
        return REFUSE(td, LIMIT_EXCEEDED, "a file of %zu bytes is past the limit of %d GiB", size,
                      LIMIT_FILE_GIB);

    uint64_t file = new_handles(td, 1);
    struct text *out = request_begin(td, "file", 2);
    WRITE_FIELD(handle, out, "out", file);
    WRITE_FIELD(integer, out, "size", (int64_t)size);
    TD_TRY(request_queue(td));
    td_status code = request_write(td, "file_write", "file", file, bytes, size);
    return free_file(td, file, code == TD_OK ? load(job, file, settings.allow, loaded) : code);
}

static td_status load_open_file(td_job *job, int file, const char *path, const td_load_options *options,
                                const td_loaded **loaded) {
    struct stat about;
    if (fstat(file, &about) != 0 || !S_ISREG(about.st_mode) || about.st_size == 0)
        return REFUSE(job->object.td, INVALID_ARGUMENT, "cannot read %s: it is empty, or not a regular file",
                      path);
    void *bytes = mmap(NULL, (size_t)about.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    if (bytes == MAP_FAILED)
        return refuse_path(job->object.td, "read", path);
    td_status code = td_job_load(job, bytes, (size_t)about.st_size, options, loaded);
    munmap(bytes, (size_t)about.st_size);
    return code;
}

td_status td_job_load_file(td_job *job, const char *path, const td_load_options *options,
                           const td_loaded **loaded) {
    if (loaded)
        *loaded = NULL;
    int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return refuse_path(job->object.td, "read", path);
    td_status code = load_open_file(job, file, path, options, loaded);
    close(file);
    return code;
}
