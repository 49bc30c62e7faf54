// Recognises a pointwise formula of one floating variable, however its sums and products are ordered.
//
//     static const struct pattern *const square = PRODUCT(VARIABLE, VARIABLE);
#pragma once

#include "graph/primitives.h"

enum { PATTERN_PARTS_MAX = 4 };

struct pattern {
    enum { PATTERN_VARIABLE, PATTERN_NUMBER, PATTERN_POINTWISE } kind;
    double number;
    enum pointwise op;
    const struct pattern *parts[PATTERN_PARTS_MAX]; // The operands, or all the terms or factors.
};

#define VARIABLE (&(const struct pattern){PATTERN_VARIABLE})
#define NUMBER(value) (&(const struct pattern){PATTERN_NUMBER, .number = (value)})
#define CALL(name, ...) \
    (&(const struct pattern){PATTERN_POINTWISE, .op = POINTWISE_##name, .parts = {__VA_ARGS__}})
#define SUM(...) CALL(plus, __VA_ARGS__)
#define PRODUCT(...) CALL(mul, __VA_ARGS__)

// What the variable stands for if the value has that formula, else NULL. Numbers are compared to the digits
// of the arithmetic, and conversions that lose no more than the value's own dtype does are overlooked. So the
// variable has the value's shape, and its dtype or a narrower one.
struct value *pattern_match(const struct pattern *pattern, struct value *value);
