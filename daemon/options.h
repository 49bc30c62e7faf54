// The daemon's command line.
#pragma once

#include "base/memory.h"
#include "base/text.h"
#include "protocol/address.h"

#include <stdio.h>

struct options {
    bool help, version;
    ARRAY(struct address) addresses; // With none, the daemon listens on the user's private socket.
    ARRAY(const char *) devices;     // These point into the arguments.
    bool serve_stats;
    struct address stats;
    struct text state_folder, cache_folder;
    int64_t memory_limit; // 0 unless given, as is the next.
    int cpu_threads;
    bool no_optimize;
};

// Fills in the default folders too, unless help or the version is asked for. Touches no file.
// The arguments follow the program's name, and end with NULL. Free the options whether or not this fails.
status options_parse(char **arguments, struct options *options, struct error *error);
void options_free(struct options *options);

void options_print_help(FILE *out);

// A positive number of bytes, such as "4096", "8GiB", "8 GB" or "1.5g". Every unit is a power of 1024.
status options_parse_size(const char *text, int64_t *bytes, struct error *error);
