// A tensor of any dtype on the host. The conversions are written out, to owe nothing to the daemon's.
#include "array.h"

#include <math.h>
#include <stdio.h>

static uint64_t random_state;

void seed_test(uint64_t seed) {
    random_state = seed * 0x9e3779b97f4a7c15U;
}

double draw(void) {
    random_state = random_state * 6364136223846793005U + 1442695040888963407U;
    return ldexp((double)(random_state >> 11), -53);
}

int draw_below(int end) {
    return (int)(draw() * end);
}

// Both half types are a sign, an exponent and a fraction in 16 bits.
struct half_format {
    int fraction_bits, bias;
};

static struct half_format half_format(td_dtype dtype) {
    return dtype == TD_FLOAT16 ? (struct half_format){10, 15} : (struct half_format){7, 127};
}

static uint16_t encode_half(struct half_format format, double value) {
    int infinity = (2 * format.bias + 1) << format.fraction_bits, bits = isnan(value) ? 0x7fff : infinity;
    if (isfinite(value)) {
        int exponent = (int)fmax(logb(value), 1 - format.bias);
        // A significand that rounds up to 2 carries into the exponent, as it should.
        int significand = (int)nearbyint(ldexp(fabs(value), format.fraction_bits - exponent));
        bits = (int)fmin(((exponent + format.bias - 1) << format.fraction_bits) + significand, infinity);
    }
    return (uint16_t)(bits | (signbit(value) ? 0x8000 : 0));
}

static double decode_half(struct half_format format, uint16_t bits) {
    int one = 1 << format.fraction_bits, exponent = (bits & 0x7fff) / one, fraction = bits % one;
    double size =
        ldexp(exponent ? one + fraction : 2 * fraction, exponent - format.bias - format.fraction_bits);
    if (exponent == 2 * format.bias + 1)
        size = fraction ? NAN : INFINITY;
    return bits & 0x8000 ? -size : size;
}

// Integers are little-endian, so a narrow one is the first bytes of a wide one.
union element {
    uint8_t uint8;
    int8_t int8;
    int16_t int16;
    int32_t int32;
    int64_t int64;
    uint16_t half;
    float float32;
    double float64;
};

static union element encode(td_dtype dtype, double value) {
    if (dtype == TD_FLOAT64)
        return (union element){.float64 = value};
    if (dtype == TD_FLOAT32)
        return (union element){.float32 = (float)value};
    if (is_floating(dtype))
        return (union element){.half = encode_half(half_format(dtype), value)};
    return (union element){.int64 = dtype == TD_BOOL ? value != 0 : (int64_t)value};
}

static double decode(td_dtype dtype, union element element) {
    switch (dtype) {
    case TD_INT8:
        return element.int8;
    case TD_INT16:
        return element.int16;
    case TD_INT32:
        return element.int32;
    case TD_INT64:
        return (double)element.int64;
    case TD_FLOAT16:
    case TD_BFLOAT16:
        return decode_half(half_format(dtype), element.half);
    case TD_FLOAT32:
        return element.float32;
    case TD_FLOAT64:
        return element.float64;
    default:
        return element.uint8;
    }
}

double round_to(td_dtype dtype, double value) {
    return decode(dtype, encode(dtype, value));
}

double tolerance_of(td_dtype dtype) {
    static const double tolerances[] = {
        [TD_FLOAT16] = 1e-3, [TD_BFLOAT16] = 8e-3, [TD_FLOAT32] = 2e-6, [TD_FLOAT64] = 1e-13};
    return tolerances[dtype];
}

struct array array_zeros(td_dtype dtype, td_ints shape) {
    struct array array = {.type = {dtype, (int)shape.count}, .count = 1};
    for (size_t d = 0; d < shape.count; d++) {
        array.type.shape[d] = shape.items[d];
        array.count *= shape.items[d];
    }
    array.values = scratch((size_t)array.count * sizeof(double));
    return array;
}

struct array array_uniform(td_dtype dtype, td_ints shape, double low, double high) {
    struct array array = array_zeros(dtype, shape);
    for (int64_t i = 0; i < array.count; i++) {
        double value = low + (high - low) * draw();
        array.values[i] = round_to(dtype, is_floating(dtype) ? value : floor(value));
    }
    return array;
}

td_tensor upload(struct array array) {
    size_t width = td_dtype_size(array.type.dtype), count = (size_t)array.count;
    char *bytes = scratch(count * width);
    for (size_t i = 0; i < count; i++) {
        union element element = encode(array.type.dtype, array.values[i]);
        memcpy(bytes + i * width, &element, width);
    }
    td_tensor tensor;
    OK(td_upload(td, array.type.dtype, shape_of(&array.type), bytes, count * width, &tensor));
    return tensor;
}

struct array download(td_tensor tensor) {
    td_type type;
    OK(td_describe(td, tensor, &type));
    struct array array = array_zeros(type.dtype, shape_of(&type));
    size_t width = td_dtype_size(type.dtype), count = (size_t)array.count;
    char *bytes = scratch(count * width);
    OK(td_read(td, tensor, bytes, count * width));
    for (size_t i = 0; i < count; i++) {
        union element element = {0};
        memcpy(&element, bytes + i * width, width);
        array.values[i] = decode(type.dtype, element);
    }
    return array;
}

static const char *type_text(const td_type *type) {
    char *text = scratch(256), *end = text + sprintf(text, "%s[", td_dtype_name(type->dtype));
    for (int d = 0; d < type->rank; d++)
        end += sprintf(end, "%s%lld", d ? ", " : "", (long long)type->shape[d]);
    *end = ']';
    return text;
}

void expect_close(const char *what, struct array got, struct array expected, double tolerance) {
    const char *got_type = type_text(&got.type), *expected_type = type_text(&expected.type);
    ck_assert_msg(strcmp(got_type, expected_type) == 0, "%s is %s, expected %s", what, got_type,
                  expected_type);
    for (int64_t i = 0; i < got.count; i++) {
        double a = got.values[i], b = expected.values[i];
        bool close =
            isfinite(b) ? fabs(a - b) <= tolerance * (1 + fabs(b)) : a == b || (isnan(a) && isnan(b));
        if (!close)
            ck_abort_msg("%s, %s: element %lld is %.17g, expected %.17g", what, got_type, (long long)i, a, b);
    }
}
