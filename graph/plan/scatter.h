// The loop of a scatter launch, as both backends walk it.
#pragma once

#include "graph/plan/builtin.h"

// MAXIMUM and MINIMUM keep NaN.
enum scatter_mode {
    SCATTER_ASSIGN,
    SCATTER_ADD,
    SCATTER_MULTIPLY,
    SCATTER_MAXIMUM,
    SCATTER_MINIMUM,
    SCATTER_MODE_COUNT
};

enum scatter_operand { SCATTER_BASE, SCATTER_SHIFTS, SCATTER_PART, SCATTER_OPERAND_COUNT };

// The attributes. There is a stride for each of the part's dimensions.
enum { SCATTER_MODE_AT, SCATTER_OFFSET_AT, SCATTER_STRIDES_AT };

struct scatter_dim {
    int64_t size, strides[SCATTER_OPERAND_COUNT];
};

// A run is neighbouring elements of the part that share a shift, and so are neighbours in the base too.
struct scatter_loop {
    enum scatter_mode mode;
    int64_t offsets[SCATTER_OPERAND_COUNT];
    struct scatter_dim run; // Of size 1 if every element goes its own way.
    int64_t runs;
    int rank;                          // At least 1.
    struct scatter_dim dims[RANK_MAX]; // Those that count the runs, fastest first.
};

static inline bool scatter_dim_continues(const struct scatter_dim *outer, const struct scatter_dim *inner) {
    for (int i = 0; i < SCATTER_OPERAND_COUNT; i++)
        if (outer->strides[i] != inner->strides[i] * inner->size)
            return false;
    return true;
}

static inline struct scatter_loop scatter_loop_of(const struct builtin_launch *launch, int64_t shortest_run) {
    const int64_t *attributes = launch->builtin.attributes;
    const struct layout *shifts = &launch->operands[SCATTER_SHIFTS], *part = &launch->operands[SCATTER_PART];
    struct scatter_dim dims[RANK_MAX + 1] = {0};
    int count = 0;
    for (int d = part->type.shape.rank - 1; d >= 0; d--) {
        struct scatter_dim dim = {part->type.shape.sizes[d],
                                  {attributes[SCATTER_STRIDES_AT + d], shifts->strides[d], part->strides[d]}};
        if (count && scatter_dim_continues(&dim, &dims[count - 1]))
            dims[count - 1].size *= dim.size;
        else if (dim.size > 1)
            dims[count++] = dim;
    }
    bool has_runs = dims[0].size >= shortest_run && dims[0].strides[SCATTER_BASE] == 1 &&
                    dims[0].strides[SCATTER_SHIFTS] == 0;
    struct scatter_loop loop = {(enum scatter_mode)attributes[SCATTER_MODE_AT],
                                {attributes[SCATTER_OFFSET_AT], shifts->offset, part->offset},
                                .run = has_runs ? dims[0] : (struct scatter_dim){1},
                                .dims = {{1}}};
    loop.runs = layout_elements(part) / loop.run.size;
    for (int d = has_runs; d < count; d++)
        loop.dims[loop.rank++] = dims[d];
    loop.rank += loop.rank == 0;
    return loop;
}

static inline bool scatter_is_offered(const struct builtin_launch *launch) {
    return layout_is_contiguous(&launch->operands[SCATTER_BASE]);
}
