// Results must be the same, unless a sum has gone into them, whose order the planner may change. Those must
// be about as close as the plain graph's are to themselves when its inputs are nudged, or agree once they
// are.
#include "fuzz/comparison.h"

#include "graph/plan/attention.h"
#include "support/reference.h"

static const double TOLERANCE = 0.05, NUDGE_FACTOR = 32;

struct comparison {
    const struct graph *graph, *optimized_graph;
    struct values outputs, optimized_outputs;
    const uint8_t *fills;
    bool *rounded; // For each value.
    bool has_halves, has_rounded, has_edges;
    struct evaluation plain, optimized, nudged;
};

static bool rounds(const struct value *value) {
    bool orders = value->primitive == PRIMITIVE_REDUCE ? value->code <= REDUCTION_PRODUCT
                  : value->primitive == PRIMITIVE_BUILTIN
                      ? value->builtin->kind != BUILTIN_SORT && value->builtin->kind != BUILTIN_SELECTION
                      : value->primitive == PRIMITIVE_MATMUL;
    return orders && dtype_is_floating(value->type.dtype);
}

// Whether it is a number beside which others vanish, in which case a nudge shows nothing. Infinity is a usual
// mask.
static bool absorbs(const struct value *value) {
    double size =
        dtype_is_floating(value->type.dtype) ? value->constant.real : (double)value->constant.integer;
    return value->primitive == PRIMITIVE_CONSTANT && isfinite(size) && fabs(size) > 0x1p16;
}

static void find_rounded(struct comparison *comparison) {
    const struct graph *graph = comparison->graph;
    comparison->rounded = NEW_ARRAY(bool, graph->values.count);
    for (int32_t id = 0; id < graph->values.count; id++) {
        const struct value *value = graph->values.items[id];
        bool rounded = rounds(value);
        for (int i = 0; i < OPERANDS_MAX; i++)
            rounded |= value->operands[i] && comparison->rounded[value->operands[i]->id];
        comparison->has_rounded |= comparison->rounded[id] = rounded;
        comparison->has_edges |= absorbs(value);
        comparison->has_halves |= value->type.dtype == DTYPE_FLOAT16 || value->type.dtype == DTYPE_BFLOAT16;
    }
    for (int i = 0; i < graph->inputs.count; i++)
        comparison->has_edges |=
            comparison->fills[i] >= FILL_EDGES || type_is_quantized(&graph->inputs.items[i].initial->type);
}

static double number_at(const void *bytes, enum dtype dtype, int64_t index) {
    union scalar element = element_read(bytes, dtype, index);
    return dtype_is_floating(dtype) ? element.real : (double)element.integer;
}

struct gap {
    double size, largest; // The second is of the first tensor's magnitudes.
    double first, second;
    int64_t index;
    bool is_finite; // All of both tensors.
};

static struct gap widest_gap(const struct type *type, const void *first, const void *second) {
    struct gap gap = {.is_finite = true};
    for (int64_t i = 0, count = shape_elements(&type->shape); i < count; i++) {
        double a = number_at(first, type->dtype, i), b = number_at(second, type->dtype, i);
        double size = a == b || (isnan(a) && isnan(b)) ? 0 : isfinite(a - b) ? fabs(a - b) : INFINITY;
        gap.is_finite &= isfinite(a) && isfinite(b);
        gap.largest = fmax(gap.largest, fabs(a));
        if (size > gap.size)
            gap = (struct gap){size, gap.largest, a, b, i, gap.is_finite};
    }
    return gap;
}

// The logarithm of a softmax's divisor is about its largest score.
static bool has_large_scores(const struct graph *graph, struct value *log_sums, const uint8_t *fills) {
    struct evaluation evaluation;
    bool found = false;
    evaluate(graph, (struct values){1, &log_sums}, (struct conditions){OPTIMIZE_ALL, fills}, &evaluation);
    for (int64_t i = 0; evaluation.ran && i < shape_elements(&log_sums->type.shape); i++)
        found |= fabs(number_at(evaluation.outputs[0], log_sums->type.dtype, i)) > 256;
    evaluation_free(&evaluation);
    return found;
}

// Fused attention's gradient subtracts two sums that are equal where one key takes all, and multiplies their
// rounding by the scale and the keys. The composed one gives exactly 0 there, however it is nudged.
static bool magnifies_rounding(const struct graph *graph, const uint8_t *fills) {
    for (int32_t id = 0; id < graph->values.count; id++) {
        const struct value *value = graph->values.items[id];
        if (value->primitive != PRIMITIVE_BUILTIN || value->builtin->kind != BUILTIN_ATTENTION_GRADIENT)
            continue;
        double scale;
        memcpy(&scale, &value->builtin->attributes[ATTENTION_SCALE], sizeof scale);
        if (fabs(scale) > 32 || has_large_scores(graph, value->operands[ATTENTION_LOG_SUMS], fills))
            return true;
    }
    return false;
}

