// Normalisations. Each sees its input as [batch, groups, channels of a group, positions], and they differ in
// the dimensions that the statistics are taken over.
#include "graph/ops/family.h"

#include <float.h>

enum { BATCH = 1 << 0, CHANNELS = 1 << 2, POSITIONS = 1 << 3 };

// The parameters of the inner op, and of batch_norm and instance_norm.
enum { INPUT, WEIGHT, BIAS, MEAN, SCALE, DIMS };
enum { RUNNING_MEAN = 1, RUNNING_VARIANCE, CHANNEL_WEIGHT, CHANNEL_BIAS, TRAINING, MOMENTUM, EPSILON };

// All widened, and of rank 4.
struct norm {
    struct value *x, *weight, *bias; // The last two may be NULL.
    uint32_t dims;
    struct value *mean, *variance; // An RMS norm has no mean.
};

static struct value *times(struct graph *graph, struct value *value, struct value *factor) {
    return factor ? FORMULA(graph, "value * factor", value, factor) : value;
}

static int64_t count_over(const struct value *value, uint32_t dims) {
    int64_t count = 1;
    for (int d = 0; d < value->type.shape.rank; d++)
        count *= dims >> d & 1 ? size_along(value, d) : 1;
    return count;
}

static struct value *build_share(struct graph *graph, struct value *terms, uint32_t dims, int64_t count) {
    return times(graph, build_reduce(graph, REDUCTION_SUM, terms, dims),
                 build_real(graph, 1 / (double)MAX(count, 1)));
}

// The mean and the scale are the input's own over `dims`, or constants if that is empty.
static void expand_standardize(struct graph *graph, struct call *call) {
    const struct argument *given = call->arguments;
    struct value *x = given[INPUT].tensor, *mean = given[MEAN].tensor, *scale = given[SCALE].tensor;
    struct value *weight = given[WEIGHT].tensor, *bias = given[BIAS].tensor;
    struct value *y = mean ? FORMULA(graph, "x - mean", x, mean) : x;
    y = size_along(x, 2) == 1 ? times(graph, y, times(graph, scale, weight))
                              : times(graph, times(graph, y, scale), weight);
    call->results.items[0] = bias ? FORMULA(graph, "y + bias", y, bias) : y;
}

// The planner merges equal values and stores what several kernels read, which costs more than subtracting
// again. It never merges constants, so the zero gives each use a deviation of its own.
static struct value *build_deviation(struct graph *graph, const struct argument *given) {
    struct value *x = given[INPUT].tensor, *mean = given[MEAN].tensor;
    return mean ? FORMULA(graph, "x - (mean - 0)", x, mean) : x;
}

// With d the deviation and h = g * weight, the input's gradient is
// scale * (h - mean(h) - d * scale^2 * mean(h * d)), which takes in what flows through the statistics. Where
// the weight is constant along the statistics' dimensions, one pair of sums serves all three gradients.
static void standardize_gradient(struct graph *graph, const struct call *call,
                                 struct value *const *of_results, struct value **of_arguments) {
    const struct argument *given = call->arguments;
    struct value *x = given[INPUT].tensor, *weight = given[WEIGHT].tensor, *scale = given[SCALE].tensor,
                 *g = of_results[0];
    uint32_t dims = (uint32_t)given[DIMS].integer, shared = dims & (BATCH | POSITIONS);
    int64_t count = count_over(x, dims);
    struct value *plain = build_reduce(graph, REDUCTION_SUM, g, shared);
    struct value *aligned =
        build_reduce(graph, REDUCTION_SUM, times(graph, g, build_deviation(graph, given)), shared);

    struct value *slope = build_share(graph, times(graph, aligned, weight), dims, count);
    struct value *level =
        given[MEAN].tensor ? build_share(graph, times(graph, plain, weight), dims, count) : NULL;
    slope = FORMULA(graph, "slope * scale * scale", slope, scale);
    struct value *h = times(graph, g, weight), *d = build_deviation(graph, given);
    of_arguments[INPUT] = FORMULA(graph,
                                  !dims   ? "scale * h"
                                  : level ? "scale * (h - level - d * slope)"
                                          : "scale * (h - d * slope)",
                                  scale, h, level, d, slope);

    // Without a sum to share, `aligned` is as large as the input, and is better not kept.
    aligned = count_over(x, shared) > 1 ? times(graph, aligned, scale)
                                        : times(graph, times(graph, g, scale), build_deviation(graph, given));
    of_arguments[WEIGHT] = build_reduce(graph, REDUCTION_SUM, aligned, BATCH | POSITIONS);
    of_arguments[BIAS] = build_reduce(graph, REDUCTION_SUM, plain, BATCH | POSITIONS);
}

