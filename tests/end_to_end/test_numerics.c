// Ops against plain C, in every dtype, and at sizes that leave the small and the aligned cases behind.
#include "expression.h"

#include <math.h>
#include <stdio.h>

// How the result's dtype follows from the operands'.
enum typing { SAME, NOT_BOOL, FLOATING, PREDICATE };

// clang-format off
#define POINTWISE_TABLE(X)                                                        \
    X(add, 2, SAME, a + b)                 X(sub, 2, NOT_BOOL, a - b)             \
    X(mul, 2, SAME, a * b)                 X(div, 2, FLOATING, a / b)             \
    X(neg, 1, NOT_BOOL, -a)                X(abs, 1, NOT_BOOL, fabs(a))           \
    X(sign, 1, SAME, (a > 0) - (a < 0))    X(relu, 1, NOT_BOOL, a < 0 ? 0 : a)    \
    X(sqrt, 1, FLOATING, sqrt(a))          X(exp, 1, FLOATING, exp(a))            \
    X(log, 1, FLOATING, log(a))            X(cos, 1, FLOATING, cos(a))            \
    X(sin, 1, FLOATING, sin(a))            X(tanh, 1, FLOATING, tanh(a))          \
    X(eq, 2, PREDICATE, a == b)            X(ne, 2, PREDICATE, a != b)            \
    X(lt, 2, PREDICATE, a < b)             X(le, 2, PREDICATE, a <= b)            \
    X(gt, 2, PREDICATE, a > b)             X(ge, 2, PREDICATE, a >= b)            \
    X(isnan, 1, PREDICATE, !!isnan(a))     X(isfinite, 1, PREDICATE, !!isfinite(a)) \
    X(logical_and, 2, PREDICATE, a && b)   X(logical_or, 2, PREDICATE, a || b)    \
    X(logical_not, 1, PREDICATE, !a)       X(sigmoid, 1, FLOATING, 1 / (1 + exp(-a))) \
    X(maximum, 2, SAME, isunordered(a, b) ? NAN : fmax(a, b))                     \
    X(minimum, 2, SAME, isunordered(a, b) ? NAN : fmin(a, b))
// clang-format on

#define X(name, arity, typing, formula)              \
    static double plain_##name(double a, double b) { \
        (void)b;                                     \
        return formula;                              \
    }
POINTWISE_TABLE(X)
#undef X

static const struct pointwise {
    const char *name;
    int arity;
    enum typing typing;
    double (*plain)(double a, double b);
} pointwise_ops[] = {
#define X(name, arity, typing, formula) {#name, arity, typing, plain_##name},
    POINTWISE_TABLE(X)
#undef X
};

static const double special_values[] = {0,   -0.0, 1,    -1,       0.5,       -2.25,
                                        127, -128, 1e-6, INFINITY, -INFINITY, NAN};

// Every pair of special values, and then random ones.
static struct array operand(td_dtype dtype, bool second) {
    enum { SPECIAL = COUNT_OF(special_values), COUNT = 1003 };
    struct array array =
        array_uniform(dtype, TD_INTS(COUNT), dtype == TD_BOOL ? 0 : -9, dtype == TD_BOOL ? 2 : 9);
    for (int i = 0; i < SPECIAL * SPECIAL; i++) {
        double value = special_values[second ? i % SPECIAL : i / SPECIAL];
        if (is_floating(dtype) || isfinite(value))
            array.values[i] = round_to(dtype, value);
    }
    return array;
}

static void check_pointwise(const struct pointwise *op, td_dtype dtype) {
    struct array a = operand(dtype, false), b = operand(dtype, true);
    char text[64];
    snprintf(text, sizeof text, op->arity == 1 ? "%s(a)" : "%s(a, b)", op->name);
    td_tensor result = EVALUATE(text, upload(a), upload(b));
    if (op->typing == NOT_BOOL && dtype == TD_BOOL) {
        FAILS(td_sync(td), TD_INVALID_ARGUMENT, op->name);
        return;
    }
    td_dtype result_dtype = op->typing == PREDICATE ? TD_BOOL : dtype;
    if (op->typing == FLOATING && !is_floating(dtype))
        result_dtype = TD_FLOAT32;
    struct array expected = array_zeros(result_dtype, shape_of(&a.type));
    for (int64_t i = 0; i < a.count; i++)
        expected.values[i] = round_to(result_dtype, op->plain(a.values[i], b.values[i]));
    snprintf(text, sizeof text, "%s of %s", op->name, td_dtype_name(dtype));
    expect_close(text, download(result), expected, tolerance_of(result_dtype));
}

