// Finds a daemon and connects a socket to it.
#pragma once

#include "protocol/address.h"

#include <sys/types.h>

// The socket blocks, for at most the timeout unless that is 0. A NULL address means $TENSORD_ADDRESS, else
// the user's daemon, else the system's. On failure *descriptor is -1.
status dial(const char *text, double timeout_seconds, int *descriptor, struct error *error);

// The same for one Unix socket, whose listener must be that user.
status dial_owned(const struct address *address, uid_t owner, double timeout_seconds, int *descriptor,
                  struct error *error);
