// The program in docs/c-api.md prints what that page says.
#include "support/daemon.h"
#include "support/test.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

START_TEST(the_tour_runs_as_written) {
    struct text output, expected = {0};
    int file = open(built_path("c_api_tour.txt").text, O_RDONLY | O_CLOEXEC);
    ck_assert_int_ge(file, 0);
    process_read_output(file, &expected);
    close(file);

    struct test_daemon daemon;
    daemon_start(&daemon, NULL);
    setenv("TENSORD_ADDRESS", daemon.address, 1);
    int exit_status = process_run("c_api_tour", NULL, &output);
    daemon_stop(&daemon);
    ck_assert_str_eq(output.bytes, expected.bytes);
    ck_assert_int_eq(exit_status, 0);
    text_free(&output);
    text_free(&expected);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_tour_runs_as_written);
}
