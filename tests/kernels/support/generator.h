// Makes random valid kernels.
#pragma once

#include "support/builder.h"

// If `exact`, every value is a small whole number, so any correct backend gives the reference's result.
// Otherwise values round at every step, so any change in the order of operations shows.
struct builder *generate_kernel(struct trial *trial, int64_t most_elements, bool exact);
