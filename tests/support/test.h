// What every test program shares. A program defines add_tests(); support/main.c runs it.
#pragma once

#include <check.h>

void add_tests(TCase *tests);

// The device that this run is for: the program's first argument, "cpu:0" by default.
const char *test_device(void);
