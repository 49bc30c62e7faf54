// The order that sorting and selection share: each element has an unsigned key, and smaller keys come first.
#pragma once

#include "kernels/cpu/runner.h"

// For code that is to be compiled once for each value of `wide`, which says that elements have 8 bytes.
#define SPECIALISED static inline __attribute__((always_inline))

enum { DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS };

struct order {
    bool wide, floating;
    uint64_t flip; // Every bit of a key if the order is descending.
};

static inline struct order order_of(const struct builtin_launch *launch) {
    enum dtype dtype = launch->operands[0].type.dtype;
    bool wide = dtype_size(dtype) == 8;
    uint64_t all = wide ? UINT64_MAX : UINT32_MAX;
    return (struct order){wide, dtype_is_floating(dtype),
                          launch->builtin.attributes[SORT_DESCENDING] ? all : 0};
}

SPECIALISED uint64_t bits_at(const void *elements, int64_t index, bool wide) {
    return wide ? ((const uint64_t *)elements)[index] : ((const uint32_t *)elements)[index];
}

SPECIALISED void set_bits(void *elements, int64_t index, uint64_t bits, bool wide) {
    if (wide)
        ((uint64_t *)elements)[index] = bits;
    else
        ((uint32_t *)elements)[index] = (uint32_t)bits;
}

// Both zeros have one key, and every NaN has the last.
SPECIALISED uint64_t key_of(uint64_t bits, struct order order, bool wide) {
    uint64_t sign = (uint64_t)1 << (wide ? 63 : 31), infinity = wide ? 0x7FF0000000000000 : 0x7F800000;
    if (!order.floating)
        return bits ^ sign ^ order.flip;
    uint64_t magnitude = bits & (sign - 1), negative = 0 - (uint64_t)(bits >= sign);
    uint64_t key = sign + ((magnitude ^ negative) - negative);
    return (magnitude > infinity ? sign | (sign - 1) : key) ^ order.flip;
}
