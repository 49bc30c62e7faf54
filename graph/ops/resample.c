// Average pooling and interpolation: a filter for each spatial dimension.
#include "graph/ops/family.h"
#include "graph/ops/filter.h"
#include "graph/ops/pool.h"

#include <math.h>

static void expand_avg_pool(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0);
    struct sliding sliding = pooling_of_call(graph, call, call->arguments[4].flag);
    bool overridden = call->op->parameter_count > 6 && call->arguments[6].given;
    REQUIRE_FLOATING(graph, input, "input");
    REQUIRE(graph, !overridden || call->arguments[6].integer != 0,
            "divisor_override is 0, expected any other number");

    enum divisor divisor = call->arguments[5].flag ? DIVISOR_WITH_PADDING : DIVISOR_ELEMENTS;
    struct filter filters[WINDOW_RANK_MAX];
    for (int d = 0; d < sliding.rank; d++)
        filters[d] = (struct filter){FILTER_BOX, overridden ? DIVISOR_ONE : divisor, sliding.along[d]};
    struct value *result = build_filtered(graph, input, filters, sliding.rank);
    if (overridden)
        result = build_pointwise(graph, POINTWISE_divide, result,
                                 build_integer(graph, call->arguments[6].integer), NULL);
    call->results.items[0] = build_cast(graph, result, input->type.dtype);
}

static struct filter resizing(struct graph *graph, enum filter_kind kind, int64_t from, int64_t to) {
    if (from > WINDOW_EXTENT_MAX)
        graph_fail(graph, STATUS_LIMIT_EXCEEDED, "the size %" PRId64 " is past the limit of 2^31 - 1", from);
    return (struct filter){kind, DIVISOR_ELEMENTS, {.size = from, .windows = to}};
}

static void expand_adaptive_avg_pool(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0);
    int rank = call->op->definition->variant;
    const int64_t *sizes = spatial_sizes(graph, input, rank);
    REQUIRE_FLOATING(graph, input, "input");
    struct type type = input->type;
    int64_t *outputs = &type.shape.sizes[type.shape.rank - rank];
    read_per_dimension(graph, call, 1, rank, 0, outputs);

    struct filter filters[WINDOW_RANK_MAX];
    for (int d = 0; d < rank; d++)
        filters[d] = resizing(graph, FILTER_ADAPTIVE, sizes[d], outputs[d]);
    struct value *result = build_zeros(graph, &type);
    if (!graph_failed(graph) && elements_of(result) > 0)
        result = build_cast(graph, build_filtered(graph, input, filters, rank), type.dtype);
    call->results.items[0] = result;
}

enum mode {
    MODE_NEAREST,
    MODE_NEAREST_EXACT,
    MODE_AREA,
    MODE_LINEAR,
    MODE_BILINEAR,
    MODE_TRILINEAR,
    MODE_BICUBIC
};
enum { SIZE = 1, SCALE_FACTOR, MODE, ALIGN_CORNERS, RECOMPUTE_SCALE_FACTOR };

static const char *const mode_names[] = {"nearest",  "nearest-exact", "area",    "linear",
                                         "bilinear", "trilinear",     "bicubic", NULL};

static const struct {
    enum filter_kind kind;
    int rank; // 0 for any.
} modes[] = {{FILTER_NEAREST},   {FILTER_NEAREST},   {FILTER_ADAPTIVE}, {FILTER_LINEAR, 1},
             {FILTER_LINEAR, 2}, {FILTER_LINEAR, 3}, {FILTER_CUBIC, 2}};

static double scale_factor_of(const struct call *call, int d) {
    struct reals factors = call->arguments[SCALE_FACTOR].reals;
    return factors.items[factors.count == 1 ? 0 : d];
}

