// Named descriptors that pass through an exec, by the convention of systemd's socket activation: they start
// at 3, and LISTEN_PID, LISTEN_FDS and LISTEN_FDNAMES describe them.
#pragma once

#include "base/memory.h"
#include "protocol/reader.h"

struct named_descriptor {
    struct name name;
    int number;
};

typedef ARRAY(struct named_descriptor) descriptors;

// Takes those that this process was given, and removes the variables. Call it before any thread starts.
status descriptors_inherit(descriptors *set, struct error *error);

// -1 if there is none.
int descriptors_find(const descriptors *set, const char *name);

// Adds a copy, in place of any with that name.
status descriptors_put(descriptors *set, const char *name, int number, struct error *error);
void descriptors_close(descriptors *set);

// Gives the calling thread a table with only these and the standard three, whatever other threads and
// libraries have open or open meanwhile, and makes the environment that describes them. Only an exec or an
// exit may follow.
status descriptors_bequeath(const descriptors *set, char ***environment, struct error *error);
