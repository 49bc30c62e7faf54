// Writes a dataset's file, unless a whole one is there.
#include "training/data/intake.h"

#include "training/data/dataset_file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

struct intake {
    struct datasets *datasets;
    struct stored_dataset *description;
    bool has_digest;
    struct dataset_reader existing; // Its dataset is a reference, or NULL.
    struct disk_file draft; // Closed between calls, so that no client can use up the daemon's descriptors.
    struct hasher hasher;
    int64_t received;
    struct charge charge; // For itself and the description.
};

static status describe(struct intake *intake, const char *user, const struct type *columns, int count,
                       const char *digest, struct error *error) {
    TRY(stored_dataset_new(user, columns, count, &intake->description, error));
    TRY(datasets_adopt(intake->datasets, intake->description, error));
    int64_t bytes = (int64_t)(sizeof *intake + sizeof *intake->description + sizeof *columns * (size_t)count);
    TRY(charge_take(&intake->charge, intake->description->disk.user, RESOURCE_HOST_MEMORY, bytes, error));
    if (digest && !digest_from_text(digest, &intake->description->digest))
        return FAIL(error, INVALID_ARGUMENT, "digest: expected %d lower-case hex digits, got \"%s\"",
                    DIGEST_DIGITS, digest);
    struct text header = {0};
    status result = stored_dataset_describe(intake->description, &header, error);
    text_free(&header);
    return result;
}

status intake_new(struct datasets *datasets, const char *user, const struct type *columns, int count,
                  const char *digest, struct intake **intake, struct error *error) {
    *intake = NEW(struct intake);
    if (!*intake)
        return FAIL_MEMORY(error);
    **intake = (struct intake){datasets, .has_digest = digest != NULL, .draft = {-1}};
    status result = describe(*intake, user, columns, count, digest, error);
    if (result != STATUS_OK) {
        intake_free(*intake);
        *intake = NULL;
    }
    return result;
}

const struct dataset *intake_description(const struct intake *intake) {
    return &intake->description->dataset;
}

void intake_free(struct intake *intake) {
    if (!intake)
        return;
    draft_discard(&intake->draft);
    hasher_free(&intake->hasher);
    hasher_free(&intake->existing.hasher);
    dataset_release(intake->existing.dataset);
    stored_dataset_free(intake->description);
    charge_drop(&intake->charge);
    memory_free(intake);
}

static bool made_room(struct intake *intake, status result) {
    return result == STATUS_DISK_FULL && datasets_give_up_one(intake->datasets);
}

static status open_draft(struct intake *intake, struct error *error) {
    TRY(datasets_prepare(intake->datasets, intake->description, error));
    status result;
    do
        result = draft_open(&intake->draft, datasets_path(intake->datasets, "draft").text, error);
    while (made_room(intake, result));
    disk_close(&intake->draft);
    return result;
}

status intake_begin(struct intake *intake, bool *begun, struct dataset **held, struct error *error) {
    const struct stored_dataset *description = intake->description;
    struct dataset_reader *existing = &intake->existing;
    *held = NULL;
    if (intake->has_digest && !existing->dataset)
        existing->dataset =
            datasets_find(intake->datasets, description->user.text, description->dataset.id.text);
    if (existing->dataset) {
        status result = dataset_reader_open(existing, begun, error);
        disk_close(&existing->file);
        if (*begun)
            *held = dataset_keep(existing->dataset);
        if (result != STATUS_DATA_LOSS)
            return result;
        dataset_release(existing->dataset);
        existing->dataset = NULL;
    }
    *begun = true;
    return open_draft(intake, error);
}

// Leaves the draft open.
static status write_at(struct intake *intake, int64_t offset, const void *bytes, int64_t size,
                       struct error *error) {
    TRY(disk_open(&intake->draft, intake->draft.path.text, O_WRONLY, error));
    status result;
    do
        result = disk_write(&intake->draft, offset, bytes, size, error);
    while (made_room(intake, result));
    return result;
}

static status wrong_size(const struct intake *intake, int64_t size, struct error *error) {
    return FAIL(error, INVALID_ARGUMENT, "got %" PRId64 " bytes, and the columns have %" PRId64, size,
                intake->description->dataset.bytes);
}

status intake_write(struct intake *intake, const void *bytes, int64_t size, struct error *error) {
    if (size > intake->description->dataset.bytes - intake->received)
        return wrong_size(intake, intake->received + size, error);
    int64_t offset = intake->description->header_bytes + intake->received;
    TRY(write_at(intake, offset, bytes, size, error));
    // The disk starts on these bytes now, and not all at once at the end.
    sync_file_range(intake->draft.descriptor, offset, size, SYNC_FILE_RANGE_WRITE);
    disk_close(&intake->draft);
    hasher_add(&intake->hasher, bytes, size);
    intake->received += size;
    return STATUS_OK;
}

static status write_header(struct intake *intake, struct error *error) {
    struct text header = {0};
    status result = stored_dataset_describe(intake->description, &header, error);
    if (result == STATUS_OK)
        result = write_at(intake, 0, header.bytes, (int64_t)header.size, error);
    text_free(&header);
    return result;
}

// The kernel's own times are coarse, so a change that came soon might leave the stamp as it was.
static status seal(struct intake *intake, struct error *error) {
    struct timespec now;
    uint64_t stamp;
    clock_gettime(CLOCK_REALTIME, &now);
    if (futimens(intake->draft.descriptor, (struct timespec[]){now, now}) != 0 ||
        fsync(intake->draft.descriptor) != 0)
        return disk_fail("write", intake->draft.path.text, error);
    TRY(dataset_file_stamp(&intake->draft, &stamp, error));
    intake->description->trusted = stamp;
    return STATUS_OK;
}

status intake_finish(struct intake *intake, struct dataset **dataset, struct error *error) {
    struct stored_dataset *description = intake->description;
    struct digest digest;
    if (intake->received != description->dataset.bytes)
        return wrong_size(intake, intake->received, error);
    TRY(hasher_finish(&intake->hasher, &digest, error));
    if (intake->has_digest && strcmp(digest.text, description->digest.text) != 0)
        return FAIL(error, INVALID_ARGUMENT, "the bytes have the digest %s, expected %s", digest.text,
                    description->digest.text);
    description->digest = digest;
    TRY(write_header(intake, error));
    TRY(seal(intake, error));
    intake->description = NULL;
    return datasets_publish(intake->datasets, description, &intake->draft, dataset, error);
}
