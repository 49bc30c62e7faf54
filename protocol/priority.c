// The priorities' names.
#include "protocol/priority.h"

#include "protocol/reader.h"

static const char *const names[PRIORITY_COUNT] = {"normal", "interactive", "background"};

const char *priority_name(enum priority priority) {
    return names[priority];
}

status read_priority(const msgpack_object *object, const char *what, enum priority *result,
                     struct error *error) {
    struct name name;
    TRY(read_name(object, what, &name, error));
    for (*result = 0; *result < PRIORITY_COUNT; ++*result)
        if (message_is_text(object, names[*result]))
            return STATUS_OK;
    *result = PRIORITY_NORMAL;
    return FAIL(error, INVALID_ARGUMENT, "%s is \"interactive\", \"normal\" or \"background\", got \"%s\"",
                what, name.text);
}
