// What scans, sorts and selections mean, an element at a time.
#include "support/reference.h"

#include "base/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// Negative, zero or positive. NaN is the largest value.
static int compare(enum dtype dtype, union scalar a, union scalar b) {
    if (!dtype_is_floating(dtype))
        return (a.integer > b.integer) - (a.integer < b.integer);
    if (isnan(a.real) || isnan(b.real))
        return !!isnan(a.real) - !!isnan(b.real);
    return (a.real > b.real) - (a.real < b.real);
}

static bool takes_over(enum reduction reduction, enum dtype dtype, union scalar total, union scalar next) {
    if (dtype_is_floating(dtype) && (isnan(total.real) || isnan(next.real)))
        return isnan(next.real);
    return compare(dtype, next, total) * (reduction == REDUCTION_MAXIMUM ? 1 : -1) >= 0;
}

static union scalar accumulate(enum reduction reduction, enum dtype dtype, union scalar a, union scalar b) {
    uint64_t x = (uint64_t)a.integer, y = (uint64_t)b.integer;
    if (dtype_is_floating(dtype))
        return (union scalar){.real = reduction == REDUCTION_SUM ? a.real + b.real : a.real * b.real};
    return (union scalar){.integer = (int64_t)(reduction == REDUCTION_SUM ? x + y : x * y)};
}

void reference_scan(const struct builtin_launch *launch, const void *input, void *totals,
                    int64_t *positions) {
    enum reduction reduction = (enum reduction)launch->builtin.attributes[SCAN_REDUCTION];
    enum dtype dtype = launch->operands[0].type.dtype;
    int64_t length = launch->operands[0].type.shape.sizes[1], inner = launch->operands[0].type.shape.sizes[2];
    for (int64_t at = 0; at < layout_elements(&launch->operands[0]); at++) {
        int64_t step = at / inner % length;
        union scalar total = element_read(input, dtype, at);
        if (positions)
            positions[at] = step;
        if (step > 0) {
            union scalar before = element_read(totals, dtype, at - inner);
            if (!positions) {
                total = accumulate(reduction, dtype, before, total);
            } else if (!takes_over(reduction, dtype, before, total)) {
                total = before;
                positions[at] = positions[at - inner];
            }
        }
        element_write(totals, dtype, at, total);
    }
}

struct entry {
    union scalar value;
    enum dtype dtype;
    int direction;
    int64_t position;
};

static int by_position(const void *left, const void *right) {
    const struct entry *a = left, *b = right;
    return (a->position > b->position) - (a->position < b->position);
}

static int by_value(const void *left, const void *right) {
    const struct entry *a = left, *b = right;
    int order = compare(a->dtype, a->value, b->value) * a->direction;
    return order ? order : by_position(left, right);
}

void reference_sort(const struct builtin_launch *launch, const void *input, void *values,
                    int64_t *positions) {
    enum dtype dtype = launch->operands[0].type.dtype;
    int64_t length = launch->operands[0].type.shape.sizes[1], kept = launch->results[0].type.shape.sizes[1];
    int direction = launch->builtin.attributes[SORT_DESCENDING] ? -1 : 1, size = dtype_size(dtype);
    struct entry *entries = NEW_ARRAY(struct entry, length);
    for (int64_t row = 0; row < launch->operands[0].type.shape.sizes[0]; row++) {
        for (int64_t i = 0; i < length; i++)
            entries[i] = (struct entry){element_read(input, dtype, row * length + i), dtype, direction, i};
        qsort(entries, (size_t)length, sizeof *entries, by_value);
        if (launch->builtin.kind == BUILTIN_SELECTION)
            qsort(entries, (size_t)kept, sizeof *entries, by_position);
        for (int64_t i = 0; i < kept; i++) {
            if (positions)
                positions[row * kept + i] = entries[i].position;
            memcpy((char *)values + (row * kept + i) * size,
                   (const char *)input + (row * length + entries[i].position) * size, (size_t)size);
        }
    }
    memory_free(entries);
}
