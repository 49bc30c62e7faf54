// Loops that convert from a register type to any dtype, and widen the narrow dtypes again.
#include "kernels/cpu/loops/define.h"

#include <immintrin.h>
#include <math.h>

SCALAR_FUNCTION uint16_t to_bfloat16(float value) {
    uint32_t bits = float_bits(value);
    uint32_t rounded = bits + 0x7FFF + (bits >> 16 & 1);
    return (uint16_t)((isnan(value) ? bits | 0x400000 : rounded) >> 16);
}

#ifdef __F16C__

SCALAR_FUNCTION void pack_float16(uint16_t *halves, const float *values) {
#ifdef __AVX512F__
    _mm256_storeu_si256((void *)halves, _mm512_cvtps_ph(_mm512_loadu_ps(values), _MM_FROUND_TO_NEAREST_INT));
#else
    for (ptrdiff_t i = 0; i < LANES; i += 8)
        _mm_storeu_si128((void *)&halves[i],
                         _mm256_cvtps_ph(_mm256_loadu_ps(&values[i]), _MM_FROUND_TO_NEAREST_INT));
#endif
}

SCALAR_FUNCTION void unpack_float16(float *values, const uint16_t *halves) {
#ifdef __AVX512F__
    _mm512_storeu_ps(values, _mm512_cvtph_ps(_mm256_loadu_si256((const void *)halves)));
#else
    for (ptrdiff_t i = 0; i < LANES; i += 8)
        _mm256_storeu_ps(&values[i], _mm256_cvtph_ps(_mm_loadu_si128((const void *)&halves[i])));
#endif
}

#else

enum { EXPONENT_BIAS_GAP = (127 - 15) << 23 };

SCALAR_FUNCTION void pack_float16(uint16_t *halves, const float *values) {
    EACH_LANE(lane, LANES) {
        float size = fabsf(values[lane]);
        uint32_t bits = float_bits(size);
        // The last place of 0.5 is that of a subnormal float16, so the addition does the rounding.
        uint32_t subnormal = float_bits(size + 0.5F) - float_bits(0.5F);
        uint32_t normal = (bits - EXPONENT_BIAS_GAP + 0xFFF + (bits >> 13 & 1)) >> 13;
        uint32_t half = size < 0x1p-14F ? subnormal : size < 0x1p16F ? normal : isnan(size) ? 0x7E00 : 0x7C00;
        halves[lane] = (uint16_t)(half | (float_bits(values[lane]) >> 16 & 0x8000));
    }
}

SCALAR_FUNCTION void unpack_float16(float *values, const uint16_t *halves) {
    EACH_LANE(lane, LANES) {
        uint32_t size = halves[lane] & 0x7FFFU, sign = (halves[lane] & 0x8000U) << 16;
        uint32_t normal = (size << 13) + (size < 0x7C00 ? 1 : 2) * EXPONENT_BIAS_GAP;
        values[lane] = float_from_bits(sign | (size < 0x400 ? float_bits((float)size * 0x1p-24F) : normal));
    }
}

#endif

#define CONVERT(name, From, To, formula) LANE_LOOP(name, 1, To, From, From, formula)

#define CONVERT_TO_FLOAT16(name, From)                                                                  \
    static void name(void *result, const void *first, const void *second, const void *third, int count, \
                     unsigned advancing) {                                                              \
        (void)second, (void)third;                                                                      \
        for (ptrdiff_t i = 0; i < count; i += LANES) {                                                  \
            const From *group = (const From *)first + (advancing & 1 ? i : 0);                          \
            float values[LANES];                                                                        \
            EACH_LANE(lane, LANES) {                                                                    \
                values[lane] = (float)group[lane];                                                      \
            }                                                                                           \
            pack_float16((uint16_t *)result + i, _Generic(*group, float : group, default : values));    \
        }                                                                                               \
    }

#define SATURATED(Integer, bound, lowest, highest) \
    (isnan(a) ? 0 : a >= (T)(bound) ? (highest) : a <= -(T)(bound) ? (lowest) : (Integer)a)
#define SATURATED_INT32 SATURATED(int32_t, 0x1p31, INT32_MIN, INT32_MAX)
#define SATURATED_INT64 SATURATED(int64_t, 0x1p63, INT64_MIN, INT64_MAX)

// A wrapped int8 has the bits of a wrapped uint8, so they share a loop.
#define CONVERSIONS(from, From, as_int32, as_int64)                    \
    CONVERT(from##_to_bool, From, uint8_t, a != 0)                     \
    CONVERT(from##_to_byte, From, uint8_t, as_int32)                   \
    CONVERT(from##_to_int16, From, int16_t, as_int32)                  \
    CONVERT(from##_to_int32, From, int32_t, as_int32)                  \
    CONVERT(from##_to_int64, From, int64_t, as_int64)                  \
    CONVERT_TO_FLOAT16(from##_to_float16, From)                        \
    CONVERT(from##_to_bfloat16, From, uint16_t, to_bfloat16((float)a)) \
    CONVERT(from##_to_float32, From, float, a)                         \
    CONVERT(from##_to_float64, From, double, a)

CONVERSIONS(int32, int32_t, a, a)
CONVERSIONS(int64, int64_t, a, a)
CONVERSIONS(float32, float, SATURATED_INT32, SATURATED_INT64)
CONVERSIONS(float64, double, SATURATED_INT32, SATURATED_INT64)

#define CONVERSION_ROW(from)                                                                               \
    {                                                                                                      \
        [DTYPE_BOOL] = from##_to_bool, [DTYPE_UINT8] = from##_to_byte, [DTYPE_INT8] = from##_to_byte,      \
        [DTYPE_INT16] = from##_to_int16, [DTYPE_INT32] = from##_to_int32, [DTYPE_INT64] = from##_to_int64, \
        [DTYPE_FLOAT16] = from##_to_float16, [DTYPE_BFLOAT16] = from##_to_bfloat16,                        \
        [DTYPE_FLOAT32] = from##_to_float32, [DTYPE_FLOAT64] = from##_to_float64,                          \
    }

lane_loop *const AT_LEVEL(convert_loops)[DTYPE_COUNT][DTYPE_COUNT] = {
    [DTYPE_INT32] = CONVERSION_ROW(int32),
    [DTYPE_INT64] = CONVERSION_ROW(int64),
    [DTYPE_FLOAT32] = CONVERSION_ROW(float32),
    [DTYPE_FLOAT64] = CONVERSION_ROW(float64),
};

CONVERT(widen_bool, uint8_t, int32_t, a != 0)
CONVERT(widen_uint8, uint8_t, int32_t, a)
CONVERT(widen_int8, int8_t, int32_t, a)
CONVERT(widen_int16, int16_t, int32_t, a)
CONVERT(widen_bfloat16, uint16_t, uint32_t, (uint32_t)a << 16)

static void widen_float16(void *result, const void *first, const void *second, const void *third, int count,
                          unsigned advancing) {
    (void)second, (void)third;
    for (ptrdiff_t i = 0; i < count; i += LANES)
        unpack_float16((float *)result + i, (const uint16_t *)first + (advancing & 1 ? i : 0));
}

lane_loop *const AT_LEVEL(widen_loops)[DTYPE_COUNT] = {
    [DTYPE_BOOL] = widen_bool,   [DTYPE_UINT8] = widen_uint8,     [DTYPE_INT8] = widen_int8,
    [DTYPE_INT16] = widen_int16, [DTYPE_FLOAT16] = widen_float16, [DTYPE_BFLOAT16] = widen_bfloat16,
};
