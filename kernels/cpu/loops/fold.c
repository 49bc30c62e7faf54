// Loops that fold a tile. The order of operations follows from the tile's shape alone.
//
// A float32 sum stays accurate at any length: within a tile it is spread over lanes or done pairwise,
// and between tiles it is kept in float64.
#include "kernels/cpu/loops/define.h"

#define SUM(a, b) ((a) + (b))
#define PRODUCT(a, b) ((a) * (b))
#define MAXIMUM(a, b) (((a) > (b)) | ((a) != (a)) ? (a) : (b))
#define MINIMUM(a, b) (((a) < (b)) | ((a) != (a)) ? (a) : (b))

// What can be folded in without changing the result.
#define SUM_START(any) 0
#define PRODUCT_START(any) 1
#define MAXIMUM_START(any) (any)
#define MINIMUM_START(any) (any)

#define HALVE(lanes, half, COMBINE) \
    EACH_LANE(lane, half)(lanes)[lane] = COMBINE((lanes)[lane], (lanes)[lane + (half)])

// Groups are taken in pairs, which halves the chain of dependent operations.
#define FOLD_GROUPS(name, Type, COMBINE)                                                 \
    SCALAR_FUNCTION Type name(const Type *values, ptrdiff_t length) {                    \
        Type lanes[LANES];                                                               \
        EACH_LANE(lane, LANES) lanes[lane] = COMBINE##_START(values[0]);                 \
        ptrdiff_t i = 0;                                                                 \
        for (; i + 2 * LANES <= length; i += 2 * LANES)                                  \
            EACH_LANE(lane, LANES) {                                                     \
                Type pair = COMBINE(values[i + lane], values[i + LANES + lane]);         \
                lanes[lane] = COMBINE(lanes[lane], pair);                                \
            }                                                                            \
        if (i < length)                                                                  \
            EACH_LANE(lane, LANES) lanes[lane] = COMBINE(lanes[lane], values[i + lane]); \
        HALVE(lanes, 8, COMBINE);                                                        \
        HALVE(lanes, 4, COMBINE);                                                        \
        HALVE(lanes, 2, COMBINE);                                                        \
        return COMBINE(lanes[0], lanes[1]);                                              \
    }

// What is left over after whole groups is folded for all lines at once, so that lines overlap.
#define FOLD_ALONG(name, Type, total, COMBINE)                                                    \
    FOLD_GROUPS(name##_groups, Type, COMBINE)                                                     \
    static void name(union scalar *totals, const void *tile, ptrdiff_t lines, ptrdiff_t length) { \
        const Type *values = tile;                                                                \
        Type partial[TILE_ELEMENTS_MAX];                                                          \
        ptrdiff_t grouped = length / LANES * LANES;                                               \
        for (ptrdiff_t line = 0; line < lines; line++)                                            \
            partial[line] =                                                                       \
                grouped ? name##_groups(&values[line * length], grouped) : values[line * length]; \
        for (ptrdiff_t i = grouped ? grouped : 1; i < length; i++)                                \
            for (ptrdiff_t line = 0; line < lines; line++)                                        \
                partial[line] = COMBINE(partial[line], values[line * length + i]);                \
        for (ptrdiff_t line = 0; line < lines; line++)                                            \
            totals[line].total = COMBINE(totals[line].total, partial[line]);                      \
    }

// The later half of the lines is folded onto the earlier, so narrow lines still make long loops.
#define FOLD_ACROSS(name, Type, total, COMBINE)                                                   \
    static void name(union scalar *totals, const void *tile, ptrdiff_t lines, ptrdiff_t length) { \
        const Type *values = tile;                                                                \
        Type partial[TILE_ELEMENTS_MAX];                                                          \
        for (; lines > 1; lines -= lines / 2, values = partial) {                                 \
            ptrdiff_t folded = lines / 2 * length, kept = lines * length - folded;                \
            EACH_LANE(i, folded) partial[i] = COMBINE(values[i], values[kept + i]);               \
            for (ptrdiff_t i = folded; i < kept; i++)                                             \
                partial[i] = values[i];                                                           \
        }                                                                                         \
        EACH_LANE(i, length) totals[i].total = COMBINE(totals[i].total, values[i]);               \
    }

#define FOLDS_OF_TYPE(name, Type, total, COMBINE)  \
    FOLD_ALONG(name##_along, Type, total, COMBINE) \
    FOLD_ACROSS(name##_across, Type, total, COMBINE)

#define FOLDS(name, COMBINE)                               \
    FOLDS_OF_TYPE(name##_int32, int32_t, integer, COMBINE) \
    FOLDS_OF_TYPE(name##_int64, int64_t, integer, COMBINE) \
    FOLDS_OF_TYPE(name##_float32, float, real, COMBINE)    \
    FOLDS_OF_TYPE(name##_float64, double, real, COMBINE)

FOLDS(sum, SUM)
FOLDS(product, PRODUCT)
FOLDS(maximum, MAXIMUM)
FOLDS(minimum, MINIMUM)

#define FOLD_ROW(name)                                                   \
    {                                                                    \
        [DTYPE_INT32] = {name##_int32_along, name##_int32_across},       \
        [DTYPE_INT64] = {name##_int64_along, name##_int64_across},       \
        [DTYPE_FLOAT32] = {name##_float32_along, name##_float32_across}, \
        [DTYPE_FLOAT64] = {name##_float64_along, name##_float64_across}, \
    }

const struct fold_loops AT_LEVEL(fold_loops)[REDUCTION_COUNT][DTYPE_COUNT] = {
    [REDUCTION_SUM] = FOLD_ROW(sum),
    [REDUCTION_PRODUCT] = FOLD_ROW(product),
    [REDUCTION_MAXIMUM] = FOLD_ROW(maximum),
    [REDUCTION_MINIMUM] = FOLD_ROW(minimum),
};
