// Every op on small cases whose answers are known: dtypes, broadcasting, rank 0, empty tensors, views, NaN,
// ties.
#include "expression.h"

// clang-format off
static const struct {
    const char *expression, *expected;
} cases[] = {
    {"full([2], 1.5)", "float32[2]{1.5, 1.5}"},
    {"full([2], 7)", "int64[2]{7, 7}"},
    {"full([2], true)", "bool[2]{1, 1}"},
    {"full([], 3, 'bfloat16')", "bfloat16[]{3}"},
    {"zeros([2, 1])", "float32[2, 1]{0, 0}"},
    {"zeros([3, 0], 'int8')", "int8[3, 0]"},
    {"ones([1, 1, 1, 1, 1, 1, 1, 2], 'uint8')", "uint8[1, 1, 1, 1, 1, 1, 1, 2]{1, 1}"},
    {"arange(5)", "int64[5]"},
    {"arange(0)", "int64[0]"},
    {"arange(3, 0, -1)", "int64[3]{3, 2, 1}"},
    {"arange(1, 2, 0.25)", "float32[4]{1, 1.25, 1.5, 1.75}"},
    {"arange(0, 1000, 1, 'float16')", "float16[1000]"},
    {"rand([0, 2])", "float32[0, 2]"},
    {"randn([2, 0], 'float64')", "float64[2, 0]"},
    {"lt(rand([], 'float64'), 1)", "bool[]{1}"},
    {"isfinite(randn([3], 'float16'))", "bool[3]{1, 1, 1}"},

    // Broadcasting
    {"add(int32[2, 1]{10, 20}, int32[3])", "int32[2, 3]{10, 11, 12, 20, 21, 22}"},
    {"mul(float32[2, 1, 2], float32[2, 1]{1, -1})", "float32[2, 2, 2]{0, 1, 0, -1, 2, 3, -2, -3}"},
    {"add(float32[]{2}, float32[]{3})", "float32[]{5}"},
    {"add(float32[1], float32[0])", "float32[0]"},
    {"add(float32[2, 1], float32[2, 0])", "float32[2, 0]"},
    {"where(bool[2, 1]{1, 0}, int8[2]{1, 2}, 9)", "int8[2, 2]{1, 2, 9, 9}"},

    // Promotion
    {"add(uint8[1]{200}, int8[1]{100})", "int16[1]{300}"},
    {"add(uint8[1]{200}, 100)", "uint8[1]{44}"},
    {"add(int32[1]{1}, 0.5)", "float32[1]{1.5}"},
    {"add(int64[1]{1}, float16[1]{0.5})", "float16[1]{1.5}"},
    {"add(float16[1]{1}, bfloat16[1]{2})", "float32[1]{3}"},
    {"add(float32[1]{1}, float64[]{2})", "float32[1]{3}"},
    {"add(int8[1]{1}, float64[]{2})", "float64[1]{3}"},
    {"add(int16[1]{1}, int64[]{2})", "int16[1]{3}"},
    {"add(bool[2]{1, 0}, bool[2]{1, 0})", "bool[2]{1, 0}"},
    {"add(bool[2]{1, 0}, 1)", "int64[2]{2, 1}"},
    {"mul(float64[1]{1}, 0.1)", "float64[1]{0.1}"},
    {"lt(int32[2]{1, 2}, 1.5)", "bool[2]{1, 0}"},
    {"where(bool[2]{1, 0}, 1, 0.5)", "float32[2]{1, 0.5}"},

    {"add(int32[2]{1, 2}, int32[2]{10, 20}, 3)", "int32[2]{31, 62}"},
    {"sub(float32[2]{1, 2}, float32[2]{10, 20}, 0.5)", "float32[2]{-4, -8}"},
    {"sub(1, float32[2]{1, 3})", "float32[2]{0, -2}"},
    {"div(int32[3]{7, -1, 0}, int32[3]{2, 0, 0})", "float32[3]{3.5, -inf, nan}"},
    {"neg(int8[2]{-128, 5})", "int8[2]{-128, -5}"},
    {"abs(int32[2]{-2147483648, -5})", "int32[2]{-2147483648, 5}"},
    {"sign(float32[3]{-2, 0, inf})", "float32[3]{-1, 0, 1}"},
    {"maximum(float32[3]{1, nan, 3}, float32[3]{nan, 2, 4})", "float32[3]{nan, nan, 4}"},
    {"minimum(float32[3]{1, nan, 3}, float32[3]{nan, 2, 4})", "float32[3]{nan, nan, 3}"},
    {"sqrt(int64[2]{4, -1})", "float32[2]{2, nan}"},
    {"exp(float32[3]{-inf, 0, 1000})", "float32[3]{0, 1, inf}"},
    {"log(float32[3]{0, 1, -1})", "float32[3]{-inf, 0, nan}"},
    {"cos(bool[1]{0})", "float32[1]{1}"},
    {"sin(float64[]{0})", "float64[]{0}"},
    {"tanh(float32[2]{-1000, 1000})", "float32[2]{-1, 1}"},
    {"relu(float32[3]{-1, 2, nan})", "float32[3]{0, 2, nan}"},
    {"sigmoid(float32[3]{-1000, 0, 1000})", "float32[3]{0, 0.5, 1}"},
    {"eq(float32[2]{nan, 0}, float32[2]{nan, -0})", "bool[2]{0, 1}"},
    {"ne(float32[2]{nan, 1}, float32[2]{nan, 1})", "bool[2]{1, 0}"},
    {"le(uint8[2]{1, 255}, int8[2]{1, -1})", "bool[2]{1, 0}"},
    {"gt(2, int16[3]{1, 2, 3})", "bool[3]{1, 0, 0}"},
    {"ge(float16[3]{1, 2, nan}, 2)", "bool[3]{0, 1, 0}"},
    {"isnan(bfloat16[2]{nan, inf})", "bool[2]{1, 0}"},
    {"logical_and(float32[3]{0.5, nan, 0}, int32[]{256})", "bool[3]{1, 1, 0}"},
    {"logical_or(int32[2]{0, 2}, false)", "bool[2]{0, 1}"},
    {"logical_not(float32[2]{0, 0.5})", "bool[2]{1, 0}"},

    {"softmax(float32[2, 2]{0, 0, 1000, 0}, 1)", "float32[2, 2]{0.5, 0.5, 1, 0}"},
    {"softmax(float32[2, 2]{-inf, -inf, -inf, 0}, -1)", "float32[2, 2]{nan, nan, 0, 1}"},
    {"softmax(float32[]{3}, 0)", "float32[]{1}"},
    {"softmax(float32[2, 0], 1)", "float32[2, 0]"},
    {"softmax(float16[2]{1, 1}, 0, 'float64')", "float64[2]{0.5, 0.5}"},
    {"log_softmax(float32[2]{1000, 0}, 0)", "float32[2]{0, -1000}"},
    {"dropout(float32[3], 0.9, false)", "float32[3]"},
    {"dropout(float32[3], 0)", "float32[3]"},
    {"dropout(float32[3], 1)", "float32[3]{0, 0, 0}"},

    {"sum(float32[2, 3])", "float32[]{15}"},
    {"sum(float32[2, 3], [0])", "float32[3]{3, 5, 7}"},
    {"sum(float32[2, 2, 2], [0, -1], true)", "float32[1, 2, 1]{10, 18}"},
    {"sum(uint8[2]{255, 255})", "int64[]{510}"},
    {"sum(bool[3]{1, 0, 1})", "int64[]{2}"},
    {"sum(int32[3], none, false, 'float64')", "float64[]{3}"},
    {"sum(ones([5000], 'bfloat16'))", "bfloat16[]{5000}"},
    {"sum(float32[]{4}, [0])", "float32[]{4}"},
    {"sum(float32[2, 0], [1])", "float32[2]{0, 0}"},
    {"sum(float32[2, 0], [0])", "float32[0]"},
    {"prod(int32[2]{-2, 3})", "int64[]{-6}"},
    {"prod(float32[0])", "float32[]{1}"},
    {"mean(float32[2, 3], [1])", "float32[2]{1, 4}"},
    {"mean(bool[4]{1, 0, 1, 1}, none, false, 'float32')", "float32[]{0.75}"},
    {"mean(float32[0])", "float32[]{nan}"},
    {"amax(float32[3]{1, nan, 3})", "float32[]{nan}"},
    {"amax(neg(float32[2, 2]{1, nan, 3, inf}), [0])", "float32[2]{-1, nan}"},
    {"amax(bool[2]{0, 1})", "bool[]{1}"},
    {"amax(float32[0, 2], [1])", "float32[0]"},
    {"amin(int8[2, 2]{5, -128, 127, 127}, [1], true)", "int8[2, 1]{-128, 127}"},
    {"argmax(float32[3]{3, nan, nan})", "int64[]{1}"},
    {"argmax(float32[2, 2]{1, 2, 7, 7})", "int64[]{2}"},
    {"argmax(float32[2, 2]{-inf, -inf, 1, 2}, 1, true)", "int64[2, 1]{0, 1}"},
    {"argmax(float32[]{3})", "int64[]{0}"},
    {"argmin(int32[4]{2, 1, 1, 3}, 0)", "int64[]{1}"},
    {"max(float32[2, 3]{5, 5, 1, 0, nan, 9}, 1).0", "float32[2]{5, nan}"},
    {"max(float32[2, 3]{5, 5, 1, 0, nan, 9}, 1).1", "int64[2]{0, 1}"},
    {"max(uint8[2, 2]{3, 1, 3, 2}, 0, true).1", "int64[1, 2]{0, 1}"},
    {"min(float16[3]{2, -1, -1}, 0).0", "float16[]{-1}"},
    {"min(float16[3]{2, -1, -1}, 0).1", "int64[]{1}"},

    {"cast(float32[5]{-1.5, 0, 0.5, nan, 256}, 'bool')", "bool[5]{1, 0, 1, 1, 1}"},
    {"cast(float32[2]{-1.9, 1.9}, 'int32')", "int32[2]{-1, 1}"},
    {"cast(int32[2]{257, -1}, 'uint8')", "uint8[2]{1, 255}"},
    {"cast(cast(float32[3]{2049, 2051, 70000}, 'float16'), 'float64')", "float64[3]{2048, 2052, inf}"},
    {"cast(cast(float32[3]{257, 259, nan}, 'bfloat16'), 'float64')", "float64[3]{256, 260, nan}"},
    {"clone(int16[2, 2])", "int16[2, 2]"},
    {"detach(float32[2])", "float32[2]"},
    {"reshape(int32[2, 3], [3, -1])", "int32[3, 2]"},
    {"reshape(float32[1, 1]{4}, [])", "float32[]{4}"},
    {"reshape(float32[0, 3], [3, 0])", "float32[3, 0]"},
    {"reshape(transpose(int32[2, 3], 0, 1), [6])", "int32[6]{0, 3, 1, 4, 2, 5}"},
    {"reshape(expand(int32[2], [2, 2]), [4])", "int32[4]{0, 1, 0, 1}"},
    {"reshape(slice(int32[3, 3], 1, 1), [2, 3])", "int32[2, 3]{1, 2, 4, 5, 7, 8}"},
    {"permute(uint8[2, 1, 3], [2, 0, 1])", "uint8[3, 2, 1]{0, 3, 1, 4, 2, 5}"},
    {"permute(float32[]{1}, [])", "float32[]{1}"},
    {"transpose(bool[2, 2]{1, 1, 0, 0}, -1, -2)", "bool[2, 2]{1, 0, 1, 0}"},
    {"add(float32[2, 2], transpose(float32[2, 2], 0, 1))", "float32[2, 2]{0, 3, 3, 6}"},
    {"expand(float64[2, 1], [2, -1, 2])", "float64[2, 2, 2]{0, 0, 1, 1, 0, 0, 1, 1}"},
    {"expand(float32[1], [0])", "float32[0]"},
    {"sum(expand(int32[2, 1]{1, 2}, [2, 1000]), [1])", "int64[2]{1000, 2000}"},
    {"slice(int32[10], 0, 1, 8, 3)", "int32[3]{1, 4, 7}"},
    {"slice(int32[10], 0, -2)", "int32[2]{8, 9}"},
    {"slice(int32[3], 0, -100, 100)", "int32[3]"},
    {"slice(int32[3], 0, 2, 1)", "int32[0]"},
    {"slice(slice(transpose(int8[4, 4], 0, 1), 0, 1, none, 2), 1, none, 2)", "int8[2, 2]{1, 5, 3, 7}"},
    {"slice(exp(log(float32[4])), 0, 3)", "float32[1]{3}"},

    {"gather(float32[2, 3], 1, int64[2, 2]{2, 0, 1, 1})", "float32[2, 2]{2, 0, 4, 4}"},
    {"gather(transpose(int8[2, 3], 0, 1), 0, int64[1, 2]{2, 1})", "int8[1, 2]{2, 4}"},
    {"gather(float32[3], 0, int64[0])", "float32[0]"},
    {"index_select(float16[3, 2], 0, int64[3]{2, 0, 2})", "float16[3, 2]{4, 5, 0, 1, 4, 5}"},
    {"index_select(bool[2, 2]{1, 0, 0, 1}, 1, int32[1]{1})", "bool[2, 1]{0, 1}"},
    {"nonzero(float32[2, 3]{0, 1, nan, -0, 0, -2})", "int64[3, 2]{0, 1, 0, 2, 1, 2}"},
    {"nonzero(transpose(bool[2, 2]{0, 1, 0, 1}, 0, 1))", "int64[2, 2]{1, 0, 1, 1}"},
    {"nonzero(zeros([4]))", "int64[0, 1]"},
    {"nonzero(int32[0, 3])", "int64[0, 2]"},
    {"nonzero(int32[]{5})", "int64[1, 0]"},
    {"sum(nonzero(gt(arange(6), 2)))", "int64[]{12}"},

    {"matmul(float32[2, 3], float32[3, 2])", "float32[2, 2]{10, 13, 28, 40}"},
    {"matmul(float32[3], float32[3])", "float32[]{5}"},
    {"matmul(float32[2], float32[2, 3])", "float32[3]{3, 4, 5}"},
    {"matmul(float64[2, 3], float64[3])", "float64[2]{5, 14}"},
    {"matmul(float32[1, 3], transpose(float32[2, 3], 0, 1))", "float32[1, 2]{5, 14}"},
    {"matmul(transpose(float32[3, 1], 0, 1), float32[3, 1])", "float32[1, 1]{5}"},
    {"matmul(float32[2, 1, 1, 2], float32[2, 2, 1])", "float32[2, 2, 1, 1]{1, 3, 3, 13}"},
    {"matmul(slice(float32[2, 4], 1, 1, none, 2), expand(float32[2, 1], [2, 2]))", "float32[2, 2]{3, 3, 7, 7}"},
    {"matmul(float32[2, 0], float32[0, 1])", "float32[2, 1]{0, 0}"},
    {"matmul(float32[0, 2], float32[2, 3])", "float32[0, 3]"},
    {"matmul(int32[2, 2], int32[2, 2])", "int32[2, 2]{2, 3, 6, 11}"},
    {"linear(float32[2, 2], float32[1, 2]{1, 10})", "float32[2, 1]{10, 32}"},
    {"relu(linear(float32[2], float32[2, 2], float32[2]{-5, 5}))", "float32[2]{0, 8}"},
    {"linear(float32[2, 0], float32[1, 0], float32[1]{7})", "float32[2, 1]{7, 7}"},

    {"cross_entropy(float32[1, 2]{1000, 0}, int64[1]{1})", "float32[]{1000}"},
    {"cross_entropy(float32[2]{0, -inf}, int64[]{0})", "float32[]{0}"},
    {"cross_entropy(float32[2, 2]{50, 0, 0, 70}, uint8[2]{1, 0}, none, -100, 'none')", "float32[2]{50, 70}"},
    {"cross_entropy(float32[2, 2]{50, 0, 0, 70}, int64[2]{-100, 0})", "float32[]{70}"},
    {"cross_entropy(float32[1, 2], int64[1]{-100})", "float32[]{nan}"},
    {"cross_entropy(float32[1, 2]{100, 0}, float32[1, 2]{0.75, 0.25})", "float32[]{25}"},
    {"cross_entropy(float32[1, 2, 2]{50, 0, 0, 70}, int64[1, 2]{1, 0}, none, -100, 'sum')", "float32[]{120}"},
    {"cross_entropy(float32[0, 3], int64[0], none, -100, 'sum')", "float32[]{0}"},
    {"mse_loss(float32[2]{1, 2}, float32[2]{2, 5})", "float32[]{5}"},
    {"mse_loss(float32[2]{1, 2}, float32[2]{2, 5}, 'none')", "float32[2]{1, 9}"},
};
// clang-format on

