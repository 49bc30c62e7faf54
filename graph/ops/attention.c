// Scaled dot-product attention: the backend's fused builtins, or else two matmuls around a softmax.
#include "graph/plan/attention.h"
#include "graph/autodiff.h"
#include "graph/fusion/fusion.h"
#include "graph/ops/family.h"

#include <math.h>
#include <string.h>

enum { QUERY, KEY, VALUE, MASK, DROPOUT, CAUSAL, SCALE, GROUPED }; // The parameters of the ops.
enum { OUTPUT = GROUPED + 1, LOG_SUMS, OUTPUT_GRADIENT };          // The fused gradient's further ones.

// --- Composed ---

static struct value *multiply(struct graph *graph, struct value *left, struct value *right) {
    return INVOKE(graph, "matmul", {true, .tensor = left}, {true, .tensor = right});
}

static struct value *transposed(struct graph *graph, struct value *value) {
    int rank = value->type.shape.rank;
    return rank < 2 ? value : build_transpose(graph, value, rank - 2, rank - 1);
}

static int64_t size_from_end(const struct value *value, int place) {
    return value->type.shape.rank < place ? 1 : value->type.shape.sizes[value->type.shape.rank - place];
}

// Repeats each head in place, so that there are `heads`.
static struct value *build_ungrouped(struct graph *graph, struct value *value, int64_t heads) {
    int64_t own = size_from_end(value, 3), area = size_from_end(value, 2) * size_from_end(value, 1);
    if (own == heads || own <= 1)
        return value;
    struct shape shape = value->type.shape;
    int64_t matrices = area ? elements_of(value) / area : 0;
    shape.sizes[shape.rank - 3] = heads;
    value = build_reshape(graph, value, &SHAPE(matrices, 1, area));
    return build_reshape(graph, build_expand(graph, value, &SHAPE(matrices, heads / own, area)), &shape);
}

// The last dimension of each times the other's, for every pair of tokens, in the widened dtype.
static struct value *build_pairs(struct graph *graph, struct value *left, struct value *right, bool grouped) {
    right = build_widened(graph, right);
    right = grouped ? build_ungrouped(graph, right, size_from_end(left, 3)) : right;
    return multiply(graph, build_widened(graph, left), transposed(graph, right));
}

static struct value *build_masked(struct graph *graph, struct value *scores, struct value *mask) {
    struct value *never = build_real(graph, -INFINITY);
    return FORMULA(graph, mask->type.dtype == DTYPE_BOOL ? "where(mask, scores, never)" : "scores + mask",
                   scores, mask, never);
}

static struct value *build_causal(struct graph *graph, struct value *scores) {
    struct shape pairs = SHAPE(size_from_end(scores, 2), size_from_end(scores, 1));
    struct value *query = build_coordinate(graph, &pairs, 0), *key = build_coordinate(graph, &pairs, 1);
    return build_masked(graph, scores, FORMULA(graph, "key <= query", key, query));
}

static struct value *build_scores(struct graph *graph, const struct argument *arguments) {
    struct value *pairs =
        build_pairs(graph, arguments[QUERY].tensor, arguments[KEY].tensor, arguments[GROUPED].flag);
    struct value *scale = build_real(graph, arguments[SCALE].real), *mask = arguments[MASK].tensor;
    struct value *scores = FORMULA(graph, "pairs * scale", pairs, scale);
    scores = mask ? build_masked(graph, scores, mask) : scores;
    return arguments[CAUSAL].flag ? build_causal(graph, scores) : scores;
}

static uint32_t last_dim(const struct value *value) {
    return 1U << MAX(value->type.shape.rank - 1, 0);
}

// A softmax over the last dimension that gives zeros for a row of negative infinities.
static void expand_weights(struct graph *graph, struct call *call) {
    struct value *x = call->results.items[0] = call->arguments[0].tensor;
    if (elements_of(x) == 0)
        return;
    struct value *peak = build_reduce(graph, REDUCTION_MAXIMUM, x, last_dim(x));
    struct value *never = build_real(graph, -INFINITY);
    struct value *powers = FORMULA(graph, "exp(x - where(peak == never, 0, peak))", x, peak, never);
    struct value *total = build_reduce(graph, REDUCTION_SUM, powers, last_dim(x));
    call->results.items[0] = FORMULA(graph, "powers * where(total == 0, 0, 1 / total)", powers, total);
}

