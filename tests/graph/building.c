// The op table, formulas, the source form and the lowered form.
#include "graphs.h"

#include "graph/ops/family.h"
#include "graph/source.h"
#include "protocol/limits.h"

static struct graph graph;

static void set_up(void) {
    graph_init(&graph);
}

static void tear_down(void) {
    graph_free(&graph);
}

START_TEST(every_entry_of_the_table_parses_and_has_its_own_name) {
#define X(name) name##_ops,
    const struct op_definition *families[] = {FAMILY_TABLE(X)};
#undef X
    for (int f = 0; f < COUNT_OF(families); f++)
        for (const struct op_definition *entry = families[f]; entry->signature; entry++) {
            const struct op *op = op_find(entry->signature, strcspn(entry->signature, "("));
            ck_assert_msg(op && op->definition == entry, "%s is malformed, or named twice", entry->signature);
            ck_assert_msg(!entry->summary || !strpbrk(entry->summary, "\"\\"),
                          "%s: the summary needs escapes", op->name);
        }
}

START_TEST(a_malformed_signature_is_refused) {
    static const char *const signatures[] = {
        "f",           "f(Tensor)",        "f(Matrix x)",   "f(int x=None)", "f(int x=1.5)",
        "f(bool x=1)", "f(str x=missing)", "f(int x) -> y", "f(int x"};
    for (int i = 0; i < COUNT_OF(signatures); i++) {
        struct op op = {0};
        ck_assert_msg(!op_parse_signature(&op, signatures[i]), "%s parsed", signatures[i]);
    }
}

START_TEST(formulas_bind_as_in_python) {
    struct value *x = FLOATS(&graph, 2), *xx = FLOATS(&graph, 2);
    struct value *root = FORMULA(&graph, "x - xx - 2 * -x < 1 | !x & x >= -1.5", xx, x);
    ck_assert(!graph_failed(&graph));
    ck_assert_int_eq(root->code, POINTWISE_logical_or);
    ck_assert_int_eq(root->operands[1]->code, POINTWISE_logical_and);
    ck_assert_double_eq(root->operands[1]->operands[1]->operands[1]->constant.real, -1.5);

    const struct value *difference = root->operands[0]->operands[0];
    ck_assert_int_eq(difference->operands[1]->code, POINTWISE_mul);
    ck_assert_ptr_eq(difference->operands[0]->operands[0], x);
    ck_assert_ptr_eq(difference->operands[0]->operands[1], xx);
}

START_TEST(a_wrong_formula_is_an_internal_error) {
    static const char *const formulas[] = {"x +", "y", "exp(x, x)", "nothing(x)", "(x", "x x"};
    struct value *x = FLOATS(&graph, 2);
    struct error error;
    for (int i = 0; i < COUNT_OF(formulas); i++) {
        FORMULA(&graph, formulas[i], x);
        ck_assert_msg(graph_status(&graph, &error) == STATUS_INTERNAL, "%s was accepted", formulas[i]);
    }
}

START_TEST(a_failed_op_leaves_nothing_in_the_graph) {
    struct call *call = call_new(&graph, op_find("linear", strlen("linear")));
    call->arguments[0] = (struct argument)TENSOR(FLOATS(&graph, 4, 3));
    call->arguments[1] = (struct argument)TENSOR(FLOATS(&graph, 5, 3));
    call->arguments[2] = (struct argument)TENSOR(FLOATS(&graph, 6));
    struct error error;
    ck_assert_int_eq(graph_apply(&graph, call, &error), STATUS_INVALID_ARGUMENT);
    ck_assert_str_eq(error.message, "linear: shape [6] does not broadcast to [4, 5]");
    ck_assert_int_eq(graph.values.count, 3);
    ck_assert_int_eq(graph.calls.count, 0);
    ck_assert(!graph_failed(&graph));
}

START_TEST(ops_that_add_no_node_count_toward_the_limit_too) {
    struct call *call = call_new(&graph, op_find("cast", strlen("cast")));
    call->arguments[0] = (struct argument)TENSOR(FLOATS(&graph, 1));
    call->arguments[1] = (struct argument){true, .dtype = DTYPE_FLOAT32};
    struct error error;
    for (int i = 0; i <= LIMIT_GRAPH_NODES; i++)
        graph_apply(&graph, call, &error);
    ck_assert_int_eq(graph.calls.count, LIMIT_GRAPH_NODES);
    ck_assert_int_eq(error.code, STATUS_LIMIT_EXCEEDED);
}

static struct value *scaled_softmax(struct graph *in, struct value *x, double scale) {
    struct value *scaled = APPLY(in, "mul", TENSOR(x), TENSOR(build_real(in, scale)));
    return APPLY(in, "softmax", TENSOR(scaled), {true, .integer = -1});
}

