// Kernels without reductions: every op and cast on special values, and every way to reach memory.
#include "kernels.h"

#include <float.h>
#include <math.h>
#include <string.h>

// Among them are the edges of every dtype, and ties for both half types.
static const double reals[] = {
    0,       -0.0,    1,       -1,          0.5,         -1.5,         2,          2.5,
    3,       0.1,     -0.7,    1e-5,        20,          -90,          -200,       255.9,
    256,     -129,    1e4,     1 + 0x1p-11, 1 + 0x3p-11, 1 + 0x1p-8,   1 + 0x3p-8, 1 + 0x1p-11 + 0x1p-40,
    0x1p-25, 0x3p-25, 65504,   65519,       65520,       0x1p31,       -0x1p31,    0x1p31 - 1,
    0x1p63,  -0x1p63, FLT_MAX, 1e-40,       1e300,       DBL_TRUE_MIN, INFINITY,   -INFINITY,
    NAN,
};
static const int64_t integers[] = {
    0,
    1,
    -1,
    2,
    3,
    -7,
    31,
    32,
    64,
    127,
    -128,
    255,
    256,
    2049,
    32767,
    -32768,
    65520,
    (1 << 24) + 1,
    INT32_MAX,
    INT32_MIN,
    (int64_t)1 << 32,
    0x4000004000000001,
    INT64_MAX,
    INT64_MIN,
};

static int count_specials(enum dtype dtype) {
    return dtype_is_floating(dtype) ? COUNT_OF(reals) : COUNT_OF(integers);
}

static int add_specials(struct trial *trial, enum dtype dtype) {
    int buffer = trial_output(trial, dtype, count_specials(dtype));
    for (int i = 0; i < count_specials(dtype); i++)
        element_write(trial->data[buffer].data, dtype, i,
                      dtype_is_floating(dtype) ? (union scalar){.real = reals[i]}
                                               : (union scalar){.integer = integers[i]});
    return buffer;
}

static bool applies(enum typing typing, enum dtype dtype) {
    if (typing == TYPING_LOGICAL || dtype == DTYPE_BOOL)
        return typing == TYPING_LOGICAL && dtype == DTYPE_BOOL;
    return dtype_is_floating(dtype) ? typing != TYPING_INTEGRAL : !typing_is_floating(typing);
}

// Operands run along different dimensions, so every pair of special values meets.
static void add_op(struct builder *builder, enum pointwise op, enum dtype dtype, const int *loads) {
    const struct pointwise_entry *entry = &pointwise_entries[op];
    int a = entry->typing == TYPING_SELECT ? emit_cast(builder, loads[0], DTYPE_BOOL) : loads[0];
    struct trial_buffer *result =
        store_whole(builder, emit_pointwise(builder, op, a, entry->arity > 1 ? loads[1] : NO_OPERAND,
                                            entry->arity > 2 ? loads[2] : NO_OPERAND));
    result->signed_zeros = true;
    if (typing_is_floating(entry->typing)) {
        result->relative = 8 * (dtype == DTYPE_FLOAT32 ? FLT_EPSILON : DBL_EPSILON);
        result->absolute = 8 * (dtype == DTYPE_FLOAT32 ? FLT_TRUE_MIN : DBL_TRUE_MIN);
    }
}

static void try_ops(const struct rig *rig, enum dtype dtype, int arity) {
    struct trial *trial = trial_begin(rig, 0, "ops of %d operands on %s", arity, dtype_name(dtype));
    int specials = add_specials(trial, dtype), count = count_specials(dtype), loads[3] = {0};
    struct builder *builder = NULL;
    for (int op = 0; op < POINTWISE_COUNT; op++) {
        if (pointwise_entries[op].arity != arity || !applies(pointwise_entries[op].typing, dtype))
            continue;
        if (builder && builder->kernel.access_count == KERNEL_ACCESSES_MAX) {
            launch_kernel(builder);
            builder = NULL;
        }
        if (!builder) {
            builder = builder_begin(trial, arity, (struct shape){arity, {count, count, count}});
            for (int n = 0; n < arity; n++)
                loads[n] = emit_load(builder, ACCESS(specials, 0, n == 0, n == 1, n == 2));
        }
        add_op(builder, (enum pointwise)op, dtype, loads);
    }
    if (!builder) {
        trial_free(trial);
        return;
    }
    launch_kernel(builder);
    trial_finish(trial);
}

