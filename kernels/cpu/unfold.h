// Moves tiles between images and the matrix of their windows, which never exists as a whole.
#pragma once

#include "graph/plan/slide.h"

enum { TILE_COLUMNS_MAX = 512 };

// The matrix has a row for each channel and tap, and a column for each image and window.
struct unfolding {
    struct slide along[WINDOW_RANK_MAX];
    int64_t channels;
    int64_t area, taps, windows; // Products over the dimensions.
    int64_t item;                // The bytes of a float or a double.
};

// A part of that matrix, dense and row-major at `data`.
struct tile {
    void *data;
    int64_t row, column;
    int rows, columns;
};

enum unfold_move {
    UNFOLD_READ,  // From the images to the tile, with zeros for padding.
    UNFOLD_WRITE, // From the tile to the images.
    UNFOLD_ADD,   // The same, adding to what is there.
};

struct unfolding unfolding_of(const struct slide *along, int64_t channels, int64_t item);

// The images are contiguous, with channels first.
void unfold_move(const struct unfolding *unfolding, void *images, const struct tile *tile,
                 enum unfold_move move);