START_TEST(a_pointwise_op_in_every_dtype) {
    for (td_dtype dtype = TD_BOOL; dtype <= TD_FLOAT64; dtype++)
        check_pointwise(&pointwise_ops[_i], dtype);
}

START_TEST(casts_between_all_dtypes) {
    struct array from = array_uniform((td_dtype)_i, TD_INTS(131), 0, _i == TD_BOOL ? 2 : 100);
    for (td_dtype dtype = TD_BOOL; dtype <= TD_FLOAT64; dtype++) {
        struct array expected = array_zeros(dtype, shape_of(&from.type));
        for (int64_t i = 0; i < from.count; i++)
            expected.values[i] = round_to(dtype, from.values[i]);
        td_tensor result;
        OK(td_cast(td, upload(from), dtype, &result));
        expect_close(td_dtype_name(from.type.dtype), download(result), expected, 0);
    }
}

// A tensor is [outer, size, inner], and the middle is reduced.
static const struct middle {
    td_dtype dtype;
    int64_t outer, size, inner;
} middles[] = {
    {TD_FLOAT32, 1, 200003, 1}, {TD_FLOAT32, 301, 10, 1}, {TD_FLOAT32, 1, 301, 67}, {TD_FLOAT32, 5, 4099, 3},
    {TD_FLOAT64, 7, 33, 35},    {TD_FLOAT16, 3, 517, 2},  {TD_BFLOAT16, 9, 130, 1}, {TD_INT8, 4, 1025, 5},
    {TD_UINT8, 1, 70001, 1},    {TD_INT16, 2, 3, 500},    {TD_INT32, 40, 40, 1},    {TD_INT64, 2, 999, 2},
    {TD_BOOL, 3, 77, 3},
};

struct row {
    double sum, least, most, exponentials;
    int64_t first_most;
};

static int64_t place(const struct middle *middle, int64_t row, int64_t at) {
    return (row / middle->inner * middle->size + at) * middle->inner + row % middle->inner;
}

static struct row summarise(const struct middle *middle, const double *values, int64_t index) {
    struct row row = {.least = INFINITY, .most = -INFINITY};
    for (int64_t at = 0; at < middle->size; at++) {
        double value = values[place(middle, index, at)];
        row.first_most = value > row.most ? at : row.first_most;
        row.sum += value;
        row.least = fmin(row.least, value);
        row.most = fmax(row.most, value);
        row.exponentials += exp(value);
    }
    return row;
}

static struct array middle_input(const struct middle *middle) {
    return array_uniform(middle->dtype, TD_INTS(middle->outer, middle->size, middle->inner), 0,
                         middle->dtype == TD_BOOL ? 2 : 8);
}

