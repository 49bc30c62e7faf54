// Tensor cores are several times slower on rows that are not aligned, such as those of GPT-2's 50,257 logits.
// In a large product, that outweighs a padded copy of the weight.
#include "graph/fusion/fusion.h"
#include "graph/ops/family.h"

enum { PADDED_FROM = 512, PADDING_UNIT = 64 };

static bool gains_from_padding(const struct value *input, const struct value *weight,
                               const struct value *bias) {
    int64_t outputs = size_along(weight, 0);
    return dtype_size(weight->type.dtype) == 2 && dtype_is_floating(weight->type.dtype) &&
           weight->type.shape.rank == 2 && outputs % MATMUL_BIAS_UNIT && outputs >= PADDED_FROM &&
           extent_of(input, 0, input->type.shape.rank - 1) >= PADDED_FROM &&
           (!bias || shape_equal(&bias->type.shape, &SHAPE(outputs)));
}

static struct value *build_padded(struct graph *graph, struct value *value) {
    struct type padding = value->type;
    padding.shape.sizes[0] = round_up(size_along(value, 0), PADDING_UNIT) - size_along(value, 0);
    return build_concatenate(graph, (struct value *[]){value, build_zeros(graph, &padding)}, 2, 0);
}

static struct value *rewrite(struct graph *graph, const struct call *call) {
    struct value *input = call->arguments[0].tensor, *weight = call->arguments[1].tensor,
                 *bias = call->arguments[2].tensor;
    if (!gains_from_padding(input, weight, bias))
        return NULL;
    int64_t outputs = size_along(weight, 0);
    weight = build_padded(graph, weight);
    bias = bias ? build_padded(graph, bias) : NULL;
    struct value *wider = INVOKE(graph, "linear", {true, .tensor = input}, {true, .tensor = weight},
                                 {bias != NULL, .tensor = bias});
    return build_slice(graph, wider, input->type.shape.rank - 1, 0, outputs, 1);
}

const struct fusion aligned_linear_fusion = {
    "aligned_linear",
    "A large linear layer in a half type pads its outputs, so that their rows are aligned.",
    {"linear"},
    rewrite};
