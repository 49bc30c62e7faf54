// A half type's product takes in a bias as it is written, which saves a pass and a rounding. cuBLASLt's
// quickest float32 kernels, and those for unaligned rows, would need a second kernel for it.
#include "graph/fusion/fusion.h"

#include <string.h>

// `right` is a matrix of n columns, or with `transposed` of n rows.
static struct value *build_biased(struct graph *graph, struct value *left, struct value *right,
                                  bool transposed, struct value *bias, const struct type *type) {
    if (!bias || !dtype_is_floating(type->dtype) || dtype_size(type->dtype) != 2 ||
        right->type.shape.rank != 2 || elements_of(right) == 0)
        return NULL;
    int64_t k = right->type.shape.sizes[transposed], n = right->type.shape.sizes[!transposed];
    int64_t m = elements_of(left) / k;
    if (m < 2 || n % MATMUL_BIAS_UNIT || k % MATMUL_BIAS_UNIT || !shape_equal(&bias->type.shape, &SHAPE(n)))
        return NULL;
    right = transposed ? build_transpose(graph, right, 0, 1) : right;
    struct value biased = *build_matmul(graph, build_reshape(graph, left, &SHAPE(1, m, k)),
                                        build_reshape(graph, right, &SHAPE(1, k, n)));
    biased.operands[MATMUL_BIAS] = bias;
    return build_reshape(graph, graph_add(graph, &biased), &type->shape);
}

static struct value *rewrite(struct graph *graph, const struct call *call) {
    const struct argument *given = call->arguments;
    const struct type *type = &call->results.items[0]->type;
    if (strcmp(call->op->name, "linear") == 0)
        return build_biased(graph, given[0].tensor, given[1].tensor, true, given[2].tensor, type);
    bool unscaled = number_real(given[3].scalar) == 1 && number_real(given[4].scalar) == 1;
    return unscaled ? build_biased(graph, given[1].tensor, given[2].tensor, false, given[0].tensor, type)
                    : NULL;
}

const struct fusion matmul_bias_fusion = {
    "matmul_bias", "A half type's matmul adds its bias as it writes.", {"linear", "addmm"}, rewrite};
