// Turns realized values into the instructions of a kernel.
#pragma once

#include "graph/plan/planner.h"

// One thing for a kernel to do: compute a realized value, or with `target`, write it over that input.
struct task {
    struct value *value, *target;
};

struct outcome {
    int16_t instruction;    // That holds the value.
    int32_t latest_group;   // Whose result the task reads from memory, or NO_GROUP.
    struct value *obstacle; // After a failure: a view that the loop cannot follow, if that was why.
};

// The number of points that the task's loop has.
int64_t task_extent(struct task task);

// Adds a task to the draft of group number `group`. If it does not fit, the draft stays as it was.
bool draft_add(struct planner *planner, struct draft *draft, int32_t group, struct task task,
               struct outcome *outcome);

// The map to a member's elements: the whole loop in order, or else its rows.
struct access draft_identity(const struct draft *draft, int64_t elements);

// Fills in each instruction's `varies` and `pass`, and tells whether any walks a row again.
bool draft_annotate(struct draft *draft);

void draft_free(struct draft *draft);