START_TEST(reductions) {
    const struct middle *middle = &middles[_i];
    struct array input = middle_input(middle);
    td_ints shape = TD_INTS(middle->outer, middle->inner);
    struct array sum = array_zeros(is_floating(middle->dtype) ? middle->dtype : TD_INT64, shape);
    struct array least = array_zeros(middle->dtype, shape), most = array_zeros(middle->dtype, shape);
    struct array index = array_zeros(TD_INT64, shape), mean = array_zeros(TD_FLOAT64, shape);
    for (int64_t i = 0; i < sum.count; i++) {
        struct row row = summarise(middle, input.values, i);
        sum.values[i] = row.sum;
        mean.values[i] = row.sum / (double)middle->size;
        least.values[i] = row.least;
        most.values[i] = row.most;
        index.values[i] = (double)row.first_most;
    }
    td_tensor a = upload(input);
    expect_close("sum", download(EVALUATE("sum(a, [1])", a)), sum, 2 * tolerance_of(middle->dtype));
    expect_close("mean", download(EVALUATE("mean(a, [1], false, 'float64')", a)), mean, 1e-12);
    expect_close("amin", download(EVALUATE("amin(a, [1])", a)), least, 0);
    expect_close("amax", download(EVALUATE("amax(permute(a, [1, 0, 2]), [0])", a)), most, 0);
    expect_close("max", download(EVALUATE("max(a, 1).0", a)), most, 0);
    expect_close("max's indices", download(EVALUATE("max(a, 1).1", a)), index, 0);

    int64_t last = sum.count - 1, at = middle->size / 2;
    if (!is_floating(middle->dtype))
        return;
    input.values[place(middle, last, at)] = input.values[place(middle, last, at + 1)] = most.values[last] =
        NAN;
    index.values[last] = (double)at;
    a = upload(input);
    expect_close("amax with NaN", download(EVALUATE("amax(a, [1])", a)), most, 0);
    expect_close("argmax with NaN", download(EVALUATE("argmax(a, 1)", a)), index, 0);
}

START_TEST(softmax) {
    struct middle middle = middles[_i];
    middle.dtype = is_floating(middle.dtype) ? middle.dtype : TD_FLOAT32;
    struct array input = middle_input(&middle);
    struct array logarithms = array_zeros(middle.dtype, shape_of(&input.type));
    struct array shares = array_zeros(middle.dtype, shape_of(&input.type));
    for (int64_t i = 0; i < middle.outer * middle.inner; i++) {
        double total = log(summarise(&middle, input.values, i).exponentials);
        for (int64_t at = 0; at < middle.size; at++) {
            int64_t j = place(&middle, i, at);
            logarithms.values[j] = input.values[j] - total;
            shares.values[j] = exp(logarithms.values[j]);
        }
    }
    td_tensor a = upload(input);
    expect_close("log_softmax", download(EVALUATE("log_softmax(a, 1)", a)), logarithms,
                 tolerance_of(middle.dtype));
    expect_close("softmax", download(EVALUATE("softmax(a, 1)", a)), shares, tolerance_of(middle.dtype));
}

static const struct product {
    td_dtype dtype;
    int64_t batch, m, k, n;
} products[] = {
    {TD_FLOAT32, 1, 128, 300, 130}, {TD_FLOAT32, 3, 17, 33, 5}, {TD_FLOAT32, 1, 1, 500, 70},
    {TD_FLOAT32, 2, 70, 1, 9},      {TD_FLOAT64, 2, 65, 40, 1}, {TD_FLOAT16, 2, 31, 64, 24},
    {TD_BFLOAT16, 1, 16, 257, 7},   {TD_INT64, 2, 5, 19, 6},
};

// The same product with its operands laid out in each way.
static const char *const product_forms[] = {
    "add(matmul(a, transpose(b, 0, 1)), c)",
    "transpose(add(matmul(b, transpose(a, 1, 2)), reshape(c, [-1, 1])), 1, 2)",
    "linear(a, b, c)",
};

START_TEST(matrix_products) {
    const struct product *p = &products[_i];
    double range = is_floating(p->dtype) ? 0.25 : 100;
    struct array a = array_uniform(p->dtype, TD_INTS(p->batch, p->m, p->k), -range, range);
    struct array b = array_uniform(p->dtype, TD_INTS(p->n, p->k), -range, range);
    struct array c = array_uniform(p->dtype, TD_INTS(p->n), -range, range);
    struct array expected = array_zeros(p->dtype, TD_INTS(p->batch, p->m, p->n));
    for (int64_t i = 0; i < expected.count; i++) {
        expected.values[i] = c.values[i % p->n];
        for (int64_t j = 0; j < p->k; j++)
            expected.values[i] += a.values[i / p->n * p->k + j] * b.values[i % p->n * p->k + j];
    }
    for (int i = 0; i < COUNT_OF(product_forms); i++)
        expect_close(product_forms[i], download(EVALUATE(product_forms[i], upload(a), upload(b), upload(c))),
                     expected, tolerance_of(p->dtype));
}