static bool is_small(struct gap gap) {
    return gap.size <= TOLERANCE * (1 + gap.largest);
}

static bool is_unstable(struct comparison *comparison, const struct type *type, int slot, double size) {
    struct conditions nudged = {.fills = comparison->fills,
                                .nudge = comparison->has_halves ? 0x1p-6 : 0x1p-20};
    if (!comparison->nudged.ran)
        evaluate(comparison->graph, comparison->outputs, nudged, &comparison->nudged);
    return comparison->nudged.failed_check ||
           widest_gap(type, comparison->plain.inputs[slot], comparison->nudged.inputs[slot]).size *
                   NUDGE_FACTOR >=
               size;
}

// Rounding decides a comparison of equal numbers. A nudge that parts them decides it alike for both graphs.
static bool is_tie(const struct comparison *comparison, const struct type *type, int slot) {
    bool agree = false;
    for (int bits = 16; bits >= 4 && !agree; bits -= 4) {
        struct conditions nudged = {OPTIMIZE_NOTHING, comparison->fills, ldexp(1, -bits)};
        struct evaluation plain, optimized;
        evaluate(comparison->graph, comparison->outputs, nudged, &plain);
        nudged.optimization = OPTIMIZE_ALL;
        evaluate(comparison->optimized_graph, comparison->optimized_outputs, nudged, &optimized);
        agree = is_small(widest_gap(type, plain.inputs[slot], optimized.inputs[slot]));
        evaluation_free(&plain);
        evaluation_free(&optimized);
    }
    return agree;
}

// The slots count through the inputs, and then the outputs.
static void compare_slot(struct comparison *comparison, const struct value *value, int slot) {
    struct type type = type_storage(&value->type);
    struct gap gap = widest_gap(&type, comparison->plain.inputs[slot], comparison->optimized.inputs[slot]);
    bool excused = gap.size == 0 ||
                   (comparison->rounded[value->id] &&
                    (comparison->has_edges || !gap.is_finite || is_small(gap) ||
                     is_unstable(comparison, &type, slot, gap.size) || is_tie(comparison, &type, slot)));
    INSIST(excused, "element %ld of tensor %d, %s, is %.17g, and %.17g when optimized", gap.index, slot,
           type_text(&value->type).text, gap.first, gap.second);
}

static void compare_runs(struct comparison *comparison) {
    const struct graph *graph = comparison->graph;
    find_rounded(comparison);
    INSIST(comparison->plain.failed_check == comparison->optimized.failed_check || comparison->has_rounded,
           "a check fails only %s optimization", comparison->plain.failed_check ? "without" : "with");
    if (comparison->plain.failed_check || comparison->optimized.failed_check)
        return;
    for (int i = 0; i < graph->inputs.count; i++)
        compare_slot(comparison, graph->inputs.items[i].current, i);
    for (int i = 0; i < comparison->outputs.count; i++)
        compare_slot(comparison, comparison->outputs.items[i], graph->inputs.count + i);
}

bool compare_graphs(const struct graph *plain, struct values plain_outputs, const struct graph *optimized,
                    struct values optimized_outputs, const uint8_t *fills) {
    struct comparison comparison = {plain,         optimized,
                                    plain_outputs, optimized_outputs,
                                    fills,         .has_edges = magnifies_rounding(optimized, fills)};
    for (int i = 0; i < plain_outputs.count; i++)
        INSIST(type_equal(&plain_outputs.items[i]->type, &optimized_outputs.items[i]->type),
               "output %d is %s, and %s when optimized", i, type_text(&plain_outputs.items[i]->type).text,
               type_text(&optimized_outputs.items[i]->type).text);
    bool planned =
        evaluate(plain, plain_outputs, (struct conditions){OPTIMIZE_NOTHING, fills}, &comparison.plain);
    planned &= evaluate(optimized, optimized_outputs, (struct conditions){OPTIMIZE_ALL, fills},
                        &comparison.optimized);
    if (comparison.plain.ran && comparison.optimized.ran)
        compare_runs(&comparison);
    memory_free(comparison.rounded);
    evaluation_free(&comparison.plain);
    evaluation_free(&comparison.optimized);
    evaluation_free(&comparison.nudged);
    return planned;
}