// The variance takes a second pass, since the mean of squares loses it when the mean is large. It
// subtracts the other way round than the result does, so that the differences are not stored for that.
static void measure(struct graph *graph, struct norm *norm, bool centred) {
    int64_t count = count_over(norm->x, norm->dims);
    if (centred) {
        struct value *total = build_reduce(graph, REDUCTION_SUM, norm->x, norm->dims),
                     *size = build_integer(graph, MAX(count, 1));
        norm->mean = FORMULA(graph, "total / size", total, size);
    }
    struct value *deviation =
        centred ? build_pointwise(graph, POINTWISE_minus, norm->mean, norm->x, NULL) : norm->x;
    norm->variance = build_share(graph, times(graph, deviation, deviation), norm->dims, count);
}

// The median of a channel's first, middle and last elements, so that one outlier cannot be it. Taken in the
// shape of its reader, it is a part of that reader's kernel, which works it out once for each channel.
static struct value *build_pivot(struct graph *graph, struct value *x, const struct shape *shape) {
    struct value *picks[3];
    for (int i = 0; i < COUNT_OF(picks); i++) {
        picks[i] = build_slice(graph, build_detached(graph, x), 0, (size_along(x, 0) - 1) * i / 2, 1, 1);
        picks[i] = build_slice(graph, picks[i], 3, (size_along(x, 3) - 1) * i / 2, 1, 1);
        picks[i] = build_expand(graph, picks[i], shape);
    }
    struct value *a = picks[0], *b = picks[1], *c = picks[2];
    return FORMULA(graph, "maximum(minimum(a, b), minimum(maximum(a, b), c))", a, b, c);
}

// A channel of a whole batch is too long to stay in a cache, so both sums are taken in one pass. They are of
// the differences from a typical element, which leaves a large mean nothing to cancel.
static void measure_batch(struct graph *graph, struct norm *norm) {
    int64_t count = count_over(norm->x, norm->dims);
    struct value *x = norm->x, *pivot = build_pivot(graph, x, &x->type.shape),
                 *d = FORMULA(graph, "x - pivot", x, pivot);
    struct value *shift = build_share(graph, d, norm->dims, count),
                 *square = build_share(graph, times(graph, d, d), norm->dims, count);
    pivot = build_pivot(graph, x, &shift->type.shape);
    norm->mean = FORMULA(graph, "pivot + shift", pivot, shift);
    norm->variance = FORMULA(graph, "maximum(square - shift * shift, 0)", square, shift);
}

static void finish(struct graph *graph, struct call *call, const struct norm *norm, double epsilon) {
    struct value *variance = norm->variance, *least = build_real(graph, epsilon);
    struct value *scale = FORMULA(graph, "rsqrt(variance + least)", variance, least);
    struct value *y = INVOKE(graph, "standardize", {true, .tensor = norm->x}, {true, .tensor = norm->weight},
                             {true, .tensor = norm->bias}, {true, .tensor = norm->mean},
                             {true, .tensor = scale}, {true, .integer = norm->dims});
    const struct type *type = &call->arguments[0].tensor->type;
    call->results.items[0] = build_reshape(graph, build_cast(graph, y, type->dtype), &type->shape);
}

// A weight, a bias or a running statistic as [1, groups, channels, 1]. NULL if it is None.
static struct value *feature_of(struct graph *graph, const struct call *call, int parameter,
                                const struct shape *shape, const struct value *x) {
    struct value *feature = tensor_of(graph, call, parameter);
    if (!feature || graph_failed(graph))
        return NULL;
    struct type expected = {call->arguments[0].tensor->type.dtype, *shape};
    if (!shape_equal(&feature->type.shape, shape) ||
        (feature->type.dtype != expected.dtype && feature->type.dtype != x->type.dtype))
        return graph_fail(graph, STATUS_INVALID_ARGUMENT, "%s is %s, expected %s",
                          call->op->parameters[parameter].name, TYPE_TEXT(feature),
                          type_text(&expected).text);
    return build_reshape(graph, build_widened(graph, feature),
                         &SHAPE(1, size_along(x, 1), size_along(x, 2), 1));
}

