// Adds a scan, a sort or a selection to a trial, with an operand that is full of ties and special values.
#pragma once

#include "support/trial.h"

// Sums and products are exact in whatever order they are done.
void launch_scan(struct trial *trial, enum reduction reduction, const struct type *type);

// Integers have bits set only below `end_bit`, and floats only from `lowest_bit` on.
void launch_sort(struct trial *trial, const struct type *type, bool descending, int lowest_bit, int end_bit);

// By all bits. With a `range`, the elements are integers that lie within it of a negative least one.
void launch_sort_in_range(struct trial *trial, const struct type *type, bool with_positions, int64_t range);

// False if the backend does not offer it.
bool launch_selection(struct trial *trial, const struct type *type, bool descending, int64_t wanted);
