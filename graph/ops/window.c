// Sliding windows and their adjoint, and the ops that only rearrange an image.
#include "graph/ops/window.h"

#include "graph/ops/family.h"
#include "graph/ops/pad.h"
#include "graph/ops/taps.h"

#include <string.h>

void read_per_dimension(struct graph *graph, const struct call *call, int parameter, int rank, int64_t least,
                        int64_t *numbers) {
    struct integers given = call->arguments[parameter].integers;
    const char *name = call->op->parameters[parameter].name;
    REQUIRE(graph, given.count == 1 || given.count == rank,
            "%s has %d numbers, expected one, or one for each of %d dimensions", name, given.count, rank);
    for (int d = 0; d < rank; d++) {
        int64_t number = given.items[given.count == 1 ? 0 : d];
        REQUIRE(graph, number >= least && number <= WINDOW_EXTENT_MAX,
                "%s is %" PRId64 ", expected %" PRId64 " to 2^31 - 1", name, number, least);
        numbers[d] = number;
    }
}

// Leaves the numbers as they are if the op has no such parameter, or it is None.
static void read_named(struct graph *graph, const struct call *call, const char *name, int rank,
                       int64_t least, int64_t *numbers) {
    for (int p = 0; p < call->op->parameter_count; p++)
        if (strcmp(call->op->parameters[p].name, name) == 0 && call->arguments[p].given)
            read_per_dimension(graph, call, p, rank, least, numbers);
}

static void count_windows(struct graph *graph, struct slide *slide, bool ceil_mode) {
    int64_t span = (slide->kernel - 1) * slide->dilation + 1, padded = slide->size + 2 * slide->padding;
    int64_t room = padded - span + (ceil_mode ? slide->stride - 1 : 0);
    REQUIRE(graph, room >= 0,
            "a window spans %" PRId64 " elements, expected at most the %" PRId64 " of the padded input", span,
            padded);
    slide->windows = room / slide->stride + 1;
    if (ceil_mode && (slide->windows - 1) * slide->stride >= slide->size + slide->padding)
        slide->windows--;
}

struct sliding sliding_of_call(struct graph *graph, const struct call *call, int rank, const int64_t *sizes,
                               bool ceil_mode) {
    int64_t kernel[] = {1, 1, 1}, stride[WINDOW_RANK_MAX], padding[] = {0, 0, 0}, dilation[] = {1, 1, 1};
    read_named(graph, call, "kernel_size", rank, 1, kernel);
    memcpy(stride, kernel, sizeof stride);
    read_named(graph, call, "stride", rank, 1, stride);
    read_named(graph, call, "padding", rank, 0, padding);
    read_named(graph, call, "dilation", rank, 1, dilation);
    struct sliding sliding = {rank};
    for (int d = 0; d < MIN(rank, WINDOW_RANK_MAX); d++) {
        sliding.along[d] = (struct slide){sizes[d], kernel[d], stride[d], padding[d], dilation[d]};
        count_windows(graph, &sliding.along[d], ceil_mode);
    }
    return sliding;
}

struct argument argument_of_words(struct graph *graph, const void *words, size_t size) {
    const int64_t *kept = arena_duplicate(&graph->arena, words, size);
    if (!kept)
        graph_fail_memory(graph);
    return (struct argument){true, .integers = {(int)(size / sizeof(int64_t)), kept}};
}

static struct sliding sliding_of_words(const struct call *call) {
    struct integers words = call->arguments[1].integers;
    size_t size = sizeof(int64_t) * (size_t)words.count;
    struct sliding sliding = {(int)(size / sizeof(struct slide))};
    memcpy(sliding.along, words.items, size);
    return sliding;
}

static struct value *invoke_sliding(struct graph *graph, const char *name, struct value *input,
                                    const struct sliding *sliding) {
    return INVOKE(graph, name, {true, .tensor = input},
                  argument_of_words(graph, sliding->along, sizeof(struct slide) * (size_t)sliding->rank));
}

struct value *build_windows(struct graph *graph, struct value *input, const struct sliding *sliding) {
    return invoke_sliding(graph, "windows", input, sliding);
}

struct value *build_overlap_sum(struct graph *graph, struct value *windows, const struct sliding *sliding) {
    return invoke_sliding(graph, "overlap_sum", windows, sliding);
}

