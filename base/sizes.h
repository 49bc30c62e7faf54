// Arithmetic on sizes.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/param.h> // MIN and MAX

enum { KIB = 1 << 10, MIB = 1 << 20, GIB = 1 << 30 };

static inline int64_t divide_up(int64_t size, int64_t unit) {
    return (size + unit - 1) / unit;
}

static inline int64_t round_up(int64_t size, int64_t unit) {
    return divide_up(size, unit) * unit;
}

// False on overflow.
static inline bool checked_multiply(int64_t a, int64_t b, int64_t *product) {
    return !__builtin_mul_overflow(a, b, product);
}

static inline bool checked_add(int64_t a, int64_t b, int64_t *sum) {
    return !__builtin_add_overflow(a, b, sum);
}
