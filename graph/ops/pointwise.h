// The pointwise ops as an enum, and what a backend needs to know of each.
#pragma once

#include <stdbool.h>

enum pointwise {
#define POINTWISE(name, ...) POINTWISE_##name,
#include "graph/ops/pointwise_table.h"
#undef POINTWISE
    POINTWISE_COUNT
};

// How operands are converted, and what comes out. In a kernel the operands and the result share one
// register type T, but for a PREDICATE's result and a SELECT's first operand, which are bool (int32).
enum typing {
    TYPING_PROMOTED,  // The operands' common dtype.
    TYPING_NUMERIC,   // The same, and bool is refused.
    TYPING_INTEGRAL,  // The same, and floats are refused.
    TYPING_FLOATING,  // The same, and integers become float32.
    TYPING_REAL,      // The same, and integers and bool are refused.
    TYPING_PREDICATE, // The operands' common dtype in, bool out.
    TYPING_LOGICAL,   // Bool in and out.
    TYPING_SELECT,    // A bool, then operands of a common dtype.
    TYPING_ORDINAL,   // Any dtype in, int32 out.
};

// Whether a kernel sees only floats.
static inline bool typing_is_floating(enum typing typing) {
    return typing == TYPING_FLOATING || typing == TYPING_REAL;
}
