// Gives freed host memory back to the system, at times when no client is likely to wait for that.
#pragma once

#include "training/store/errands.h"

struct service;

// All zeros is a new one.
struct trimming {
    double worked_at; // When a client last sent work or data, or began to wait for a device.
    bool has_lost_client;

    double begun_at;
    bool is_running;
    struct errand errand;
};

// For the loop.
void trimming_tick(struct service *service);
