// Losses.
#include "graph/ops/family.h"

enum { NONE, MEAN, SUM };

static const char *const reductions[] = {"none", "mean", "sum", NULL};

static struct value *build_total(struct graph *graph, struct value *value) {
    return build_reshape(graph, build_reduce(graph, REDUCTION_SUM, value, all_dims(value)),
                         &(struct shape){0});
}

// The mean divides by `count`, or by the number of losses if that is NULL.
static struct value *reduce_losses(struct graph *graph, struct value *losses, int reduction,
                                   struct value *count, enum dtype dtype) {
    if (reduction == NONE)
        return build_cast(graph, losses, dtype);
    struct value *total = build_total(graph, losses);
    count = count ? count : build_integer(graph, elements_of(losses));
    return build_cast(graph, reduction == MEAN ? FORMULA(graph, "total / count", total, count) : total,
                      dtype);
}

// What a classification loss knows of its input, whose classes lie along `dim`.
struct classes {
    const struct shape *shape;
    int dim;
    struct value *weight; // Spread along dim, or NULL.
};

static struct value *sum_over(struct graph *graph, const struct classes *classes, struct value *value) {
    return build_reduce(graph, REDUCTION_SUM, value, 1U << classes->dim);
}

static struct value *weighted(struct graph *graph, const struct classes *classes, struct value *value) {
    return classes->weight ? build_pointwise(graph, POINTWISE_mul, value, classes->weight, NULL) : value;
}

static void check_classes(struct graph *graph, struct value *input, struct value *weight,
                          struct classes *classes) {
    *classes = (struct classes){&input->type.shape, input->type.shape.rank > 1};
    REQUIRE_FLOATING(graph, input, "input");
    REQUIRE(graph, input->type.shape.rank > 0, "input is %s, expected a dimension of classes",
            TYPE_TEXT(input));
    if (!weight)
        return;
    struct type expected = {input->type.dtype, SHAPE(size_along(input, classes->dim))};
    REQUIRE(graph, type_equal(&weight->type, &expected), "weight is %s, expected %s", TYPE_TEXT(weight),
            type_text(&expected).text);
    struct strided along = {0};
    along.strides[classes->dim] = 1;
    classes->weight = build_view(graph, build_widened(graph, weight), classes->shape, &along);
}

// Class indices, with a dimension of size 1 where the input has its classes.
struct labels {
    struct value *counted; // Not ignored.
    struct value *chosen;  // In the input's shape: true at each counted label's class.
};

static void check_labels(struct graph *graph, const struct classes *classes, struct value *target,
                         int64_t ignore_index, struct labels *labels) {
    *labels = (struct labels){&graph->stand_in, &graph->stand_in};
    struct shape expected = {0};
    for (int d = 0; d < classes->shape->rank; d++)
        if (d != classes->dim)
            expected.sizes[expected.rank++] = classes->shape->sizes[d];
    REQUIRE(graph, shape_equal(&target->type.shape, &expected),
            "target is %s, expected shape %s for an input of shape %s", TYPE_TEXT(target),
            shape_text(&expected).text, shape_text(classes->shape).text);
    REQUIRE(graph, target->type.dtype == DTYPE_INT64 || target->type.dtype == DTYPE_UINT8,
            "target is %s, expected class indices as int64 or uint8", TYPE_TEXT(target));

    int64_t class_count = classes->shape->sizes[classes->dim];
    struct value *label = build_unsqueeze(graph, build_cast(graph, target, DTYPE_INT64), classes->dim);
    struct value *ignored = build_integer(graph, ignore_index), *end = build_integer(graph, class_count);
    struct value *valid = build_check(
        graph, FORMULA(graph, "label == ignored | label >= 0 & label < end", label, ignored, end), label,
        STATUS_INVALID_ARGUMENT, "target {} is out of range for %" PRId64 " classes", class_count);
    struct value *counted = FORMULA(graph, "valid & label != ignored", valid, label, ignored);
    struct value *coordinate = build_coordinate(graph, classes->shape, classes->dim);
    *labels =
        (struct labels){counted, FORMULA(graph, "coordinate == label & counted", coordinate, label, counted)};
}

static struct value *total_weight(struct graph *graph, const struct classes *classes,
                                  const struct labels *labels, enum dtype dtype) {
    struct value *chosen = labels->chosen, *weight = classes->weight;
    return build_total(graph, weight ? FORMULA(graph, "where(chosen, weight, 0)", chosen, weight)
                                     : build_cast(graph, labels->counted, dtype));
}

// The label's term is picked by a masked sum, which fuses with the rest of the row where a gather cannot.
// All that depends on the labels alone comes first, so that nothing splits the rows' forward and backward.
static void expand_cross_entropy(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0), *target = tensor_of(graph, call, 1);
    int reduction = choice_of(graph, call, 4, reductions);
    double smoothing = call->arguments[5].real;
    struct classes classes;
    check_classes(graph, input, tensor_of(graph, call, 2), &classes);
    REQUIRE(graph, smoothing >= 0 && smoothing <= 1, "label_smoothing is %g, expected 0 to 1", smoothing);

    bool probabilities = dtype_is_floating(target->type.dtype);
    struct labels labels = {0};
    struct value *count = NULL;
    if (probabilities) {
        REQUIRE(graph, shape_equal(&target->type.shape, classes.shape),
                "target is %s, expected class indices, or probabilities in the shape of input %s",
                TYPE_TEXT(target), TYPE_TEXT(input));
    } else {
        check_labels(graph, &classes, target, call->arguments[3].integer, &labels);
        count = total_weight(graph, &classes, &labels, dtype_widened(input->type.dtype));
    }

    struct value *terms = weighted(graph, &classes,
                                   INVOKE(graph, "log_softmax", {true, .tensor = build_widened(graph, input)},
                                          {true, .integer = classes.dim}));
    struct value *chosen = labels.chosen, *counted = labels.counted;
    struct value *picked =
        FORMULA(graph, probabilities ? "terms * target" : "where(chosen, terms, 0)", terms, target, chosen);
    if (smoothing > 0) {
        struct value *kept = build_real(graph, 1 - smoothing);
        struct value *share = build_real(graph, smoothing / (double)classes.shape->sizes[classes.dim]);
        struct value *spread =
            probabilities ? terms : FORMULA(graph, "where(counted, terms, 0)", counted, terms);
        picked = FORMULA(graph, "kept * picked + share * spread", kept, picked, share, spread);
    }
    struct value *sums = build_squeeze(graph, sum_over(graph, &classes, picked), 1U << classes.dim);
    call->results.items[0] =
        reduce_losses(graph, FORMULA(graph, "0 - sums", sums), reduction, count, input->type.dtype);
}

static void expand_mse_loss(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0), *target = call->arguments[1].tensor;
    int reduction = choice_of(graph, call, 2, reductions);
    struct value *difference = FORMULA(graph, "input - target", input, target);
    REQUIRE_FLOATING(graph, difference, "input - target");
    call->results.items[0] = reduce_losses(graph, FORMULA(graph, "difference * difference", difference),
                                           reduction, NULL, difference->type.dtype);
}

const struct op_definition loss_ops[] = {
    {"cross_entropy(Tensor input, Tensor target, Tensor? weight=None, int ignore_index=-100, str "
     "reduction='mean', float label_smoothing=0.0)",
     "The cross-entropy between logits and class indices or probabilities.", expand_cross_entropy},
    {"mse_loss(Tensor input, Tensor target, str reduction='mean')", "The squared difference.",
     expand_mse_loss},
    {0},
};
