// A graph's source form: the client's ops by name, before any decomposition. It is what programs and
// jobs keep, and applying it to another graph inlines it.
//
// It is a series of msgpack maps: {version, inputs: [{dtype, shape}]}, then {op, args} for each op with
// every argument by position, and `counts` if it is sized by data, then {outputs}. Handles count from 0
// through the inputs and then through each op's results, so equal graphs are equal bytes.
#pragma once

#include "graph/op.h"

enum { SOURCE_VERSION = 1 };

// Writes the graph's inputs and the ops that went through graph_apply.
status source_write(const struct graph *graph, struct values outputs, struct text *source,
                    struct error *error);

// The inputs have the types that were written. The outputs live in the graph. After a failure, some of
// the ops may have been applied.
status source_apply(struct graph *graph, const struct text *source, struct values inputs,
                    struct values *outputs, struct error *error);

// The types of its inputs, in memory that the caller frees, even on failure.
status source_read_inputs(const struct text *source, struct type **types, int *count, struct error *error);
