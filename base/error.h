// Status codes, and the sentence that goes with a failure.
#pragma once

#include <stdarg.h>
#include <stdbool.h>

// The names are part of the wire protocol.
#define STATUS_TABLE(X)                           \
    X(OK, "ok")                                   \
    X(INVALID_ARGUMENT, "invalid_argument")       \
    X(NOT_FOUND, "not_found")                     \
    X(ALREADY_EXISTS, "already_exists")           \
    X(FAILED_PRECONDITION, "failed_precondition") \
    X(LIMIT_EXCEEDED, "limit_exceeded")           \
    X(OUT_OF_MEMORY, "out_of_memory")             \
    X(QUOTA_EXCEEDED, "quota_exceeded")           \
    X(NOT_FINITE, "not_finite")                   \
    X(UNAUTHENTICATED, "unauthenticated")         \
    X(PERMISSION_DENIED, "permission_denied")     \
    X(CANCELLED, "cancelled")                     \
    X(DEADLINE_EXCEEDED, "deadline_exceeded")     \
    X(UNAVAILABLE, "unavailable")                 \
    X(DEVICE_LOST, "device_lost")                 \
    X(PROTOCOL_ERROR, "protocol_error")           \
    X(UNSUPPORTED, "unsupported")                 \
    X(INTERNAL, "internal")                       \
    X(DISK_FULL, "disk_full")                     \
    X(DATA_LOSS, "data_loss")

typedef enum status {
#define X(id, name) STATUS_##id,
    STATUS_TABLE(X)
#undef X
    // No failure, and never on the wire: the call has changed nothing, and is to be made again.
    STATUS_LATER,
} status;

enum { ERROR_MESSAGE_BYTES = 512 };

struct error {
    status code;
    char message[ERROR_MESSAGE_BYTES];
};

#define PRINTF_LIKE(text, first) __attribute__((format(printf, text, first)))

// Returns from the calling function unless the expression is STATUS_OK.
#define TRY(expression)                   \
    do {                                  \
        status try_status = (expression); \
        if (try_status != STATUS_OK)      \
            return try_status;            \
    } while (0)

// Fills the error and yields its code: return FAIL(error, INVALID_ARGUMENT, "got %d", n);
#define FAIL(error, code, ...) (error_set(error, STATUS_##code, __VA_ARGS__), STATUS_##code)
#define FAIL_MEMORY(error) FAIL(error, OUT_OF_MEMORY, "out of host memory")

// A message is cut to fit, and is always printable UTF-8, whatever a client put in its parts.
void error_set(struct error *error, status code, const char *format, ...) PRINTF_LIKE(3, 4);
void error_set_list(struct error *error, status code, const char *format, va_list arguments)
    PRINTF_LIKE(3, 0);

// Puts "CONTEXT: " before the message, and returns the error's code.
status error_prefix(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);

const char *status_name(status code);

// A name that this build does not know is STATUS_INTERNAL.
status status_from_name(const char *name);