START_TEST(an_op_gives_its_known_answer) {
    expect_tensor(cases[_i].expression, evaluate(cases[_i].expression), cases[_i].expected);
}

static td_status evaluate_case(td_client *client, td_tensors inputs, td_tensor *results, void *expression) {
    (void)client, (void)inputs;
    results[0] = evaluate(expression);
    return TD_OK;
}

// A program's intermediate values are not kept, so these plans are fused where those above are not.
START_TEST(an_op_gives_the_same_in_a_program) {
    for (int i = 0; i < COUNT_OF(cases); i++) {
        if (strstr(cases[i].expression, "nonzero"))
            continue;
        td_program *program;
        td_tensor result;
        OK(td_program_create(td, evaluate_case, (void *)cases[i].expression, 1, NULL, &program));
        OK(td_program_call(program, TD_NO_TENSORS, &result));
        expect_tensor(cases[i].expression, result, cases[i].expected);
        td_program_free(program);
    }
}

START_TEST(typed_wrappers_pass_every_kind_of_argument) {
    td_tensor x = evaluate("float32[2, 3]"), result, indices;
    OK(td_full(td, TD_NO_INTS, td_bool(true), TD_DEFAULT_DTYPE, &result));
    EXPECT(result, "bool[]{1}");
    OK(td_arange(td, td_int(3), TD_NONE, td_float(1), TD_FLOAT64, &result));
    EXPECT(result, "float64[3]");
    OK(td_sum(td, x, TD_NO_INTS, true, TD_DEFAULT_DTYPE, &result));
    EXPECT(result, "float32[1, 1]{15}");
    OK(td_slice(td, x, -1, TD_NO_INT, -1, 1, &result));
    EXPECT(result, "float32[2, 2]{0, 1, 3, 4}");
    OK(td_mse_loss(td, x, x, "sum", &result));
    EXPECT(result, "float32[]{0}");
    OK(td_max(td, x, 1, false, &result, &indices));
    EXPECT(result, "float32[2]{2, 5}");
    EXPECT(indices, "int64[2]{2, 2}");
}

