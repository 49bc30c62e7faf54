// A value is computed again only where that is quicker than loading it, and gives the same bits.
#include "graphs.h"

#include "support/reference.h"

enum { ROWS = 96, WIDTH = 16, INPUTS = 2, OUTPUTS = 2 };

struct outcome {
    float tensors[INPUTS + OUTPUTS][ROWS * WIDTH];
    int passes; // Loads and stores of whole activations, in kernels.
};

static bool never(const struct plan_rules *rules, int64_t rows, int64_t row_length, bool contiguous_rows) {
    (void)rules, (void)rows, (void)row_length, (void)contiguous_rows;
    return false;
}

static int count_passes(const struct plan *plan) {
    int passes = 0;
    for (const struct launch *launch = plan->launches; launch < plan->launches + plan->launch_count; launch++)
        for (int k = 0; launch->kind == LAUNCH_FUSED && k < launch->fused.count; k++) {
            const struct kernel *kernel = &launch->fused.kernels[k];
            for (int i = 0; i < kernel->instruction_count; i++)
                passes += kernel->instructions[i].access >= 0 &&
                          kernel->instructions[i].varies == (1U << kernel->rank) - 1 &&
                          kernel_extent(kernel, 0, kernel->rank) == (int64_t)ROWS * WIDTH;
        }
    return passes;
}

static void run(const struct plan *plan, const struct lowered *lowered, struct outcome *outcome) {
    void *slots[SLOT_FIRST_INPUT + INPUTS + OUTPUTS] = {memory_zeroed(1, (size_t)plan->scratch_bytes)};
    uint64_t state = 1;
    for (int t = 0; t < INPUTS + OUTPUTS; t++) {
        slots[SLOT_FIRST_INPUT + t] = outcome->tensors[t];
        for (int i = 0; i < ROWS * WIDTH; i++)
            outcome->tensors[t][i] = t < INPUTS ? (float)next_random(&state, 1000) / 1000 - 0.5F : 0;
    }
    reference_run(plan, &(struct bindings){.slots = slots, .scalars = lowered->scalars.items});
    memory_free(slots[SLOT_SCRATCH]);
}

// The gradients of a batch norm and a ReLU between matmuls.
static void train(double flops_per_byte, struct outcome *outcome) {
    struct plan_rules rules = plain_rules;
    rules.may_revisit_rows = never;
    rules.flops_per_second[DTYPE_FLOAT32] = flops_per_byte * rules.bytes_per_second;
    struct graph graph;
    graph_init(&graph);
    graph.rules = &rules;
    struct value *inputs[] = {FLOATS(&graph, ROWS, WIDTH), FLOATS(&graph, WIDTH, WIDTH)}, *gradients[OUTPUTS];
    struct value *y = APPLY(&graph, "linear", TENSOR(inputs[0]), TENSOR(inputs[1]));
    y = APPLY(&graph, "batch_norm", TENSOR(y), {0}, {0}, {0}, {0}, {true, .flag = true}, {true, .real = 0.1},
              {true, .real = 1e-5});
    y = APPLY(&graph, "linear", TENSOR(FORMULA(&graph, "relu(y)", y)), TENSOR(inputs[1]));
    build_gradients(&graph, build_reduce(&graph, REDUCTION_SUM, FORMULA(&graph, "y * y", y), 3),
                    (struct values){INPUTS, inputs}, gradients, NULL);
    struct lowered lowered = must_lower(&graph, (struct values){OUTPUTS, gradients});
    struct plan plan = must_plan(&graph, (struct values){OUTPUTS, gradients}, OPTIMIZE_ALL);
    outcome->passes = count_passes(&plan);
    run(&plan, &lowered, outcome);
    plan_free(&plan);
    lowered_free(&lowered);
    graph_free(&graph);
}

START_TEST(a_relu_after_a_norm_is_rederived_where_arithmetic_is_cheap) {
    static struct outcome loading, rederiving;
    train(0.1, &loading);
    train(16, &rederiving);
    ck_assert_int_eq(rederiving.passes,
                     loading.passes - 2); // Neither the mask is loaded nor the product stored.
    ck_assert_float_ne(loading.tensors[INPUTS][0], 0);
    ck_assert_mem_eq(rederiving.tensors, loading.tensors, sizeof loading.tensors);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_relu_after_a_norm_is_rederived_where_arithmetic_is_cheap);
}
