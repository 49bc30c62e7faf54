// What the files that define loops share. The build sets LEVEL to the instruction set's name.
#pragma once

#include "kernels/cpu/loops/loops.h"

#include <math.h>

#define JOIN(name, level) name##_##level
#define JOIN_EXPANDED(name, level) JOIN(name, level)
#define AT_LEVEL(name) JOIN_EXPANDED(name, LEVEL)

// Indices are as wide as pointers: under -fwrapv a narrower one may wrap, which defeats vectorising.
#define EACH_LANE(lane, count) _Pragma("omp simd") for (ptrdiff_t lane = 0; (lane) < (count); (lane)++)

// Defines a lane_loop from a formula in a, of type First, and in b and c, of type Rest.
#define LANE_LOOP(name, arity, Result, First, Rest, formula)                                            \
    static void name(void *result, const void *first, const void *second, const void *third, int count, \
                     unsigned advancing) {                                                              \
        typedef Result R;                                                                               \
        typedef Rest T __attribute__((unused));                                                         \
        R *out = result;                                                                                \
        const First *as = first;                                                                        \
        const T *bs = (arity) > 1 ? second : first, *cs = (arity) > 2 ? third : first;                  \
        for (const R *end = out + count; out < end; out += LANES) {                                     \
            EACH_LANE(lane, LANES) {                                                                    \
                __attribute__((unused)) const First a = as[lane];                                       \
                __attribute__((unused)) const T b = (arity) > 1 ? bs[lane] : 0;                         \
                __attribute__((unused)) const T c = (arity) > 2 ? cs[lane] : 0;                         \
                out[lane] = (R)(formula);                                                               \
            }                                                                                           \
            as += advancing & 1 ? LANES : 0;                                                            \
            bs += advancing & 2 ? LANES : 0;                                                            \
            cs += advancing & 4 ? LANES : 0;                                                            \
        }                                                                                               \
    }

#define SCALAR_FUNCTION static inline __attribute__((always_inline))

SCALAR_FUNCTION uint32_t float_bits(float value) {
    return (union {
               float value;
               uint32_t bits;
           }){.value = value}
        .bits;
}

SCALAR_FUNCTION float float_from_bits(uint32_t bits) {
    return (union {
               float value;
               uint32_t bits;
           }){.bits = bits}
        .value;
}
