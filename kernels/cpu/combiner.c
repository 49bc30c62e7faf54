// A combiner for each mode and type of scatter.
#include "kernels/cpu/combiner.h"

#include <math.h>

// The formula is in a, the base's element, and b.
#define COMBINER(name, Type, identity, formula)                                                         \
    static inline Type name##_one(Type a, Type b) {                                                     \
        (void)a;                                                                                        \
        return formula;                                                                                 \
    }                                                                                                   \
    static void name##_listed(void *region, uint32_t limit, const uint32_t *places, const void *values, \
                              int64_t count) {                                                          \
        typedef Type T;                                                                                 \
        T *base = region;                                                                               \
        for (int64_t i = 0; i < count; i++)                                                             \
            if (places[i] < limit)                                                                      \
                base[places[i]] = name##_one(base[places[i]], ((const T *)values)[i]);                  \
    }                                                                                                   \
    static void name##_run(void *start, const void *values, int64_t stride, int64_t count) {            \
        typedef Type T;                                                                                 \
        T *base = start;                                                                                \
        for (int64_t i = 0; i < count; i++)                                                             \
            base[i] = name##_one(base[i], ((const T *)values)[i * stride]);                             \
    }                                                                                                   \
    static void name##_clear(void *start, int64_t count) {                                              \
        for (int64_t i = 0; i < count; i++)                                                             \
            ((Type *)start)[i] = identity;                                                              \
    }                                                                                                   \
    static const struct combiner name = {name##_listed, name##_run, name##_clear};

#define ARITHMETIC(name, Type, Wrapping, zero, lowest, highest)                                    \
    COMBINER(add_##name, Wrapping, zero, a + b)                                                    \
    COMBINER(multiply_##name, Wrapping, 1, (a) * (b))                                              \
    COMBINER(maximum_##name, Type, lowest, (a > b) | (a != a) ? a : b)                             \
    COMBINER(minimum_##name, Type, highest, (a < b) | (a != a) ? a : b)                            \
    static const struct combiner *const name##_combiners[] = {NULL, &add_##name, &multiply_##name, \
                                                              &maximum_##name, &minimum_##name};

// NOLINTBEGIN(misc-redundant-expression): a != a finds NaN, in formulas that integers share.
ARITHMETIC(int32, int32_t, uint32_t, 0, INT32_MIN, INT32_MAX)
ARITHMETIC(int64, int64_t, uint64_t, 0, INT64_MIN, INT64_MAX)
ARITHMETIC(float32, float, float, -0.0F, -INFINITY, INFINITY)
ARITHMETIC(float64, double, double, -0.0, -INFINITY, INFINITY)
// NOLINTEND(misc-redundant-expression)
COMBINER(assign_1, uint8_t, 0, b)
COMBINER(assign_2, uint16_t, 0, b)
COMBINER(assign_4, uint32_t, 0, b)
COMBINER(assign_8, uint64_t, 0, b)

const struct combiner *combiner_of(enum scatter_mode mode, enum dtype dtype) {
    static const struct combiner *const assigning[] = {
        [1] = &assign_1, [2] = &assign_2, [4] = &assign_4, [8] = &assign_8};
    static const struct combiner *const *const arithmetic[DTYPE_COUNT] = {
        [DTYPE_INT32] = int32_combiners,
        [DTYPE_INT64] = int64_combiners,
        [DTYPE_FLOAT32] = float32_combiners,
        [DTYPE_FLOAT64] = float64_combiners,
    };
    return mode == SCATTER_ASSIGN ? assigning[dtype_size(dtype)] : arithmetic[dtype][mode];
}
