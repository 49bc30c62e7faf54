// A user's name must be able to stand in a config's section, a list and a command line.
#include "daemon/access/user_name.h"

#include "base/text.h"

#include <stdio.h>

#define RESERVED "*:;#,[]"

status user_name_check(const char *text, struct error *error) {
    size_t size = strlen(text);
    if (size == 0 || size > USER_NAME_BYTES)
        return FAIL(error, INVALID_ARGUMENT, "a user's name has 1 to %d bytes, got %zu", USER_NAME_BYTES,
                    size);
    if (!text_is_printable(text, size) || text[0] == '-' || strpbrk(text, " " RESERVED))
        return FAIL(
            error, INVALID_ARGUMENT,
            "a user's name is printable, does not begin with -, and has no space and none of " RESERVED);
    return STATUS_OK;
}

struct name user_name_of_number(uid_t uid) {
    struct name name;
    snprintf(name.text, sizeof name.text, "uid:%u", uid);
    return name;
}
