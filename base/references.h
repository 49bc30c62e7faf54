// A count of references that any thread may take and drop.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

typedef _Atomic int references;

static inline void reference_take(references *count) {
    atomic_fetch_add_explicit(count, 1, memory_order_relaxed);
}

// True if that was the last one.
static inline bool reference_drop(references *count) {
    return atomic_fetch_sub_explicit(count, 1, memory_order_acq_rel) == 1;
}
