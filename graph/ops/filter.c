// Applies filters and their adjoints, both as gathers: an output reads a run of inputs, and in the adjoint an
// input reads a run of outputs. Each is the other's gradient.
#include "graph/ops/filter.h"

#include "graph/ops/channels.h"
#include "graph/ops/family.h"
#include "graph/ops/taps.h"

#include <math.h>
#include <string.h>

// Up to here, float32 puts a nearest neighbour's boundary less than half an output off.
enum { SINGLE_PRECISION_OUTPUTS = 1 << 22 };

// Where a run starts, and how long the longest is.
struct run {
    struct value *first;
    int64_t length;
};

static bool interpolates(const struct filter *filter) {
    return filter->kind == FILTER_LINEAR || filter->kind == FILTER_CUBIC;
}

static int radius_of(const struct filter *filter) {
    return filter->kind == FILTER_CUBIC ? 2 : 1;
}

// factor * value + offset, in float64.
static struct value *build_affine(struct graph *graph, struct value *value, double factor, double offset) {
    struct value *x = build_cast(graph, value, DTYPE_FLOAT64), *a = build_real(graph, factor),
                 *b = build_real(graph, offset);
    return FORMULA(graph, "a * x + b", a, x, b);
}

// In float32, as PyTorch does, since the rounding decides which neighbour it is.
static struct value *build_nearest(struct graph *graph, const struct filter *filter, struct value *output) {
    output = build_cast(graph, output,
                        filter->slide.windows <= SINGLE_PRECISION_OUTPUTS ? DTYPE_FLOAT32 : DTYPE_FLOAT64);
    struct value *shift = build_real(graph, filter->shift), *scale = build_real(graph, filter->scale);
    struct value *input =
        build_cast(graph, FORMULA(graph, "(output + shift) * scale", output, shift, scale), DTYPE_INT64);
    return build_pointwise(graph, POINTWISE_minimum, input, build_integer(graph, filter->slide.size - 1),
                           NULL);
}

// The greatest, of two positive numbers.
static int64_t common_divisor(int64_t a, int64_t b) {
    return a % b ? common_divisor(b, a % b) : b;
}

// Those of `from` equal parts of a line that overlap part number `part` of `to` such parts.
static struct run overlapping_run(struct graph *graph, struct value *part, int64_t from, int64_t to) {
    struct value *many = build_integer(graph, from), *few = build_integer(graph, to);
    return (struct run){FORMULA(graph, "quotient(part * many, few)", part, many, few),
                        divide_up(from + to - common_divisor(from, to), to)};
}

// The run may reach past either end.
static struct run inputs_of(struct graph *graph, const struct filter *filter, struct value *output) {
    const struct slide *slide = &filter->slide;
    if (filter->kind == FILTER_NEAREST)
        return (struct run){build_nearest(graph, filter, output), 1};
    if (filter->kind == FILTER_ADAPTIVE)
        return overlapping_run(graph, output, slide->size, slide->windows);
    if (filter->kind == FILTER_BOX) {
        struct value *stride = build_integer(graph, slide->stride),
                     *padding = build_integer(graph, slide->padding);
        return (struct run){FORMULA(graph, "output * stride - padding", output, stride, padding),
                            slide->kernel};
    }
    // No output lies below -1/2, so after adding 1 a cast rounds down.
    struct value *above =
        build_cast(graph, build_affine(graph, output, filter->scale, filter->shift + 1), DTYPE_INT64);
    struct value *radius = build_integer(graph, radius_of(filter));
    return (struct run){FORMULA(graph, "above - radius", above, radius), 2 * (int64_t)radius_of(filter)};
}

// Rounding can move the first output by one, and can lengthen a run by one unless the scale is a power of
// two.
static struct run nearest_outputs_of(struct graph *graph, const struct filter *filter, struct value *input) {
    struct value *guess =
        build_cast(graph, build_affine(graph, input, 1 / filter->scale, -filter->shift), DTYPE_INT64);
    struct value *next = FORMULA(graph, "guess + 1", guess);
    struct value *of_guess = build_nearest(graph, filter, guess),
                 *of_next = build_nearest(graph, filter, next);
    int exponent;
    return (struct run){
        FORMULA(graph, "guess + (of_guess < input) + (of_next < input)", guess, of_guess, of_next, input),
        (int64_t)ceil(1 / filter->scale) + (frexp(filter->scale, &exponent) != 0.5)};
}

