// Lets the compiler call glibc's libmvec, which <math.h> only declares under fast-math.
#pragma once

#include "kernels/cpu/loops/define.h"

#include <tgmath.h>

#if __has_attribute(simd)
#define VECTOR_UNARY(name)                                     \
    __attribute__((simd("notinbranch"))) double(name)(double); \
    __attribute__((simd("notinbranch"))) float name##f(float);
#define VECTOR_BINARY(name)                                            \
    __attribute__((simd("notinbranch"))) double(name)(double, double); \
    __attribute__((simd("notinbranch"))) float name##f(float, float);

// All that glibc 2.35 has.
// clang-format off
VECTOR_UNARY(exp) VECTOR_UNARY(exp2) VECTOR_UNARY(exp10) VECTOR_UNARY(expm1)
VECTOR_UNARY(log) VECTOR_UNARY(log2) VECTOR_UNARY(log10) VECTOR_UNARY(log1p)
VECTOR_UNARY(sin) VECTOR_UNARY(cos) VECTOR_UNARY(tan)
VECTOR_UNARY(asin) VECTOR_UNARY(acos) VECTOR_UNARY(atan)
VECTOR_UNARY(sinh) VECTOR_UNARY(cosh) VECTOR_UNARY(tanh)
VECTOR_UNARY(asinh) VECTOR_UNARY(acosh) VECTOR_UNARY(atanh)
VECTOR_UNARY(erf) VECTOR_UNARY(erfc) VECTOR_UNARY(cbrt)
VECTOR_BINARY(pow) VECTOR_BINARY(atan2) VECTOR_BINARY(hypot)
// clang-format on
#endif

    // libmvec hands each lane that underflows to the scalar function, and in a masked softmax that is half
    // of them. Masks keep those lanes out; a branch around the call would stop the loop from vectorising.
    SCALAR_FUNCTION float masked_expf(float x) {
    uint32_t kept = -(uint32_t) !(x < -104.0F);
    return float_from_bits(float_bits(expf(float_from_bits(float_bits(x) & kept))) & kept);
}

#undef exp
#define exp(x) _Generic(x, float : masked_expf, default : exp)(x)
