// A wait ends when the daemon falls silent or the timeout passes, and only then.
#include "base/memory.h"
#include "base/sizes.h"
#include "fake_daemon.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

// The library gives up after 0.9 seconds of silence, and LONG heartbeats take longer than that.
#define LIVELY "{'version': 1, 'device': 'cpu:0', 'heartbeat_seconds': 0.15}"
enum { LONG = 26 };

static struct fake_daemon fake;

// The daemon beats while the request `seed` is in its hands, and reads nothing meanwhile.
static td_status wait_behind_seed(td_client *td, bool for_room) {
    size_t size = for_room ? 16 * MIB : 1;
    td_tensor tensor;
    TD_TRY(td_seed(td, 0));
    void *bytes = calloc(size, 1);
    td_status code = td_upload(td, TD_UINT8, TD_INTS((int64_t)size), bytes, size, &tensor);
    free(bytes);
    return code == TD_OK ? td_sync(td) : code;
}

START_TEST(heartbeats_keep_a_wait_going) {
    fake_start(&fake, SCRIPT({"hello", LIVELY}, {"seed", .beats = LONG}, {"sync", "{'device_seconds': 1}"}),
               false);
    td_client *td = fake_connect(&fake, 0, TD_OK);
    OK(td, wait_behind_seed(td, _i));
    fake_finish(&fake, td, NULL);
}

START_TEST(heartbeats_do_not_put_off_the_timeout) {
    fake_start(&fake, SCRIPT({"hello", LIVELY}, {"seed", .beats = INT_MAX}), false);
    td_client *td = fake_connect(&fake, 1, TD_OK);
    FAILS(td, wait_behind_seed(td, _i), TD_DEADLINE_EXCEEDED, "within 1 seconds");
    fake_finish(&fake, td, NULL);
}

START_TEST(silence_ends_a_wait) {
    fake_start(&fake, SCRIPT({"hello", LIVELY}, {"seed", .beats = 2, .stall = true}), false);
    td_client *td = fake_connect(&fake, 0, TD_OK);
    FAILS(td, wait_behind_seed(td, _i), TD_UNAVAILABLE, "no heartbeat for 0.9 seconds");
    fake_finish(&fake, td, NULL);
}

static void be_suspended(int number) {
    (void)number;
    nanosleep(&(struct timespec){1, 200000000}, NULL);
}

// The daemon is silent for as long, as when the whole machine is paused.
START_TEST(a_client_that_was_suspended_does_not_blame_the_daemon) {
    fake_start(&fake,
               SCRIPT({"hello", LIVELY}, {"sync", "{'device_seconds': 1}", .delay_milliseconds = 1400}),
               false);
    td_client *td = fake_connect(&fake, 0, TD_OK);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = be_suspended}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 100000}, NULL);
    OK(td, td_sync(td));
    fake_finish(&fake, td, NULL);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, heartbeats_keep_a_wait_going, 0, 2);
    tcase_add_loop_test(tests, heartbeats_do_not_put_off_the_timeout, 0, 2);
    tcase_add_loop_test(tests, silence_ends_a_wait, 0, 2);
    tcase_add_test(tests, a_client_that_was_suspended_does_not_blame_the_daemon);
}
