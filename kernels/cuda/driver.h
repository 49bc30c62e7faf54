// The CUDA driver's results as statuses.
#pragma once

#include "base/error.h"

#include <cuda.h>

// Whether the result says that the context is beyond use until the process ends.
bool driver_is_lost(CUresult result);

// `call` is the text of the call, of which the message keeps the function's name.
status driver_failure(CUresult result, const char *call, struct error *error);

static inline status driver_status(CUresult result, const char *call, struct error *error) {
    return result == CUDA_SUCCESS ? STATUS_OK : driver_failure(result, call, error);
}

#define DRIVER(error, call) driver_status(call, #call, error)
