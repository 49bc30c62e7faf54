// LSTM and GRU, unrolled. Sequences are [steps, batch, features], and each layer and direction projects all
// its inputs in one product.
#include "graph/ops/family.h"

#include <float.h>

enum { LSTM = 4, GRU = 3 }; // The counts of their gates.
enum { INPUT, STATE, WEIGHTS, HAS_BIASES, LAYERS, DROPOUT, TRAIN, BIDIRECTIONAL, BATCH_FIRST };
enum { HIDDEN, CELL, STATES_MAX };

struct network {
    int gates, directions, state_count;
    int64_t layers, steps, batch;
    int64_t width, output_width; // They differ in an LSTM with projections.
    bool biased;
    struct value *initial[STATES_MAX];
    struct values weights;
    int weights_used;
};

struct weights {
    struct value *input, *hidden, *input_bias, *hidden_bias, *projection;
};

// By way of the op, whose gradient joins the slices' gradients at once; plain views would each add a
// tensor of the whole's size. NULL if the graph has failed.
static struct value **build_slices(struct graph *graph, struct value *value, int dim) {
    struct value *first = INVOKE(graph, "unbind", {true, .tensor = value}, {true, .integer = dim});
    return graph_failed(graph) ? NULL : first->call->results.items;
}

static struct value *build_stack(struct graph *graph, struct value **parts, int64_t count) {
    return INVOKE(graph, "stack", {true, .tensors = {(int)count, parts}}, {true, .integer = 0});
}

static struct value *build_linear(struct graph *graph, struct value *x, struct value *weight,
                                  struct value *bias) {
    if (graph_failed(graph))
        return x;
    return INVOKE(graph, "linear", {true, .tensor = x}, {true, .tensor = weight}, {true, .tensor = bias});
}

static struct value *take_weight(struct graph *graph, struct network *network, const char *name,
                                 struct shape shape) {
    struct type expected = {network->initial[HIDDEN]->type.dtype, shape};
    struct value *weight = network->weights.items[network->weights_used++];
    if (type_equal(&weight->type, &expected))
        return weight;
    return graph_fail(graph, STATUS_INVALID_ARGUMENT, "params[%d], a %s, is %s, expected %s",
                      network->weights_used - 1, name, TYPE_TEXT(weight), type_text(&expected).text);
}

static struct weights take_weights(struct graph *graph, struct network *network, int64_t features) {
    int64_t rows = network->gates * network->width;
    struct weights weights = {0};
    weights.input = take_weight(graph, network, "weight_ih", SHAPE(rows, features));
    weights.hidden = take_weight(graph, network, "weight_hh", SHAPE(rows, network->output_width));
    if (network->biased) {
        weights.input_bias = take_weight(graph, network, "bias_ih", SHAPE(rows));
        weights.hidden_bias = take_weight(graph, network, "bias_hh", SHAPE(rows));
    }
    if (network->output_width != network->width)
        weights.projection =
            take_weight(graph, network, "weight_hr", SHAPE(network->output_width, network->width));
    return weights;
}

static struct value **build_gates(struct graph *graph, const struct network *network, struct value *all) {
    return build_slices(graph,
                        build_reshape(graph, build_widened(graph, all),
                                      &SHAPE(network->batch, network->gates, network->width)),
                        1);
}

// Saturated gates give subnormal numbers, and on many processors each one slows the next step's product by
// microseconds. They become 0, and the gradient does not notice.
static struct value *build_flushed(struct graph *graph, struct value *x) {
    struct value *least = build_real(graph, x->type.dtype == DTYPE_FLOAT64 ? DBL_MIN : FLT_MIN);
    struct value *subnormal = build_detached(graph, FORMULA(graph, "where(abs(x) < least, x, 0)", x, least));
    return FORMULA(graph, "x - subnormal", x, subnormal);
}

