// How a kernel's loop nest is spread over threads. One scheme serves every kernel.
//
// A team of threads walks a row, each member taking `steps` vectors at a time, and a block holds one
// tile: as many rows as it has teams. A vector's lanes are neighbours along the row or, for a column
// reduction, across rows. A long row is split into parts, one for each block. A kernel without
// reductions is the case of a single row that spans all dimensions.
#pragma once

#include "kernels/cuda/generate/grid.h"

struct schedule {
    // These shape the source.
    int outer_rank;     // The dimensions from here on are walked. 0 without reductions.
    int lane_dimension; // The last of the outer dimensions if `across`, else the last of all.
    bool across;
    int width;   // Lanes in a vector.
    bool ragged; // A row ends within its last vector, whose other lanes load padding and have no effect.
    int team, steps;
    bool loops;           // If not, the steps cover a part, and its values stay in registers across passes.
    bool leaves_partials; // The parts' reductions go to the workspace, for a second kernel to combine.
    bool wide_indices;
    bool stages; // The block copies its row to shared memory, and the passes read it there.
    // Without reductions: each step has a slab of the first dimension, so the steps differ in that coordinate
    // alone, and share what is broadcast along it.
    bool slabs;

    // These are arguments.
    int64_t rows, length; // One of the two counts vectors. With slabs, the length is that of one.
    int64_t tiles, parts;
};

struct schedule schedule_kernel(const struct kernel *kernel, int multiprocessors, bool may_split);

// Sets `stages` if that spares a kernel from reading a long row again, and the row fits.
void schedule_staging(const struct kernel *kernel, int shared_bytes, struct schedule *schedule);

// Whether `stages` applies to an instruction.
bool is_stageable(const struct kernel *kernel, const struct schedule *schedule, int index);

// Where a staged load's row starts in shared memory. For the count of instructions, where they all end.
int64_t staging_offset(const struct kernel *kernel, const struct schedule *schedule, int index);

// Whether every vector of the access is contiguous, and starts at a multiple of `unit` elements.
bool access_is_aligned(const struct kernel *kernel, const struct access *access, int lane_dimension,
                       int unit);

// How many elements of a dtype a vector of this width must be aligned to.
static inline int vector_alignment(enum dtype dtype, int width) {
    return MIN(width, 16 / dtype_size(dtype));
}

// The workspace that each reduction takes when it leaves partials: a [row][part] array, or if the
// lanes go across, [part][row].
static inline int64_t partials_bytes(const struct kernel *kernel, const struct schedule *schedule) {
    return round_up(kernel_rows(kernel) * schedule->parts * (int64_t)sizeof(int64_t), BUFFER_ALIGNMENT);
}

int kernel_count_of(const struct kernel *kernel, enum instruction_kind kind);
