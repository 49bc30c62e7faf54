// What the planner is told about a GPU.
#pragma once

#include "base/sizes.h"
#include "graph/plan/plan.h"

struct gpu {
    int architecture; // 10 * major + minor.
    int multiprocessors;
    double cycles_per_second, bytes_per_second;
    int float32_per_float64; // The ratio of their speeds.
};

struct gpu_rules {
    struct plan_rules rules;
    struct gpu gpu;
};

struct gpu_rules gpu_rules_for(struct gpu gpu);

enum {
    MATMUL_WORKSPACE_MAX = 32 * MIB,
    // A matmul is split into bands of this many rows, which keeps every piece as aligned as the whole.
    MATMUL_BAND_ROWS = BUFFER_ALIGNMENT,
};

// Where a piece starts among `total` bands or blocks.
static inline int64_t piece_start(int64_t total, int32_t piece, int32_t pieces) {
    return total / pieces * piece + total % pieces * piece / pieces;
}
