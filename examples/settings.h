// The example's command line.
#pragma once

#include <stdint.h>

struct settings {
    const char *data;
    const char *name, *device; // NULL leaves the choice to the daemon.
    int epochs;
    int64_t seed;
    double min_accuracy; // In percent.
};

// Exits after --help, or with a message at a mistake.
struct settings settings_parse(int argc, char **argv);
