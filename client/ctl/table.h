// Prints a JSON list of objects as a table, or as it is.
#pragma once

#include <jansson.h>
#include <tensord.h>

enum { TABLE_COLUMNS_MAX = 12 };

// Text is aligned left, and the rest right.
enum format {
    FORMAT_TEXT,
    FORMAT_HEALTH,
    FORMAT_YES_NO,
    FORMAT_COUNT,
    FORMAT_REAL,
    FORMAT_BYTES,
    FORMAT_SECONDS
};

struct column {
    const char *heading, *key;
    enum format format;
};

// The columns end at the first without a heading. A value that is null or missing shows as "-".
void table_print(const struct column columns[TABLE_COLUMNS_MAX], const json_t *rows);

struct cell {
    char text[400];
};

// One value as a table shows it: "1.5 GiB", "12.30 s" or "3h 05m", and never a control character.
struct cell table_cell(const json_t *value, enum format format);
struct cell table_text(const char *text);

// In characters, which UTF-8's continuation bytes are not.
int table_width(const char *text);

void print_json(const json_t *value);

// An object by name, in which what is not finite is null.
json_t *metrics_as_json(td_metrics metrics);
