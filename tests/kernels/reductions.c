// Kernels with reductions: along and across rows, short and long, and those that walk a row again.
#include "kernels.h"

#include <math.h>

// Some of each row is masked with -infinity.
static void try_softmax(const struct rig *rig, int64_t rows, int64_t length, bool contiguous) {
    struct trial *trial = trial_begin(rig, 1, "softmax of %d rows of %d", (int)rows, (int)length);
    struct builder *builder = builder_begin(trial, 1, SHAPE(rows, length));
    if (!builder_may_revisit(builder, contiguous)) {
        trial_free(trial);
        return;
    }
    int input = trial_reals(trial, DTYPE_FLOAT32, rows * length, -8, 8);
    for (int64_t i = 0; i < rows * length; i += 7)
        ((float *)trial->data[input].data)[i] = -INFINITY;
    struct access access = contiguous ? ACCESS(input, 0, length, 1) : ACCESS(input, 0, 1, rows);
    int value = emit_load(builder, access), largest = emit_reduce(builder, REDUCTION_MAXIMUM, value);
    int power = UNARY_OP(builder, exp, BINARY_OP(builder, minus, value, largest));
    int total = emit_reduce(builder, REDUCTION_SUM, power);
    access.buffer = trial_output(trial, DTYPE_FLOAT32, rows * length);
    trial->data[access.buffer].relative = 1e-5;
    emit_store(builder, access, BINARY_OP(builder, divide, power, total));
    store_rows(builder, BINARY_OP(builder, plus, UNARY_OP(builder, log, total), largest))->absolute = 1e-5;
    launch_kernel(builder);
    trial_finish(trial);
}

// The rows start at whole vectors and end within one. What lies between them must neither count nor change.
static void try_ragged_rows(const struct rig *rig, enum dtype dtype, int64_t length) {
    int64_t rows = 3, pitch = round_up(length, 8);
    struct trial *trial = trial_begin(rig, 6, "ragged %s rows of %d", dtype_name(dtype), (int)length);
    struct builder *builder = builder_begin(trial, 1, SHAPE(rows, length));
    int input = trial_whole_numbers(trial, dtype, rows * pitch, -9, 9);
    for (int64_t i = 0; i < rows * pitch; i++)
        if (i % pitch >= length)
            element_write(trial->data[input].data, dtype, i, (union scalar){.real = NAN});
    int value = emit_load(builder, ACCESS(input, 0, pitch, 1));
    emit_check(builder, 0, UNARY_OP(builder, isfinite, value), NO_OPERAND);
    store_rows(builder, emit_reduce(builder, REDUCTION_SUM, value));
    int below = BINARY_OP(builder, minus, value, emit_reduce(builder, REDUCTION_MAXIMUM, value));
    emit_store(builder, ACCESS(trial_whole_numbers(trial, dtype, rows * pitch, 1, 9), 0, pitch, 1),
               emit_cast(builder, below, dtype));
    launch_kernel(builder);
    trial_finish(trial);
}

static void try_column_sum(const struct rig *rig, int64_t rows, int64_t columns) {
    struct trial *trial = trial_begin(rig, 2, "sums of %d columns of %d", (int)columns, (int)rows);
    struct builder *builder = builder_begin(trial, 1, SHAPE(columns, rows));
    int value = emit_load(
        builder, ACCESS(trial_whole_numbers(trial, DTYPE_FLOAT32, rows * columns, -9, 9), 0, 1, columns));
    int positive = UNARY_OP(builder, relu, value);
    emit_store(builder, ACCESS(trial_output(trial, DTYPE_FLOAT32, rows * columns), 0, 1, columns), positive);
    store_rows(builder, emit_reduce(builder, REDUCTION_SUM, positive));
    launch_kernel(builder);
    trial_finish(trial);
}

// Adding these one by one in float32 would be off by parts in a thousand.
static void try_long_sum(const struct rig *rig, int64_t rows, int64_t length) {
    struct trial *trial = trial_begin(rig, 3, "%d sums of %d", (int)rows, (int)length);
    struct builder *builder = builder_begin(trial, 1, SHAPE(rows, length));
    int value =
        emit_load(builder, ACCESS(trial_reals(trial, DTYPE_FLOAT32, rows * length, 0.1, 0.11), 0, 1, rows));
    store_rows(builder, emit_reduce(builder, REDUCTION_SUM, value))->relative = 2e-6;
    launch_kernel(builder);
    trial_finish(trial);
}

