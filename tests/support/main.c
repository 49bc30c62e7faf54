// The entry point of every test program.
#include "support/test.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { EXIT_SKIPPED = 77, TIMEOUT_SECONDS = 240 };

static const char *device = "cpu:0";

const char *test_device(void) {
    return device;
}

int main(int argc, char **argv) {
    if (argc > 1)
        device = argv[1];
    if (strncmp(device, "cuda", 4) == 0 && access("/dev/nvidiactl", F_OK) != 0) {
        printf("skipped: this machine has no NVIDIA GPU\n");
        return EXIT_SKIPPED;
    }

    TCase *tests = tcase_create(device);
    tcase_set_timeout(tests, TIMEOUT_SECONDS);
    add_tests(tests);
    Suite *suite = suite_create(basename(argv[0]));
    suite_add_tcase(suite, tests);

    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed > 0;
}
