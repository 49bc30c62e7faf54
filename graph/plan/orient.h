// The two halves of the pass that chooses the order of elements: vote.c decides, and orient.c rewrites.
//
// A pointwise value may be computed and stored in any order, so long as its neighbours use the same. Values
// that are joined in this way form a region. The steps of an assembly are a region too.
#pragma once

#include "graph/plan/order.h"
#include "graph/plan/planner.h"

// For each value by id, the order of its region; NULL if it stays as it is. The result lives in the graph,
// and is NULL when memory runs out or every value stays as it is.
const struct order **choose_orders(struct planner *planner);

// Where the elements of a shape, found by a map to row-major indices, lie in an order. False if no strides
// can say it.
bool strided_in_order(const struct shape *shape, const struct strided *map, const struct order *order,
                      struct strided *result);