static struct value *build_score_gradient(struct graph *graph, struct value *weights, struct value *g) {
    struct value *total =
        build_reduce(graph, REDUCTION_SUM, FORMULA(graph, "g * weights", g, weights), last_dim(g));
    return FORMULA(graph, "weights * (g - total)", weights, g, total);
}

static void weights_gradient(struct graph *graph, const struct call *call, struct value *const *of_results,
                             struct value **of_arguments) {
    of_arguments[0] = build_score_gradient(graph, call->results.items[0], of_results[0]);
}

static struct value *build_weights(struct graph *graph, const struct argument *arguments) {
    return INVOKE(graph, "attention_weights", {true, .tensor = build_scores(graph, arguments)});
}

static struct value *build_composed(struct graph *graph, const struct argument *arguments) {
    struct value *weights = INVOKE(graph, "dropout", {true, .tensor = build_weights(graph, arguments)},
                                   arguments[DROPOUT], {true, .flag = true});
    struct value *value = build_widened(graph, arguments[VALUE].tensor);
    if (arguments[GROUPED].flag)
        value = build_ungrouped(graph, value, size_from_end(arguments[QUERY].tensor, 3));
    return build_cast(graph, multiply(graph, weights, value), arguments[QUERY].tensor->type.dtype);
}

// --- Fused: the tensors are [batch, heads, tokens, width], and the mask is a bias as the builtins take it
// ---

// The builtins put tokens before heads, as the layers around attention do.
static struct value *swap_heads(struct graph *graph, struct value *value) {
    return build_transpose(graph, value, 1, 2);
}

static struct builtin_call fused_call(struct graph *graph, const struct argument *arguments,
                                      enum builtin_kind kind) {
    struct builtin_call call = {{kind, attention_operands(kind), .attribute_count = ATTENTION_ATTRIBUTES}};
    for (int i = QUERY; i <= VALUE; i++) {
        call.operands[i] = swap_heads(graph, arguments[i].tensor);
        call.types[i] = call.operands[i]->type;
    }
    if (arguments[MASK].tensor)
        call.operands[call.builtin.operand_count++] = arguments[MASK].tensor;
    call.builtin.attributes[ATTENTION_CAUSAL] = arguments[CAUSAL].flag;
    memcpy(&call.builtin.attributes[ATTENTION_SCALE], &arguments[SCALE].real, sizeof(double));

    const int64_t *sizes = call.types[QUERY].shape.sizes;
    double matmuls = (kind == BUILTIN_ATTENTION ? 2.0 : 5.0) / (arguments[CAUSAL].flag ? 2 : 1);
    double flops = 2 * matmuls * (double)elements_of(call.operands[QUERY]) *
                   (double)size_from_end(arguments[KEY].tensor, 2);
    call.builtin.flops = (int64_t)MIN(flops, 1e18);
    call.builtin.result_count = kind == BUILTIN_ATTENTION ? 2 : 3;
    if (kind == BUILTIN_ATTENTION) {
        call.types[1] = (struct type){
            DTYPE_FLOAT32, SHAPE(sizes[ATTENTION_BATCH], sizes[ATTENTION_HEADS], sizes[ATTENTION_TOKENS], 1)};
        call.types[0].shape.sizes[ATTENTION_WIDTH] = size_from_end(arguments[VALUE].tensor, 1);
    }
    return call;
}

static void expand_fused(struct graph *graph, struct call *call) {
    struct builtin_call forward = fused_call(graph, call->arguments, BUILTIN_ATTENTION);
    call->results.items[0] = swap_heads(graph, build_builtin(graph, &forward));
    call->saved[0] = forward.results[0];
    call->saved[1] = forward.results[1];
}

