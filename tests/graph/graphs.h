// Small graphs and their plans, for tests that need no device.
#pragma once

#include "graph/autodiff.h"
#include "graph/formula.h"
#include "graph/lowered.h"
#include "graph/plan/build.h"
#include "support/test.h"

// A device that can revisit any row, and needs no workspace.
extern const struct plan_rules plain_rules;

#define FLOATS(graph, ...) graph_input(graph, &(struct type){DTYPE_FLOAT32, SHAPE(__VA_ARGS__)}, true)
#define VALUES(...) \
    ((struct values){COUNT_OF(((struct value *[]){__VA_ARGS__})), (struct value *[]){__VA_ARGS__}})

// Applies an op as a client would, with an argument for every parameter, and gives its first result.
#define APPLY(graph, name, ...) apply_op(graph, name, (struct argument[PARAMETERS_MAX]){__VA_ARGS__})
#define TENSOR(value) \
    { true, .tensor = (value) }
struct value *apply_op(struct graph *graph, const char *name, const struct argument *arguments);

// These fail the test if the graph has failed.
struct lowered must_lower(struct graph *graph, struct values outputs);
struct plan must_plan(struct graph *graph, struct values outputs, enum optimization optimization);

// A number below `bound`, from a sequence that *state continues.
int64_t next_random(uint64_t *state, int64_t bound);
