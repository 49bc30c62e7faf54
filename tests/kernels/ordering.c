// Scans, sorts and selections, at the sizes where a backend changes its method.
#include "kernels.h"

#include "support/ordering.h"

static const enum dtype dtypes[] = {DTYPE_FLOAT32, DTYPE_INT64, DTYPE_FLOAT64, DTYPE_INT32};

START_TEST(scans_of_every_kind_and_shape) {
    static const int64_t shapes[][3] = {{1, 1, 1},     {700, 3, 1},     {90, 32, 1},    {37, 100, 1},
                                        {3, 1024, 1},  {3, 1025, 1},    {2, 140001, 1}, {5, 7, 3},
                                        {3, 65, 33},   {2, 3, 2500},    {1, 70001, 2},  {1, 140, 1030},
                                        {2, 9, 33000}, {1, 1100003, 1}, {4100, 1030, 1}};
    struct rig rig = rig_open(3);
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        struct shape shape = SHAPE(shapes[i][0], shapes[i][1], shapes[i][2]);
        int64_t elements = shape_elements(&shape);
        // Kinds pair reductions with dtypes, and a large shape takes only some.
        for (int kind = 0; kind<16; kind += elements> 2000000 ? 16 : elements > 50000 ? 6 : 1) {
            struct type type = {dtypes[kind / 4], shape};
            struct trial *trial =
                trial_begin(&rig, (uint64_t)i, "scan %d of %s", kind % 4, type_text(&type).text);
            launch_scan(trial, (enum reduction)(kind % 4), &type);
            trial_finish(trial);
        }
    }
    rig_close(&rig);
}
END_TEST

static void try_sort(const struct rig *rig, struct type type, bool descending, int lowest_bit, int end_bit) {
    struct trial *trial = trial_begin(rig, 1, "sort of %s, bits %d to %d, descending %d",
                                      type_text(&type).text, lowest_bit, end_bit, descending);
    launch_sort(trial, &type, descending, lowest_bit, end_bit);
    trial_finish(trial);
}

START_TEST(sorts_are_stable_at_every_length) {
    static const int64_t shapes[][2] = {{1, 1},    {3000, 2},  {501, 10},  {9, 32},   {9, 33},
                                        {70, 48},  {1100, 49}, {5, 1000},  {2, 3072}, {2, 4096},
                                        {3, 4097}, {1, 65536}, {2, 140001}};
    struct rig rig = rig_open(3);
    for (int i = 0; i < COUNT_OF(shapes); i++)
        for (int d = 0; d < (shapes[i][1] > 10000 ? 2 : 4); d++) {
            struct type type = {dtypes[d], SHAPE(shapes[i][0], shapes[i][1])};
            try_sort(&rig, type, (i + d) % 2, 0, 8 * dtype_size(type.dtype));
        }
    rig_close(&rig);
}
END_TEST

START_TEST(sorts_by_some_bits) {
    static const int64_t shapes[][2] = {{40, 20}, {600, 70}, {1, 70000}};
    struct rig rig = rig_open(3);
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        struct shape shape = SHAPE(shapes[i][0], shapes[i][1]);
        try_sort(&rig, (struct type){DTYPE_FLOAT32, shape}, false, 13, 32);
        try_sort(&rig, (struct type){DTYPE_FLOAT32, shape}, true, 16, 32);
        try_sort(&rig, (struct type){DTYPE_INT32, shape}, true, 0, 8);
        try_sort(&rig, (struct type){DTYPE_INT64, shape}, false, 0, 19);
    }
    rig_close(&rig);
}
END_TEST

static void try_sort_in_range(const struct rig *rig, struct type type, bool with_positions, int64_t range) {
    struct trial *trial = trial_begin(rig, 1, "sort of %s in a range of %lld, positions %d",
                                      type_text(&type).text, (long long)range, with_positions);
    launch_sort_in_range(trial, &type, with_positions, range);
    trial_finish(trial);
}

START_TEST(sorts_without_positions) {
    static const int64_t shapes[][2] = {{40, 20}, {60, 70}, {3, 4097}, {1, 70000}};
    struct rig rig = rig_open(3);
    for (int i = 0; i < COUNT_OF(shapes); i++)
        for (int d = 0; d < 2; d++)
            try_sort_in_range(&rig, (struct type){dtypes[d], SHAPE(shapes[i][0], shapes[i][1])}, false, 0);
    rig_close(&rig);
}
END_TEST

// The number of digits decides which passes a GPU makes, and where the first of them writes.
START_TEST(sorts_of_integers_in_a_narrow_range) {
    static const int64_t ranges[] = {1, 256, 257, 65536, 65537, 1 << 30};
    struct rig rig = rig_open(3);
    for (int i = 0; i < COUNT_OF(ranges); i++) {
        try_sort_in_range(&rig, (struct type){DTYPE_INT64, SHAPE(2, 5000)}, true, ranges[i]);
        try_sort_in_range(&rig, (struct type){DTYPE_INT32, SHAPE(1, 9000)}, i % 3, ranges[i]);
    }
    rig_close(&rig);
}
END_TEST

START_TEST(selections_prefer_the_earlier_of_equals) {
    static const int64_t cases[][3] = {{50, 16, 3},   {40, 400, 1},   {7, 1025, 500},    {2, 500, 500},
                                       {3, 20000, 9}, {2, 140001, 5}, {1, 140001, 3000}, {1, 70000, 35000}};
    struct rig rig = rig_open(3);
    for (int i = 0; i < COUNT_OF(cases); i++)
        for (int d = 0; d < (cases[i][1] > 30000 ? 2 : 4); d++) {
            struct type type = {dtypes[d], SHAPE(cases[i][0], cases[i][1])};
            struct trial *trial =
                trial_begin(&rig, 2, "first %d of %s", (int)cases[i][2], type_text(&type).text);
            bool offered = launch_selection(trial, &type, (i + d) % 2, cases[i][2]);
            ck_assert(offered || i == 0);
            offered ? trial_finish(trial) : trial_free(trial);
        }
    rig_close(&rig);
}
END_TEST

void add_ordering_tests(TCase *tests) {
    tcase_add_test(tests, scans_of_every_kind_and_shape);
    tcase_add_test(tests, sorts_are_stable_at_every_length);
    tcase_add_test(tests, sorts_by_some_bits);
    tcase_add_test(tests, sorts_without_positions);
    tcase_add_test(tests, sorts_of_integers_in_a_narrow_range);
    tcase_add_test(tests, selections_prefer_the_earlier_of_equals);
}
