// Plans on the CPU: what the planner is told, and compiling and running what it makes.
#pragma once

#include "kernels/cpu/pool.h"
#include "kernels/cpu/runner.h"

struct cpu_rules {
    struct plan_rules rules;
    int threads;
};

struct cpu_rules cpu_rules_for(int threads);

status cpu_executable_create(const struct plan *plan, const struct loops *loops, struct executable **created,
                             struct error *error);
void cpu_executable_destroy(struct executable *executable);
void cpu_executable_run(const struct executable *executable, struct pool *pool,
                        const struct bindings *bindings, struct slice slice);
