// A contiguous tensor on a device. It exists from the request that names it, and gets its memory when the
// first work that writes it is issued.
#pragma once

#include "base/shape.h"
#include "scheduler/failure.h"

struct account;
struct device;
struct order;

// Of a tensor of a named set. Its lender may move it to another whole between two works, so only the loop's
// thread binds it. Its last release, on any thread, hands it back to the lender.
struct loan {
    void (*end)(struct loan *loan);
};

struct tensor {
    references references;
    struct type type;
    struct device *device;
    struct account *owner;

    // Of a read-only part of another tensor. An executor sees only that other. A job's live tensor has an
    // order, which all work on it follows.
    struct tensor *whole;
    int64_t offset;
    struct order *order;
    struct loan *loan;

    // For the executor's thread.
    struct block *block;
    struct failure *poison; // Why it has no valid contents.
};

// NULL when memory runs out.
struct tensor *tensor_new(struct device *device, const struct type *type, struct account *owner);
struct tensor *tensor_of_bytes(struct device *device, int64_t size, struct account *owner);

struct tensor *tensor_live(struct tensor *whole, int64_t offset, const struct type *type,
                           struct order *order);

// A reference to the tensor as it is now, for what takes several works. NULL when memory runs out.
struct tensor *tensor_steady(struct tensor *tensor);

// These accept NULL, on any thread.
struct tensor *tensor_keep(struct tensor *tensor);
void tensor_release(struct tensor *tensor);

// On the executor's thread. Does nothing if the tensor has memory or needs none.
status tensor_allocate(struct tensor *tensor, struct error *error);
