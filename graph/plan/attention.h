// The operands and attributes of BUILTIN_ATTENTION and BUILTIN_ATTENTION_GRADIENT.
#pragma once

#include "graph/plan/builtin.h"

// The dimensions of the query, key, value and output, and of their gradients. The keys' and the values'
// heads each divide the queries'.
enum { ATTENTION_BATCH, ATTENTION_TOKENS, ATTENTION_HEADS, ATTENTION_WIDTH };

// The forward pass takes the first three, and the gradient all. After those, either may have a bias of
// shape [batch or 1, heads or 1, queries, keys], which leaves each query a key.
enum {
    ATTENTION_QUERY,
    ATTENTION_KEY,
    ATTENTION_VALUE,
    ATTENTION_OUTPUT,
    ATTENTION_LOG_SUMS, // float32 [batch, heads, queries, 1]: the logarithms of the softmax's divisors.
    ATTENTION_OUTPUT_GRADIENT,
    ATTENTION_OPERANDS
};

enum {
    ATTENTION_CAUSAL, // Query i sees keys 0 to i.
    ATTENTION_SCALE,  // The bits of a double.
    ATTENTION_ATTRIBUTES
};

// How many operands come before the bias.
static inline int attention_operands(enum builtin_kind kind) {
    return kind == BUILTIN_ATTENTION ? ATTENTION_OUTPUT : ATTENTION_OPERANDS;
}