static void step_lstm(struct graph *graph, const struct network *network, const struct weights *weights,
                      struct value *fed, struct value **state) {
    enum dtype dtype = fed->type.dtype;
    struct value **of_input = build_gates(graph, network, fed), *gates[LSTM];
    struct value **of_hidden =
        build_gates(graph, network, build_linear(graph, state[HIDDEN], weights->hidden, NULL));
    if (!of_input || !of_hidden)
        return;
    // One sum for all the gates would have four readers, and so a kernel of its own.
    for (int i = 0; i < LSTM; i++)
        gates[i] = build_pointwise(graph, POINTWISE_plus, of_input[i], of_hidden[i], NULL);
    struct value *in = gates[0], *forget = gates[1], *news = gates[2], *out = gates[3], *cell = state[CELL];
    cell = FORMULA(graph, "sigmoid(forget) * cell + sigmoid(in) * tanh(news)", forget, cell, in, news);
    struct value *hidden = build_flushed(graph, FORMULA(graph, "sigmoid(out) * tanh(cell)", out, cell));
    hidden = build_cast(graph, hidden, dtype);
    state[CELL] = cell;
    state[HIDDEN] = weights->projection ? build_linear(graph, hidden, weights->projection, NULL) : hidden;
}

static void step_gru(struct graph *graph, const struct network *network, const struct weights *weights,
                     struct value *fed, struct value **state) {
    struct value **of_input = build_gates(graph, network, fed);
    struct value **of_hidden = build_gates(
        graph, network, build_linear(graph, state[HIDDEN], weights->hidden, weights->hidden_bias));
    if (!of_input || !of_hidden)
        return;
    struct value *reset = build_pointwise(graph, POINTWISE_plus, of_input[0], of_hidden[0], NULL);
    struct value *keep = build_pointwise(graph, POINTWISE_plus, of_input[1], of_hidden[1], NULL);
    struct value *seen = of_input[2], *recalled = of_hidden[2], *hidden = state[HIDDEN];
    struct value *news = FORMULA(graph, "tanh(seen + sigmoid(reset) * recalled)", seen, reset, recalled);
    state[HIDDEN] =
        build_cast(graph, FORMULA(graph, "news + sigmoid(keep) * (hidden - news)", news, keep, hidden),
                   hidden->type.dtype);
}

// One layer in one direction: gives its outputs, and advances the state to the end.
static struct value *build_pass(struct graph *graph, struct network *network, struct value *sequence,
                                bool reversed, struct value **state) {
    struct weights weights = take_weights(graph, network, size_along(sequence, 2));
    struct value *bias = weights.input_bias;
    if (bias && network->gates == LSTM)
        bias = build_pointwise(graph, POINTWISE_plus, bias, weights.hidden_bias, NULL);
    struct value **fed = build_slices(graph, build_linear(graph, sequence, weights.input, bias), 0);
    struct value **outputs =
        fed ? graph_allocate(graph, sizeof(struct value *) * (size_t)network->steps) : NULL;
    if (!outputs)
        return &graph->stand_in;
    for (int64_t i = 0; i < network->steps && !graph_failed(graph); i++) {
        int64_t step = reversed ? network->steps - 1 - i : i;
        (network->gates == LSTM ? step_lstm : step_gru)(graph, network, &weights, fed[step], state);
        outputs[step] = state[HIDDEN];
    }
    return build_stack(graph, outputs, network->steps);
}

static void check_states(struct graph *graph, const struct call *call, struct network *network,
                         enum dtype dtype) {
    struct values states = network->gates == LSTM ? call->arguments[STATE].tensors
                                                  : (struct values){1, &call->arguments[STATE].tensor};
    REQUIRE(graph, states.count == network->state_count,
            "hx has %d tensors, expected the hidden state and the cell state", states.count);
    for (int i = 0; i < states.count; i++) {
        struct value *state = network->initial[i] = states.items[i];
        REQUIRE(graph,
                state->type.dtype == dtype && state->type.shape.rank == 3 &&
                    size_along(state, 0) == network->layers * network->directions &&
                    size_along(state, 1) == network->batch,
                "hx has %s, expected %s[%" PRId64 ", %" PRId64 ", hidden size]", TYPE_TEXT(state),
                dtype_name(dtype), network->layers * network->directions, network->batch);
        network->width = size_along(state, 2);
    }
    network->output_width = size_along(states.items[HIDDEN], 2);
}