static void expand_backward(struct graph *graph, struct call *call) {
    struct builtin_call backward = fused_call(graph, call->arguments, BUILTIN_ATTENTION_GRADIENT);
    backward.operands[ATTENTION_OUTPUT] = call->arguments[OUTPUT].tensor;
    backward.operands[ATTENTION_LOG_SUMS] = call->arguments[LOG_SUMS].tensor;
    backward.operands[ATTENTION_OUTPUT_GRADIENT] = swap_heads(graph, call->arguments[OUTPUT_GRADIENT].tensor);
    build_builtin(graph, &backward);
    for (int i = QUERY; i <= VALUE; i++)
        call->results.items[i] = swap_heads(graph, backward.results[i]);
}

static struct value *add_products(struct graph *graph, struct value *total, struct value *a,
                                  struct value *b) {
    struct value *products =
        build_pointwise(graph, POINTWISE_mul, build_widened(graph, a), build_widened(graph, b), NULL);
    products = build_reduce(graph, REDUCTION_SUM, products, (1U << products->type.shape.rank) - 1);
    return total ? build_pointwise(graph, POINTWISE_plus, total, products, NULL) : products;
}

// The builtins have no second derivative, so it is that of the composed form. Aliases keep apart the
// arguments that are one tensor, or that depend on one another.
static void backward_gradient(struct graph *graph, const struct call *call, struct value *const *of_results,
                              struct value **of_arguments) {
    static const int places[] = {QUERY, KEY, VALUE, OUTPUT_GRADIENT, MASK};
    struct argument arguments[PARAMETERS_MAX];
    memcpy(arguments, call->arguments, sizeof *arguments * (OUTPUT_GRADIENT + 1));
    struct value *inputs[COUNT_OF(places)], *found[COUNT_OF(places)], *total = NULL;
    int count = COUNT_OF(places) - !arguments[MASK].tensor;
    for (int i = 0; i < count; i++)
        inputs[i] = arguments[places[i]].tensor = build_alias(graph, arguments[places[i]].tensor);
    build_gradients(
        graph, add_products(graph, NULL, build_composed(graph, arguments), arguments[OUTPUT_GRADIENT].tensor),
        (struct values){VALUE + 1, inputs}, found, NULL);
    for (int i = QUERY; i <= VALUE; i++)
        total = of_results[i] ? add_products(graph, total, found[i], of_results[i]) : total;
    build_gradients(graph, total, (struct values){count, inputs}, found, NULL);
    for (int i = 0; i < count; i++)
        of_arguments[places[i]] = found[i];
}

static void fused_gradient(struct graph *graph, const struct call *call, struct value *const *of_results,
                           struct value **of_arguments) {
    struct argument arguments[PARAMETERS_MAX] = {[OUTPUT] = {true, .tensor = call->saved[0]},
                                                 [LOG_SUMS] = {true, .tensor = call->saved[1]},
                                                 [OUTPUT_GRADIENT] = {true, .tensor = of_results[0]}};
    memcpy(arguments, call->arguments, sizeof *arguments * OUTPUT);
    struct value *first = build_op(graph, "fused_attention_backward", arguments);
    for (int i = QUERY; i <= VALUE && !graph_failed(graph); i++)
        of_arguments[i] = first->call->results.items[i];

    // Few biases are trained, and the planner drops this for the others.
    struct value *bias = call->arguments[MASK].tensor;
    if (!bias)
        return;
    struct value *g =
        build_score_gradient(graph, build_weights(graph, call->arguments),
                             build_pairs(graph, of_results[0], call->arguments[VALUE].tensor, true));
    uint32_t shared = (uint32_t)(size_along(bias, 0) == 1) | (uint32_t)(size_along(bias, 1) == 1) << 1;
    of_arguments[MASK] = build_reduce(graph, REDUCTION_SUM, g, shared);
}

