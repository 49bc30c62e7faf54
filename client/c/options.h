// Structs that begin with their size, as programs built against any version of tensord.h pass them.
#pragma once

#include "client.h"
#include "protocol/tf32.h"

// Copies what the caller has over the defaults, keeping their size. NULL has nothing. A longer struct
// than ours is fine if the rest is zero, since it then asks for nothing that this library lacks.
td_status options_read(td_client *td, const char *what, void *defaults, size_t size, const void *given);

#define OPTIONS_READ(td, type, defaults, given) options_read(td, #type, defaults, sizeof(type), given)

// From TD_TF32_ flags.
td_status options_tf32(td_client *td, uint64_t flags, struct tf32 *tf32);

// From a td_priority. The default is NULL.
td_status options_priority(td_client *td, int64_t given, const char **name);

// Checks and copies a caller's name.
td_status options_name(td_client *td, const char *what, const char *given, struct name *name);
