// The optimizers, as graph arithmetic with PyTorch's results.
#pragma once

#include "graph/graph.h"

#include <msgpack.h>

enum { HYPERS_MAX = 8, OPTIMIZER_SLOTS_MAX = 3, COEFFICIENTS_MAX = 8 };

struct optimizer {
    const struct optimizer_kind *kind;
    double hypers[HYPERS_MAX]; // Inputs of the step, so changing one recompiles nothing.
    bool option;               // The kind's one switch, which changes the graph.
    int slots;                 // State tensors beside each parameter, which start as zeros.
};

// Reads a whole description; with `changes`, only hyper-parameters to change. On failure nothing changes.
status optimizer_read(const msgpack_object *map, bool changes, struct optimizer *optimizer,
                      struct error *error);

// What one step's updates share, computed once in float64.
struct coefficients {
    struct value *values[COEFFICIENTS_MAX];
};

// `hypers` is float64[HYPERS_MAX], and `step` counts the steps before this one.
struct coefficients optimizer_coefficients(struct graph *graph, const struct optimizer *optimizer,
                                           struct value *hypers, struct value *step);

// Assigns to the parameter, which is state[0], and to its slots, which follow.
void optimizer_update(struct graph *graph, const struct optimizer *optimizer,
                      const struct coefficients *coefficients, struct value *const *state,
                      struct value *gradient);
