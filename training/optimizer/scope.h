// Named values, and lists of formulas that define more of them.
#pragma once

#include "graph/graph.h"
#include "training/optimizer/kind.h"

enum { SCOPE_VALUES_MAX = 128, SCOPE_NAME_BYTES = 32 }; // Beyond what the tables of formulas need.

// All zeros but for the graph is an empty one.
struct scope {
    struct graph *graph;
    int count;
    const char *names[SCOPE_VALUES_MAX];
    struct value *values[SCOPE_VALUES_MAX];
    char listed[SCOPE_VALUES_MAX * SCOPE_NAME_BYTES]; // The names, as build_formula takes them.
};

// A new name comes after the others. It outlives the scope.
void scope_set(struct scope *scope, const char *name, struct value *value);

// A formula in the scope's names, which may be just one of them.
struct value *scope_evaluate(const struct scope *scope, const char *formula);

// Sets those that apply, in turn.
void scope_define(struct scope *scope, const struct definition *definitions, int count, unsigned switches);

// Sets a group's hyper-parameters, from float64[groups, HYPERS_MAX].
void scope_set_hypers(struct scope *scope, const struct optimizer_kind *kind, struct value *hypers,
                      int group);
