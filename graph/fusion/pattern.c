// Matches values against patterns. The work is bounded by the size of the pattern.
#include "graph/fusion/pattern.h"

#include <float.h>
#include <math.h>

enum { CASTS_MAX = 4 };

struct match {
    enum dtype dtype; // Of the whole.
    struct value *variable;
};

static bool is_conversion(const struct value *value) {
    return value->primitive == PRIMITIVE_CAST && dtype_is_floating(value->type.dtype) &&
           dtype_is_floating(value->operands[0]->type.dtype);
}

static bool holds(enum dtype wide, enum dtype narrow) {
    return dtype_is_floating(narrow) && dtype_promote(wide, narrow) == wide;
}

// A variable that was rounded is another variable, so there only widenings are overlooked.
static struct value *unconverted(const struct match *match, struct value *value, bool exactly) {
    for (int i = 0; i < CASTS_MAX && is_conversion(value); i++) {
        enum dtype to = value->type.dtype;
        if (!holds(to, value->operands[0]->type.dtype) && (exactly || !holds(to, match->dtype)))
            break;
        value = value->operands[0];
    }
    return value;
}

static bool is_number(const struct value *value, double number) {
    double epsilon = value->type.dtype == DTYPE_FLOAT64 ? DBL_EPSILON : FLT_EPSILON;
    return value->primitive == PRIMITIVE_CONSTANT && dtype_is_floating(value->type.dtype) &&
           fabs(value->constant.real - number) <= epsilon * fabs(number);
}

static bool is_call(const struct value *value, enum pointwise op) {
    return value->primitive == PRIMITIVE_POINTWISE && value->code == (int32_t)op &&
           dtype_is_floating(value->type.dtype);
}

static bool matches(struct match *match, const struct pattern *pattern, struct value *value);

// Whether the value joins this set of a sum's or a product's parts, in any order and grouping.
static bool matches_parts(struct match *match, const struct pattern *pattern, unsigned parts,
                          struct value *value) {
    if (__builtin_popcount(parts) == 1)
        return matches(match, pattern->parts[__builtin_ctz(parts)], value);
    value = unconverted(match, value, false);
    if (!is_call(value, pattern->op))
        return false;
    struct match before = *match;
    for (unsigned left = (parts - 1) & parts; left; left = (left - 1) & parts) {
        if (matches_parts(match, pattern, left, value->operands[0]) &&
            matches_parts(match, pattern, parts ^ left, value->operands[1]))
            return true;
        *match = before;
    }
    return false;
}

static bool matches(struct match *match, const struct pattern *pattern, struct value *value) {
    value = unconverted(match, value, pattern->kind == PATTERN_VARIABLE);
    if (pattern->kind == PATTERN_NUMBER)
        return is_number(value, pattern->number);
    if (pattern->kind == PATTERN_VARIABLE) {
        match->variable = match->variable ? match->variable : value;
        return value == match->variable && holds(match->dtype, value->type.dtype);
    }
    int count = 0;
    while (count < PATTERN_PARTS_MAX && pattern->parts[count])
        count++;
    if (pattern->op == POINTWISE_plus || pattern->op == POINTWISE_mul)
        return matches_parts(match, pattern, (1U << count) - 1, value);
    bool same = is_call(value, pattern->op);
    for (int i = 0; i < count && same; i++)
        same = matches(match, pattern->parts[i], value->operands[i]);
    return same;
}

struct value *pattern_match(const struct pattern *pattern, struct value *value) {
    struct match match = {value->type.dtype};
    return dtype_is_floating(match.dtype) && matches(&match, pattern, value) ? match.variable : NULL;
}