START_TEST(cross_entropy_with_weights_smoothing_and_ignored_labels) {
    const struct middle middle = {TD_FLOAT32, 130, 11, 1};
    const double smoothing = 0.2, ignored = 3;
    struct array logits = array_uniform(TD_FLOAT32, TD_INTS(middle.outer, middle.size), -4, 4);
    struct array labels = array_uniform(TD_INT64, TD_INTS(middle.outer), 0, (double)middle.size);
    struct array weights = array_uniform(TD_FLOAT32, TD_INTS(middle.size), 0.5, 2);
    struct array expected = array_zeros(TD_FLOAT32, TD_NO_INTS);
    double total_weight = 0;
    for (int64_t i = 0; i < middle.outer; i++) {
        double total = log(summarise(&middle, logits.values, i).exponentials);
        for (int64_t at = 0; at < middle.size && labels.values[i] != ignored; at++) {
            bool chosen = (double)at == labels.values[i];
            double share = chosen * (1 - smoothing) + smoothing / (double)middle.size;
            expected.values[0] += share * weights.values[at] * (total - logits.values[place(&middle, i, at)]);
            total_weight += chosen * weights.values[at];
        }
    }
    expected.values[0] /= total_weight;
    td_tensor loss;
    OK(td_cross_entropy(td, upload(logits), upload(labels), upload(weights), (int64_t)ignored, "mean",
                        smoothing, &loss));
    expect_close("the loss", download(loss), expected, tolerance_of(TD_FLOAT32));
}

START_TEST(nonzero_and_index_select_of_a_large_tensor) {
    enum { ROWS = 301, COLUMNS = 997 };
    struct array input = array_uniform(TD_INT16, TD_INTS(ROWS, COLUMNS), 0, 1.3);
    struct array places = array_zeros(TD_INT64, TD_INTS(input.count, 2));
    int64_t count = 0;
    for (int row = 0; row < ROWS; row++)
        for (int column = 0; column < COLUMNS; column++)
            if (input.values[row * COLUMNS + column] != 0) {
                places.values[2 * count] = row;
                places.values[2 * count++ + 1] = column;
            }
    places.type.shape[0] = count;
    expect_close("nonzero", download(EVALUATE("nonzero(a)", upload(input))), places, 0);

    struct array rows = array_uniform(TD_INT64, TD_INTS(50), 0, ROWS);
    struct array picked = array_zeros(TD_INT16, TD_INTS(rows.count, COLUMNS));
    for (int64_t i = 0; i < picked.count; i++)
        picked.values[i] = input.values[(int64_t)rows.values[i / COLUMNS] * COLUMNS + i % COLUMNS];
    expect_close("index_select", download(EVALUATE("index_select(a, 0, b)", upload(input), upload(rows))),
                 picked, 0);
}

START_TEST(int64_keeps_all_its_bits) {
    int64_t values[] = {INT64_MAX, INT64_MIN + 1, (1LL << 53) + 1}, results[3];
    td_tensor tensor;
    OK(td_upload(td, TD_INT64, TD_INTS(3), values, sizeof values, &tensor));
    OK(td_add(td, tensor, td_int((1LL << 60) + 1), td_int(1), &tensor));
    OK(td_read(td, tensor, results, sizeof results));
    for (int i = 0; i < 3; i++)
        ck_assert_uint_eq((uint64_t)results[i], (uint64_t)values[i] + (1ULL << 60) + 1);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_pointwise_op_in_every_dtype, 0, COUNT_OF(pointwise_ops));
    tcase_add_loop_test(tests, casts_between_all_dtypes, TD_BOOL, TD_FLOAT64 + 1);
    tcase_add_loop_test(tests, reductions, 0, COUNT_OF(middles));
    tcase_add_loop_test(tests, softmax, 0, COUNT_OF(middles));
    tcase_add_loop_test(tests, matrix_products, 0, COUNT_OF(products));
    tcase_add_test(tests, cross_entropy_with_weights_smoothing_and_ignored_labels);
    tcase_add_test(tests, nonzero_and_index_select_of_a_large_tensor);
    tcase_add_test(tests, int64_keeps_all_its_bits);
    add_harness(tests, NULL);
}
