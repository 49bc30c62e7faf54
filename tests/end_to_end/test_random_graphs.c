// Seeded random graphs give the same results on an optimising daemon as on one with --no-optimize or
// without one fusion rule, and on a GPU as on the CPU.
// $TENSORD_TEST_GRAPHS sets how many, for a longer search.
#include "expression.h"

#include "base/sizes.h"

#include <err.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    GRAPHS = 30,
    INPUTS = 3,
    OUTPUTS = 3,
    OPS = 24,
    ELEMENTS_MAX = 20000,
    ROUNDS = 4,
    GRAPHS_PER_RULE = 3
};

static struct test_daemon plain_daemon, cpu_daemon;
static char rule_names[65][64];

struct value {
    td_tensor tensor;
    td_type type;
    double bound; // On the size of an element. Values are kept small, so that one tolerance fits all.
};

struct graph {
    uint64_t seed;
    struct value values[INPUTS + OPS];
    int count;
    td_tensor made[4 * OPS]; // Every handle, to free when the ops are lazy.
    size_t made_count;
};

static int64_t elements_of(const td_type *type) {
    int64_t count = 1;
    for (int d = 0; d < type->rank; d++)
        count *= type->shape[d];
    return count;
}

static td_tensor keep(struct graph *graph, td_tensor tensor) {
    return graph->made[graph->made_count++] = tensor;
}

// One op, whose operands are x and y.
static struct value PRINTF_LIKE(5, 6)
    apply(struct graph *graph, struct value x, struct value y, double bound, const char *format, ...) {
    char text[128];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    struct value result = {keep(graph, EVALUATE(text, x.tensor, y.tensor)), .bound = bound};
    OK(td_describe(td, result.tensor, &result.type));
    return result;
}

// Recent values mostly, which makes chains; older ones make shared subexpressions.
static struct value pick(const struct graph *graph) {
    return graph->values[graph->count - 1 - draw_below(draw() < 0.6 ? 2 : graph->count)];
}

static bool broadcasts(const td_type *a, const td_type *b) {
    int64_t count = 1;
    for (int d = 1; d <= MAX(a->rank, b->rank); d++) {
        int64_t left = d <= a->rank ? a->shape[a->rank - d] : 1,
                right = d <= b->rank ? b->shape[b->rank - d] : 1;
        if (left != right && left != 1 && right != 1)
            return false;
        count *= MAX(left, right);
    }
    return count <= ELEMENTS_MAX;
}

// Kinks lie away from 0, where a difference in rounding could put a value on either side.
static struct value add_unary(struct graph *graph, struct value x) {
    static const char *const smooth[] = {"tanh(a)", "sigmoid(a)", "sin(a)", "cos(a)"};
    static const char *const others[] = {"neg(a)", "mul(a, 0.7)", "maximum(a, 0.137)", "clone(a)",
                                         "dropout(a, 0.25)"};
    if (draw() < 0.5)
        return apply(graph, x, x, 1, "%s", smooth[draw_below(COUNT_OF(smooth))]);
    if (draw() < 0.25)
        return apply(graph, apply(graph, x, x, 0, "sub(a, 0.0713)"), x, x.bound, "relu(a)");
    return apply(graph, x, x, 1.4 * x.bound, "%s", others[draw_below(COUNT_OF(others))]);
}

static struct value add_binary(struct graph *graph, struct value x) {
    struct value y = x;
    for (int tries = 0; tries < 8 && y.tensor.as.handle == x.tensor.as.handle; tries++) {
        struct value other = graph->values[draw_below(graph->count)];
        y = broadcasts(&x.type, &other.type) ? other : y;
    }
    if (draw() < 0.4)
        return apply(graph, x, y, x.bound * y.bound, "mul(a, b)");
    if (draw() < 0.8)
        return apply(graph, x, y, x.bound + y.bound, draw() < 0.5 ? "add(a, b)" : "sub(b, a, 0.5)");
    return apply(graph, apply(graph, x, x, 0, "gt(a, 0.213)"), y, y.bound + 1, "where(a, b, -0.5)");
}

static struct value add_view(struct graph *graph, struct value x) {
    int rank = x.type.rank, dim = draw_below(rank), size = (int)x.type.shape[dim];
    switch (draw_below(5)) {
    case 0:
        return apply(graph, x, x, x.bound, "slice(a, %d, %d, none, %d)", dim, draw_below(size / 2),
                     1 + dim % 2);
    case 1:
        return apply(graph, x, x, x.bound, draw() < 0.5 ? "reshape(a, [%d, -1])" : "reshape(a, [-1, 1, %d])",
                     size);
    case 2:
        if (rank == 2 && elements_of(&x.type) * 3 <= ELEMENTS_MAX)
            return apply(graph, x, x, x.bound, "expand(a, [3, -1, -1])");
        return apply(graph, x, x, x.bound, rank == 3 ? "permute(a, [2, 0, 1])" : "transpose(a, 0, -1)");
    default:
        return apply(graph, x, x, x.bound, "transpose(a, %d, %d)", dim, (dim + 1) % rank);
    }
}

