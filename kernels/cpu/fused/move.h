// Moves a tile's elements between memory and registers, whatever their type. Sizes are 1, 2, 4 or 8.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Element i of line l is at offset + l * line_stride + i * stride, counted in elements.
struct window {
    int lines, length;
    int64_t offset, line_stride, stride;
};

static inline bool window_is_contiguous(const struct window *window) {
    return (window->stride == 1 || window->length == 1) &&
           (window->lines == 1 || window->line_stride == window->length);
}

void tile_load(void *tile, const void *buffer, const struct window *window, int size);
void tile_store(void *buffer, const void *tile, const struct window *window, int size);

// Loads with a shift added to the offset of each line, or of each element.
void tile_gather_lines(void *tile, const void *buffer, const struct window *window, int size,
                       const int64_t *shifts);
void tile_gather(void *tile, const void *buffer, const struct window *window, int size,
                 const int64_t *shifts);

void tile_positions(int64_t *tile, const struct window *window);

// Each line becomes a copy of `line`, or is filled with its element of `column`. Both work in whole
// groups, and so write up to a group past the tile.
void tile_repeat_line(void *tile, const void *line, int lines, int length, int size);
void tile_repeat_column(void *tile, const void *column, int lines, int length, int size);

// Fills the rest of the last group with the first element, so that no loop meets a stale, slow value.
void tile_pad(void *tile, int count, int size);
