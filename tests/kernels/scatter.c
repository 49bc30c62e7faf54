// Scatter in every mode, dtype and arrangement.
#include "kernels.h"

#include "support/scatters.h"

static const struct scatter_case cases[] = {
    {1, 1, 1, 1},
    {1, 70001, 1, 100003},                 // Single elements all over the base.
    {1, 70001, 1, 3, .wide_shifts = true}, // A crowd.
    {1, 5, 1, 70001},                      // A few in a large base.
    {5, 30011, 1, 40000},                  // Each row within its own.
    {7, 300, 37, 200, .transposed = true}, // No two dimensions merge.
    {1, 300, 301, 9, .shared = true},      // Whole rows, heavily repeated.
    {3, 41, 700, 50, true, true, true},    // Rows that are not contiguous in the part.
    {1, 33000, 17, 2000, .shared = true},  // More rows than one chunk holds.
    {2, 9000, 3, 7000, .shared = true},    // Short rows.
    {1, 9000, 17, 5, .shared = true},      // A crowd of rows.
    {300, 300, 1, 300},                    // Many rows, each within its own.
};

static void try_scatter(const struct rig *rig, enum scatter_mode mode, enum dtype dtype, int number) {
    struct trial *trial = trial_begin(rig, (uint64_t)number + 1, "scatter of %s in mode %d, case %d",
                                      dtype_name(dtype), mode, number);
    launch_scatter(trial, mode, dtype, cases[number]);
    trial_finish(trial);
}

START_TEST(scatter_in_every_mode_and_arrangement) {
    struct rig rig = rig_open(3);
    for (int mode = 0; mode < SCATTER_MODE_COUNT; mode++)
        for (int number = 0; number < COUNT_OF(cases); number++)
            if (mode <= SCATTER_ADD || number % 3 == mode % 3)
                try_scatter(&rig, mode, DTYPE_FLOAT32, number);
    rig_close(&rig);
}
END_TEST

START_TEST(scatter_in_every_dtype) {
    struct rig rig = rig_open(3);
    for (int dtype = 0; dtype < DTYPE_COUNT; dtype++)
        for (int mode = 0; mode < SCATTER_MODE_COUNT; mode++)
            if (mode == SCATTER_ASSIGN || (enum dtype)dtype == dtype_widened(dtype)) {
                try_scatter(&rig, mode, dtype, 1);
                try_scatter(&rig, mode, dtype, 6);
                try_scatter(&rig, mode, dtype, 2);
            }
    rig_close(&rig);
}
END_TEST

void add_scatter_tests(TCase *tests) {
    tcase_add_test(tests, scatter_in_every_mode_and_arrangement);
    tcase_add_test(tests, scatter_in_every_dtype);
}
