// Where a value came from, in the user's terms. Only profiles read it, and it is no part of a plan's key.
#pragma once

#include <stdint.h>

// X(id, its name in a profile)
#define STAGE_TABLE(X)    \
    X(FORWARD, "forward") \
    X(BACKWARD, "backward") X(OPTIMIZER, "optimizer") X(BATCH, "batch") X(METRICS, "metrics")

enum stage {
#define X(id, name) STAGE_##id,
    STAGE_TABLE(X)
#undef X
};

enum { PROVENANCE_OPS_MAX = (1 << 12) - 1 };

struct provenance {
    uint16_t op : 12;   // The place of the client's op in op_table, from 1; 0 for what the daemon added.
    uint16_t stage : 4; // enum stage.
};
