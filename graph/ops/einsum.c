// Einstein summation, as a chain of matrix products over views of the operands.
#include "graph/ops/family.h"

#include <string.h>

// A label is a letter, in the order of ASCII, or one of the dimensions that "..." stands for, from the left.
enum { LETTERS = 52, LABELS = LETTERS + RANK_MAX };

struct labels {
    int count;
    int items[RANK_MAX];
};

// A tensor and the stride of each label in it. A label of size 1 is left out, and a repeated one has the sum
// of its strides.
struct factor {
    struct value *value;
    uint64_t labels;
    int64_t strides[LABELS];
};

struct equation {
    int count;
    struct factor *factors;
    int64_t sizes[LABELS];
    int uses[LABELS];
    struct labels output;
};

static uint64_t bit(int label) {
    return (uint64_t)1 << label;
}

static char letter_of(int label) {
    return (char)(label >= LETTERS ? '.' : label < 26 ? 'A' + label : 'a' + label - 26);
}

// Reads up to a comma, an arrow or the end. An ellipsis stands for `spread` dimensions.
static void read_labels(struct graph *graph, const char **at, int spread, struct labels *labels) {
    *labels = (struct labels){0};
    for (bool had_ellipsis = false; **at && !strchr(",-", **at);) {
        char letter = **at;
        bool ellipsis = !had_ellipsis && strncmp(*at, "...", 3) == 0, upper = letter >= 'A' && letter <= 'Z';
        REQUIRE(graph, ellipsis || upper || (letter >= 'a' && letter <= 'z') || letter == ' ',
                "the equation has '%c', expected letters and at most one \"...\" in each term", letter);
        int count = ellipsis ? spread : letter != ' ';
        REQUIRE(graph, labels->count + count <= RANK_MAX, "a term has more than the limit of %d dimensions",
                RANK_MAX);
        for (int i = 0; i < count; i++)
            labels->items[labels->count++] = ellipsis ? LABELS - count + i
                                             : upper  ? letter - 'A'
                                                      : letter - 'a' + 26;
        had_ellipsis |= ellipsis;
        *at += ellipsis ? 3 : 1;
    }
}

static void read_factor(struct graph *graph, const char **at, struct equation *equation, int number) {
    struct factor *factor = &equation->factors[number];
    const struct shape *shape = &factor->value->type.shape;
    struct labels labels;
    const char *start = *at;
    read_labels(graph, &start, 0, &labels);
    read_labels(graph, at, MAX(shape->rank - labels.count, 0), &labels);
    REQUIRE(graph, labels.count == shape->rank, "operand %d is %s, expected the %d dimensions of its term",
            number, TYPE_TEXT(factor->value), labels.count);

    struct strided plain = strided_of(shape);
    for (int d = 0; d < shape->rank; d++) {
        int label = labels.items[d];
        int64_t size = shape->sizes[d], *known = &equation->sizes[label];
        for (int before = 0; before < d; before++)
            REQUIRE(graph, labels.items[before] != label || shape->sizes[before] == size,
                    "operand %d is %s, expected one size for the repeated '%c'", number,
                    TYPE_TEXT(factor->value), letter_of(label));
        if (equation->uses[label]++ == 0 || *known == 1)
            *known = size;
        REQUIRE(graph, size == 1 || size == *known,
                "'%c' has size %" PRId64 " in operand %d, expected %" PRId64 " or 1", letter_of(label), size,
                number, *known);
        factor->labels |= size == 1 ? 0 : bit(label);
        factor->strides[label] += size == 1 ? 0 : plain.strides[d];
    }
}