// Row r has a NaN at place r, if it is that long. The others are all of one sign, which a wrong identity
// spoils.
static void try_extremes(const struct rig *rig, enum dtype dtype, int64_t length, bool contiguous) {
    int64_t rows = length + 4;
    struct trial *trial = trial_begin(rig, 4, "extremes of %d %s", (int)length, dtype_name(dtype));
    struct builder *builder = builder_begin(trial, 1, SHAPE(rows, length));
    int input = trial_whole_numbers(trial, dtype, rows * length, 1, 1000);
    struct access access = contiguous ? ACCESS(input, 0, length, 1) : ACCESS(input, 0, 1, rows);
    for (int64_t row = 0; row < length && dtype_is_floating(dtype); row++)
        element_write(trial->data[input].data, dtype, row * (access.strides[0] + access.strides[1]),
                      (union scalar){.real = NAN});
    int value = emit_load(builder, access);
    store_rows(builder, emit_reduce(builder, REDUCTION_MINIMUM, value));
    store_rows(builder, emit_reduce(builder, REDUCTION_MAXIMUM, UNARY_OP(builder, neg, value)));
    store_rows(builder, emit_reduce(builder, REDUCTION_PRODUCT,
                                    UNARY_OP(builder, neg, UNARY_OP(builder, sign, value))));
    launch_kernel(builder);
    trial_finish(trial);
}

// As in batch norm: a row is two dimensions, with another between them in memory.
static void try_channel_sums(const struct rig *rig) {
    enum { CHANNELS = 6, IMAGES = 900, PIXELS = 49 };
    struct trial *trial = trial_begin(rig, 5, "channel sums");
    struct builder *builder = builder_begin(trial, 1, SHAPE(CHANNELS, IMAGES, PIXELS));
    int input = trial_whole_numbers(trial, DTYPE_BFLOAT16, CHANNELS * IMAGES * PIXELS, -9, 9);
    int value = emit_load(builder, ACCESS(input, 0, PIXELS, CHANNELS * PIXELS, 1));
    store_rows(builder, emit_reduce(builder, REDUCTION_SUM, value));
    store_rows(builder, emit_reduce(builder, REDUCTION_SUM, BINARY_OP(builder, mul, value, value)));
    store_rows(builder, emit_reduce(builder, REDUCTION_SUM, emit_integer(builder, DTYPE_INT64, 3)));
    launch_kernel(builder);
    trial_finish(trial);
}

START_TEST(reductions_of_every_geometry) {
    struct rig rig = rig_open(3);
    try_softmax(&rig, 128, 10, true);
    try_softmax(&rig, 576, 96, true);
    try_softmax(&rig, 33, 2000, true);
    try_softmax(&rig, 9, 5003, true);
    try_softmax(&rig, 3, 8200, true);
    try_softmax(&rig, 2, 30000, true);
    try_softmax(&rig, 600, 50, false);
    try_ragged_rows(&rig, DTYPE_FLOAT32, 1025);
    try_ragged_rows(&rig, DTYPE_BFLOAT16, 20007);
    try_column_sum(&rig, 128, 512);
    try_column_sum(&rig, 40001, 10);
    try_column_sum(&rig, 300, 1100);
    try_column_sum(&rig, 9000, 24);
    try_long_sum(&rig, 1, 3000017);
    try_long_sum(&rig, 3, 500009);
    try_extremes(&rig, DTYPE_FLOAT32, 85, true);
    try_extremes(&rig, DTYPE_FLOAT64, 85, false);
    try_extremes(&rig, DTYPE_INT32, 10, true);
    try_extremes(&rig, DTYPE_INT64, 300, false);
    try_channel_sums(&rig);
    rig_close(&rig);
}
END_TEST

void add_reduction_tests(TCase *tests) {
    tcase_add_test(tests, reductions_of_every_geometry);
}
