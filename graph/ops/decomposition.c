// The QR decomposition and its gradient. Within this file, matrices are [batch, rows, columns].
#include "graph/ops/family.h"

enum { REDUCED, COMPLETE, R_ONLY };

static const char *const modes[] = {"reduced", "complete", "r", NULL};

static struct value *transposed(struct graph *graph, struct value *matrices) {
    return graph_failed(graph) ? matrices : build_transpose(graph, matrices, 1, 2);
}

static struct value *leading_columns(struct graph *graph, struct value *matrices, int64_t count) {
    return graph_failed(graph) ? matrices : build_slice(graph, matrices, 2, 0, count, 1);
}

// Each element's column less its row.
static struct value *build_diagonal_numbers(struct graph *graph, int64_t rows, int64_t columns) {
    struct value *row = build_coordinate(graph, &SHAPE(rows, columns), 0),
                 *column = build_coordinate(graph, &SHAPE(rows, columns), 1);
    return FORMULA(graph, "column - row", column, row);
}

static struct value *build_identity(struct graph *graph, const struct type *type) {
    struct value *diagonal = build_diagonal_numbers(graph, type->shape.sizes[1], type->shape.sizes[2]);
    return build_expand(graph, build_cast(graph, FORMULA(graph, "diagonal == 0", diagonal), type->dtype),
                        &type->shape);
}

static struct value *place_in_corner(struct graph *graph, struct value *base, struct value *part) {
    struct strided plain = strided_of(&base->type.shape);
    return build_place(graph, base, part, &plain);
}

// The last two dimensions stay, and the others become one.
static struct value *as_matrices(struct graph *graph, struct value *value) {
    struct shape batch = value->type.shape;
    batch.rank -= 2;
    return build_reshape(
        graph, build_widened(graph, value),
        &SHAPE(shape_elements(&batch), batch.sizes[batch.rank], batch.sizes[batch.rank + 1]));
}

static struct value *shaped_like(struct graph *graph, struct value *matrices, const struct value *input) {
    struct shape shape = input->type.shape;
    shape.sizes[shape.rank - 2] = matrices->type.shape.sizes[1];
    shape.sizes[shape.rank - 1] = matrices->type.shape.sizes[2];
    return build_cast(graph, build_reshape(graph, matrices, &shape), input->type.dtype);
}

static void factor(struct graph *graph, struct value *a, int mode, struct value **q, struct value **r) {
    int64_t batch = size_along(a, 0), m = size_along(a, 1), n = size_along(a, 2);
    int64_t k = mode == COMPLETE ? m : MIN(m, n);
    if (elements_of(a) == 0) {
        *q = build_identity(graph, &(struct type){a->type.dtype, SHAPE(batch, m, k)});
        *r = build_zeros(graph, &(struct type){a->type.dtype, SHAPE(batch, k, n)});
        return;
    }
    // The first columns of a wide matrix decide Q, and a matmul then gives R.
    bool wide = m < n, with_q = wide || mode != R_ONLY;
    double flops = (with_q ? 4.0 : 2.0) * (double)(batch * m * MIN(m, n)) * (double)k;
    struct builtin_call call = {
        {BUILTIN_QR, 1, 1 + with_q, .in_place = true, .flops = (int64_t)MIN(flops, 1e18)},
        {transposed(graph, leading_columns(graph, a, MIN(m, n)))},
        {{a->type.dtype, SHAPE(batch, MIN(m, n), m)}, {a->type.dtype, SHAPE(batch, k, m)}}};
    struct value *factors = build_builtin(graph, &call), *diagonal = build_diagonal_numbers(graph, k, n);
    factors = wide ? build_matmul(graph, call.results[1], a)
                   : transposed(graph, leading_columns(graph, factors, k));
    *r = FORMULA(graph, "where(diagonal >= 0, factors, 0)", diagonal, factors);
    *q = with_q ? transposed(graph, call.results[1]) : NULL;
}

static void expand_qr(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0), *q, *r;
    int mode = choice_of(graph, call, 1, modes), rank = input->type.shape.rank;
    REQUIRE_FLOATING(graph, input, "A");
    REQUIRE(graph, rank >= 2, "A is %s, expected at least 2 dimensions", TYPE_TEXT(input));
    double m = (double)size_along(input, rank - 2), n = (double)size_along(input, rank - 1);
    if (m * (mode == COMPLETE ? MAX(m, n) : n) > INT32_MAX) { // The libraries index with 32 bits.
        graph_fail(graph, STATUS_LIMIT_EXCEEDED,
                   "A is %s, and it or Q has a matrix past the limit of 2^31 - 1 elements", TYPE_TEXT(input));
        return;
    }
    factor(graph, as_matrices(graph, input), mode, &q, &r);
    call->results.items[0] = mode == R_ONLY ? build_zeros(graph, &(struct type){input->type.dtype, SHAPE(0)})
                                            : shaped_like(graph, q, input);
    call->results.items[1] = shaped_like(graph, r, input);
}

