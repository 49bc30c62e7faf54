// Gradient checkpointing: the same results from less scratch.
#include "graphs.h"

#include "base/sizes.h"
#include "support/reference.h"

#include <math.h>
#include <stdlib.h>

enum { WIDTH = 4, LAYERS_MAX = 100, LARGE_BATCH = 1 << 20 };
enum layer { POINTWISE_ONLY, RESIDUAL, NORMALIZED, REARRANGED, LAYER_KINDS };

struct network {
    struct lowered lowered;
    struct plan plan;
    int64_t elements; // That every slot has room for.
};

static struct value *apply_layer(struct graph *graph, enum layer kind, struct value *x,
                                 struct value *weight) {
    if (kind == POINTWISE_ONLY) {
        struct value *gain = build_slice(graph, weight, 0, 0, 1, 1);
        return FORMULA(graph, "x + tanh(x * gain)", x, gain);
    }
    struct value *y = APPLY(graph, "tanh", TENSOR(APPLY(graph, "linear", TENSOR(x), TENSOR(weight))));
    if (kind == NORMALIZED)
        y = APPLY(graph, "batch_norm", TENSOR(y), TENSOR(FLOATS(graph, WIDTH)), TENSOR(FLOATS(graph, WIDTH)),
                  {0}, {0}, {true, .flag = true}, {true, .real = 0.5}, {true, .real = 1});
    if (kind == REARRANGED) {
        struct value *halves[] = {build_slice(graph, y, 1, WIDTH / 2, WIDTH / 2, 1),
                                  build_slice(graph, x, 1, 0, WIDTH / 2, 1)};
        y = APPLY(graph, "sort", TENSOR(build_concatenate(graph, halves, 2, 1)), {true, .integer = 1});
        struct strided first_row = {.strides = {WIDTH, 1}};
        y = build_place(graph, y, build_slice(graph, x, 0, 1, 1, 1), &first_row);
    }
    y = APPLY(graph, "dropout", TENSOR(y), {true, .real = 0.25}, {true, .flag = true});
    return FORMULA(graph, "x + sin(y)", x, y);
}

// Its outputs are the weights' gradients.
static struct network plan_network(enum layer kind, int layers, int64_t batch, bool recompute) {
    struct graph graph;
    graph_init(&graph);
    struct plan_rules rules = plain_rules;
    rules.overwrites_loads = recompute && batch < LARGE_BATCH; // This way a GPU's use of space gets run too.
    graph.rules = &rules;
    graph.recompute = recompute;
    graph.seed = graph.step = build_cast(&graph, build_integer(&graph, 1), DTYPE_INT64);
    struct value *x = FLOATS(&graph, batch, WIDTH), *weights[LAYERS_MAX], *gradients[LAYERS_MAX];
    for (int i = 0; i < layers; i++) {
        weights[i] = FLOATS(&graph, WIDTH, WIDTH);
        x = apply_layer(&graph, kind, x, weights[i]);
    }
    build_gradients(&graph, build_reduce(&graph, REDUCTION_SUM, x, all_dims(x)),
                    (struct values){layers, weights}, gradients, NULL);
    struct values outputs = {layers, gradients};
    struct network network = {must_lower(&graph, outputs), must_plan(&graph, outputs, OPTIMIZE_ALL),
                              MAX(batch, WIDTH) * WIDTH};
    graph_free(&graph);
    return network;
}

static void free_network(struct network *network) {
    lowered_free(&network->lowered);
    plan_free(&network->plan);
}

// Gives the inputs and outputs after a run, one after another.
static float *run(const struct network *network) {
    int count = network->plan.input_count + network->plan.output_count;
    float *memory = NEW_ARRAY(float, count * network->elements);
    void **slots = NEW_ARRAY(void *, plan_slot_count(&network->plan));
    slots[SLOT_SCRATCH] = memory_zeroed(1, (size_t)network->plan.scratch_bytes);
    for (int i = 0; i < count; i++)
        slots[SLOT_FIRST_INPUT + i] = memory + i * network->elements;
    uint64_t state = 1;
    for (int64_t i = 0; i < network->plan.input_count * network->elements; i++)
        memory[i] = (float)next_random(&state, 1000) / 1000 - 0.5F;
    reference_run(&network->plan,
                  &(struct bindings){.slots = slots, .scalars = network->lowered.scalars.items});
    memory_free(slots[SLOT_SCRATCH]);
    memory_free(slots);
    return memory;
}

START_TEST(gradients_random_numbers_and_assigns_are_the_same) {
    for (int layers = 1; layers <= 16; layers += 5) {
        struct network plain = plan_network(_i, layers, 64, false),
                       again = plan_network(_i, layers, 64, true);
        float *expected = run(&plain), *found = run(&again);
        int64_t count = (plain.plan.input_count + layers) * plain.elements;
        const float *last_gradient = expected + count - plain.elements;
        ck_assert(last_gradient[0] != 0 || last_gradient[WIDTH * WIDTH - 1] != 0);
        for (int64_t i = 0; i < count; i++)
            if (!(fabsf(found[i] - expected[i]) <= 1e-5F * (1 + fabsf(expected[i]))))
                ck_abort_msg("element %d is %g, expected %g", (int)i, found[i], expected[i]);
        memory_free(expected);
        memory_free(found);
        free_network(&plain);
        free_network(&again);
    }
}

START_TEST(a_deep_network_needs_a_third_of_the_scratch_or_less) {
    struct network plain = plan_network(_i, LAYERS_MAX, LARGE_BATCH, false),
                   again = plan_network(_i, LAYERS_MAX, LARGE_BATCH, true);
    ck_assert_int_lt(3 * again.plan.scratch_bytes, plain.plan.scratch_bytes);
    ck_assert_double_lt(again.plan.seconds, 1.6 * plain.plan.seconds);
    free_network(&plain);
    free_network(&again);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, gradients_random_numbers_and_assigns_are_the_same, 0, LAYER_KINDS);
    tcase_add_loop_test(tests, a_deep_network_needs_a_third_of_the_scratch_or_less, 0, LAYER_KINDS);
}