static bool fits_builtins(const struct argument *arguments) {
    const struct value *query = arguments[QUERY].tensor, *mask = arguments[MASK].tensor;
    bool fits = arguments[DROPOUT].real == 0 &&
                (!mask || mask->type.dtype == DTYPE_BOOL || mask->type.dtype == query->type.dtype);
    for (int i = QUERY; i <= VALUE && fits; i++) {
        const struct value *tensor = arguments[i].tensor;
        fits = tensor->type.shape.rank <= 4 && tensor->type.shape.rank == query->type.shape.rank &&
               elements_of(tensor) > 0 && size_from_end(tensor, 4) == size_from_end(query, 4) &&
               size_from_end(query, 3) % size_from_end(tensor, 3) == 0;
    }
    return fits;
}

static struct shape four_dimensional(const struct value *value) {
    return SHAPE(size_from_end(value, 4), size_from_end(value, 3), size_from_end(value, 2),
                 size_from_end(value, 1));
}

// Makes the mask a bias, opening each query that it leaves no key. Returns which those are.
static struct value *build_bias(struct graph *graph, struct argument *arguments) {
    struct value *query = arguments[QUERY].tensor, *mask = arguments[MASK].tensor;
    struct shape shape = four_dimensional(mask);
    shape.sizes[2] = size_from_end(query, 2);
    shape.sizes[3] = size_from_end(arguments[KEY].tensor, 2);
    struct value *bias =
        build_masked(graph, build_zeros(graph, &(struct type){query->type.dtype, shape}), mask);
    bias = arguments[CAUSAL].flag ? build_causal(graph, bias) : bias;
    struct value *peak = build_reduce(graph, REDUCTION_MAXIMUM, bias, last_dim(bias));
    struct value *never = build_real(graph, -INFINITY),
                 *closed = FORMULA(graph, "peak == never", peak, never);
    arguments[MASK].tensor = FORMULA(graph, "where(closed, 0, bias)", closed, bias);
    return closed;
}

const struct fusion fused_attention_fusion = {
    "fused_attention", "Attention is one kernel each way that stores no scores, where the device has one."};

// NULL if the backend does not offer it. One that offers the forward pass offers its gradient.
static struct value *build_fused(struct graph *graph, const struct argument *given) {
    if (!fits_builtins(given) || !fusion_is_on(graph, &fused_attention_fusion))
        return NULL;
    struct argument arguments[PARAMETERS_MAX] = {0};
    memcpy(arguments, given, sizeof *given * GROUPED);
    arguments[GROUPED] = (struct argument){true, .flag = true};
    for (int i = QUERY; i <= VALUE; i++) {
        struct shape shape = four_dimensional(given[i].tensor);
        arguments[i].tensor = build_reshape(graph, given[i].tensor, &shape);
    }
    struct value *closed = given[MASK].tensor ? build_bias(graph, arguments) : NULL;
    struct builtin_call forward = fused_call(graph, arguments, BUILTIN_ATTENTION);
    if (!builtin_is_offered(graph, &forward))
        return NULL;
    struct value *output = build_op(graph, "fused_attention", arguments);
    output = closed ? FORMULA(graph, "where(closed, 0, output)", closed, output) : output;
    return build_squeeze(graph, output, (1U << (4 - given[QUERY].tensor->type.shape.rank)) - 1);
}

// --- The client's op ---

