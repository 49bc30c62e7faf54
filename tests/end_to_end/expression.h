// Ops written as text, so that a test case is a row of a table.
//
//     sum(float32[2, 2]{1, 2, 3, 4}, [0], true)      max(mul(a, 2.5), 1).1      cast(b, 'int8')
//
// A tensor is a dtype, a shape and its values; without values it counts up from 0. The names a, b and c are
// the inputs, and .0 or .1 picks one of two results. Nothing is freed.
#pragma once

#include "array.h"

td_tensor evaluate_with(const char *text, td_tensors inputs);

#define EVALUATE(text, ...) evaluate_with(text, TD_TENSORS(__VA_ARGS__))

static inline td_tensor evaluate(const char *text) {
    return evaluate_with(text, TD_NO_TENSORS);
}

// A tensor's text, on the host.
struct array array_of(const char *text);

// Reads the tensor, and compares it with that text within its dtype's tolerance.
#define EXPECT(tensor, expected) expect_tensor(#tensor, tensor, expected)

void expect_tensor(const char *what, td_tensor tensor, const char *expected);
