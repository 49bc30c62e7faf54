// First and second derivatives of every differentiable op, against finite differences in float64.
#include "expression.h"

#include <math.h>

enum { INPUTS_MAX = 3 };

// An input is "[sizes]". Its values lie between 0.3 and 1.3 in size, and have either sign unless it ends in
// "+".
// clang-format off
static const struct gradient_case {
    const char *expression, *inputs[INPUTS_MAX];
} cases[] = {
    {"add(a, b, 2.5)", {"[2, 1]", "[3]"}},
    {"sub(a, b, 2)", {"[2, 3]", "[]"}},
    {"mul(a, b)", {"[2, 1, 2]", "[3, 1]"}},
    {"mul(a, a)", {"[3]"}},
    {"div(a, b)", {"[2, 3]", "[3]"}},
    {"neg(a)", {"[4]"}},
    {"abs(a)", {"[6]"}},
    {"mul(sign(a), a)", {"[6]"}},
    {"maximum(a, b)", {"[2, 3]", "[3]"}},
    {"minimum(a, b)", {"[2, 3]", "[2, 1]"}},
    {"sqrt(a)", {"[4]+"}},
    {"exp(a)", {"[4]"}},
    {"log(a)", {"[4]+"}},
    {"cos(a)", {"[4]"}},
    {"sin(a)", {"[]"}},
    {"tanh(a)", {"[4]"}},
    {"relu(a)", {"[8]"}},
    {"sigmoid(a)", {"[4]"}},
    {"where(gt(a, 0), b, c)", {"[2, 3]", "[3]", "[2, 1]"}},

    {"softmax(a, 1)", {"[2, 4]"}},
    {"softmax(a, 0)", {"[3, 2]"}},
    {"log_softmax(a, 1)", {"[2, 3, 2]"}},
    {"dropout(a, 0.4)", {"[12]"}},

    {"sum(a)", {"[2, 3]"}},
    {"sum(a, [0, 2], true)", {"[2, 3, 2]"}},
    {"prod(a, [1])", {"[2, 3]"}},
    {"mean(a, [0])", {"[3, 2]"}},
    {"amax(a, [1])", {"[3, 4]"}},
    {"amin(a)", {"[2, 3]"}},
    {"max(a, 0).0", {"[4, 3]"}},
    {"min(a, 1, true).0", {"[2, 4]"}},
    {"add(sum(a, [0]), b)", {"[0, 2]", "[2]"}},

    {"clone(cast(a, 'float64'))", {"[3]"}},
    {"reshape(a, [3, 2])", {"[2, 3]"}},
    {"mul(permute(a, [2, 0, 1]), b)", {"[2, 3, 2]", "[3]"}},
    {"reshape(transpose(a, 0, 1), [-1])", {"[2, 3]"}},
    {"mul(expand(a, [2, 2, 3]), b)", {"[2, 1]", "[2, 1, 3]"}},
    {"slice(a, 1, 1, 6, 2)", {"[2, 7]"}},
    {"mul(slice(a, 0, 1), slice(a, 0, none, -1))", {"[4]"}},
    {"slice(transpose(expand(a, [3, 4]), 0, 1), 0, 1, none, 2)", {"[4]"}},

    {"matmul(a, b)", {"[2, 3]", "[3, 4]"}},
    {"matmul(a, b)", {"[3]", "[3]"}},
    {"matmul(a, b)", {"[3]", "[2, 3, 2]"}},
    {"matmul(a, b)", {"[2, 2, 3]", "[3]"}},
    {"matmul(a, b)", {"[2, 1, 2, 2]", "[3, 2, 1]"}},
    {"matmul(transpose(a, 0, 1), a)", {"[3, 2]"}},
    {"linear(a, b)", {"[3]", "[2, 3]"}},
    {"relu(linear(a, b, c))", {"[2, 2, 3]", "[4, 3]", "[4]"}},

    {"cross_entropy(a, int64[3]{2, 0, 3})", {"[3, 4]"}},
    {"cross_entropy(a, int64[3]{2, 1, 0}, float64[3]{1, 2, 0.5}, 1, 'mean', 0.1)", {"[3, 3]"}},
    {"cross_entropy(a, int64[1, 2]{2, 0}, none, -100, 'none')", {"[1, 3, 2]"}},
    {"cross_entropy(a, b, none, -100, 'sum')", {"[2, 3]", "[2, 3]+"}},
    {"mse_loss(a, b)", {"[2, 3]", "[2, 3]"}},
    {"cross_entropy(linear(tanh(linear(a, b)), c), int64[2]{1, 0})", {"[2, 3]", "[4, 3]", "[2, 4]"}},
};
// clang-format on

struct objective {
    const char *expression;
    int order;
};

// The results are a number and its gradients. The sine gives each element of the expression a gradient of its
// own, and each linear op a second derivative. At the second order the number is made from the first
// gradients.
static td_status differentiate(td_client *client, td_tensors inputs, td_tensor *results, void *context) {
    const struct objective *objective = context;
    results[0] = EVALUATE("sum(sin(a))", evaluate_with(objective->expression, inputs));
    TD_TRY(td_grad(client, results[0], inputs, results + 1, inputs.count));
    if (objective->order == 1)
        return TD_OK;
    results[0] = td_float(0);
    for (size_t i = 0; i < inputs.count; i++)
        results[0] = EVALUATE("add(a, sum(sin(b)))", results[0], results[1 + i]);
    return td_grad(client, results[0], inputs, results + 1, inputs.count);
}

