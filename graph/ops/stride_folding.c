// Folds a convolution's strides into its channels.
#include "graph/ops/stride_folding.h"

#include "base/sizes.h"
#include "graph/fusion/fusion.h"
#include "graph/ops/pad.h"

enum { CHANNEL_UNIT = 8, FEW_CHANNELS = 4, WINDOWS_MIN = 1 << 13 };

const struct fusion folded_strides_fusion = {
    "folded_strides",
    "A strided convolution of few channels moves its strides into them, for the matrix units."};

bool gains_by_folding(const struct graph *graph, const struct convolution *convolution) {
    bool suits =
        convolution->groups == 1 && convolution->channels > 0 && convolution->channels <= FEW_CHANNELS;
    bool strided = false;
    double windows = (double)convolution->batch;
    for (int d = 0; d < WINDOW_RANK_MAX; d++) {
        const struct slide *slide = &convolution->along[d];
        suits &= slide->stride == 1 || (slide->dilation == 1 && slide->kernel >= slide->stride);
        strided |= slide->stride > 1;
        windows *= (double)slide->windows;
    }
    return suits && strided && windows >= WINDOWS_MIN && fusion_is_on(graph, &folded_strides_fusion);
}

// Pads a tensor to whole blocks, of which it is to have `shape`, and moves each block into the channels.
static struct value *build_blocks(struct graph *graph, struct value *tensor, const struct shape *shape,
                                  const int64_t *strides, const int64_t *before) {
    struct shape split = {2 + 2 * WINDOW_RANK_MAX, {shape->sizes[0], shape->sizes[1]}};
    int64_t after[RANK_MAX] = {0};
    for (int d = 0; d < WINDOW_RANK_MAX; d++) {
        split.sizes[1] /= strides[d];
        split.sizes[2 + 2 * d] = shape->sizes[2 + d];
        split.sizes[3 + 2 * d] = strides[d];
        after[2 + d] = shape->sizes[2 + d] * strides[d] - before[2 + d] - tensor->type.shape.sizes[2 + d];
    }
    after[1] = split.sizes[1] - tensor->type.shape.sizes[1];
    tensor = build_padded(graph, tensor, before, after, (struct number){DTYPE_INT64});
    tensor = build_permute(graph, build_reshape(graph, tensor, &split), (int[]){0, 1, 3, 5, 7, 2, 4, 6});
    return build_reshape(graph, tensor, shape);
}

void fold_strides(struct graph *graph, struct convolution *convolution, struct value **tensors) {
    int64_t strides[WINDOW_RANK_MAX], padding[RANK_MAX] = {0}, block = 1;
    for (int d = 0; d < WINDOW_RANK_MAX; d++) {
        struct slide *slide = &convolution->along[d];
        block *= strides[d] = slide->stride;
        if (slide->stride == 1)
            continue;
        padding[2 + d] = slide->padding;
        int64_t kernel = divide_up(slide->kernel, slide->stride);
        *slide = (struct slide){slide->windows + kernel - 1, kernel, 1, 0, 1, slide->windows};
    }
    for (convolution->channels *= block; convolution->channels % CHANNEL_UNIT;)
        convolution->channels += block;

    struct shape image = convolution_shape(convolution, CONVOLUTION_IMAGE),
                 weight = convolution_shape(convolution, CONVOLUTION_WEIGHT);
    tensors[CONVOLUTION_IMAGE] = build_blocks(graph, tensors[CONVOLUTION_IMAGE], &image, strides, padding);
    tensors[CONVOLUTION_WEIGHT] =
        build_blocks(graph, tensors[CONVOLUTION_WEIGHT], &weight, strides, (int64_t[RANK_MAX]){0});
}