static void expand_windows(struct graph *graph, struct call *call) {
    struct value *input = call->arguments[0].tensor;
    struct sliding sliding = sliding_of_words(call);
    struct shape shape = input->type.shape;
    int leading = shape.rank - sliding.rank;
    shape.rank += sliding.rank;
    REQUIRE(graph, shape.rank <= RANK_MAX, "the windows would have %d dimensions, expected at most %d",
            shape.rank, RANK_MAX);

    int64_t before[RANK_MAX] = {0}, after[RANK_MAX] = {0};
    for (int d = 0; d < sliding.rank; d++) {
        struct slide slide = sliding.along[d];
        int64_t end = (slide.windows - 1) * slide.stride + (slide.kernel - 1) * slide.dilation + 1;
        before[leading + d] = slide.padding;
        after[leading + d] = MAX(end - slide.padding - slide.size, 0);
    }
    input = build_padded(graph, input, before, after, (struct number){DTYPE_INT64});

    // A stride that is never taken may be too large to multiply.
    struct strided plain = strided_of(&input->type.shape), strided = plain;
    for (int d = 0; d < sliding.rank && !graph_failed(graph); d++) {
        struct slide slide = sliding.along[d];
        int taps = leading + d, windows = taps + sliding.rank;
        shape.sizes[taps] = slide.kernel;
        shape.sizes[windows] = slide.windows;
        strided.strides[taps] = plain.strides[taps] * (slide.kernel > 1 ? slide.dilation : 0);
        strided.strides[windows] = plain.strides[taps] * (slide.windows > 1 ? slide.stride : 0);
    }
    if (!graph_failed(graph) && shape_check(&shape, &graph->error) == STATUS_OK)
        call->results.items[0] = build_view(graph, input, &shape, &strided);
}

// Without dilation, only every stride-th tap can land on an element.
struct landings build_landings(struct graph *graph, const struct slide *slide) {
    bool dense = slide->dilation == 1;
    struct value *entry =
        build_tap_numbers(graph, dense ? divide_up(slide->kernel, slide->stride) : slide->kernel);
    struct value *at = build_pointwise(graph, POINTWISE_plus, build_place_numbers(graph, slide->size),
                                       build_integer(graph, slide->padding), NULL);
    struct value *kernel = build_integer(graph, slide->kernel), *stride = build_integer(graph, slide->stride);
    struct value *dilation = build_integer(graph, slide->dilation),
                 *windows = build_integer(graph, slide->windows);
    struct value *tap =
        dense ? FORMULA(graph, "at + (entry - quotient(at, stride)) * stride", at, entry, stride) : entry;
    struct value *start = FORMULA(graph, "at - tap * dilation", at, tap, dilation);
    struct value *window = FORMULA(graph, "quotient(start, stride)", start, stride);
    struct value *real =
        FORMULA(graph, "tap < kernel & start >= 0 & window * stride == start & window < windows", tap, kernel,
                start, window, stride, windows);
    return (struct landings){FORMULA(graph, "where(real, window, 0)", real, window),
                             FORMULA(graph, "where(real, tap, 0)", real, tap), real};
}

// Turns [outer, kernel, middle, windows, inner] into [outer, middle, size, inner], where `dim` is the
// kernel's dimension and the windows' is `rank` after it.
static struct value *overlap_along(struct graph *graph, struct value *value, int dim, int rank,
                                   const struct slide *slide) {
    struct shape shape = value->type.shape;
    struct lines lines = {value,
                          extent_of(value, 0, dim),
                          extent_of(value, dim + 1, dim + rank),
                          extent_of(value, dim + rank + 1, shape.rank),
                          extent_of(value, dim, shape.rank),
                          extent_of(value, dim + rank, shape.rank)};
    struct landings landings = build_landings(graph, slide);
    struct value *tap = landings.tap,
                 *tap_stride = build_integer(graph, extent_of(value, dim + 1, shape.rank));
    struct value *window = landings.window, *inner = build_integer(graph, lines.inner);
    struct value *offsets =
        FORMULA(graph, "tap * tap_stride + window * inner", tap, tap_stride, window, inner);
    struct value *sum = build_tap_sum(graph, &lines, build_table(graph, offsets, DTYPE_INT64),
                                      build_table(graph, landings.real, DTYPE_BOOL), NULL);
    shape.sizes[dim + rank] = slide->size;
    shape.rank--;
    memmove(&shape.sizes[dim], &shape.sizes[dim + 1], sizeof(int64_t) * (size_t)(shape.rank - dim));
    shape.sizes[shape.rank] = 0;
    return build_reshape(graph, sum, &shape);
}

static void expand_overlap_sum(struct graph *graph, struct call *call) {
    struct value *value = call->arguments[0].tensor;
    struct sliding sliding = sliding_of_words(call);
    int leading = value->type.shape.rank - 2 * sliding.rank;
    for (int d = 0; d < sliding.rank && !graph_failed(graph); d++)
        value = overlap_along(graph, value, leading, sliding.rank, &sliding.along[d]);
    call->results.items[0] = build_cast(graph, value, call->arguments[0].tensor->type.dtype);
}