static void read_output_sizes(struct graph *graph, const struct call *call, int rank, const int64_t *sizes,
                              int64_t *outputs) {
    REQUIRE(graph, call->arguments[SIZE].given != call->arguments[SCALE_FACTOR].given,
            "got %s, expected one of them",
            call->arguments[SIZE].given ? "both size and scale_factor" : "neither size nor scale_factor");
    if (call->arguments[SIZE].given) {
        read_per_dimension(graph, call, SIZE, rank, 1, outputs);
        return;
    }
    int count = call->arguments[SCALE_FACTOR].reals.count;
    REQUIRE(graph, count == 1 || count == rank,
            "scale_factor has %d numbers, expected one, or one for each of %d dimensions", count, rank);
    for (int d = 0; d < rank; d++) {
        double output = floor((double)sizes[d] * scale_factor_of(call, d));
        REQUIRE(graph, output >= 1 && output <= (double)WINDOW_EXTENT_MAX,
                "scale_factor %g makes a size of %g, expected 1 to 2^31 - 1", scale_factor_of(call, d),
                output);
        outputs[d] = (int64_t)output;
    }
}

static void place_outputs(const struct call *call, enum mode mode, int d, struct filter *filter) {
    double from = (double)filter->slide.size, to = (double)filter->slide.windows;
    bool keeps_factor = call->arguments[SCALE_FACTOR].given && !call->arguments[RECOMPUTE_SCALE_FACTOR].flag;
    filter->scale = keeps_factor ? 1 / scale_factor_of(call, d) : from / to;
    if (call->arguments[ALIGN_CORNERS].flag)
        filter->scale = to > 1 ? (from - 1) / (to - 1) : 0;
    else if (filter->kind == FILTER_NEAREST)
        filter->shift = mode == MODE_NEAREST_EXACT ? 0.5 : 0;
    else
        filter->shift = (filter->scale - 1) / 2;
}

static void expand_interpolate(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0);
    enum mode mode = (enum mode)choice_of(graph, call, MODE, mode_names);
    int rank = input->type.shape.rank - 2;
    REQUIRE(graph, rank >= 1 && rank <= WINDOW_RANK_MAX, "input is %s, expected [N, C] and then 1 to 3 sizes",
            TYPE_TEXT(input));
    REQUIRE(graph, !modes[mode].rank || modes[mode].rank == rank,
            "input is %s, expected %d dimensions in mode \"%s\"", TYPE_TEXT(input), modes[mode].rank + 2,
            mode_names[mode]);
    REQUIRE(graph, modes[mode].rank || !call->arguments[ALIGN_CORNERS].flag,
            "align_corners is true, expected None in mode \"%s\"", mode_names[mode]);
    if (modes[mode].kind != FILTER_NEAREST)
        REQUIRE_FLOATING(graph, input, "input");

    const int64_t *sizes = spatial_sizes(graph, input, rank);
    int64_t outputs[WINDOW_RANK_MAX] = {1, 1, 1};
    read_output_sizes(graph, call, rank, sizes, outputs);
    if (graph_failed(graph))
        return;
    struct filter filters[WINDOW_RANK_MAX];
    for (int d = 0; d < rank; d++) {
        filters[d] = resizing(graph, modes[mode].kind, sizes[d], outputs[d]);
        place_outputs(call, mode, d, &filters[d]);
    }
    call->results.items[0] =
        build_cast(graph, build_filtered(graph, input, filters, rank), input->type.dtype);
}

#define AVG_POOL(rank, more)                                                                               \
    {"avg_pool" #rank "d(Tensor input, int[] kernel_size, int[]? stride=None, int[] padding=0, bool "      \
     "ceil_mode=False, bool count_include_pad=True" more ")",                                              \
     "The mean of each window.", expand_avg_pool, .variant = (rank)},                                      \
    {                                                                                                      \
        "adaptive_avg_pool" #rank "d(Tensor input, int[] output_size)",                                    \
            "The means of windows that divide the input as evenly as they can.", expand_adaptive_avg_pool, \
            .variant = (rank)                                                                              \
    }

const struct op_definition resample_ops[] = {
    AVG_POOL(1, ""),
    AVG_POOL(2, ", int? divisor_override=None"),
    AVG_POOL(3, ", int? divisor_override=None"),
    {"interpolate(Tensor input, int[]? size=None, float[]? scale_factor=None, str mode='nearest', bool? "
     "align_corners=None, bool? recompute_scale_factor=None)",
     "Resized to a size or by a factor. The mode is nearest, nearest-exact, area, linear, bilinear, "
     "trilinear or bicubic.",
     expand_interpolate, .autocast = AUTOCAST_FLOAT32},
    {0},
};
