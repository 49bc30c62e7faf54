// Adds a scan, a sort or a selection to a trial, with an operand that is full of ties and special values.
#include "support/ordering.h"

#include <math.h>
#include <string.h>

static struct layout add_layout(struct trial *trial, enum dtype dtype, const struct shape *shape) {
    struct layout layout = layout_of(&(struct type){dtype, *shape});
    layout.buffer = trial_output(trial, dtype, shape_elements(shape));
    return layout;
}

static struct builtin_launch *describe(struct trial *trial, struct builtin builtin, const struct type *type,
                                       const struct shape *of_results) {
    struct builtin_launch *launch = ARENA_ARRAY(&trial->plan.arena, struct builtin_launch, 1);
    *launch = (struct builtin_launch){builtin, {add_layout(trial, type->dtype, &type->shape)}};
    for (int i = 0; i < builtin.result_count; i++)
        launch->results[i] = add_layout(trial, i ? DTYPE_INT64 : type->dtype, of_results);
    return launch;
}

// An extreme moves all along a line, and a float's meets a NaN in about every other line.
static double scanned_value(struct trial *trial, enum reduction reduction, const struct type *type,
                            int64_t at) {
    int64_t length = type->shape.sizes[1], trend = at / type->shape.sizes[2] % length / 50;
    if (reduction == REDUCTION_SUM)
        return (double)(trial_random(trial, 9) - 3);
    if (reduction == REDUCTION_PRODUCT)
        return (trial_random(trial, 2) ? 1 : -1) * (trial_random(trial, length) < 5 ? 2 : 1);
    if (dtype_is_floating(type->dtype) && trial_random(trial, 2 * length) == 0)
        return NAN;
    return (double)(trial_random(trial, 40) - 20 + (reduction == REDUCTION_MAXIMUM ? trend : -trend));
}

void launch_scan(struct trial *trial, enum reduction reduction, const struct type *type) {
    bool extreme = reduction == REDUCTION_MAXIMUM || reduction == REDUCTION_MINIMUM;
    struct builtin_launch *launch =
        describe(trial, (struct builtin){BUILTIN_SCAN, 1, 1 + extreme, 1, .attributes = {reduction}}, type,
                 &type->shape);
    struct trial_buffer *input = &trial->data[launch->operands[0].buffer];
    for (int64_t i = 0; i < input->count; i++) {
        union scalar value = {.real = scanned_value(trial, reduction, type, i)};
        if (!dtype_is_floating(type->dtype))
            value.integer = (int64_t)value.real;
        element_write(input->data, type->dtype, i, value);
    }
    trial_launch(trial, (struct launch){LAUNCH_BUILTIN, .builtin = launch});
}

// A third are zeros of either sign, infinities, NaNs and the ends of the integers; a third are repeats.
static void fill_keys(struct trial *trial, const struct layout *layout, uint64_t mask) {
    size_t size = (size_t)dtype_size(layout->type.dtype);
    uint64_t sign = (uint64_t)1 << (8 * size - 1), infinity = size == 8 ? 0x7FF0000000000000 : 0x7F800000;
    const uint64_t special[] = {0, sign, infinity, sign | infinity, sign - 1, UINT64_MAX, 1, sign + 1};
    char *data = trial->data[layout->buffer].data;
    for (int64_t i = 0; i < layout_elements(layout); i++) {
        uint64_t bits = (uint64_t)trial_random(trial, (int64_t)1 << 32) << 32;
        bits |= (uint64_t)trial_random(trial, (int64_t)1 << 32);
        int64_t kind = trial_random(trial, 3);
        if (kind == 0 && trial_random(trial, 1 + i % 1000) < 30)
            bits = special[bits % COUNT_OF(special)];
        if (kind == 1 && i > 0)
            memcpy(&bits, data + (size_t)(i - 1 - trial_random(trial, MIN(i, 300))) * size, size);
        bits &= mask;
        memcpy(data + (size_t)i * size, &bits, size);
    }
}

void launch_sort(struct trial *trial, const struct type *type, bool descending, int lowest_bit, int end_bit) {
    struct builtin sort = {BUILTIN_SORT, 1, 2, 3, .attributes = {descending, lowest_bit, end_bit}};
    struct builtin_launch *launch = describe(trial, sort, type, &type->shape);
    fill_keys(trial, &launch->operands[0], UINT64_MAX << lowest_bit & UINT64_MAX >> (64 - end_bit));
    trial->data[launch->results[0].buffer].signed_zeros = true;
    trial_launch(trial, (struct launch){LAUNCH_BUILTIN, .builtin = launch});
}

void launch_sort_in_range(struct trial *trial, const struct type *type, bool with_positions, int64_t range) {
    struct builtin sort = {BUILTIN_SORT, 1, 1 + with_positions, 3,
                           .attributes = {range % 2, 0, 8 * (int64_t)dtype_size(type->dtype)}};
    struct builtin_launch *launch = describe(trial, sort, type, &type->shape);
    struct trial_buffer *input = &trial->data[launch->operands[0].buffer];
    fill_keys(trial, &launch->operands[0], UINT64_MAX);
    for (int64_t i = 0; i < input->count && range; i++)
        element_write(input->data, type->dtype, i,
                      (union scalar){.integer = trial_random(trial, range) - 100});
    trial->data[launch->results[0].buffer].signed_zeros = true;
    trial_launch(trial, (struct launch){LAUNCH_BUILTIN, .builtin = launch});
}

bool launch_selection(struct trial *trial, const struct type *type, bool descending, int64_t wanted) {
    struct builtin selection = {BUILTIN_SELECTION, 1, 2, 1, .attributes = {descending}};
    struct builtin_launch *launch = describe(trial, selection, type, &SHAPE(type->shape.sizes[0], wanted));
    const struct plan_rules *rules = trial->rig->description.rules;
    if (!rules->offers(rules, launch))
        return false;
    fill_keys(trial, &launch->operands[0], UINT64_MAX);
    trial->data[launch->results[0].buffer].signed_zeros = true;
    trial_launch(trial, (struct launch){LAUNCH_BUILTIN, .builtin = launch});
    return true;
}
