// What lies between convolutions with channels last is never transposed. tests/python checks its results.
#include "graphs.h"

#include "graph/plan/convolution.h"

enum { BATCH = 4, CHANNELS = 8, SIDE = 12, IMAGE_ELEMENTS = BATCH * CHANNELS * SIDE * SIDE };

static struct graph graph;
static struct plan_rules rules;
static struct plan plan;

static bool never(const struct plan_rules *own, int64_t rows, int64_t row_length, bool contiguous_rows) {
    (void)own, (void)rows, (void)row_length, (void)contiguous_rows;
    return false;
}

static void set_up(void) {
    rules = plain_rules;
    rules.may_revisit_rows = never;
    rules.most_kernels_per_launch = 1;
    graph_init(&graph);
    graph.rules = &rules;
    graph.tf32.convolution = true;
}

static void tear_down(void) {
    graph_free(&graph);
    plan_free(&plan);
}

// A call keeps its arguments.
static const int64_t numbers[] = {0, 1, 2, 3};
#define INTEGERS(number)                          \
    {                                             \
        true, .integers = { 1, &numbers[number] } \
    }

static struct value *convolve(struct value *x, struct value *weight, int64_t stride) {
    return APPLY(&graph, "conv2d", TENSOR(x), TENSOR(weight), {0}, INTEGERS(stride), INTEGERS(0), INTEGERS(1),
                 {true, .integer = 1});
}

static struct value *normalize(struct value *x) {
    return APPLY(&graph, "batch_norm", TENSOR(x), {0}, {0}, {0}, {0}, {true, .flag = true},
                 {true, .real = 0.1}, {true, .real = 1e-5});
}

static struct value *residual(struct value *x, struct value *y) {
    x = normalize(x);
    return FORMULA(&graph, "relu(x + y)", x, y);
}

static struct value *pooled(struct value *x, struct value *y) {
    return APPLY(&graph, "max_pool2d", TENSOR(residual(x, y)), INTEGERS(3), INTEGERS(1), INTEGERS(1),
                 INTEGERS(1), {true});
}

static struct value *joined(struct value *x, struct value *y) {
    struct value *both = normalize(build_concatenate(&graph, (struct value *[]){x, y}, 2, 1));
    return build_slice(&graph, FORMULA(&graph, "relu(both)", both), 1, 2, CHANNELS, 1);
}

static void plan_with_gradients(struct value *output, struct value *weight) {
    struct value *loss = build_reduce(&graph, REDUCTION_SUM, FORMULA(&graph, "output * output", output), 0xf);
    struct value *gradient;
    build_gradients(&graph, loss, VALUES(weight), &gradient, NULL);
    struct lowered lowered = must_lower(&graph, VALUES(loss, gradient));
    struct error error;
    ck_assert_int_eq(plan_build(lowered.words.items, &rules, OPTIMIZE_ALL, &plan, &error), STATUS_OK);
    lowered_free(&lowered);
}

// Whether the kernel's images differ in the dimension along which they are contiguous.
static bool transposes(const struct kernel *kernel) {
    unsigned contiguous = 0;
    for (const struct access *access = kernel->accesses; access < kernel->accesses + kernel->access_count;
         access++)
        for (int d = 0; d < kernel->rank; d++)
            if (access->buffer >= 0 && plan.buffers[access->buffer].size >= IMAGE_ELEMENTS &&
                access->strides[d] == 1)
                contiguous |= 1U << d;
    return __builtin_popcount(contiguous) > 1;
}

START_TEST(only_the_input_is_transposed) {
    static struct value *(*const layers[])(struct value *, struct value *) = {residual, pooled, joined};
    struct value *weight = FLOATS(&graph, CHANNELS, CHANNELS, 1, 1);
    struct value *x = convolve(FLOATS(&graph, BATCH, CHANNELS, SIDE, SIDE), weight, 1);
    plan_with_gradients(convolve(layers[_i](convolve(x, weight, 1), x), weight, 1), weight);
    int count = 0;
    for (int i = 0; i < plan.launch_count; i++)
        count += plan.launches[i].kind == LAUNCH_FUSED && transposes(plan.launches[i].fused.kernels);
    ck_assert_int_eq(count, 1);
}

START_TEST(a_strided_convolution_of_few_channels_is_folded) {
    struct value *weight = FLOATS(&graph, 8, 3, 7, 7);
    plan_with_gradients(convolve(FLOATS(&graph, 16, 3, 69, 69), weight, 2), weight);
    int count = 0;
    for (int i = 0; i < plan.launch_count; i++) {
        if (plan.launches[i].kind != LAUNCH_BUILTIN)
            continue;
        struct convolution convolution = convolution_of(&plan.launches[i].builtin->builtin);
        count += convolution.channels == 16 && convolution.along[2].kernel == 4 &&
                 convolution.along[2].stride == 1;
    }
    ck_assert_int_eq(count, 2);
}

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, only_the_input_is_transposed, 0, 3);
    tcase_add_test(tests, a_strided_convolution_of_few_channels_is_folded);
}