static struct array draw_input(const char *shape) {
    struct text text = {0};
    text_print(&text, "float64%s", shape);
    struct array array = array_of(text.bytes);
    text_free(&text);
    for (int64_t i = 0; i < array.count; i++)
        array.values[i] = (0.3 + draw()) * (strchr(shape, '+') || draw() < 0.5 ? 1 : -1);
    return array;
}

static double call_on(td_program *program, const struct array *inputs, size_t count, td_tensor *results) {
    td_tensor tensors[INPUTS_MAX];
    for (size_t i = 0; i < count; i++)
        tensors[i] = upload(inputs[i]);
    OK(td_seed(td, 1)); // So that dropout keeps its mask.
    OK(td_program_call(program, (td_tensors){tensors, count}, results));
    double value;
    OK(td_read(td, results[0], &value, sizeof value));
    return value;
}

static void check_gradients(const struct gradient_case *row, int order) {
    const double step = 1e-6;
    struct array inputs[INPUTS_MAX];
    size_t count = 0;
    for (; count < INPUTS_MAX && row->inputs[count]; count++)
        inputs[count] = draw_input(row->inputs[count]);
    td_program *program;
    td_tensor results[1 + INPUTS_MAX], moved[1 + INPUTS_MAX];
    struct objective objective = {row->expression, order};
    OK(td_program_create(td, differentiate, &objective, 1 + count, NULL, &program));
    ck_assert(isfinite(call_on(program, inputs, count, results)));

    for (size_t i = 0; i < count; i++) {
        struct array slopes = array_zeros(TD_FLOAT64, shape_of(&inputs[i].type));
        for (int64_t at = 0; at < slopes.count; at++) {
            double *value = &inputs[i].values[at], centre = *value;
            for (int side = -1; side <= 1; side += 2) {
                *value = centre + side * step;
                slopes.values[at] += side * call_on(program, inputs, count, moved) / (2 * step);
            }
            *value = centre;
        }
        expect_close(row->expression, download(results[1 + i]), slopes, 1e-6);
    }
    td_program_free(program);
}

START_TEST(first_derivatives) {
    seed_test((uint64_t)_i);
    check_gradients(&cases[_i], 1);
}

START_TEST(second_derivatives) {
    seed_test((uint64_t)_i);
    check_gradients(&cases[_i], 2);
}

// Where finite differences have no answer, or would give another.
static const struct {
    const char *expression, *input, *gradient;
} conventions[] = {
    {"amax(a)", "float32[3]{2, 1, 2}", "float32[3]{0.5, 0, 0.5}"},
    {"max(a, 0).0", "float32[3]{2, 1, 2}", "float32[3]{1, 0, 0}"},
    {"sum(maximum(a, 1))", "float32[3]{0, 1, 2}", "float32[3]{0, 0.5, 1}"},
    {"sum(add(relu(a), abs(a)))", "float32[1]{0}", "float32[1]{0}"},
    {"prod(a)", "float32[3]{2, 0, 3}", "float32[3]{0, 6, 0}"},
    {"sum(mul(a, detach(a)))", "float32[2]{3, 4}", "float32[2]{3, 4}"},
    {"sum(mul(cast(a, 'float64'), 3))", "bfloat16[2]{1, 2}", "bfloat16[2]{3, 3}"},
    {"sum(mul(a, float64[2]{2, 3}))", "float32[2]{1, 1}", "float32[2]{2, 3}"},
    {"sum(float32[2])", "float32[2]{1, 1}", "float32[2]{0, 0}"},
    {"cross_entropy(a, int64[1]{1})", "float32[1, 2]{1000, 0}", "float32[1, 2]{1, -1}"},
};

static td_status gradient_of(td_client *client, td_tensors inputs, td_tensor *results, void *expression) {
    return td_grad(client, evaluate_with(expression, inputs), inputs, results, 1);
}

START_TEST(gradients_follow_pytorch_at_the_edges) {
    td_program *program;
    td_tensor gradient;
    OK(td_program_create(td, gradient_of, (void *)conventions[_i].expression, 1, NULL, &program));
    OK(td_program_call(program, TD_TENSORS(evaluate(conventions[_i].input)), &gradient));
    expect_tensor(conventions[_i].expression, gradient, conventions[_i].gradient);
}

START_TEST(a_gradient_that_cannot_be_had_is_an_error) {
    td_tensor x = evaluate("float32[2]"), gradient;
    td_program *of_many;
    OK(td_program_create(td, gradient_of, "exp(a)", 1, NULL, &of_many));
    FAILS(td_program_call(of_many, TD_TENSORS(x), &gradient), TD_INVALID_ARGUMENT, "grad");
    OK(td_grad(td, EVALUATE("sum(a)", x), TD_TENSORS(x), &gradient, 1));
    FAILS(td_sync(td), TD_FAILED_PRECONDITION, "grad");
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, first_derivatives, 0, COUNT_OF(cases));
    tcase_add_loop_test(tests, second_derivatives, 0, COUNT_OF(cases));
    tcase_add_loop_test(tests, gradients_follow_pytorch_at_the_edges, 0, COUNT_OF(conventions));
    tcase_add_test(tests, a_gradient_that_cannot_be_had_is_an_error);
    add_harness(tests, NULL);
}