static struct value add_reduction(struct graph *graph, struct value x) {
    int dim = draw_below(x.type.rank);
    const char *keepdim = draw() < 0.7 ? "true" : "false";
    switch (draw_below(6)) {
    case 0:
        return apply(graph, x, x, x.bound * (double)x.type.shape[dim], "sum(a, [%d], %s)", dim, keepdim);
    case 1:
        return apply(graph, x, x, x.bound, "mean(a, [%d], %s)", dim, keepdim);
    case 2:
        return apply(graph, x, x, x.bound, "amax(a, [%d], %s)", dim, keepdim);
    case 3:
        return apply(graph, x, x, 1, "softmax(a, %d)", dim);
    case 4:
        return apply(graph, x, x, 2 * x.bound + 10, "log_softmax(a, %d)", dim);
    default:
        return apply(graph, x, x, x.bound, "mean(a, none, %s)", keepdim);
    }
}

static struct value add_product(struct graph *graph, struct value x) {
    int64_t k = x.type.shape[x.type.rank - 1], rows = elements_of(&x.type) / k, n = 1 + draw_below(20);
    if (rows * MAX(rows, n) > ELEMENTS_MAX)
        return add_reduction(graph, x);
    if (x.type.rank > 1 && draw() < 0.3) {
        struct value mirrored = apply(graph, x, x, 0, "transpose(a, -1, -2)");
        struct value square = apply(graph, x, mirrored, 0, "matmul(a, b)");
        return apply(graph, square, x, x.bound * x.bound, "div(a, %lld)", (long long)k);
    }
    double range = 1 / sqrt((double)k);
    struct value result = {.bound = 3 * x.bound + 1};
    td_tensor weight = keep(graph, upload(array_uniform(x.type.dtype, TD_INTS(n, k), -range, range)));
    td_tensor bias =
        draw() < 0.5 ? TD_NONE : keep(graph, upload(array_uniform(x.type.dtype, TD_INTS(n), -1, 1)));
    result.tensor = keep(graph, EVALUATE("linear(a, b, c)", x.tensor, weight, bias));
    OK(td_describe(td, result.tensor, &result.type));
    return result;
}

// What the fusion rules recognise.
static struct value add_spelled(struct graph *graph, struct value x) {
    int half = (int)x.type.shape[x.type.rank - 1] / 2;
    if (half == 0 || draw() < 0.5)
        return apply(graph, x, x, x.bound, "mul(mul(a, 0.5), add(erf(div(a, %.17g)), 1))", M_SQRT2);
    struct value first = apply(graph, x, x, 0, "slice(a, -1, 0, %d)", half);
    struct value second = apply(graph, x, x, 0, "neg(slice(a, -1, %d))", half);
    OK(td_cat(td, TD_TENSORS(second.tensor, first.tensor), -1, &x.tensor));
    keep(graph, x.tensor);
    return x;
}

static void add_op(struct graph *graph) {
    static struct value (*const kinds[])(struct graph *, struct value) = {
        add_binary, add_binary, add_binary,    add_unary,   add_unary,
        add_view,   add_view,   add_reduction, add_product, add_spelled};
    struct value x = pick(graph);
    struct value result = (x.type.rank ? kinds[draw_below(COUNT_OF(kinds))] : add_binary)(graph, x);
    if (result.bound > 16)
        result =
            apply(graph, apply(graph, result, x, 0, "mul(a, %f)", 4 / result.bound + 1e-3), x, 1, "sin(a)");
    graph->values[graph->count++] = result;
}

static void build(struct graph *graph, td_tensors inputs, td_tensor *outputs) {
    seed_test(graph->seed);
    graph->made_count = 0;
    for (graph->count = 0; graph->count < INPUTS; graph->count++) {
        graph->values[graph->count] = (struct value){inputs.items[graph->count], .bound = 1};
        OK(td_describe(td, inputs.items[graph->count], &graph->values[graph->count].type));
    }
    while (graph->count < INPUTS + OPS)
        add_op(graph);
    for (int i = 0; i < OUTPUTS; i++)
        OK(td_clone(td, graph->values[graph->count - 1 - i * draw_below(OPS / OUTPUTS)].tensor, &outputs[i]));
}

static td_status build_with_gradients(td_client *client, td_tensors inputs, td_tensor *results, void *graph) {
    build(graph, inputs, results);
    td_tensor total = td_float(0);
    for (int i = 0; i < OUTPUTS; i++)
        total = EVALUATE("add(a, sum(sin(b)))", total, results[i]);
    return td_grad(client, total, inputs, results + OUTPUTS, INPUTS);
}

// The shapes depend on the seed alone, and the values on the round too.
static void upload_inputs(uint64_t seed, int round, td_tensor inputs[INPUTS]) {
    static const int64_t sizes[] = {1, 2, 3, 5, 8, 16, 33, 70};
    seed_test(~seed);
    int64_t a = sizes[draw_below(4)], b = sizes[draw_below(8)],
            c = draw() < 0.3 ? b : sizes[1 + draw_below(7)];
    const td_ints shapes[INPUTS] = {TD_INTS(a, b, c), TD_INTS(b, c), TD_INTS(c)};
    seed_test(seed * ROUNDS + (uint64_t)round);
    for (int i = 0; i < INPUTS; i++)
        inputs[i] = upload(array_uniform(seed % 3 ? TD_FLOAT64 : TD_FLOAT32, shapes[i], -1, 1));
}

