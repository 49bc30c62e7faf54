// How soon a client's work runs, within its user's share of a device.
#pragma once

#include "base/error.h"

struct msgpack_object;

enum priority { PRIORITY_NORMAL, PRIORITY_INTERACTIVE, PRIORITY_BACKGROUND, PRIORITY_COUNT };

// On the wire it is its name: OPTIONAL_FIELD(priority, hello, "priority", &priority, error).
const char *priority_name(enum priority priority);
status read_priority(const struct msgpack_object *object, const char *what, enum priority *result,
                     struct error *error);
