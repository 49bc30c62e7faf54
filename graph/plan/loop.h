// A loop nest while it is being formed, and the algebra of following views through it.
//
// A struct access serves as a map from the loop's indices to the row-major index of some value.
#pragma once

#include "graph/graph.h"
#include "graph/plan/kernel.h"

// Every size is at least 2. The dimensions are in the row-major order of the values computed over it.
struct loop {
    int rank;
    int64_t sizes[KERNEL_RANK_MAX];
    uint16_t reduced; // The dimensions along a row.
};

// Dimension `dim` is to become two, the inner of size `inner`.
struct split {
    int dim;
    int64_t inner;
};

enum composition { COMPOSED, NEEDS_SPLIT, NOT_AFFINE };

struct loop loop_over(int64_t elements);
int64_t loop_extent(const struct loop *loop, uint16_t dims);

// Row-major over these dimensions alone.
struct access loop_identity(const struct loop *loop, uint16_t dims);

// A loop with a dimension for each of a shape's, even those of size 1, and the map to its elements.
struct loop loop_of_shape(const struct shape *shape, struct access *identity);

// Given the map to a view's elements, finds the map to its source's.
enum composition loop_compose(const struct loop *loop, const struct access *map, const struct shape *shape,
                              const struct strided *strided, struct access *result, struct split *split);

// Splits the loop and the maps over it. False if that makes too many dimensions.
bool loop_split(struct loop *loop, struct split split, struct access *maps, int map_count);

// The dimensions along which a map moves.
uint16_t access_varies(const struct access *access);

// Ignores the buffers.
bool access_same_elements(const struct access *a, const struct access *b);
