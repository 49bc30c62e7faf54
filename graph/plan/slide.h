// How a window slides along one dimension.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { WINDOW_RANK_MAX = 3 };

// Along one dimension of `size` elements: tap t of window w is element w * stride + t * dilation - padding,
// and counts as padding if there is no such element. Each number is at most WINDOW_EXTENT_MAX, but for the
// two sizes; kernel, stride and dilation are at least 1, and the others at least 0.
struct slide {
    int64_t size, kernel, stride, padding, dilation, windows;
};

#define WINDOW_EXTENT_MAX ((int64_t)INT32_MAX)

// Each of `size` elements is a window by itself.
static inline struct slide slide_over_each(int64_t size) {
    return (struct slide){.size = size, .kernel = 1, .stride = 1, .dilation = 1, .windows = size};
}

static inline bool slide_is_over_each(const struct slide *slide) {
    return slide->kernel == 1 && slide->stride == 1 && slide->padding == 0 && slide->windows == slide->size;
}

static inline bool slide_is_point(const struct slide *slide) {
    return slide->size == 1 && slide_is_over_each(slide);
}