START_TEST(every_op_and_cast_on_special_values) {
    static const enum dtype dtypes[] = {DTYPE_BOOL, DTYPE_INT32, DTYPE_INT64, DTYPE_FLOAT32, DTYPE_FLOAT64};
    struct rig rig = rig_open(3);
    for (int i = 0; i < COUNT_OF(dtypes); i++)
        for (int arity = 1; arity <= 3; arity++)
            try_ops(&rig, dtypes[i], arity);

    for (enum dtype from = 0; from < DTYPE_COUNT; from++) {
        struct trial *trial = trial_begin(&rig, 0, "casts from %s", dtype_name(from));
        struct builder *builder = builder_begin(trial, 1, SHAPE(count_specials(from)));
        int value = emit_load(builder, whole_access(builder, add_specials(trial, from)));
        store_whole(builder, value);
        for (enum dtype to = 0; to < DTYPE_COUNT; to++) {
            int cast = emit_cast(builder, value, to);
            store_whole(builder, cast)->signed_zeros = true;
            store_whole(builder, emit_cast(builder, cast, DTYPE_FLOAT64));
        }
        launch_kernel(builder);
        trial_finish(trial);
    }
    rig_close(&rig);
}
END_TEST

static void try_views(const struct rig *rig, enum dtype dtype, int64_t rows, int64_t columns) {
    struct trial *trial = trial_begin(rig, 1, "views of %s, %d columns", dtype_name(dtype), (int)columns);
    int input = trial_whole_numbers(trial, dtype, rows * columns + 1, 0, 100);
    struct builder *builder = builder_begin(trial, 2, SHAPE(rows, columns));
    store_whole(builder, emit_load(builder, ACCESS(input, 0, 1, rows)));
    store_whole(builder, emit_load(builder, ACCESS(input, rows * columns, -columns, -1)));
    store_whole(builder, emit_load(builder, ACCESS(input, 3, 0, 1)));
    store_whole(builder, emit_load(builder, ACCESS(input, 5, 2, 0)));
    store_whole(builder, emit_position(builder, ACCESS(NO_BUFFER, (int64_t)1 << 40, -3, 1 << 30)));
    emit_store(builder, ACCESS(trial_output(trial, dtype, rows * columns), 0, 1, rows),
               emit_load(builder, ACCESS(input, 1, columns, 1)));
    launch_kernel(builder);
    trial_finish(trial);
}

static void try_gathers(const struct rig *rig, int64_t width) {
    enum { TABLE_ROWS = 50, PICKED = 203 };
    struct trial *trial = trial_begin(rig, 2, "gathers of width %d", (int)width);
    int table = trial_reals(trial, DTYPE_FLOAT32, TABLE_ROWS * width, -1, 1);
    struct builder *builder = builder_begin(trial, 2, SHAPE(PICKED, width));
    int row = emit_load(builder,
                        ACCESS(trial_whole_numbers(trial, DTYPE_INT64, PICKED, 0, TABLE_ROWS - 1), 0, 1, 0));
    int start = BINARY_OP(builder, mul, row, emit_integer(builder, DTYPE_INT64, width));
    store_whole(builder, emit_gather(builder, ACCESS(table, 0, 0, 1), start));
    int anywhere = trial_whole_numbers(trial, DTYPE_INT64, PICKED * width, -9, TABLE_ROWS * width - 10);
    store_whole(builder, emit_gather(builder, ACCESS(table, 9, 0),
                                     emit_load(builder, whole_access(builder, anywhere))));
    launch_kernel(builder);
    trial_finish(trial);
}

