// Status codes, and the sentence that goes with a failure.
#include "base/error.h"

#include "base/memory.h"
#include "base/text.h"

#include <stdio.h>
#include <string.h>

static const char *const names[] = {
#define X(id, name) name,
    STATUS_TABLE(X)
#undef X
};

void error_set_list(struct error *error, status code, const char *format, va_list arguments) {
    char message[ERROR_MESSAGE_BYTES]; // The arguments may point into the old message.
    vsnprintf(message, sizeof message, format, arguments);
    text_make_printable(message);
    memcpy(error->message, message, strlen(message) + 1);
    error->code = code;
}

void error_set(struct error *error, status code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    error_set_list(error, code, format, arguments);
    va_end(arguments);
}

status error_prefix(struct error *error, const char *format, ...) {
    char context[ERROR_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    error_set(error, error->code, "%s: %s", context, error->message);
    return error->code;
}

const char *status_name(status code) {
    return names[code];
}

status status_from_name(const char *name) {
    for (int code = 0; code < COUNT_OF(names); code++)
        if (strcmp(names[code], name) == 0)
            return (status)code;
    return STATUS_INTERNAL;
}
