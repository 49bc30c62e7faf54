// Decides whether a matmul can read an operand where it lies.
#include "graph/plan/planner.h"

static bool fits_blas(int64_t line_stride, int64_t lines, int64_t stride, int64_t length, int64_t *leading) {
    *leading = lines > 1 ? line_stride : length;
    return (length == 1 || stride == 1) && *leading >= length && *leading <= INT32_MAX;
}

struct value *matrix_source(struct value *operand, struct matrix *matrix) {
    const int64_t *sizes = operand->type.shape.sizes;
    struct loop loop = {3, {sizes[0], sizes[1], sizes[2]}};
    struct access map = loop_identity(&loop, (sizes[0] > 1) | (sizes[1] > 1) << 1 | (sizes[2] > 1) << 2);
    *matrix = (struct matrix){.batch_stride = map.strides[0], .leading = sizes[2]};

    struct value *source = operand;
    struct split unused;
    for (; is_plain_view(source); source = source->operands[0])
        if (loop_compose(&loop, &map, &source->type.shape, source->strided, &map, &unused) != COMPOSED)
            return without_reshapes(operand);

    struct matrix through = {.offset = map.offset, .batch_stride = map.strides[0]};
    through.transposed = !fits_blas(map.strides[1], sizes[1], map.strides[2], sizes[2], &through.leading);
    if (through.batch_stride < 0 ||
        (through.transposed &&
         !fits_blas(map.strides[2], sizes[2], map.strides[1], sizes[1], &through.leading)))
        return without_reshapes(operand);
    *matrix = through;
    return source;
}
