// td_tensor on the wire.
#pragma once

#include "client.h"

static inline td_tensor tensor_of(uint64_t handle) {
    return (td_tensor){.kind = TD_KIND_HANDLE, .as.handle = handle};
}

// Hands out a request's consecutive handles, or TD_NONE for each if it failed. Returns the code.
static inline td_status tensors_give(td_status code, uint64_t first, td_tensor *results, size_t count) {
    for (size_t i = 0; i < count; i++)
        results[i] = code == TD_OK ? tensor_of(first + i) : TD_NONE;
    return code;
}

// Refuses numbers and TD_NONE.
td_status tensors_check(td_client *td, const char *what, td_tensors tensors);

// Refuses a size that is not the type's bytes.
td_status tensor_check_size(td_client *td, const char *what, const struct type *type, size_t size);

// A handle, a number or nil.
void write_tensor(struct text *out, td_tensor tensor);
void write_tensors(struct text *out, td_tensors tensors);
