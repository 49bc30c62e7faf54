// What the planner is told about a GPU.
#pragma once

#include "base/sizes.h"
#include "graph/plan/plan.h"

struct gpu {
    int architecture; // 10 * major + minor.
    int multiprocessors;
    double cycles_per_second, bytes_per_second;
    int float32_per_float64; // The ratio of their speeds.
    int shared_bytes;        // The most that one block can ask for.
};

enum { LIBRARY_COUNT = 3 };

struct gpu_rules {
    struct plan_rules rules;
    struct gpu gpu;
    struct library *libraries[LIBRARY_COUNT]; // NULL until the device opens them; see library.h.
};

struct gpu_rules gpu_rules_for(struct gpu gpu);

// Where a piece starts among `total` bands or blocks.
static inline int64_t piece_start(int64_t total, int32_t piece, int32_t pieces) {
    return total / pieces * piece + total % pieces * piece / pieces;
}
