// Element types and PyTorch's rules for combining them.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// In the order of promotion. The names are part of the wire protocol.
#define DTYPE_TABLE(X)         \
    X(BOOL, "bool", 1)         \
    X(UINT8, "uint8", 1)       \
    X(INT8, "int8", 1)         \
    X(INT16, "int16", 2)       \
    X(INT32, "int32", 4)       \
    X(INT64, "int64", 8)       \
    X(FLOAT16, "float16", 2)   \
    X(BFLOAT16, "bfloat16", 2) \
    X(FLOAT32, "float32", 4)   \
    X(FLOAT64, "float64", 8)

enum dtype {
#define X(id, name, size) DTYPE_##id,
    DTYPE_TABLE(X)
#undef X
        DTYPE_COUNT
};

// One number of any dtype: `real` for the floating ones, `integer` for the rest.
union scalar {
    double real;
    int64_t integer;
};

const char *dtype_name(enum dtype dtype);
bool dtype_from_name(const char *name, size_t length, enum dtype *dtype);
int dtype_size(enum dtype dtype);
enum dtype dtype_promote(enum dtype a, enum dtype b);

static inline bool dtype_is_floating(enum dtype dtype) {
    return dtype >= DTYPE_FLOAT16;
}

// The type that arithmetic on a dtype is done in: int32, int64, float32 or float64.
static inline enum dtype dtype_widened(enum dtype dtype) {
    if (dtype < DTYPE_INT32)
        return DTYPE_INT32;
    return dtype == DTYPE_FLOAT16 || dtype == DTYPE_BFLOAT16 ? DTYPE_FLOAT32 : dtype;
}