// Inverts the diagonal, then blocks along it of twice the side each time, since the inverse of
// [A B; 0 D] is [A' -A'BD'; 0 D']. The side is first padded to a power of two.
static struct value *build_upper_inverse(struct graph *graph, struct value *upper) {
    int64_t batch = size_along(upper, 0), size = size_along(upper, 1), whole = 1;
    while (whole < size)
        whole *= 2;
    enum dtype dtype = upper->type.dtype;
    upper = place_in_corner(graph, build_identity(graph, &(struct type){dtype, SHAPE(batch, whole, whole)}),
                            upper);
    struct value *diagonal =
        build_view(graph, upper, &SHAPE(batch, whole), &(struct strided){0, {whole * whole, whole + 1}});
    struct value *inverse = FORMULA(graph, "1 / diagonal", diagonal);
    for (int64_t side = 1; side < whole && !graph_failed(graph); side *= 2) {
        int64_t pairs = whole / side / 2, area = side * side;
        struct shape blocks = SHAPE(batch * pairs, side, side);
        struct value *a = build_view(graph, inverse, &blocks, &(struct strided){0, {2 * area, side, 1}});
        struct value *d = build_view(graph, inverse, &blocks, &(struct strided){area, {2 * area, side, 1}});
        struct value *b =
            build_view(graph, upper, &SHAPE(batch, pairs, side, side),
                       &(struct strided){side, {whole * whole, 2 * side * (whole + 1), whole, 1}});
        b = build_matmul(graph, build_matmul(graph, a, build_reshape(graph, b, &blocks)), d);
        struct value *parts[] = {a, FORMULA(graph, "-b", b), d};
        const int64_t corners[] = {0, side, 2 * area + side};
        inverse = build_zeros(graph, &(struct type){dtype, SHAPE(batch * pairs, 2 * side, 2 * side)});
        for (int i = 0; i < COUNT_OF(parts); i++)
            inverse =
                build_place(graph, inverse, parts[i], &(struct strided){corners[i], {4 * area, 2 * side, 1}});
    }
    return build_view(graph, inverse, &SHAPE(batch, size, size),
                      &(struct strided){0, {whole * whole, whole, 1}});
}

// With M = gR R^T - Q^T gQ, and U the square that starts R: a tall A has (Q sym(M) + gQ) U^-T, where sym
// mirrors the upper triangle, and a wide one has [Q tril(M^T - M) U^-T, 0] + Q gR.
static struct value *build_gradient(struct graph *graph, struct value *q, struct value *r, struct value *of_q,
                                    struct value *of_r) {
    int64_t k = size_along(r, 1);
    bool wide = k < size_along(r, 2);
    struct value *left = build_matmul(graph, of_r, transposed(graph, r));
    struct value *right = build_matmul(graph, transposed(graph, q), of_q);
    struct value *m = FORMULA(graph, "left - right", left, right), *mirror = transposed(graph, m);
    struct value *diagonal = build_diagonal_numbers(graph, k, k);
    m = FORMULA(graph, wide ? "where(diagonal < 0, mirror - m, 0)" : "where(diagonal < 0, mirror, m)",
                diagonal, mirror, m);
    struct value *g = build_matmul(graph, q, m);
    g = wide ? g : FORMULA(graph, "g + of_q", g, of_q);
    g = build_matmul(graph, g, transposed(graph, build_upper_inverse(graph, leading_columns(graph, r, k))));
    if (!wide)
        return g;
    struct value *direct = build_matmul(graph, q, of_r);
    g = place_in_corner(graph, build_zeros(graph, &direct->type), g);
    return FORMULA(graph, "g + direct", g, direct);
}

static void qr_gradient(struct graph *graph, const struct call *call, struct value *const *of_results,
                        struct value **of_arguments) {
    struct value *input = call->arguments[0].tensor, *q = call->results.items[0];
    int mode = choice_of(graph, call, 1, modes), rank = input->type.shape.rank;
    REQUIRE(graph, mode != COMPLETE || size_along(input, rank - 2) <= size_along(input, rank - 1),
            "qr of %s has no gradient in mode \"complete\", expected no more rows than columns",
            TYPE_TEXT(input));
    if (mode == R_ONLY)
        q = INVOKE(graph, "qr", {true, .tensor = input}, {true, .text = modes[REDUCED]});
    if (elements_of(input) == 0 || graph_failed(graph))
        return;
    q = as_matrices(graph, q);
    struct value *r = as_matrices(graph, call->results.items[1]);
    struct value *of_q =
        of_results[0] && mode != R_ONLY ? as_matrices(graph, of_results[0]) : build_zeros(graph, &q->type);
    struct value *of_r = of_results[1] ? as_matrices(graph, of_results[1]) : build_zeros(graph, &r->type);
    of_arguments[0] = shaped_like(graph, build_gradient(graph, q, r, of_q, of_r), input);
}

const struct op_definition decomposition_ops[] = {
    {"qr(Tensor A, str mode='reduced') -> (Q, R)",
     "Orthonormal Q and upper triangular R with QR = A. mode is 'reduced', 'complete' or 'r' (Q is empty).",
     expand_qr, qr_gradient, .autocast = AUTOCAST_FLOAT32},
    {0},
};
