// A setting, as an entry in a table, and the kinds of value that one can take.
#pragma once

#include "base/text.h"

// A value as the user wrote it.
struct written {
    const char *text;
    const char *folder; // The config file's, empty or ending in a slash. NULL for a flag's value.
    int line;
};

typedef status setter(void *field, const struct written *value, struct error *error);

struct setting {
    const char *key; // Its flag has dashes for underscores.
    setter *set;
    size_t offset, size;
    const char *value; // What --help calls it. NULL for a switch, whose flag means "true".
    const char *help;
    bool repeated, flag_only;
    bool live; // A reload applies it: see reload.c.
};

#define MEMBER(type, member) offsetof(type, member), sizeof(((type *)0)->member)

enum {
    SETTINGS_MAX = 32, // In one table, which ends with an entry that has no key.
    REPEATS_MAX = 64,
};

setter set_boolean; // bool
setter set_path;    // struct text
setter set_count;   // int64_t: a whole number, or "unlimited"
setter set_size;    // int64_t: bytes, such as "0", "8GiB", "8 GB" or "1.5g", or "unlimited"
setter set_cap;     // int64_t: a size that is not 0

// Plain decimals only. The first is false for a number with a fraction.
bool parse_whole(const char *text, int64_t *number);
bool parse_decimal(const char *text, double *number);

struct device_name {
    char text[16];
};

status parse_device_name(const char *text, struct device_name *name, struct error *error);
