// A tensor of any dtype on the host, as doubles, which lasts until the test ends.
#pragma once

#include "harness.h"

struct array {
    td_type type;
    int64_t count;
    double *values;
};

static inline bool is_floating(td_dtype dtype) {
    return dtype >= TD_FLOAT16;
}

static inline td_ints shape_of(const td_type *type) {
    return (td_ints){type->shape, (size_t)type->rank};
}

// The nearest value that the dtype has. Integers are cut toward zero and wrap.
double round_to(td_dtype dtype, double value);

// What a few operations in the dtype may be off by, relative to 1 + |value|.
double tolerance_of(td_dtype dtype);

// From the test's own fixed sequence: uniform in [0, 1), and a whole number below `end`.
void seed_test(uint64_t seed);
double draw(void);
int draw_below(int end);

struct array array_zeros(td_dtype dtype, td_ints shape);
struct array array_uniform(td_dtype dtype, td_ints shape, double low, double high);

td_tensor upload(struct array array);
struct array download(td_tensor tensor);

// The same type, NaN and infinities in the same places, and the rest within the tolerance.
void expect_close(const char *what, struct array got, struct array expected, double tolerance);
