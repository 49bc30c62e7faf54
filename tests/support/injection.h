// Makes chosen attempts fail: allocations in any test program, and in the faulty daemon disk writes too.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum fault {
    FAULT_NONE,
    FAULT_HOST,
    FAULT_DEVICE,
    FAULT_DISK,
    FAULT_DISK_FULL,
    // These two fail nothing. The call waits until the fault is another.
    FAULT_SLOW_FSYNC,
    FAULT_SLOW_FDATASYNC,
};

// tests/reliability/injector.py has this layout too.
struct injection {
    _Atomic int64_t fault;       // Which attempts are counted.
    _Atomic int64_t first, last; // Those that fail, from 1.
    _Atomic int64_t attempts;
    _Atomic int64_t blocks; // Of host memory: allocated less freed.
};

// From now on the counters are those, and `tell` is called at each failure. Before any thread starts.
void injection_use(struct injection *counters, void (*tell)(void));

// Counts an attempt.
bool injection_strikes(enum fault fault);

// Makes the nth host allocation from now fail, once; 0 turns that off. Returns how many were still to go.
int64_t memory_fail_after(int64_t n);