// Without an arrow it is the ellipsis, and then the letters that appear once.
static void read_output(struct graph *graph, const char *at, struct equation *equation) {
    char implied[LETTERS + sizeof "->..."] = "->...";
    for (int label = 0; label < LETTERS; label++)
        if (equation->uses[label] == 1)
            implied[strlen(implied)] = letter_of(label);
    at = *at ? at : implied;
    REQUIRE(graph, strncmp(at, "->", 2) == 0,
            "the equation has \"%s\" after its %d operands, expected \"->\"", at, equation->count);
    at += 2;
    int spread = 0;
    while (spread < RANK_MAX && equation->uses[LABELS - 1 - spread])
        spread++;
    read_labels(graph, &at, spread, &equation->output);
    REQUIRE(graph, !*at, "the equation has \"%s\" after its output, expected nothing", at);
    uint64_t seen = 0;
    for (int d = 0; d < equation->output.count; d++) {
        int label = equation->output.items[d];
        REQUIRE(graph, equation->uses[label] && !(seen & bit(label)),
                "the output has '%c', expected only letters of the operands, each once", letter_of(label));
        seen |= bit(label);
    }
}

static void read_equation(struct graph *graph, const char *at, struct equation *equation) {
    for (int i = 0; i < equation->count; i++) {
        REQUIRE(graph, i == 0 || *at == ',',
                "the equation has %d terms, expected one for each of %d operands", i, equation->count);
        at += i > 0;
        read_factor(graph, &at, equation, i);
    }
    read_output(graph, at, equation);
}

// Appends a set of labels in the order that they lie in a factor's memory, so that they tend to merge.
static void append_labels(struct graph *graph, struct labels *list, uint64_t set,
                          const struct factor *factor) {
    while (set) {
        int widest = __builtin_ctzll(set);
        for (int label = widest; label < LABELS; label++)
            widest = set & bit(label) && factor->strides[label] > factor->strides[widest] ? label : widest;
        REQUIRE(graph, list->count < RANK_MAX, "a partial product has more than the limit of %d dimensions",
                RANK_MAX);
        list->items[list->count++] = widest;
        set &= ~bit(widest);
    }
}

static struct shape shape_of_labels(const struct equation *equation, const struct labels *labels) {
    struct shape shape = {labels->count};
    for (int d = 0; d < labels->count; d++)
        shape.sizes[d] = equation->sizes[labels->items[d]];
    return shape;
}

static struct value *build_arranged(struct graph *graph, const struct equation *equation,
                                    const struct factor *factor, const struct labels *order) {
    struct shape shape = shape_of_labels(equation, order);
    struct strided strided = {0};
    for (int d = 0; d < order->count; d++)
        strided.strides[d] = factor->strides[order->items[d]];
    return build_view(graph, factor->value, &shape, &strided);
}

// From a value whose elements are in the row-major order of these labels.
static struct factor factor_of(struct graph *graph, const struct equation *equation, struct value *value,
                               const struct labels *order) {
    struct shape shape = shape_of_labels(equation, order);
    struct factor factor = {build_reshape(graph, value, &shape)};
    struct strided plain = strided_of(&factor.value->type.shape);
    for (int d = 0; d < order->count; d++) {
        factor.labels |= bit(order->items[d]);
        factor.strides[order->items[d]] = plain.strides[d];
    }
    return factor;
}

static void sum_all_but(struct graph *graph, const struct equation *equation, struct factor *factor,
                        uint64_t kept) {
    if (!(factor->labels & ~kept))
        return;
    struct labels order = {0};
    append_labels(graph, &order, factor->labels & kept, factor);
    struct labels remaining = order;
    append_labels(graph, &order, factor->labels & ~kept, factor);
    struct value *sum = build_reduce(graph, REDUCTION_SUM, build_arranged(graph, equation, factor, &order),
                                     ~0U << remaining.count);
    *factor = factor_of(graph, equation, build_cast(graph, sum, factor->value->type.dtype), &remaining);
}

static double extent_of_labels(const struct equation *equation, uint64_t set) {
    double extent = 1;
    for (; set; set &= set - 1)
        extent *= (double)equation->sizes[__builtin_ctzll(set)];
    return extent;
}

// As [batch, rows, columns], with each set of labels ordered as it is in its own factor of `leaders`.
static struct value *build_matrices(struct graph *graph, const struct equation *equation,
                                    const struct factor *factor, const uint64_t *sets,
                                    const struct factor *const *leaders) {
    struct labels order = {0};
    struct shape shape = {3};
    for (int i = 0; i < 3; i++) {
        append_labels(graph, &order, sets[i], leaders[i]);
        shape.sizes[i] = (int64_t)extent_of_labels(equation, sets[i]);
    }
    return build_reshape(graph, build_arranged(graph, equation, factor, &order), &shape);
}

