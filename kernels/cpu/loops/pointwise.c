// A loop for each pointwise op and register type, made from the op table.
#include "kernels/cpu/loops/vector_math.h"

#include "graph/ops/scalar_math.h"

#define NONE 0
#define U __typeof__(_Generic((T)0, int32_t : (uint32_t)0, default : (uint64_t)0))

// Type, or a bool's register type under one typing.
#define BOOL_IF(condition, Type) __typeof__(__builtin_choose_expr(condition, (int32_t)0, (Type)0))

#define TYPED_LOOP(name, arity, typing, Type, formula)                                                \
    LANE_LOOP(name, arity, BOOL_IF((typing) == TYPING_PREDICATE || (typing) == TYPING_ORDINAL, Type), \
              BOOL_IF((typing) == TYPING_SELECT, Type), Type, formula)

#define POINTWISE(name, arity, typing, floating, integer, ...)          \
    TYPED_LOOP(name##_int32, arity, TYPING_##typing, int32_t, integer)  \
    TYPED_LOOP(name##_int64, arity, TYPING_##typing, int64_t, integer)  \
    TYPED_LOOP(name##_float32, arity, TYPING_##typing, float, floating) \
    TYPED_LOOP(name##_float64, arity, TYPING_##typing, double, floating)
#include "graph/ops/pointwise_table.h"
#undef POINTWISE

lane_loop *const AT_LEVEL(pointwise_loops)[POINTWISE_COUNT][DTYPE_COUNT] = {
#define POINTWISE(name, ...)           \
    {[DTYPE_INT32] = name##_int32,     \
     [DTYPE_INT64] = name##_int64,     \
     [DTYPE_FLOAT32] = name##_float32, \
     [DTYPE_FLOAT64] = name##_float64},
#include "graph/ops/pointwise_table.h" // NOLINT(readability-duplicate-include)
#undef POINTWISE
};