static void check_network(struct graph *graph, const struct call *call, const struct value *input,
                          struct network *network) {
    const struct argument *given = call->arguments;
    REQUIRE_FLOATING(graph, input, "input");
    REQUIRE(graph, input->type.shape.rank == 3 && size_along(input, given[BATCH_FIRST].flag) > 0,
            "input is %s, expected three dimensions and at least one step", TYPE_TEXT(input));
    REQUIRE(graph, given[DROPOUT].real >= 0 && given[DROPOUT].real <= 1, "dropout is %g, expected 0 to 1",
            given[DROPOUT].real);
    int gates = call->op->definition->variant;
    *network = (struct network){.gates = gates,
                                .directions = 1 + given[BIDIRECTIONAL].flag,
                                .state_count = gates == LSTM ? 2 : 1,
                                .layers = given[LAYERS].integer,
                                .steps = size_along(input, given[BATCH_FIRST].flag),
                                .batch = size_along(input, !given[BATCH_FIRST].flag),
                                .biased = given[HAS_BIASES].flag,
                                .weights = given[WEIGHTS].tensors};
    REQUIRE(graph, network->layers > 0 && network->layers <= network->weights.count,
            "num_layers is %" PRId64 ", expected at least 1, and params for each", network->layers);
    check_states(graph, call, network, input->type.dtype);
    int64_t expected = network->layers * network->directions *
                       (2 + 2 * network->biased + (network->width != network->output_width));
    REQUIRE(graph, network->weights.count == expected, "params has %d tensors, expected %" PRId64,
            network->weights.count, expected);
}

// `states` has a row for each kind of state: in it each pass finds its first state, and leaves its last.
static struct value *build_layer(struct graph *graph, struct network *network, struct value *sequence,
                                 int64_t layer, struct value **states) {
    int64_t passes = network->layers * network->directions;
    struct value *outputs[2];
    for (int direction = 0; direction < network->directions; direction++) {
        int64_t pass = layer * network->directions + direction;
        struct value *state[STATES_MAX] = {states[pass], states[passes + pass]};
        outputs[direction] = build_pass(graph, network, sequence, direction == 1, state);
        states[pass] = state[HIDDEN];
        states[passes + pass] = state[CELL];
    }
    return build_concatenate(graph, outputs, network->directions, 2);
}

static void expand_recurrent(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, INPUT);
    struct network network = {0};
    check_network(graph, call, input, &network);
    if (graph_failed(graph))
        return;
    int64_t passes = network.layers * network.directions;
    struct value **states = graph_allocate(graph, sizeof(struct value *) * STATES_MAX * (size_t)passes);
    if (!states)
        return;
    for (int i = 0; i < network.state_count; i++)
        for (int64_t pass = 0; pass < passes; pass++)
            states[i * passes + pass] =
                build_squeeze(graph, build_slice(graph, network.initial[i], 0, pass, 1, 1), 1);

    int time = call->arguments[BATCH_FIRST].flag;
    struct value *sequence = build_transpose(graph, input, 0, time);
    for (int64_t layer = 0; layer < network.layers && !graph_failed(graph); layer++) {
        if (layer > 0)
            sequence = INVOKE(graph, "dropout", {true, .tensor = sequence}, call->arguments[DROPOUT],
                              call->arguments[TRAIN]);
        sequence = build_layer(graph, &network, sequence, layer, states);
    }
    call->results.items[0] = build_transpose(graph, sequence, 0, time);
    for (int i = 0; i < network.state_count && !graph_failed(graph); i++)
        call->results.items[1 + i] =
            build_cast(graph, build_stack(graph, &states[i * passes], passes), input->type.dtype);
}

#define OPTIONS                                                                                              \
    "Tensor[] params, bool has_biases, int num_layers, float dropout, bool train, bool bidirectional, bool " \
    "batch_first)"

const struct op_definition recurrent_ops[] = {
    {"lstm(Tensor input, Tensor[] hx, " OPTIONS " -> (output, h_n, c_n)",
     "Long short-term memory from the states hx = [h, c]. params lists weight_ih, weight_hh, any bias_ih and "
     "bias_hh, and any weight_hr, for each layer and direction.",
     expand_recurrent, .variant = LSTM, .random = true, .autocast = AUTOCAST_FLOAT32},
    {"gru(Tensor input, Tensor hx, " OPTIONS " -> (output, h_n)",
     "Gated recurrent units. params lists weight_ih, weight_hh, and any bias_ih and bias_hh, for each layer "
     "and direction.",
     expand_recurrent, .variant = GRU, .random = true, .autocast = AUTOCAST_FLOAT32},
    {0},
};
