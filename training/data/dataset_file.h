// A dataset's file: a frame of the wire protocol that describes it, then the columns one after the other. Its
// name is the SHA-256 of that frame, which holds the SHA-256 of the rest. For any thread.
#pragma once

#include "base/list.h"
#include "training/data/dataset.h"
#include "training/store/digest.h"
#include "training/store/disk.h"

struct stored_dataset {
    struct dataset dataset;
    struct name user;
    struct digest digest;
    int64_t header_bytes;
    _Atomic uint64_t trusted; // The stamp that the file had when it was last found whole.

    struct datasets *datasets;
    struct charge
        disk;       // It has its user from datasets_adopt on, and its amount once it has a file or a draft.
    int references; // These two are under the lock of `datasets`.
    struct link cached; // While there are no references.
    int64_t last_used;  // As found at the start.
    struct link copies; // On devices. For the loop's thread.

    struct type columns[];
};

static inline struct stored_dataset *stored(const struct dataset *dataset) {
    return CONTAINER_OF(dataset, struct stored_dataset, dataset);
}

// Checks the columns. The caller frees the result with stored_dataset_free.
status stored_dataset_new(const char *user, const struct type *columns, int count,
                          struct stored_dataset **made, struct error *error);

// Makes the file's header, whose size does not depend on the digest, and so sets the id.
status stored_dataset_describe(struct stored_dataset *dataset, struct text *header, struct error *error);

// The bytes of one sample of a column.
int64_t dataset_row_bytes(const struct dataset *dataset, int column);

// --- These wait for the disk. ---

// *found is NULL if the file was read and is not the dataset that its name says.
status stored_dataset_read(const char *folder, const char *name, struct stored_dataset **found,
                           struct error *error);

// It changes whenever the file does.
status dataset_file_stamp(const struct disk_file *file, uint64_t *stamp, struct error *error);

// Holds a descriptor only from an open to the next close. All zeros, but for the dataset, is a new one.
struct dataset_reader {
    struct dataset *dataset;
    struct disk_file file;
    struct hasher hasher;
    uint64_t stamp;
    int64_t checked;
};

// A file is checked before its first use, and again if it has changed. Each call does a bounded part of that,
// and leaves the file open once it is `whole`. STATUS_DATA_LOSS if it is missing or damaged.
status dataset_reader_open(struct dataset_reader *reader, bool *whole, struct error *error);

// Where a column starts in the file.
int64_t dataset_column_offset(const struct dataset *dataset, int column);

// --- In dataset.c ---

struct errands *dataset_errands(const struct dataset *dataset);

// On the loop's thread: finds the user of a new description.
status datasets_adopt(struct datasets *datasets, struct stored_dataset *dataset, struct error *error);
void stored_dataset_free(struct stored_dataset *dataset); // Accepts NULL.

struct disk_path datasets_path(const struct datasets *datasets, const char *name);

// Charges for the dataset's file. Trims the cache, and gives up as much more of it as the file needs.
status datasets_prepare(struct datasets *datasets, struct stored_dataset *dataset, struct error *error);

// Makes a whole draft the dataset's file, in place of any that it had. Takes over the description, even on
// failure, and gives a reference.
status datasets_publish(struct datasets *datasets, struct stored_dataset *description,
                        struct disk_file *draft, struct dataset **dataset, struct error *error);
