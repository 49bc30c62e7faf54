// The lines, names and arguments of a body.
#include "kernels/cuda/generate/writer.h"

#include "graph/ops/pointwise.h"

#include <stdio.h>
#include <string.h>

enum { LINE_BYTES = 512 };

struct name name_of(const char *format, ...) {
    struct name name;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name.text, sizeof name.text, format, arguments);
    va_end(arguments);
    return name;
}

void write_line(struct writer *writer, const char *format, ...) {
    char line[LINE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    text_print(&writer->code, "\n%*s%s", 4 * writer->depth, "", line);
}

const char *stored_type(enum dtype dtype) {
    static const char *const types[DTYPE_COUNT] = {
        [DTYPE_BOOL] = "boolean",    [DTYPE_UINT8] = "uint8_t",     [DTYPE_INT8] = "int8_t",
        [DTYPE_INT16] = "int16_t",   [DTYPE_INT32] = "int32_t",     [DTYPE_INT64] = "int64_t",
        [DTYPE_FLOAT16] = "float16", [DTYPE_BFLOAT16] = "bfloat16", [DTYPE_FLOAT32] = "float",
        [DTYPE_FLOAT64] = "double",
    };
    return types[dtype];
}

const char *register_type(enum dtype dtype) {
    return stored_type(dtype_widened(dtype));
}

// False if the field is there already.
static bool declare(struct writer *writer, const char *type, struct name name) {
    if (writer->fields.size && strstr(writer->fields.bytes, name_of(" %s;", name.text).text))
        return false;
    text_print(&writer->fields, "    %s %s;\n", type, name.text);
    return true;
}

struct name integer_argument(struct writer *writer, struct name name, int size, int64_t value) {
    if (declare(writer, size == 8 ? "int64_t" : "int32_t", name))
        arguments_add_integer(writer->arguments, size, value);
    return name_of("p.%s", name.text);
}

struct name index_argument(struct writer *writer, struct name name, int64_t value) {
    return integer_argument(writer, name, writer->schedule->wide_indices ? 8 : 4, value);
}

struct name patched_argument(struct writer *writer, struct name name, struct patch patch) {
    struct name type = name_of("%s%s", patch.kind == PATCH_ERRORS ? "error_record" : stored_type(patch.dtype),
                               patch.kind == PATCH_SCALAR ? "" : "*");
    if (declare(writer, type.text, name))
        arguments_add_patch(writer->arguments, patch);
    return name_of("p.%s", name.text);
}

// Division by an invariant integer (Granlund and Montgomery, 1994): for n without its top bit,
// n / divisor is (high_half(n * multiplier) + n) >> shift.
struct reciprocal reciprocal_of(int64_t divisor, int bits) {
    int shift = 0;
    while (((uint64_t)1 << shift) < (uint64_t)divisor)
        shift++;
    __uint128_t excess = ((uint64_t)1 << shift) - (uint64_t)divisor;
    return (struct reciprocal){(uint64_t)((excess << bits) / (uint64_t)divisor) + 1, shift};
}

struct name divisor_arguments(struct writer *writer, int number, int64_t divisor) {
    struct reciprocal reciprocal = reciprocal_of(divisor, writer->schedule->wide_indices ? 64 : 32);
    struct name first = index_argument(writer, name_of("divisor%d", number), divisor);
    struct name second =
        index_argument(writer, name_of("multiplier%d", number), (int64_t)reciprocal.multiplier);
    struct name third = integer_argument(writer, name_of("shift%d", number), 4, reciprocal.shift);
    return name_of("%s, %s, %s", first.text, second.text, third.text);
}

int steps_of(const struct writer *writer, int index) {
    return is_walked(writer, index) ? writer->schedule->steps : 1;
}

int lanes_of(const struct writer *writer, int index) {
    bool varies = writer->kernel->instructions[index].varies >> writer->schedule->lane_dimension & 1;
    return varies ? writer->schedule->width : 1;
}

struct name value_of(const struct writer *writer, int index) {
    return name_of("v%d[%c][%c]", index, steps_of(writer, index) > 1 ? 's' : '0',
                   lanes_of(writer, index) > 1 ? 'l' : '0');
}

struct name lane_clause(struct writer *writer, const char *lane) {
    int dimension = writer->schedule->lane_dimension;
    if (!writer->schedule->ragged)
        return name_of("%s", "");
    return name_of(" && %s < %s - i%d[s]", lane,
                   index_argument(writer, name_of("end"), writer->kernel->sizes[dimension]).text, dimension);
}

struct name formula_of(int code, enum dtype dtype) {
    static const char *const names[] = {
#define POINTWISE(name, ...) #name,
#include "graph/ops/pointwise_table.h"
#undef POINTWISE
    };
    if (dtype_is_floating(dtype))
        return name_of("floating_%s<%s>", names[code], register_type(dtype));
    return name_of("integer_%s<%s, u%s>", names[code], register_type(dtype), register_type(dtype));
}
