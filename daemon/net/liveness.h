// Finds out whether a TCP peer's host has vanished. Its kernel answers for it, so a client need not
// speak, read or even run to count as alive.
#pragma once

#include <stdbool.h>

// Has the kernel probe the peer whenever all that was sent is acknowledged, and fail the socket after
// HEARTBEATS_MISSED intervals of silence.
void liveness_probe_when_idle(int descriptor, double heartbeat_seconds);

enum liveness {
    LIVENESS_SETTLED, // All is acknowledged, so the probes have taken over.
    LIVENESS_PENDING,
    LIVENESS_VANISHED,
};

// For the rest of the time, when the kernel alone would keep trying for a quarter of an hour.
enum liveness liveness_check(int descriptor, double heartbeat_seconds);
