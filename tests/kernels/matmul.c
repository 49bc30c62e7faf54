// Matmul in every dtype and layout, and compaction.
#include "kernels.h"

struct sizes {
    int64_t batch, m, n, k;
};

static struct matrix add_matrix(struct trial *trial, enum dtype dtype, int64_t batch, int64_t rows,
                                int64_t columns, bool transposed) {
    bool padded = trial_random(trial, 2);
    struct matrix matrix = {.transposed = transposed, .offset = padded ? trial_random(trial, 9) : 0};
    matrix.leading = (transposed ? rows : columns) + (padded ? trial_random(trial, 9) : 0);
    int64_t span = matrix.leading * (transposed ? columns : rows);
    matrix.batch_stride = trial_random(trial, 3) == 0 ? 0 : span + padded;
    matrix.buffer =
        trial_whole_numbers(trial, dtype, matrix.offset + (batch - 1) * matrix.batch_stride + span, -3, 3);
    return matrix;
}

static void try_matmul(const struct rig *rig, enum dtype dtype, struct sizes sizes, int layout) {
    struct trial *trial = trial_begin(rig, (uint64_t)(sizes.m + 7 * sizes.n + 31 * (4 * dtype + layout)),
                                      "%s matmul of %d x %d x %d x %d, layout %d", dtype_name(dtype),
                                      (int)sizes.batch, (int)sizes.m, (int)sizes.n, (int)sizes.k, layout);
    struct matmul_launch matmul = {dtype, sizes.batch, sizes.m, sizes.n, sizes.k};
    matmul.left = add_matrix(trial, dtype, sizes.batch, sizes.m, sizes.k, layout & 1);
    matmul.right = add_matrix(trial, dtype, sizes.batch, sizes.k, sizes.n, layout & 2);
    matmul.biased = dtype_size(dtype) == 2 && sizes.batch == 1 && sizes.m > 1 &&
                    (sizes.n | sizes.k) % MATMUL_BIAS_UNIT == 0;
    if (matmul.biased)
        matmul.bias = trial_whole_numbers(trial, dtype, sizes.n, -9, 9);
    matmul.result = trial_output(trial, dtype, sizes.batch * sizes.m * sizes.n);
    if (matmul.biased && dtype == DTYPE_BFLOAT16 && sizes.k > 1000) // A split k may round twice.
        trial->data[matmul.result].relative = 0x1p-7;
    trial_launch(trial, (struct launch){LAUNCH_MATMUL, .matmul = matmul});
    trial_finish(trial);
}

// TF32 would round every left element to 1.
static void try_full_precision(const struct rig *rig) {
    enum { SIDE = 64 };
    struct trial *trial = trial_begin(rig, 1, "float32 precision");
    struct matmul_launch matmul = {DTYPE_FLOAT32, 1, SIDE, SIDE, SIDE, {.leading = SIDE}, {.leading = SIDE}};
    matmul.left.buffer = trial_reals(trial, DTYPE_FLOAT32, SIDE * SIDE, 1 + 0x1p-14, 1 + 0x1p-13);
    matmul.right.buffer = trial_whole_numbers(trial, DTYPE_FLOAT32, SIDE * SIDE, 1, 3);
    matmul.result = trial_output(trial, DTYPE_FLOAT32, SIDE * SIDE);
    trial->data[matmul.result].relative = 4e-6;
    trial_launch(trial, (struct launch){LAUNCH_MATMUL, .matmul = matmul});
    trial_finish(trial);
}

START_TEST(matmul_in_every_dtype_and_layout) {
    static const struct sizes small[] = {{1, 1, 1, 1},   {2, 1, 37, 19},  {2, 37, 1, 19},   {3, 5, 7, 1},
                                         {1, 1, 1, 300}, {1, 16, 32, 64}, {3, 17, 10, 270}, {300, 3, 2, 4},
                                         {1, 513, 3, 5}, {1, 2, 1025, 3}, {1, 2, 528, 8},   {1, 257, 8, 16}};
    static const struct sizes large[] = {
        {1, 150, 170, 130}, {1, 18, 21, 9001}, {1, 17, 24, 8200}, {1, 19, 70, 600}};
    struct rig rig = rig_open(3);
    for (enum dtype dtype = DTYPE_FLOAT16; dtype < DTYPE_COUNT; dtype++) {
        for (int i = 0; i < COUNT_OF(small); i++)
            for (int layout = 0; layout < 4; layout++)
                try_matmul(&rig, dtype, small[i], layout);
        for (int i = 0; i < COUNT_OF(large); i++)
            try_matmul(&rig, dtype, large[i], ((int)dtype + i) % 4);
    }
    try_full_precision(&rig);
    rig_close(&rig);
}
END_TEST

// About one byte in `spacing` is set, to any value; none if that is 0.
static void try_compact(const struct rig *rig, int64_t length, int64_t capacity, int spacing) {
    struct trial *trial =
        trial_begin(rig, 1, "compacting %d into %d, spacing %d", (int)length, (int)capacity, spacing);
    struct builtin_launch compact = {{BUILTIN_COMPACT, 1, 1},
                                     {trial_layout(trial, DTYPE_BOOL, length)},
                                     {trial_layout(trial, DTYPE_INT64, capacity)}};
    uint8_t *mask = trial->data[compact.operands[0].buffer].data;
    for (int64_t i = 0; i < length; i++)
        mask[i] = spacing && trial_random(trial, spacing) == 0 ? (uint8_t)(1 + trial_random(trial, 255)) : 0;
    trial_launch(trial, (struct launch){LAUNCH_BUILTIN, .builtin = &compact});
    trial_finish(trial);
}

START_TEST(compaction_with_any_capacity) {
    static const int64_t lengths[] = {1, 15, 1024, 600011};
    static const int spacings[] = {0, 1, 3, 1000};
    struct rig rig = rig_open(3);
    for (int i = 0; i < COUNT_OF(lengths); i++)
        for (int n = 0; n < COUNT_OF(spacings); n++) {
            try_compact(&rig, lengths[i], lengths[i], spacings[n]);
            try_compact(&rig, lengths[i], lengths[i] / 5 + 2, spacings[n]);
        }
    rig_close(&rig);
}
END_TEST

void add_matmul_tests(TCase *tests) {
    tcase_add_test(tests, matmul_in_every_dtype_and_layout);
    tcase_add_test(tests, compaction_with_any_capacity);
}
