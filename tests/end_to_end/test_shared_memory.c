// Large tensors from C, which pass through memory that is shared with the daemon.
#include "harness.h"

#include "base/sizes.h"

enum { COUNT = 4 * MIB + 12345, BYTES = COUNT * sizeof(int64_t) }; // More than the ring holds.

static void fill(int64_t *numbers, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        numbers[i] = i;
}

START_TEST(ordinary_memory_is_free_again_when_the_upload_returns) {
    enum { PART = 700001, PARTS = 8 };
    int64_t *numbers = scratch(BYTES), *back = scratch(BYTES);
    td_tensor whole, parts[PARTS];
    fill(numbers, COUNT);
    memcpy(back, numbers, BYTES);
    OK(td_upload(td, TD_INT64, TD_INTS(COUNT), back, BYTES, &whole));
    memset(back, 0, BYTES);
    for (int i = 0; i < PARTS; i++)
        OK(td_upload(td, TD_INT64, TD_INTS(PART), numbers + i, PART * sizeof *numbers, &parts[i]));

    FAILS(td_read(td, whole, back, BYTES - 8), TD_INVALID_ARGUMENT, "got a size of");
    ck_assert_int_eq(back[1], 0);
    OK(td_read(td, whole, back, BYTES));
    ck_assert(memcmp(back, numbers, BYTES) == 0);
    for (int i = 0; i < PARTS; i++) {
        OK(td_read(td, parts[i], (char *)back + i, PART * sizeof *back));
        ck_assert(memcmp((char *)back + i, numbers + i, PART * sizeof *back) == 0);
    }
}
END_TEST

START_TEST(shared_memory_is_uploaded_from_and_read_into) {
    enum { HALF = 600001 };
    void *memory;
    td_tensor tensor, bad;
    OK(td_shared_allocate(td, 2 * sizeof(int64_t) * HALF, &memory));
    int64_t *numbers = memory;
    fill(numbers, HALF);
    OK(td_upload(td, TD_INT64, TD_INTS(HALF), numbers, HALF * sizeof *numbers, &tensor));
    numbers[HALF - 1] = -1;
    OK(td_read(td, tensor, numbers + HALF, HALF * sizeof *numbers));
    ck_assert_int_eq(numbers[2 * HALF - 1], HALF - 1);
    ck_assert(memcmp(numbers, numbers + HALF, (HALF - 1) * sizeof *numbers) == 0);

    OK(td_matmul(td, tensor, td_int(1), &bad));
    FAILS(td_read(td, bad, numbers, HALF * sizeof *numbers), TD_INVALID_ARGUMENT, "matmul");
    td_shared_free(td, memory);
    td_shared_free(td, NULL);
    FAILS(td_shared_allocate(td, SIZE_MAX, &memory), TD_LIMIT_EXCEEDED, "64 GiB");
    ck_assert_ptr_null(memory);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, ordinary_memory_is_free_again_when_the_upload_returns);
    tcase_add_test(tests, shared_memory_is_uploaded_from_and_read_into);
    add_harness(tests, NULL);
}