// The run may reach past the last output, and may hold outputs that give the input no weight.
static struct run outputs_of(struct graph *graph, const struct filter *filter, struct value *input) {
    const struct slide *slide = &filter->slide;
    if (filter->kind == FILTER_NEAREST)
        return nearest_outputs_of(graph, filter, input);
    if (filter->kind == FILTER_ADAPTIVE)
        return overlapping_run(graph, input, slide->windows, slide->size);
    if (filter->kind == FILTER_BOX) {
        struct value *stride = build_integer(graph, slide->stride);
        struct value *lead = build_integer(graph, slide->padding - slide->kernel + slide->stride);
        return (struct run){FORMULA(graph, "quotient(maximum(input + lead, 0), stride)", input, lead, stride),
                            divide_up(slide->kernel, slide->stride)};
    }
    if (filter->scale == 0)
        return (struct run){build_zeros(graph, &input->type), slide->windows};
    double radius = radius_of(filter);
    struct value *past =
        build_affine(graph, input, 1 / filter->scale, 1 - (radius + filter->shift) / filter->scale);
    return (struct run){build_cast(graph, FORMULA(graph, "maximum(past, 0)", past), DTYPE_INT64),
                        (int64_t)ceil(2 * radius / filter->scale)};
}

static struct value *build_average_weight(struct graph *graph, const struct filter *filter,
                                          struct value *output, struct value *input) {
    const struct slide *slide = &filter->slide;
    struct value *start = inputs_of(graph, filter, output).first, *size = build_integer(graph, slide->size);
    struct value *kernel = build_integer(graph, slide->kernel),
                 *outputs = build_integer(graph, slide->windows);
    struct value *padding =
        build_integer(graph, filter->divisor == DIVISOR_WITH_PADDING ? slide->padding : 0);
    struct value *end =
        filter->kind == FILTER_BOX
            ? FORMULA(graph, "minimum(start + kernel, size + padding)", start, kernel, size, padding)
            : FORMULA(graph, "quotient((output + 1) * size - 1, outputs) + 1", output, size, outputs);
    struct value *inside = build_cast(
        graph,
        FORMULA(graph, "input >= maximum(start, 0) & input < minimum(end, size)", input, start, end, size),
        DTYPE_FLOAT64);
    return filter->divisor == DIVISOR_ONE
               ? inside
               : FORMULA(graph, "inside / (end - maximum(start, 0 - padding))", inside, end, start, padding);
}

// In float64. An interpolation weighs inputs past the ends too, and the ends stand in for them.
static struct value *build_weight(struct graph *graph, const struct filter *filter, struct value *output,
                                  struct value *input) {
    if (filter->kind == FILTER_NEAREST)
        return build_cast(
            graph, build_pointwise(graph, POINTWISE_eq, build_nearest(graph, filter, output), input, NULL),
            DTYPE_FLOAT64);
    if (!interpolates(filter))
        return build_average_weight(graph, filter, output, input);
    struct value *at = build_affine(graph, output, filter->scale, filter->shift);
    struct value *d = FORMULA(graph, "abs(at - input)", at, input);
    if (filter->kind == FILTER_LINEAR)
        return FORMULA(graph, "maximum(1 - d, 0)", d);
    // Keys's cubic convolution, with a = -3/4.
    return FORMULA(
        graph,
        "where(d <= 1, (1.25 * d - 2.25) * d * d + 1, where(d < 2, ((3.75 - 0.75 * d) * d - 6) * d + 3, 0))",
        d);
}

// With the weights of the inputs past an end added to that end's.
static struct value *build_clamped_weight(struct graph *graph, const struct filter *filter,
                                          struct value *output, struct value *input) {
    struct value *radius = build_integer(graph, radius_of(filter)),
                 *last = build_integer(graph, filter->slide.size - 1);
    struct value *step = build_coordinate(graph, &SHAPE(2 * radius_of(filter) + 1), 0);
    struct value *other = FORMULA(graph, "input + step - radius", input, step, radius);
    struct value *weight = build_weight(graph, filter, output, other);
    weight = FORMULA(graph, "where(maximum(minimum(other, last), 0) == input, weight, 0)", other, last, input,
                     weight);
    return build_reduce(graph, REDUCTION_SUM, weight, 1U << 2);
}

// Whether every tap of every output has its share of the weight.
static bool has_whole_runs(const struct filter *filter) {
    const struct slide *slide = &filter->slide;
    if (filter->kind == FILTER_BOX)
        return slide->padding == 0 && (slide->windows - 1) * slide->stride + slide->kernel <= slide->size;
    return filter->kind != FILTER_ADAPTIVE || slide->size % slide->windows == 0;
}

static struct filter filter_of_call(const struct call *call) {
    struct filter filter;
    memcpy(&filter, call->arguments[1].integers.items, sizeof filter);
    return filter;
}

