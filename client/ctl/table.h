// Prints a JSON list of objects as a table.
#pragma once

#include <jansson.h>

enum { TABLE_COLUMNS_MAX = 12 };

// Text is aligned left, and the rest right.
enum format { FORMAT_TEXT, FORMAT_HEALTH, FORMAT_COUNT, FORMAT_REAL, FORMAT_BYTES, FORMAT_SECONDS };

struct column {
    const char *heading, *key;
    enum format format;
};

// The columns end at the first without a heading. A value that is null or missing shows as "-".
void table_print(const struct column columns[TABLE_COLUMNS_MAX], const json_t *rows);

struct cell {
    char text[160];
};

// One value as a table shows it: "1.5 GiB", "12.30 s" or "3h 05m", and never a control character.
struct cell table_cell(const json_t *value, enum format format);
