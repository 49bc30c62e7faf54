// Moves bytes through the socket, with TLS or without, and decides how long to wait for that.
//
// A wait ends with TD_DEADLINE_EXCEEDED once the connection's timeout passes without progress, and with
// TD_UNAVAILABLE once the daemon misses its heartbeats. Every failure loses the connection.
#pragma once

#include "client.h"

#include <sys/uio.h>

// Waits for one of poll's events. `found` may be NULL.
td_status transport_wait(td_client *td, short events, short *found);

enum { TRANSPORT_CLOSED = -1 };

// Does not wait. Returns how many bytes it has read, which may be 0, or TRANSPORT_CLOSED with errno set.
ssize_t transport_read(td_client *td, char *bytes, size_t room);

// Waits for at least one byte.
td_status transport_receive(td_client *td, char *bytes, size_t room, size_t *size);

enum sending {
    SENDING_GOES_ON,
    SENDING_INTERRUPTED, // There is no room, and input has come: take it.
    SENDING_REFUSED,     // The daemon has hung up.
};

// Sends some bytes and takes them off the parts, or waits for room. The first part is not empty.
// A descriptor other than -1 goes with the first byte, and is then set to -1.
td_status transport_send(td_client *td, struct iovec *parts, int count, int *descriptor,
                         enum sending *outcome);
