// What C clients see when a device fails. tests/faulty/backend.c plants the fault.
#include "harness.h"

#include "base/sizes.h"

static const double FAULT = 770001;

static td_status multiply(double factor, float *product) {
    td_tensor x, y;
    TD_TRY(td_upload(td, TD_FLOAT32, TD_INTS(1), &(float){3}, sizeof(float), &x));
    TD_TRY(td_mul(td, x, td_float(factor), &y));
    return td_read(td, y, product, sizeof *product);
}

static td_status upload_a_lot(void) {
    static float zeros[MIB];
    td_tensor x;
    for (int i = 0; i < 100; i++)
        TD_TRY(td_upload(td, TD_FLOAT32, TD_INTS(MIB), zeros, sizeof zeros, &x));
    return TD_OK;
}

START_TEST(clients_that_wait_idle_or_send_get_device_lost_and_connect_again) {
    struct test_daemon daemon;
    float product = 0;
    daemon_start_faulty(&daemon);
    td_client *waiting = connect_to(&daemon), *idle = connect_to(&daemon), *sending = connect_to(&daemon);
    td = waiting;
    FAILS(multiply(FAULT, &product), TD_DEVICE_LOST, "illegal memory access");
    td = connect_to(&daemon);
    OK(multiply(2, &product));
    ck_assert_float_eq(product, 6);
    td_disconnect(td);

    td = idle;
    FAILS(td_sync(td), TD_DEVICE_LOST, "restarting");
    td = sending;
    FAILS(upload_a_lot(), TD_DEVICE_LOST, "restarting");
    td_disconnect(waiting);
    td_disconnect(idle);
    td_disconnect(sending);
    daemon_stop(&daemon);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, clients_that_wait_idle_or_send_get_device_lost_and_connect_again);
}