static void expand_layer_norm(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0);
    struct shape shape = shape_of_argument(graph, call->arguments[1].integers);
    int rank = input->type.shape.rank, leading = rank - shape.rank;
    bool centred = call->op->definition->variant, fits = shape.rank > 0 && leading >= 0;
    for (int d = 0; d < shape.rank && fits; d++)
        fits = size_along(input, leading + d) == shape.sizes[d];
    REQUIRE_FLOATING(graph, input, "input");
    REQUIRE(graph, fits, "normalized_shape is %s, expected one or more last sizes of input %s",
            shape_text(&shape).text, TYPE_TEXT(input));

    struct norm norm = {.dims = CHANNELS};
    norm.x = build_widened(
        graph,
        build_reshape(graph, input, &SHAPE(extent_of(input, 0, leading), 1, shape_elements(&shape), 1)));
    norm.weight = feature_of(graph, call, 2, &shape, norm.x);
    norm.bias = centred ? feature_of(graph, call, 3, &shape, norm.x) : NULL;
    measure(graph, &norm, centred);
    const struct argument *epsilon = &call->arguments[3 + centred];
    finish(graph, call, &norm,
           epsilon->given                       ? epsilon->real
           : input->type.dtype == DTYPE_FLOAT64 ? DBL_EPSILON
                                                : FLT_EPSILON);
}

static void expand_group_norm(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0);
    int64_t groups = call->arguments[1].integer;
    REQUIRE_FLOATING(graph, input, "input");
    REQUIRE_RANK(graph, input, "input", 2);
    int64_t channels = size_along(input, 1), positions = extent_of(input, 2, input->type.shape.rank);
    REQUIRE(graph, groups > 0 && channels % groups == 0,
            "num_groups is %" PRId64 ", expected a divisor of the channels of input %s", groups,
            TYPE_TEXT(input));

    struct norm norm = {.dims = CHANNELS | POSITIONS};
    norm.x = build_widened(
        graph,
        build_reshape(graph, input, &SHAPE(size_along(input, 0), groups, channels / groups, positions)));
    norm.weight = feature_of(graph, call, 2, &SHAPE(channels), norm.x);
    norm.bias = feature_of(graph, call, 3, &SHAPE(channels), norm.x);
    measure(graph, &norm, true);
    finish(graph, call, &norm, call->arguments[4].real);
}

// Moves a running statistic towards the batch's mean of what was measured, times a correction.
static struct value *build_update(struct graph *graph, const struct call *call, int parameter,
                                  struct value *measured, double correction) {
    struct value *target = call->arguments[parameter].tensor, *old = build_widened(graph, target);
    double momentum = call->arguments[MOMENTUM].real;
    struct value *fresh = build_share(graph, build_detached(graph, measured), BATCH, size_along(measured, 0));
    fresh = build_reshape(graph, fresh, &target->type.shape);
    struct value *kept = build_real(graph, 1 - momentum), *taken = build_real(graph, momentum * correction);
    return graph_assign(graph, target, FORMULA(graph, "kept * old + taken * fresh", kept, old, taken, fresh));
}

