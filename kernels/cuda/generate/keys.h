// What the generators of sorts and selections share.
#pragma once

#include "kernels/cuda/generate/grid.h"
#include "kernels/cuda/generate/texts.h"

enum { DIGIT_BITS = 8, DIGIT_COUNTS_BYTES = 4 << DIGIT_BITS };

// Writes keys.cuh for the launch's elements, and the name of the step that the kernel after it is to take.
static inline void write_keys(struct text *source, const struct builtin_launch *launch, const char *step) {
    enum dtype dtype = launch->operands[0].type.dtype;
    text_print(source, "typedef uint%d_t Bits;\nconstexpr bool FLOATING = %d;\n#define STEP %s\n%s",
               8 * dtype_size(dtype), dtype_is_floating(dtype), step, keys_text);
}
