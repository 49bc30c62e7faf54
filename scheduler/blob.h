// Shared bytes in host memory. Whoever makes one fills it, and after that nobody changes it. Any thread may
// keep or release one.
#pragma once

#include "base/memory.h"
#include "base/references.h"
#include "scheduler/quota.h"

struct blob {
    references references;
    bool in_transit;
    int64_t size;
    struct account *user; // A reference to who is charged for it, or NULL.
    _Alignas(max_align_t) char bytes[];
};

// Each has any contents. The first is charged to nobody, and the second is in transit (quota.h); they are
// NULL when memory runs out. The third is taken from the user's quota of host memory.
struct blob *blob_new(int64_t size);
struct blob *blob_in_transit(struct account *account, int64_t size);
status blob_take(struct account *account, int64_t size, struct blob **blob, struct error *error);

// Makes one that is charged to nobody, or is in transit, count as held, whatever the quota. Accepts NULL.
void blob_settle(struct blob *blob, struct account *account);

// These two accept NULL.
struct blob *blob_keep(struct blob *blob);
void blob_release(struct blob *blob);

// Where some bytes start, perhaps unaligned. Without a blob they are all zeros.
struct piece {
    struct blob *blob;
    int64_t offset;
};
