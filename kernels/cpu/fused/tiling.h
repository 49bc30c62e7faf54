// How a kernel's loop is cut into tiles, and the tiles dealt into tasks.
//
// A tile spans two of the loop's dimensions: x, along which it is vectorised, and y. A block is the
// tiles that cover the same rows. A long block is cut into chunks, whose totals meet in the workspace.
#pragma once

#include "kernels/cpu/runner.h"

// Which of the tile's dimensions a value varies along. It is held once for each distinct position.
enum form { FORM_SCALAR, FORM_X, FORM_Y, FORM_XY, FORM_COUNT };

struct tiling {
    int x, y; // If the height is 1, y means nothing.
    int width, height;
    enum form tile_form, row_form;
    int rows_per_block;
    int64_t blocks, tiles_per_block;
    int64_t blocks_per_task;
    int64_t chunks, tiles_per_chunk;
    int64_t chunk_totals; // How many a chunk leaves in the workspace.
    int64_t work;         // Elements times instructions, of which the slow ones count as several.
    int64_t tasks[PHASE_COUNT];
    int64_t workspace_bytes;
};

struct tiling tiling_choose(const struct kernel *kernel);

// How far a tile reaches along a dimension.
static inline int tiling_span(const struct tiling *tiling, int dimension) {
    return dimension == tiling->x ? tiling->width : dimension == tiling->y ? tiling->height : 1;
}