static void try_random(const struct rig *rig) {
    struct trial *trial = trial_begin(rig, 3, "random words");
    struct builder *builder = builder_begin(trial, 2, SHAPE(7, 1001));
    int zero = emit_integer(builder, DTYPE_INT64, 0),
        seed = emit_integer(builder, DTYPE_INT64, -0x123456789ABC);
    const struct trial_buffer *first =
        store_whole(builder, emit_random(builder, whole_access(builder, NO_BUFFER), zero, zero));
    store_whole(builder,
                emit_random(builder, ACCESS(NO_BUFFER, ((int64_t)1 << 34) - 503, 2000, 1), seed, zero));
    store_whole(builder, emit_random(builder, ACCESS(NO_BUFFER, 9000, 1, -7), zero, seed));
    launch_kernel(builder);
    trial_compile(trial);
    trial_compare(trial, 1);

    // Philox4x32-10's published answer for a counter and a key of zero.
    char *image = trial_run(trial, 1);
    static const uint32_t published[] = {0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8};
    ck_assert(memcmp(image + first->position, published, sizeof published) == 0);
    memory_free(image);
    trial_free(trial);
}

// The old values are used again after the new ones are stored.
static void try_update_in_place(const struct rig *rig) {
    enum { COUNT = 100003 };
    struct trial *trial = trial_begin(rig, 4, "an update in place");
    struct builder *builder = builder_begin(trial, 1, SHAPE(COUNT));
    struct access weights = whole_access(builder, trial_whole_numbers(trial, DTYPE_FLOAT32, COUNT, -99, 99));
    struct access moments = whole_access(builder, trial_whole_numbers(trial, DTYPE_FLOAT32, COUNT, -99, 99));
    int weight = emit_load(builder, weights), moment = emit_load(builder, moments);
    emit_store(builder, moments, BINARY_OP(builder, mul, moment, emit_real(builder, DTYPE_FLOAT32, 0.5)));
    emit_store(builder, weights, BINARY_OP(builder, minus, weight, moment));
    store_whole(builder, weight);
    launch_kernel(builder);
    trial_finish(trial);
}

// Every value is live until the last has been made.
static void try_longest_kernel(const struct rig *rig) {
    enum { COUNT = 3000, LIVE = (KERNEL_INSTRUCTIONS_MAX - 2) / 2 };
    struct trial *trial = trial_begin(rig, 5, "the longest kernel");
    struct builder *builder = builder_begin(trial, 1, SHAPE(COUNT));
    int values[LIVE + 1] = {
        emit_load(builder, whole_access(builder, trial_whole_numbers(trial, DTYPE_INT64, COUNT, -99, 99)))};
    for (int i = 1; i <= LIVE; i++)
        values[i] = BINARY_OP(builder, plus, values[i - 1], values[i / 2]);
    for (int i = LIVE - 1; i >= 0; i--)
        values[i] = BINARY_OP(builder, minus, values[i], values[i + 1]);
    store_whole(builder, values[0]);
    launch_kernel(builder);
    trial_finish(trial);
}

START_TEST(every_way_to_reach_memory) {
    struct rig rig = rig_open(3);
    try_views(&rig, DTYPE_FLOAT32, 260, 132);
    try_views(&rig, DTYPE_FLOAT32, 1001, 3);
    try_views(&rig, DTYPE_UINT8, 70, 333);
    try_views(&rig, DTYPE_BFLOAT16, 33, 65);
    try_views(&rig, DTYPE_FLOAT64, 5, 2000);
    try_gathers(&rig, 10);
    try_gathers(&rig, 768);
    try_random(&rig);
    try_update_in_place(&rig);
    try_longest_kernel(&rig);
    rig_close(&rig);
}
END_TEST

void add_elementwise_tests(TCase *tests) {
    tcase_add_test(tests, every_op_and_cast_on_special_values);
    tcase_add_test(tests, every_way_to_reach_memory);
}