START_TEST(results_are_counted_without_running_the_op) {
    td_tensor x = evaluate("float32[2, 3]");
    td_argument arguments[] = {{TD_ARGUMENT_TENSOR, {.tensor = evaluate("float32[]")}},
                               {TD_ARGUMENT_TENSORS, {.tensors = TD_TENSORS(x, x, x)}}};
    size_t count;
    OK(td_op_count(td, "grad", arguments, 2, &count));
    ck_assert_uint_eq(count, 3);
    OK(td_op_count(td, "max", NULL, 0, &count));
    ck_assert_uint_eq(count, 2);
    FAILS(td_op_count(td, "grad", arguments, 1, &count), TD_INVALID_ARGUMENT, "inputs is missing");
}

START_TEST(a_copy_keeps_its_value) {
    td_tensor x = evaluate("float32[2, 3]"), copy;
    OK(td_copy(td, x, NULL, &copy));
    OK(td_assign(td, x, td_int(0)));
    EXPECT(copy, "float32[2, 3]");
    OK(td_copy(td, x, "cpu:9", &copy));
    FAILS(td_sync(td), TD_INVALID_ARGUMENT, "cpu:9");
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, an_op_gives_its_known_answer, 0, COUNT_OF(cases));
    tcase_add_test(tests, an_op_gives_the_same_in_a_program);
    tcase_add_test(tests, typed_wrappers_pass_every_kind_of_argument);
    tcase_add_test(tests, results_are_counted_without_running_the_op);
    tcase_add_test(tests, a_copy_keeps_its_value);
    add_harness(tests, NULL);
}
