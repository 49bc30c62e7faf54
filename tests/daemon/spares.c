// The input buffers that are kept for the next upload.
#include "daemon/net/spares.h"

#include "base/memory.h"
#include "protocol/limits.h"
#include "support/injection.h"
#include "support/test.h"

START_TEST(a_buffer_serves_again_only_for_about_its_size) {
    struct spares spares;
    spares_init(&spares);
    void *buffer = spares_take(&spares, MIB);
    spares_keep(&spares, buffer);
    memory_fail_after(1);
    ck_assert_ptr_eq(spares_take(&spares, MIB - KIB), buffer);
    spares_keep(&spares, buffer);
    ck_assert_ptr_null(spares_take(&spares, MIB / 2));
    memory_fail_after(1);
    ck_assert_ptr_null(spares_take(&spares, MIB + MIB / 16));
    spares_free(&spares);
}

START_TEST(no_more_is_kept_than_a_connection_may_queue) {
    struct spares spares;
    spares_init(&spares);
    for (int i = 0; i < 2 * LIMIT_QUEUED_BYTES / MIB; i++)
        spares_keep(&spares, memory_allocate(MIB));
    void *latest = memory_allocate(2 * MIB);
    spares_keep(&spares, latest);
    ck_assert_uint_le(spares.bytes, LIMIT_QUEUED_BYTES);
    ck_assert_uint_ge(spares.bytes, LIMIT_QUEUED_BYTES - 2 * MIB);
    spares_keep(&spares, memory_allocate(MIB));
    ck_assert_ptr_eq(spares_take(&spares, 2 * MIB), latest);
    memory_free(latest);
    spares_free(&spares);
    ck_assert_uint_eq(spares.bytes, 0);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_buffer_serves_again_only_for_about_its_size);
    tcase_add_test(tests, no_more_is_kept_than_a_connection_may_queue);
}
