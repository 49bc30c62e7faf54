// The daemon's log.
#include "base/log.h"

#include "base/text.h"

#include <stdio.h>

void log_line(enum log_level level, const char *format, ...) {
    static const char *const labels[] = {"error: ", "warning: ", ""};
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    text_make_printable(line);
    fprintf(stderr, "tensord: %s%s\n", labels[level], line);
}