// Gives the shape of the scores.
static void check_tensors(struct graph *graph, const struct argument *arguments, struct shape *scores) {
    const struct value *query = arguments[QUERY].tensor, *key = arguments[KEY].tensor,
                       *value = arguments[VALUE].tensor;
    bool grouped = arguments[GROUPED].flag;
    REQUIRE_FLOATING(graph, query, "query");
    struct shape batches[VALUE + 1];
    for (int i = QUERY; i <= VALUE; i++) {
        const struct value *tensor = arguments[i].tensor;
        const char *name = (const char *[]){"query", "key", "value"}[i];
        REQUIRE(graph, tensor->type.shape.rank >= 2 + grouped, "%s is %s, expected at least %d dimensions",
                name, TYPE_TEXT(tensor), 2 + grouped);
        REQUIRE(graph, tensor->type.dtype == query->type.dtype, "%s is %s, expected the dtype of query %s",
                name, TYPE_TEXT(tensor), TYPE_TEXT(query));
        int64_t heads = size_from_end(query, 3), own = size_from_end(tensor, 3);
        REQUIRE(graph, !grouped || own == heads || (own > 0 && heads % own == 0),
                "%s is %s, expected a number of heads that divides the query's %" PRId64, name,
                TYPE_TEXT(tensor), heads);
        batches[i] = tensor->type.shape;
        batches[i].rank -= 2;
        if (grouped)
            batches[i].sizes[batches[i].rank - 1] = heads;
    }
    REQUIRE(graph, size_from_end(query, 1) == size_from_end(key, 1),
            "query is %s and key is %s, expected one last size", TYPE_TEXT(query), TYPE_TEXT(key));
    REQUIRE(graph, size_from_end(key, 2) == size_from_end(value, 2),
            "key is %s and value is %s, expected one number of tokens", TYPE_TEXT(key), TYPE_TEXT(value));
    REQUIRE(graph,
            shape_broadcast(&batches[QUERY], &batches[KEY], scores) &&
                shape_broadcast(scores, &batches[VALUE], &batches[VALUE]),
            "query is %s, key is %s and value is %s, expected leading dimensions that broadcast",
            TYPE_TEXT(query), TYPE_TEXT(key), TYPE_TEXT(value));
    scores->sizes[scores->rank++] = size_from_end(query, 2);
    scores->sizes[scores->rank++] = size_from_end(key, 2);
}

static void check_mask(struct graph *graph, const struct value *mask, enum dtype dtype,
                       const struct shape *scores) {
    REQUIRE(graph,
            mask->type.dtype == DTYPE_BOOL || mask->type.dtype == DTYPE_FLOAT32 || mask->type.dtype == dtype,
            "attn_mask is %s, expected bool, float32 or the dtype of query", TYPE_TEXT(mask));
    struct shape both;
    REQUIRE(graph, shape_broadcast(&mask->type.shape, scores, &both) && shape_equal(&both, scores),
            "attn_mask is %s, expected a shape that broadcasts to %s", TYPE_TEXT(mask),
            shape_text(scores).text);
}

static void expand_attention(struct graph *graph, struct call *call) {
    struct argument arguments[GROUPED + 1];
    memcpy(arguments, call->arguments, sizeof arguments);
    for (int i = QUERY; i <= MASK; i++)
        arguments[i].tensor = tensor_of(graph, call, i);
    struct shape scores = {0};
    check_tensors(graph, arguments, &scores);
    if (arguments[MASK].tensor)
        check_mask(graph, arguments[MASK].tensor, arguments[QUERY].tensor->type.dtype, &scores);
    double rate = arguments[DROPOUT].real;
    REQUIRE(graph, rate >= 0 && rate <= 1, "dropout_p is %g, expected 0 to 1", rate);
    if (!arguments[SCALE].given)
        arguments[SCALE].real = 1 / sqrt((double)MAX(size_from_end(arguments[QUERY].tensor, 1), 1));

    struct value *output = build_fused(graph, arguments);
    call->results.items[0] = output ? output : build_composed(graph, arguments);
}

#define PARAMETERS                                                                          \
    "Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, float dropout_p=0.0, " \
    "bool is_causal=False, float? scale=None, bool enable_gqa=False"

const struct op_definition attention_ops[] = {
    {"scaled_dot_product_attention(" PARAMETERS ")",
     "softmax(query times the transpose of key, scaled and masked) times value; 0 for a fully masked query.",
     expand_attention, .random = true, .autocast = AUTOCAST_HALF},
    {"fused_attention(" PARAMETERS ")", NULL, expand_fused, fused_gradient},
    {"fused_attention_backward(" PARAMETERS
     ", Tensor? output=None, Tensor? log_sums=None, Tensor? g=None) -> (query, key, value)",
     NULL, expand_backward, backward_gradient},
    {"attention_weights(Tensor scores)", NULL, expand_weights, weights_gradient},
    {0},
};
