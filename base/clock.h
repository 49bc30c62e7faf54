// The monotonic clock.
#pragma once

#include <time.h>

double clock_seconds(void);

// That moment as a deadline for pthread_cond_clockwait with CLOCK_MONOTONIC.
struct timespec clock_deadline(double seconds);