static void expand_filter(struct graph *graph, struct call *call) {
    struct value *source = call->arguments[0].tensor;
    struct filter filter = filter_of_call(call);
    struct shape shape = source->type.shape;
    struct lines lines = lines_along(source, (int)filter.dim);
    int64_t size = shape.sizes[filter.dim];
    shape.sizes[filter.dim] = filter.adjoint ? filter.slide.size : filter.slide.windows;

    struct value *place = build_place_numbers(graph, shape.sizes[filter.dim]);
    struct run run = filter.adjoint ? outputs_of(graph, &filter, place) : inputs_of(graph, &filter, place);
    struct value *first = run.first,
                 *tap = build_tap_numbers(graph, filter.adjoint ? MIN(run.length, size) : run.length);
    struct value *last = build_integer(graph, size - 1), *inner = build_integer(graph, lines.inner);
    struct value *at = FORMULA(graph, "first + tap", first, tap), *weight;
    if (filter.adjoint) {
        weight = (interpolates(&filter) ? build_clamped_weight : build_weight)(graph, &filter, at, place);
        weight = FORMULA(graph, "where(at <= last, weight, 0)", at, last, weight);
    } else {
        weight = build_weight(graph, &filter, place, at);
    }

    // A tap without weight is masked, so that an infinity there does not become a NaN.
    struct value *offsets = FORMULA(graph, "maximum(minimum(at, last), 0) * inner", at, last, inner);
    struct value *mask =
        filter.adjoint || !has_whole_runs(&filter) ? build_table(graph, weight, DTYPE_BOOL) : NULL;
    weight =
        filter.kind == FILTER_NEAREST ? NULL : build_table(graph, weight, dtype_widened(source->type.dtype));
    struct value *result =
        build_tap_sum(graph, &lines, build_table(graph, offsets, DTYPE_INT64), mask, weight);
    if (filter.kind == FILTER_NEAREST && !filter.adjoint)
        result = build_cast(graph, result, source->type.dtype);
    call->results.items[0] = build_reshape(graph, result, &shape);
}

static struct value *apply(struct graph *graph, struct value *input, const struct filter *filter) {
    return INVOKE(graph, "filter", {true, .tensor = input}, argument_of_words(graph, filter, sizeof *filter));
}

static void filter_gradient(struct graph *graph, const struct call *call, struct value *const *of_results,
                            struct value **of_arguments) {
    struct filter filter = filter_of_call(call);
    filter.adjoint = !filter.adjoint;
    of_arguments[0] = apply(graph, of_results[0], &filter);
}

static bool is_identity(const struct filter *filter) {
    if (filter->slide.size != filter->slide.windows)
        return false;
    if (filter->kind == FILTER_BOX)
        return filter->slide.kernel == 1;
    // PyTorch ignores a linear filter's scale factor when it leaves the size as it is.
    return filter->kind == FILTER_ADAPTIVE || filter->kind == FILTER_LINEAR || filter->scale == 1;
}

static bool is_plain_mean(const struct filter *filter) {
    const struct slide *slide = &filter->slide;
    bool covers = filter->kind == FILTER_BOX && slide->kernel == slide->size && !slide->padding &&
                  filter->divisor != DIVISOR_ONE;
    return slide->windows == 1 && (covers || filter->kind == FILTER_ADAPTIVE);
}

// The last dimension, whose taps are not whole lines of memory, has its turn while the tensor is smallest.
struct value *build_filtered(struct graph *graph, struct value *input, struct filter *filters, int rank) {
    bool moved = has_channels_last(input, rank);
    input = moved ? build_channels_last(graph, input) : input;
    uint32_t averaged = 0;
    int64_t count = 1;
    for (int d = 0; d < rank; d++) {
        filters[d].dim = input->type.shape.rank - moved - rank + d;
        averaged |= (uint32_t)is_plain_mean(&filters[d]) << filters[d].dim;
        count *= is_plain_mean(&filters[d]) ? filters[d].slide.size : 1;
    }
    if (count > 1)
        input = build_pointwise(graph, POINTWISE_divide, build_reduce(graph, REDUCTION_SUM, input, averaged),
                                build_integer(graph, count), NULL);
    for (int turn = 0; turn < 2 * rank && !graph_failed(graph); turn++) {
        const struct filter *filter = &filters[turn < rank ? turn : 2 * rank - 1 - turn];
        bool shrinks = filter->slide.windows <= filter->slide.size;
        if (shrinks == (turn < rank) && !is_plain_mean(filter) && !is_identity(filter))
            input = apply(graph, input, filter);
    }
    return moved ? build_channels_first(graph, input) : input;
}

const struct op_definition filter_ops[] = {
    {"filter(Tensor input, int[] filter)", NULL, expand_filter, filter_gradient},
    {0},
};