static void windows_gradient(struct graph *graph, const struct call *call, struct value *const *of_results,
                             struct value **of_arguments) {
    of_arguments[0] = INVOKE(graph, "overlap_sum", {true, .tensor = of_results[0]}, call->arguments[1]);
}

static void overlap_sum_gradient(struct graph *graph, const struct call *call,
                                 struct value *const *of_results, struct value **of_arguments) {
    of_arguments[0] = INVOKE(graph, "windows", {true, .tensor = of_results[0]}, call->arguments[1]);
}

static void expand_unfold(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0);
    struct shape shape = input->type.shape;
    REQUIRE(graph, shape.rank == 3 || shape.rank == 4, "input is %s, expected [N, C, H, W] or [C, H, W]",
            TYPE_TEXT(input));
    int channels = shape.rank - 3;
    struct sliding sliding = sliding_of_call(graph, call, 2, &shape.sizes[channels + 1], false);
    struct value *windows = build_windows(graph, input, &sliding);
    struct shape columns = {channels + 2, {shape.sizes[0]}};
    columns.sizes[channels] = extent_of(windows, channels, channels + 3);
    columns.sizes[channels + 1] = extent_of(windows, channels + 3, channels + 5);
    call->results.items[0] = build_reshape(graph, windows, &columns);
}

static void expand_fold(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0);
    int channels = input->type.shape.rank - 2;
    REQUIRE(graph, channels == 0 || channels == 1,
            "input is %s, expected [N, C * taps, windows] or [C * taps, windows]", TYPE_TEXT(input));
    int64_t sizes[2] = {0};
    read_per_dimension(graph, call, 1, 2, 0, sizes);
    struct sliding sliding = sliding_of_call(graph, call, 2, sizes, false);
    struct slide down = sliding.along[0], across = sliding.along[1];
    int64_t taps = down.kernel * across.kernel, rows = size_along(input, channels),
            columns = size_along(input, channels + 1);
    REQUIRE(graph, rows % taps == 0,
            "input is %s, expected a multiple of the kernel's %" PRId64 " taps in dimension %d",
            TYPE_TEXT(input), taps, channels);
    REQUIRE(graph, (double)down.windows * (double)across.windows == (double)columns,
            "input is %s, expected %" PRId64 " times %" PRId64 " windows in its last dimension",
            TYPE_TEXT(input), down.windows, across.windows);
    struct shape shape = SHAPE(extent_of(input, 0, channels), rows / taps, down.kernel, across.kernel,
                               down.windows, across.windows);
    struct value *image = build_overlap_sum(graph, build_reshape(graph, input, &shape), &sliding);
    call->results.items[0] = build_squeeze(graph, image, channels == 0);
}

static void expand_pixel_shuffle(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0);
    REQUIRE_RANK(graph, input, "input", 3);
    int64_t factor = call->arguments[1].integer;
    REQUIRE(graph, factor > 0 && factor <= WINDOW_EXTENT_MAX,
            "upscale_factor is %" PRId64 ", expected 1 to 2^31 - 1", factor);
    struct shape shape = input->type.shape;
    int64_t *sizes = &shape.sizes[shape.rank - 3];
    REQUIRE(graph, sizes[0] % (factor * factor) == 0,
            "input is %s, expected a multiple of %" PRId64 " channels", TYPE_TEXT(input), factor * factor);
    sizes[0] /= factor * factor;
    struct shape split =
        SHAPE(extent_of(input, 0, shape.rank - 3) * sizes[0], factor, factor, sizes[1], sizes[2]);
    input = build_permute(graph, build_reshape(graph, input, &split), (int[]){0, 3, 1, 4, 2});
    if (graph_failed(graph))
        return;
    sizes[1] *= factor;
    sizes[2] *= factor;
    call->results.items[0] = build_reshape(graph, input, &shape);
}

const struct op_definition window_ops[] = {
    {"unfold(Tensor input, int[] kernel_size, int[] dilation=1, int[] padding=0, int[] stride=1)",
     "The sliding windows of an image, each as a column.", expand_unfold},
    {"fold(Tensor input, int[] output_size, int[] kernel_size, int[] dilation=1, int[] padding=0, int[] "
     "stride=1)",
     "The image that columns of sliding windows add up to.", expand_fold},
    {"pixel_shuffle(Tensor input, int upscale_factor)",
     "[..., C * r * r, H, W] rearranged as [..., C, H * r, W * r].", expand_pixel_shuffle},
    {"windows(Tensor input, int[] slides)", NULL, expand_windows, windows_gradient},
    {"overlap_sum(Tensor windows, int[] slides)", NULL, expand_overlap_sum, overlap_sum_gradient},
    {0},
};
