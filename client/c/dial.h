// Finds a daemon and connects a socket to it.
#pragma once

#include "protocol/address.h"

#include <sys/types.h>

// A NULL text means $TENSORD_ADDRESS, else the user's daemon, else the system's; *address says which it was.
// A call on the socket blocks for a few milliseconds at most. On failure *descriptor is -1.
status dial(const char *text, double timeout_seconds, struct address *address, int *descriptor,
            struct error *error);

// The same for one Unix socket, whose listener must be that user.
status dial_owned(const struct address *address, uid_t owner, double timeout_seconds, int *descriptor,
                  struct error *error);
