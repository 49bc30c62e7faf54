// Where a descriptor that has come on a Unix socket waits for the request that claims it.
#pragma once

#include <stdbool.h>
#include <sys/types.h>

// All zeros is one that accepts none, and the kernel then discards those that come.
struct parking {
    int *taken; // How many descriptors wait here and in the others of the same user.
    bool full, has_discarded;
    int descriptor;
};

// As recv. It keeps one descriptor, if it has none and its user has room.
ssize_t parking_receive(struct parking *parking, int socket, void *bytes, size_t room);

// The caller closes it. -1 if there is none.
int parking_take(struct parking *parking);
void parking_clear(struct parking *parking);