static void expand_channel_norm(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0);
    bool training = call->arguments[TRAINING].flag, tracked = call->arguments[RUNNING_MEAN].given;
    REQUIRE_FLOATING(graph, input, "input");
    REQUIRE_RANK(graph, input, "input", 2);
    REQUIRE(graph, tracked == call->arguments[RUNNING_VARIANCE].given,
            "got one of running_mean and running_var, expected both or neither");
    REQUIRE(graph, tracked || training,
            "running_mean and running_var are None, expected tensors when %s is false",
            call->op->parameters[TRAINING].name);

    struct shape channels = SHAPE(size_along(input, 1));
    struct norm norm = {.dims = training ? (uint32_t)call->op->definition->variant : 0};
    norm.x = build_widened(graph, build_reshape(graph, input,
                                                &SHAPE(size_along(input, 0), channels.sizes[0], 1,
                                                       extent_of(input, 2, input->type.shape.rank))));
    norm.weight = feature_of(graph, call, CHANNEL_WEIGHT, &channels, norm.x);
    norm.bias = feature_of(graph, call, CHANNEL_BIAS, &channels, norm.x);
    norm.mean = feature_of(graph, call, RUNNING_MEAN, &channels, norm.x);
    norm.variance = feature_of(graph, call, RUNNING_VARIANCE, &channels, norm.x);
    int64_t count = count_over(norm.x, norm.dims);
    REQUIRE(graph, !training || count != 1,
            "input is %s, expected more than one value to take each mean over", TYPE_TEXT(input));
    bool updates = training && tracked && elements_of(input) > 0;
    if (updates && !call_resize_results(graph, call, 3))
        return;
    if (norm.dims & BATCH && elements_of(input) > 0)
        measure_batch(graph, &norm);
    else if (training)
        measure(graph, &norm, true);
    finish(graph, call, &norm, call->arguments[EPSILON].real);
    if (updates) {
        call->results.items[1] = build_update(graph, call, RUNNING_MEAN, norm.mean, 1);
        call->results.items[2] =
            build_update(graph, call, RUNNING_VARIANCE, norm.variance, (double)count / (double)(count - 1));
    }
}

static void expand_normalize(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0), *x = build_widened(graph, input);
    REQUIRE_FLOATING(graph, input, "input");
    struct value *length = INVOKE(graph, "vector_norm", {true, .tensor = x}, call->arguments[1],
                                  call->arguments[2], {true, .flag = true});
    length = INVOKE(graph, "clamp", {true, .tensor = length},
                    {true, .tensor = build_real(graph, call->arguments[3].real)});
    call->results.items[0] = build_cast(graph, FORMULA(graph, "x / length", x, length), input->type.dtype);
}

#define RUNNING_STATISTICS .assigns = 1 << RUNNING_MEAN | 1 << RUNNING_VARIANCE, .assigns_if = TRAINING

const struct op_definition norm_ops[] = {
    {"standardize(Tensor input, Tensor? weight, Tensor? bias, Tensor? mean, Tensor scale, int dims)", NULL,
     expand_standardize, standardize_gradient},
    {"layer_norm(Tensor input, int[] normalized_shape, Tensor? weight=None, Tensor? bias=None, float "
     "eps=1e-05)",
     "The input with mean 0 and variance 1 over its last dimensions, times weight, plus bias.",
     expand_layer_norm, .variant = true, .autocast = AUTOCAST_FLOAT32},
    {"rms_norm(Tensor input, int[] normalized_shape, Tensor? weight=None, float? eps=None)",
     "The input divided by its root mean square over its last dimensions, times weight.", expand_layer_norm,
     .variant = false, .autocast = AUTOCAST_FLOAT32},
    {"group_norm(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, float eps=1e-05)",
     "The input with mean 0 and variance 1 in each sample's groups of channels, times weight, plus bias.",
     expand_group_norm, .autocast = AUTOCAST_FLOAT32},
    {"batch_norm(Tensor input, Tensor? running_mean, Tensor? running_var, Tensor? weight=None, Tensor? "
     "bias=None, bool training=False, float momentum=0.1, float eps=1e-05)",
     "Each channel standardised, times weight, plus bias. Training uses the batch's statistics, and assigns "
     "to the running ones.",
     expand_channel_norm, .variant = BATCH | POSITIONS, RUNNING_STATISTICS},
    {"instance_norm(Tensor input, Tensor? running_mean=None, Tensor? running_var=None, Tensor? weight=None, "
     "Tensor? bias=None, bool use_input_stats=True, float momentum=0.1, float eps=1e-05)",
     "As batch_norm, with statistics for each sample.", expand_channel_norm, .variant = POSITIONS,
     RUNNING_STATISTICS},
    {"normalize(Tensor input, Scalar p=2.0, int[]? dim=1, float eps=1e-12)",
     "The input divided by its p-norm along dim, or by eps if that is larger.", expand_normalize,
     .autocast = AUTOCAST_FLOAT32},
    {0},
};