static bool same_key(const struct lowered *a, const struct lowered *b) {
    return a->words.count == b->words.count &&
           memcmp(a->words.items, b->words.items, sizeof(int64_t) * (size_t)a->words.count) == 0;
}

START_TEST(the_key_holds_shapes_but_no_numbers_and_nothing_dead) {
    struct lowered keys[3];
    for (int i = 0; i < COUNT_OF(keys); i++) {
        struct value *x = FLOATS(&graph, 4, i < 2 ? 8 : 9);
        if (i == 1)
            APPLY(&graph, "exp", TENSOR(x));
        keys[i] = must_lower(&graph, VALUES(scaled_softmax(&graph, x, 2.5 + i)));
        graph_free(&graph);
    }
    ck_assert(same_key(&keys[0], &keys[1]));
    ck_assert(!same_key(&keys[0], &keys[2]));
    ck_assert_double_eq(keys[1].scalars.items[0].real, 3.5);
    for (int i = 0; i < COUNT_OF(keys); i++)
        lowered_free(&keys[i]);
}

START_TEST(a_source_applied_to_another_graph_lowers_the_same) {
    struct value *y = scaled_softmax(&graph, FLOATS(&graph, 4, 8), 0.1);
    struct text source = {0};
    struct error error;
    ck_assert_int_eq(source_write(&graph, VALUES(y), &source, &error), STATUS_OK);
    ck_assert_ptr_nonnull(memmem(source.bytes, source.size, "softmax", strlen("softmax")));
    struct lowered first = must_lower(&graph, VALUES(y));
    graph_free(&graph);

    struct values outputs;
    ck_assert_int_eq(source_apply(&graph, &source, VALUES(FLOATS(&graph, 4, 8)), &outputs, &error),
                     STATUS_OK);
    struct lowered second = must_lower(&graph, outputs);
    ck_assert_int_eq(first.words.count, second.words.count);
    ck_assert_double_eq(second.scalars.items[0].real, 0.1);
    ck_assert(type_equal(&outputs.items[0]->type, &(struct type){DTYPE_FLOAT32, SHAPE(4, 8)}));

    ck_assert_int_eq(source_apply(&graph, &source, VALUES(FLOATS(&graph, 8, 4)), &outputs, &error),
                     STATUS_INVALID_ARGUMENT);
    ck_assert_str_eq(error.message, "input 0 is float32[8, 4], expected float32[4, 8]");
    lowered_free(&first);
    lowered_free(&second);
    text_free(&source);
}

START_TEST(a_cause_reaches_only_the_outputs_that_depend_on_it) {
    struct value *x = FLOATS(&graph, 3), *y = FLOATS(&graph, 3);
    struct value *checked =
        build_check(&graph, FORMULA(&graph, "x > 0", x), NULL, STATUS_INVALID_ARGUMENT, "no");
    struct lowered lowered = must_lower(&graph, VALUES(FORMULA(&graph, "x + 1", x),
                                                       FORMULA(&graph, "where(checked, x, 0)", checked, x),
                                                       FORMULA(&graph, "where(checked, y, 0)", checked, y)));
    int64_t causes[3];
    ck_assert(lowered_trace(&lowered, (int64_t[]){NO_CAUSE, 5}, (int64_t[]){7}, causes));
    ck_assert_mem_eq(causes, ((int64_t[]){NO_CAUSE, 7, 5}), sizeof causes);

    struct lowered part;
    struct error error;
    int32_t inputs[2] = {-1, -1};
    ck_assert_int_eq(lowered_part(&lowered, 0, 1, &part, inputs, &error), STATUS_OK);
    ck_assert_int_eq(part.input_count, 1);
    ck_assert_int_eq(part.checks.count, 0);
    ck_assert_int_eq(inputs[0], 0);
    lowered_free(&part);
    lowered_free(&lowered);
}

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, every_entry_of_the_table_parses_and_has_its_own_name);
    tcase_add_test(tests, a_malformed_signature_is_refused);
    tcase_add_test(tests, formulas_bind_as_in_python);
    tcase_add_test(tests, a_wrong_formula_is_an_internal_error);
    tcase_add_test(tests, a_failed_op_leaves_nothing_in_the_graph);
    tcase_add_test(tests, ops_that_add_no_node_count_toward_the_limit_too);
    tcase_add_test(tests, the_key_holds_shapes_but_no_numbers_and_nothing_dead);
    tcase_add_test(tests, a_source_applied_to_another_graph_lowers_the_same);
    tcase_add_test(tests, a_cause_reaches_only_the_outputs_that_depend_on_it);
}
