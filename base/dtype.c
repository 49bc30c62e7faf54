// Element types and PyTorch's rules for combining them.
#include "base/dtype.h"

#include <string.h>

static const struct {
    const char *name;
    int size;
} dtypes[] = {
#define X(id, name, size) {name, size},
    DTYPE_TABLE(X)
#undef X
};

const char *dtype_name(enum dtype dtype) {
    return dtypes[dtype].name;
}

bool dtype_from_name(const char *name, size_t length, enum dtype *dtype) {
    for (int i = 0; i < DTYPE_COUNT; i++)
        if (strlen(dtypes[i].name) == length && memcmp(dtypes[i].name, name, length) == 0) {
            *dtype = (enum dtype)i;
            return true;
        }
    return false;
}

int dtype_size(enum dtype dtype) {
    return dtypes[dtype].size;
}

enum dtype dtype_promote(enum dtype a, enum dtype b) {
    enum dtype low = a < b ? a : b, high = a < b ? b : a;
    if (low == DTYPE_UINT8 && high == DTYPE_INT8)
        return DTYPE_INT16;
    if (low == DTYPE_FLOAT16 && high == DTYPE_BFLOAT16)
        return DTYPE_FLOAT32;
    return high;
}