static struct factor contract(struct graph *graph, const struct equation *equation, struct factor a,
                              struct factor b, uint64_t kept) {
    sum_all_but(graph, equation, &a, kept | b.labels);
    sum_all_but(graph, equation, &b, kept | a.labels);
    uint64_t shared = a.labels & b.labels, batch = shared & kept, inner = shared & ~kept;
    uint64_t rows = a.labels & ~shared, columns = b.labels & ~shared;
    struct value *left = build_matrices(graph, equation, &a, (uint64_t[]){batch, rows, inner},
                                        (const struct factor *[]){&a, &a, &a});
    struct value *right = build_matrices(graph, equation, &b, (uint64_t[]){batch, inner, columns},
                                         (const struct factor *[]){&a, &a, &b});
    struct labels order = {0};
    append_labels(graph, &order, batch, &a);
    append_labels(graph, &order, rows, &a);
    append_labels(graph, &order, columns, &b);
    if (rows | columns)
        return factor_of(graph, equation, build_matmul(graph, left, right), &order);

    // Dot products use each element once, so a fused sum beats a library call.
    left = build_widened(graph, left);
    right = build_widened(graph, build_reshape(graph, right, &left->type.shape));
    struct value *sum =
        build_reduce(graph, REDUCTION_SUM, FORMULA(graph, "left * right", left, right), 1U << 2);
    return factor_of(graph, equation, build_cast(graph, sum, a.value->type.dtype), &order);
}

// The labels that the output, or any factor but these two, still needs.
static uint64_t needed_beyond(const struct equation *equation, int first, int second) {
    uint64_t needed = 0;
    for (int d = 0; d < equation->output.count; d++)
        needed |= bit(equation->output.items[d]);
    for (int i = 0; i < equation->count; i++)
        needed |= i == first || i == second ? 0 : equation->factors[i].labels;
    return needed;
}

// Greedily, the two factors whose product takes the fewest multiplications.
static void contract_cheapest_pair(struct graph *graph, struct equation *equation) {
    struct factor *factors = equation->factors;
    int first = 0, second = 1;
    for (int i = 0; i < equation->count; i++)
        for (int j = i + 1; j < equation->count; j++)
            if (extent_of_labels(equation, factors[i].labels | factors[j].labels) <
                extent_of_labels(equation, factors[first].labels | factors[second].labels)) {
                first = i;
                second = j;
            }
    factors[first] =
        contract(graph, equation, factors[first], factors[second], needed_beyond(equation, first, second));
    factors[second] = factors[--equation->count];
}

static void expand_einsum(struct graph *graph, struct call *call) {
    struct values operands = call->arguments[1].tensors;
    int most = (int)strlen(call->arguments[0].text) + 1;
    REQUIRE(graph, operands.count > 0 && operands.count <= most,
            "got %d operands, expected one for each term of the equation", operands.count);
    struct equation equation = {operands.count,
                                graph_allocate(graph, sizeof(struct factor) * (size_t)operands.count)};
    if (!equation.factors)
        return;
    enum dtype dtype = promoted_dtype(operands.items, operands.count);
    for (int i = 0; i < operands.count; i++)
        equation.factors[i].value = build_cast(graph, operands.items[i], dtype);
    read_equation(graph, call->arguments[0].text, &equation);
    while (equation.count > 1 && !graph_failed(graph))
        contract_cheapest_pair(graph, &equation);
    if (graph_failed(graph))
        return;
    sum_all_but(graph, &equation, &equation.factors[0], needed_beyond(&equation, 0, 0));
    call->results.items[0] = build_arranged(graph, &equation, &equation.factors[0], &equation.output);
}

const struct op_definition einsum_ops[] = {
    {"einsum(str equation, Tensor[] operands)",
     "The sum of products that an equation such as 'bij,bjk->bik' describes.", expand_einsum,
     .autocast = AUTOCAST_HALF},
    {0},
};
