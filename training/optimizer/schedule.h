// How hyper-parameters change from one update to the next.
#pragma once

#include "training/store/safetensors.h"

struct schedule {
    bool varies;
    struct named_tensor values; // Of a table; otherwise it has no blob.
};
