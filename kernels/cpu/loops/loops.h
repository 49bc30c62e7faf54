// The vectorised loops that all CPU arithmetic runs through, in one set for each instruction set.
#pragma once

#include "graph/ops/pointwise.h"
#include "graph/plan/kernel.h"

enum {
    LANES = 16,               // Elements in a group.
    TILE_ELEMENTS_MAX = 2048, // The most that a fold or a random loop is given.
    REDUCTION_COUNT = REDUCTION_MINIMUM + 1,
};

// result[i] = f(a[i], b[i], c[i]) over whole groups: `count` is rounded up. With no remainder loop, a
// value cannot depend on where it fell. Operand n is one group, repeated, unless bit n of `advancing`
// is set. The result may be an operand of the same element size.
typedef void lane_loop(void *result, const void *a, const void *b, const void *c, int count,
                       unsigned advancing);

// Folds `lines` lines of `length` values into totals, which are float64 or int64.
typedef void fold_loop(union scalar *totals, const void *values, ptrdiff_t lines, ptrdiff_t length);

struct fold_loops {
    fold_loop *along;  // Each line into its own total.
    fold_loop *across; // Element i of every line into total i.
};

// words[i] = random_bits(seed, stream, first + i), for exactly `count` words.
typedef void random_loop(int32_t *words, int64_t seed, int64_t stream, int64_t first, int count);

// Tables are indexed by the operands' dtype, which is a register type but for `widen`.
struct loops {
    const char *name;
    lane_loop *const (*pointwise)[DTYPE_COUNT];   // [enum pointwise][dtype]
    lane_loop *const (*convert)[DTYPE_COUNT];     // [dtype][result's dtype], as it lies in memory.
    lane_loop *const *widen;                      // From memory's form to a register's; NULL if the same.
    const struct fold_loops (*fold)[DTYPE_COUNT]; // [enum reduction][dtype]
    random_loop *random;
};

// The sets that this processor can run, fastest first. There is at least one.
const struct loops *loops_supported(int *count);

#define DECLARE_LOOPS(level)                                                         \
    extern lane_loop *const pointwise_loops_##level[POINTWISE_COUNT][DTYPE_COUNT];   \
    extern lane_loop *const convert_loops_##level[DTYPE_COUNT][DTYPE_COUNT];         \
    extern lane_loop *const widen_loops_##level[DTYPE_COUNT];                        \
    extern const struct fold_loops fold_loops_##level[REDUCTION_COUNT][DTYPE_COUNT]; \
    random_loop random_loop_##level;

DECLARE_LOOPS(sse2)
DECLARE_LOOPS(avx2)
DECLARE_LOOPS(avx512)
