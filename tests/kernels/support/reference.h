// What a plan means: the slowest, plainest reading of plan.h and kernel.h, on host memory.
#pragma once

#include "kernels/backend.h"

void reference_run(const struct plan *plan, const struct bindings *bindings);

// One element, as `real` or `integer`. Writing rounds or wraps.
union scalar element_read(const void *elements, enum dtype dtype, int64_t index);
void element_write(void *elements, enum dtype dtype, int64_t index, union scalar value);

// A scan without positions is given NULL for them. A sort's function does selections too.
void reference_scan(const struct builtin_launch *launch, const void *input, void *totals, int64_t *positions);
void reference_sort(const struct builtin_launch *launch, const void *input, void *values, int64_t *positions);
