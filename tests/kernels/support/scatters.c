// Scatter launches of every arrangement, with random data.
#include "support/scatters.h"

#include <math.h>

enum { MARGIN = 3 };

static struct layout arrange(enum dtype dtype, struct shape shape, bool transposed) {
    struct layout layout = layout_of(&(struct type){dtype, shape});
    for (int d = 0; d < shape.rank && transposed; d++)
        layout.strides[d] = d ? layout.strides[d - 1] * shape.sizes[d - 1] : 1;
    layout.offset = transposed ? MARGIN : 0;
    return layout;
}

// Sums and products of these are exact in any order. Few factors are other than 1 or -1, so none overflows.
static int add_values(struct trial *trial, enum scatter_mode mode, enum dtype dtype, int64_t count) {
    int64_t bound = mode == SCATTER_MULTIPLY ? 1 : 50;
    int buffer = dtype <= DTYPE_UINT8 ? trial_whole_numbers(trial, dtype, count, 0, 1)
                                      : trial_whole_numbers(trial, dtype, count, -bound, bound);
    void *data = trial->data[buffer].data;
    bool floating = dtype_is_floating(dtype);
    for (int64_t i = 0; i < count && mode == SCATTER_MULTIPLY; i++) {
        int64_t factor = trial_random(trial, count) < 20 ? 2 : 2 * trial_random(trial, 2) - 1;
        element_write(data, dtype, i,
                      floating ? (union scalar){.real = (double)factor} : (union scalar){.integer = factor});
    }
    if (floating && count > 100)
        element_write(data, dtype, trial_random(trial, count), (union scalar){.real = NAN});
    return buffer;
}

void launch_scatter(struct trial *trial, enum scatter_mode mode, enum dtype dtype,
                    struct scatter_case sizes) {
    struct shape shape = SHAPE(sizes.outer, sizes.count, sizes.inner);
    struct layout base =
        layout_of(&(struct type){dtype, SHAPE(sizes.outer * sizes.size * sizes.inner + MARGIN)});
    struct layout part = arrange(dtype, shape, sizes.transposed);
    struct layout shifts =
        arrange(sizes.wide_shifts ? DTYPE_INT64 : DTYPE_INT32,
                SHAPE(sizes.outer, sizes.count, sizes.shared ? 1 : sizes.inner), sizes.transposed);
    base.buffer = add_values(trial, mode, dtype, layout_elements(&base));
    part.buffer = add_values(trial, mode, dtype, layout_elements(&part) + MARGIN);
    shifts.buffer = trial_output(trial, shifts.type.dtype, layout_elements(&shifts) + MARGIN);
    for (int64_t i = 0; i < layout_elements(&shifts); i++)
        element_write(trial->data[shifts.buffer].data, shifts.type.dtype, shifts.offset + i,
                      (union scalar){.integer = trial_random(trial, sizes.size) * sizes.inner});
    shifts.type.shape = shape;
    shifts.strides[2] = sizes.shared ? 0 : shifts.strides[2];

    struct builtin_launch scatter = {{BUILTIN_SCATTER, SCATTER_OPERAND_COUNT, 1, SCATTER_STRIDES_AT + 3, true,
                                      .attributes = {mode, MARGIN, sizes.size * sizes.inner, 0, 1}},
                                     {base, shifts, part},
                                     {base}};
    trial_launch(trial, (struct launch){LAUNCH_BUILTIN, .builtin = arena_duplicate(
                                                            &trial->plan.arena, &scatter, sizeof scatter)});
}
