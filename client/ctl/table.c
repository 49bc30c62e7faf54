// Prints a JSON list of objects as a table, or as it is.
#include "table.h"

#include "base/sizes.h"
#include "base/text.h"

#include <stdio.h>
#include <string.h>

enum { MINUTE = 60, HOUR = 60 * MINUTE, DAY = 24 * HOUR };

static struct cell PRINTF_LIKE(1, 2) cell_of(const char *format, ...) {
    struct cell cell;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cell.text, sizeof cell.text, format, arguments);
    va_end(arguments);
    text_make_printable(cell.text);
    return cell;
}

static struct cell duration_cell(double seconds) {
    if (seconds < MINUTE || seconds > INT32_MAX)
        return cell_of("%.2f s", seconds);
    int whole = (int)seconds;
    if (whole < HOUR)
        return cell_of("%dm %02ds", whole / MINUTE, whole % MINUTE);
    if (whole < DAY)
        return cell_of("%dh %02dm", whole / HOUR, whole % HOUR / MINUTE);
    return cell_of("%dd %02dh", whole / DAY, whole % DAY / HOUR);
}

struct cell table_cell(const json_t *value, enum format format) {
    if (format == FORMAT_TEXT && json_string_length(value))
        return cell_of("%s", json_string_value(value));
    if (format == FORMAT_HEALTH && json_is_boolean(value))
        return cell_of("%s", json_is_true(value) ? "ok" : "failed");
    if (format == FORMAT_YES_NO && json_is_boolean(value))
        return cell_of("%s", json_is_true(value) ? "yes" : "no");
    if (format == FORMAT_COUNT && json_is_integer(value))
        return cell_of("%lld", json_integer_value(value));
    if (format == FORMAT_REAL && json_is_number(value))
        return cell_of("%.4g", json_number_value(value));
    if (format == FORMAT_BYTES && json_is_integer(value))
        return cell_of("%s", size_text(json_integer_value(value)).text);
    if (format == FORMAT_SECONDS && json_is_number(value))
        return duration_cell(json_number_value(value));
    return cell_of("-");
}

struct cell table_text(const char *text) {
    return cell_of("%s", text);
}

int table_width(const char *text) {
    int width = 0;
    for (; *text; text++)
        width += (*text & 0xc0) != 0x80;
    return width;
}

// Row 0 is the headings.
static struct cell cell_at(const struct column *column, const json_t *rows, size_t row) {
    if (row == 0)
        return cell_of("%s", column->heading);
    return table_cell(json_object_get(json_array_get(rows, row - 1), column->key), column->format);
}

void table_print(const struct column columns[TABLE_COLUMNS_MAX], const json_t *rows) {
    int widths[TABLE_COLUMNS_MAX] = {0}, count = 0;
    for (; count < TABLE_COLUMNS_MAX && columns[count].heading; count++)
        for (size_t row = 0; row <= json_array_size(rows); row++) {
            int width = table_width(cell_at(&columns[count], rows, row).text);
            widths[count] = MAX(widths[count], width);
        }

    for (size_t row = 0; row <= json_array_size(rows); row++) {
        int spaces = 0; // Held back until more text follows, so that no line ends in them.
        for (int i = 0; i < count; i++) {
            struct cell cell = cell_at(&columns[i], rows, row);
            int padding = widths[i] - table_width(cell.text);
            bool left = columns[i].format < FORMAT_COUNT;
            printf("%*s%s", spaces + (left ? 0 : padding), "", cell.text);
            spaces = 2 + (left ? padding : 0);
        }
        putchar('\n');
    }
}

void print_json(const json_t *value) {
    json_dumpf(value, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    putchar('\n');
}

json_t *metrics_as_json(td_metrics metrics) {
    json_t *object = json_object();
    for (size_t i = 0; i < metrics.count; i++) {
        json_t *number = json_real(metrics.items[i].value);
        json_object_set_new(object, metrics.items[i].name, number ? number : json_null());
    }
    return object;
}
