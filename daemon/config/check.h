// Compares the settings with this machine, without making, locking or binding anything.
#pragma once

#include "daemon/options.h"

// Another daemon may be running on the same settings, and as another user, so what is in use and who owns it
// are not checked.
status check_machine(const struct options *options, struct error *error);
