// Uploads, reads and assigns, and how long a tensor's memory lasts.
#include "expression.h"

#include "protocol/limits.h"

// Around the library's buffers and the protocol's largest payload.
static const int64_t sizes[] = {0,
                                1,
                                16 * KIB + 1,
                                64 * KIB,
                                LIMIT_PAYLOAD_BYTES - 1,
                                LIMIT_PAYLOAD_BYTES,
                                LIMIT_PAYLOAD_BYTES + 1,
                                LIMIT_QUEUED_BYTES + LIMIT_PAYLOAD_BYTES + 5};

START_TEST(bytes_come_back_as_they_went) {
    size_t size = (size_t)sizes[_i];
    uint8_t *sent = scratch(size), *received = scratch(size);
    for (size_t at = 0; at < size; at += 61)
        sent[at] = (uint8_t)(1 + at % 251);
    td_tensor tensor, copy;
    OK(td_upload(td, TD_UINT8, TD_INTS(sizes[_i]), sent, size, &tensor));
    OK(td_read(td, tensor, received, size));
    ck_assert_int_eq(memcmp(sent, received, size), 0);

    memset(received, 0, size);
    OK(td_maximum(td, tensor, td_int(0), &copy));
    td_free(td, tensor);
    OK(td_read(td, copy, received, size));
    ck_assert_int_eq(memcmp(sent, received, size), 0);
}

START_TEST(every_dtype_comes_back_as_it_went) {
    struct array array = array_uniform((td_dtype)_i, TD_INTS(3, 5), 0, _i == TD_BOOL ? 2 : 100);
    expect_close("the upload", download(upload(array)), array, 0);
}

START_TEST(a_read_of_the_wrong_size_changes_nothing) {
    td_tensor large = evaluate("ones([3000000])");
    float value = 7;
    FAILS(td_read(td, large, &value, sizeof value), TD_INVALID_ARGUMENT,
          "float32[3000000] takes 12000000 bytes");
    ck_assert(value == 7);
    EXPECT(EVALUATE("sum(a)", large), "float32[]{3000000}");
}

START_TEST(an_item_is_one_element_of_any_dtype) {
    double value;
    OK(td_item(td, evaluate("bfloat16[1, 1]{-2.5}"), &value));
    ck_assert(value == -2.5);
    OK(td_item(td, evaluate("sum(int8[5])"), &value));
    ck_assert(value == 10);
    FAILS(td_item(td, evaluate("float32[2]"), &value), TD_INVALID_ARGUMENT, "expected one element");
}

START_TEST(assign_changes_its_target_alone) {
    td_tensor x = evaluate("float32[2, 2]");
    td_tensor view = EVALUATE("reshape(a, [4])", x), copy = EVALUATE("clone(a)", x),
              sum = EVALUATE("sum(a)", x);
    if (_i) // Whether what was made from it has been computed by then, or is still queued.
        OK(td_sync(td));
    OK(td_assign(td, x, EVALUATE("transpose(a, 0, 1)", x)));
    EXPECT(x, "float32[2, 2]{0, 2, 1, 3}");
    OK(td_assign(td, copy, evaluate("int8[2]{5, 6}")));
    OK(td_assign(td, x, td_int(9)));
    td_tensor later = EVALUATE("add(a, 1)", x);
    OK(td_assign(td, x, later));
    OK(td_assign(td, later, td_int(0)));
    EXPECT(x, "float32[2, 2]{10, 10, 10, 10}");
    EXPECT(later, "float32[2, 2]{0, 0, 0, 0}");
    EXPECT(view, "float32[4]");
    EXPECT(copy, "float32[2, 2]{5, 6, 5, 6}");
    EXPECT(sum, "float32[]{6}");
}

START_TEST(a_long_chain_of_ops_holds_little_memory) {
    td_tensor x = evaluate("zeros([256])");
    for (int i = 0; i < 20000; i++) {
        td_tensor next;
        OK(td_add(td, x, td_int(1), td_int(1), &next));
        td_free(td, x);
        x = next;
    }
    EXPECT(EVALUATE("amin(a)", x), "float32[]{20000}");
    ck_assert_int_lt(memory_used(), MIB);
}

START_TEST(memory_is_held_until_the_free) {
    await_memory_used(0);
    td_tensor x = evaluate("rand([1024, 1024])");
    OK(td_sync(td));
    ck_assert_int_ge(memory_used(), 4 * MIB);
    td_free(td, x);
    await_memory_used(0);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, bytes_come_back_as_they_went, 0, COUNT_OF(sizes));
    tcase_add_loop_test(tests, every_dtype_comes_back_as_it_went, TD_BOOL, TD_FLOAT64 + 1);
    tcase_add_test(tests, a_read_of_the_wrong_size_changes_nothing);
    tcase_add_test(tests, an_item_is_one_element_of_any_dtype);
    tcase_add_loop_test(tests, assign_changes_its_target_alone, 0, 2);
    tcase_add_test(tests, a_long_chain_of_ops_holds_little_memory);
    tcase_add_test(tests, memory_is_held_until_the_free);
    add_harness(tests, NULL);
}
