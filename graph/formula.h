// Pointwise arithmetic on graph values, written as text:
//
//     FORMULA(graph, "where(x > 0, x, slope * x)", x, slope)
//
// The variables are the C variables that follow the text. There are numbers, parentheses, calls of any
// entry in ops/pointwise_table.h and these operators, loosest first: | then & then == != < <= > >=
// then + - then * / then unary - and !. Division is true division. Only the daemon's own text is parsed.
#pragma once

#include "graph/graph.h"

#define FORMULA(graph, text, ...) build_formula(graph, text, #__VA_ARGS__, (struct value *[]){__VA_ARGS__})

// `names` separates the values' names with commas.
struct value *build_formula(struct graph *graph, const char *text, const char *names,
                            struct value *const *values);
