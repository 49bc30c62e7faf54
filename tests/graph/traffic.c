// The bytes that the plans of a transformer's parts move, in mixed precision.
#include "graphs.h"

#include "base/sizes.h"

enum { ROWS = 4096, WIDTH = 512, HALF_BYTES = ROWS * WIDTH * 2 };

static struct graph graph;
static struct plan plan;
static struct plan_rules rules;

static bool offers_any_strides(const struct plan_rules *self, const struct builtin_launch *launch) {
    (void)self, (void)launch;
    return true;
}

static void set_up(void) {
    rules = plain_rules;
    rules.offers = offers_any_strides;
    rules.overwrites_loads = true;
    graph_init(&graph);
    graph.rules = &rules;
    graph.autocast = DTYPE_BFLOAT16;
    graph.seed = graph.step = build_integer(&graph, 0);
}

static void tear_down(void) {
    graph_free(&graph);
    plan_free(&plan);
}

static struct value *halves(struct shape shape) {
    return graph_input(&graph, &(struct type){DTYPE_BFLOAT16, shape}, false);
}

// Plans the loss and the inputs' gradients, and gives what its kernels move, in tensors of HALF_BYTES.
static double plan_passes(struct value *loss, struct values inputs) {
    struct value *outputs[4] = {loss};
    build_gradients(&graph, loss, inputs, outputs + 1, NULL);
    plan = must_plan(&graph, (struct values){1 + inputs.count, outputs}, OPTIMIZE_ALL);
    double bytes = 0;
    for (int i = 0; i < plan.launch_count; i++)
        bytes += plan.launches[i].kind == LAUNCH_FUSED ? plan.launches[i].bytes : 0;
    return bytes / HALF_BYTES;
}

// A loss that only matmuls touch the value for.
static struct value *projected(struct value *value) {
    struct value *narrow = APPLY(&graph, "linear", TENSOR(value), TENSOR(halves(SHAPE(2, WIDTH))));
    return build_reduce(&graph, REDUCTION_SUM, narrow, all_dims(narrow));
}

START_TEST(logits_are_read_once_and_their_gradient_takes_their_place) {
    struct value *x = halves(SHAPE(ROWS, 8)), *weight = FLOATS(&graph, WIDTH, 8);
    struct value *labels = graph_input(&graph, &(struct type){DTYPE_INT64, SHAPE(ROWS)}, false);
    struct value *logits = APPLY(&graph, "linear", TENSOR(x), TENSOR(weight));
    struct value *loss = APPLY(&graph, "cross_entropy", TENSOR(logits), TENSOR(labels), {0},
                               {true, .integer = -100}, {true, .text = "mean"});
    ck_assert_double_lt(plan_passes(loss, VALUES(x, weight)), 2.1);
    ck_assert_double_lt((double)plan.scratch_bytes, 1.1 * HALF_BYTES);
}

START_TEST(a_bias_and_an_activation_take_one_pass_each_way) {
    struct value *x = halves(SHAPE(ROWS, 8)), *weight = FLOATS(&graph, WIDTH, 8),
                 *bias = FLOATS(&graph, WIDTH);
    struct value *y =
        APPLY(&graph, "gelu", TENSOR(APPLY(&graph, "linear", TENSOR(x), TENSOR(weight), TENSOR(bias))),
              {true, .text = "tanh"});
    ck_assert_double_lt(plan_passes(projected(y), VALUES(x, weight, bias)), 5.1);
}

