// The one copy of a whole dataset on a device. For the loop's thread.
#pragma once

#include "training/data/dataset.h"

struct resident;

struct resident_waiter {
    struct link link; // Its owner may take it off the list at any time.
    void (*ready)(void *context);
    void *context;
};

// Whether the device has a copy that has asked for its memory.
bool resident_exists(const struct dataset *dataset, const struct device *device);

// A reference to the device's copy, which takes no memory yet if it is new.
status resident_open(struct dataset *dataset, struct device *device, struct account *user,
                     struct resident **opened, struct error *error);
void resident_close(struct resident *resident);

int64_t resident_bytes_wanted(const struct resident *resident);

// Starts the loading. Unless it is `loaded`, for work in any queue, the waiter is told once it is or has
// failed.
status resident_load(struct resident *resident, struct resident_waiter *waiter, bool *loaded,
                     struct error *error);

struct tensor *const *resident_columns(const struct resident *resident);
