// What a user may be called.
#pragma once

#include "protocol/reader.h"

#include <sys/types.h>

enum { USER_NAME_BYTES = 64 };

// The error does not repeat the text, which may be a token in the wrong place.
status user_name_check(const char *text, struct error *error);

// For a Unix user who has no such name. It fails the check, so it is nobody else's.
struct name user_name_of_number(uid_t uid);
