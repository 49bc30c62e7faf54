// A dataset on its way to the disk. For one thread at a time; all but the first two calls wait for the disk.
#pragma once

#include "training/data/dataset.h"

struct intake;

// `digest` is the SHA-256 that the bytes must have, or NULL for any.
status intake_new(struct datasets *datasets, const char *user, const struct type *columns, int count,
                  const char *digest, struct intake **intake, struct error *error);

// What it is to become.
const struct dataset *intake_description(const struct intake *intake);

// Call this until it has `begun`; each call takes a bounded time. *held is then a reference to a whole
// dataset with the same user, types and digest, which ends the intake, or else NULL.
status intake_begin(struct intake *intake, bool *begun, struct dataset **held, struct error *error);

// Appends to the columns' bytes.
status intake_write(struct intake *intake, const void *bytes, int64_t size, struct error *error);

// Gives a reference, once the dataset is durable.
status intake_finish(struct intake *intake, struct dataset **dataset, struct error *error);

// Leaves no partial file. After a failure this is the only call to make. Accepts NULL.
void intake_free(struct intake *intake);