struct outcome {
    struct array results[ROUNDS][OUTPUTS + INPUTS];
};

// A daemon may fuse or capture a graph only once it repeats, hence the rounds.
static struct outcome run_rounds(uint64_t seed, bool lazily) {
    struct outcome outcome = {0};
    struct graph graph = {.seed = seed};
    td_program *program;
    OK(td_program_create(td, build_with_gradients, &graph, OUTPUTS + INPUTS, NULL, &program));
    OK(td_seed(td, (int64_t)seed));
    for (int round = 0; round < ROUNDS; round++) {
        td_tensor inputs[INPUTS], results[OUTPUTS + INPUTS];
        upload_inputs(seed, round, inputs);
        if (lazily) {
            build(&graph, (td_tensors){inputs, INPUTS}, results);
            td_free_all(td, (td_tensors){graph.made, graph.made_count});
        } else {
            OK(td_program_call(program, (td_tensors){inputs, INPUTS}, results));
        }
        td_free_all(td, (td_tensors){inputs, INPUTS});
        for (int i = 0; i < (lazily ? OUTPUTS : OUTPUTS + INPUTS); i++)
            outcome.results[round][i] = download(results[i]);
    }
    td_program_free(program);
    return outcome;
}

static void compare_with(const struct test_daemon *other, uint64_t seed, bool lazily) {
    struct outcome optimised = run_rounds(seed, lazily);
    td_client *own = td;
    td = connect_to(other);
    struct outcome plain = run_rounds(seed, lazily);
    td_disconnect(td);
    td = own;
    for (int round = 0; round < ROUNDS; round++)
        for (int i = 0; i < (lazily ? OUTPUTS : OUTPUTS + INPUTS); i++) {
            struct array expected = plain.results[round][i];
            double largest = 1; // A sum's error goes with its terms, which a large neighbour hints at.
            for (int64_t at = 0; at < expected.count; at++)
                largest = fmax(largest, fabs(expected.values[at]));
            char what[64];
            snprintf(what, sizeof what, "result %d of round %d", i, round);
            expect_close(what, optimised.results[round][i], expected,
                         200 * largest * tolerance_of(expected.type.dtype));
        }
}

static int graph_count(void) {
    const char *asked = getenv("TENSORD_TEST_GRAPHS");
    return asked ? (int)strtol(asked, NULL, 10) : GRAPHS;
}

START_TEST(as_a_program_with_gradients) {
    compare_with(&plain_daemon, (uint64_t)_i, false);
}

START_TEST(as_lazy_ops) {
    compare_with(&plain_daemon, (uint64_t)_i, true);
}

START_TEST(without_one_rule) {
    struct test_daemon daemon;
    daemon_start(&daemon, WORDS("--disable-fusion", rule_names[_i]));
    for (int i = 0; i < graph_count() * GRAPHS_PER_RULE / GRAPHS; i++)
        compare_with(&daemon, (uint64_t)i, false);
    daemon_stop(&daemon);
}

START_TEST(as_a_program_against_the_cpu) {
    compare_with(&cpu_daemon, (uint64_t)_i, false);
}

START_TEST(as_lazy_ops_against_the_cpu) {
    compare_with(&cpu_daemon, (uint64_t)_i, true);
}

static void start_cpu_daemon(void) {
    daemon_start_on(&cpu_daemon, "cpu:0", NULL);
}

static void stop_cpu_daemon(void) {
    daemon_stop(&cpu_daemon);
}

static void start_plain_daemon(void) {
    daemon_start(&plain_daemon, WORDS("--no-optimize"));
}

static void stop_plain_daemon(void) {
    daemon_stop(&plain_daemon);
}

static int list_rules(void) {
    struct text list = {0};
    int count = 0, used;
    if (process_run("tensord", WORDS("--list-fusions"), &list) != 0)
        errx(EXIT_FAILURE, "--list-fusions failed: %s", list.bytes);
    for (const char *at = list.bytes; sscanf(at, "%63s %*[^\n]%n", rule_names[count], &used) == 1; at += used)
        count++;
    text_free(&list);
    return count;
}

void add_tests(TCase *tests) {
    int graphs = graph_count(), rules = list_rules();
    tcase_add_unchecked_fixture(tests, start_plain_daemon, stop_plain_daemon);
    tcase_add_loop_test(tests, as_a_program_with_gradients, 0, graphs);
    tcase_add_loop_test(tests, as_lazy_ops, 0, graphs);
    tcase_add_loop_test(tests, without_one_rule, 0, rules);
    if (strcmp(test_device(), "cpu:0") != 0) {
        tcase_add_unchecked_fixture(tests, start_cpu_daemon, stop_cpu_daemon);
        tcase_add_loop_test(tests, as_a_program_against_the_cpu, 0, graphs);
        tcase_add_loop_test(tests, as_lazy_ops_against_the_cpu, 0, graphs);
    }
    add_harness(tests, NULL);
}