START_TEST(attention_on_a_packed_projection_copies_nothing) {
    struct value *x = halves(SHAPE(4, ROWS / 4, 3, 8, WIDTH / 8)), *parts[3];
    struct value *packed = build_permute(&graph, x, (int[]){2, 0, 3, 1, 4});
    struct value *first = APPLY(&graph, "unbind", TENSOR(packed), {true});
    for (int i = 0; i < 3; i++)
        parts[i] = _i ? APPLY(&graph, "select", TENSOR(packed), {true}, {true, .integer = i})
                      : first->call->results.items[i];
    struct value *y =
        APPLY(&graph, "scaled_dot_product_attention", TENSOR(parts[0]), TENSOR(parts[1]), TENSOR(parts[2]));
    y = build_reshape(&graph, build_transpose(&graph, y, 1, 2), &SHAPE(ROWS, WIDTH));
    ck_assert_double_lt(plan_passes(projected(y), VALUES(x)), 0.1);

    const struct builtin_launch *backward = plan.launches[plan.launch_count - 1].builtin;
    for (int i = 0; i < 3; i++) {
        const struct layout *result = &backward->results[i];
        ck_assert_int_eq(plan.buffers[result->buffer].slot, plan_slot_count(&plan) - 1);
        ck_assert_int_eq(result->offset, backward->operands[i].offset);
        ck_assert_mem_eq(result->strides, backward->operands[i].strides, sizeof result->strides);
    }
}

START_TEST(a_tied_embedding_is_scattered_onto_its_other_gradient) {
    struct value *table = FLOATS(&graph, ROWS, WIDTH);
    struct value *ids = graph_input(&graph, &(struct type){DTYPE_INT64, SHAPE(2)}, false);
    struct value *logits = APPLY(
        &graph, "linear", TENSOR(APPLY(&graph, "embedding", TENSOR(ids), TENSOR(table))), TENSOR(table));
    ck_assert_double_lt(plan_passes(build_reduce(&graph, REDUCTION_SUM, logits, 3), VALUES(table)), 6.1);
}

START_TEST(a_matrix_and_its_transpose_share_one_copy) {
    struct value *heads = build_transpose(&graph, halves(SHAPE(4, 8, ROWS / 4, WIDTH / 8)), 1, 2);
    struct value *x = build_reshape(&graph, heads, &SHAPE(ROWS, WIDTH)),
                 *weight = FLOATS(&graph, WIDTH, WIDTH);
    ck_assert_double_lt(
        plan_passes(projected(APPLY(&graph, "linear", TENSOR(x), TENSOR(weight))), VALUES(weight)), 3);
}

START_TEST(a_lookup_reads_a_half_type_without_a_wider_copy) {
    struct value *labels = graph_input(&graph, &(struct type){DTYPE_INT64, SHAPE(ROWS)}, false);
    struct value *loss = APPLY(&graph, "nll_loss", TENSOR(halves(SHAPE(ROWS, WIDTH))), TENSOR(labels), {0},
                               {true, .integer = -100}, {true, .text = "mean"});
    ck_assert_double_lt(plan_passes(loss, (struct values){0}), 0.1);
}

START_TEST(an_odd_number_of_outputs_leaves_every_matrix_aligned) {
    struct value *x = halves(SHAPE(ROWS, 8)), *weight = FLOATS(&graph, WIDTH + 1, 8);
    struct value *y = APPLY(&graph, "linear", TENSOR(x), TENSOR(weight));
    plan_passes(build_reduce(&graph, REDUCTION_SUM, FORMULA(&graph, "sin(y)", y), 3), VALUES(x, weight));
    int matmuls = 0;
    for (const struct launch *launch = plan.launches; launch < plan.launches + plan.launch_count; launch++)
        if (launch->kind == LAUNCH_MATMUL) {
            matmuls++;
            ck_assert_int_eq(
                (launch->matmul.left.leading | launch->matmul.right.leading | launch->matmul.n) & 7, 0);
        }
    ck_assert_int_eq(matmuls, 3);
}

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, logits_are_read_once_and_their_gradient_takes_their_place);
    tcase_add_test(tests, a_bias_and_an_activation_take_one_pass_each_way);
    tcase_add_loop_test(tests, attention_on_a_packed_projection_copies_nothing, 0, 2);
    tcase_add_test(tests, a_tied_embedding_is_scattered_onto_its_other_gradient);
    tcase_add_test(tests, a_matrix_and_its_transpose_share_one_copy);
    tcase_add_test(tests, a_lookup_reads_a_half_type_without_a_wider_copy);
    tcase_add_test(tests, an_odd_number_of_outputs_leaves_every_matrix_aligned);
}
