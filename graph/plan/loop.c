// Follows views through a loop nest.
#include "graph/plan/loop.h"

#include <stdlib.h>
#include <string.h>

struct loop loop_over(int64_t elements) {
    return (struct loop){.rank = elements > 1, .sizes = {elements}};
}

int64_t loop_extent(const struct loop *loop, uint16_t dims) {
    int64_t extent = 1;
    for (int d = 0; d < loop->rank; d++)
        extent *= dims >> d & 1 ? loop->sizes[d] : 1;
    return extent;
}

struct access loop_identity(const struct loop *loop, uint16_t dims) {
    struct access identity = {0};
    int64_t stride = loop_extent(loop, dims);
    for (int d = 0; d < loop->rank; d++)
        if (dims >> d & 1) {
            stride /= loop->sizes[d];
            identity.strides[d] = stride;
        }
    return identity;
}

struct loop loop_of_shape(const struct shape *shape, struct access *identity) {
    struct loop loop = {shape->rank};
    uint16_t dims = 0;
    for (int d = 0; d < shape->rank; d++) {
        loop.sizes[d] = shape->sizes[d];
        dims |= (shape->sizes[d] > 1) << d;
    }
    *identity = loop_identity(&loop, dims);
    return loop;
}

// A view's dimensions, innermost first, with neighbours merged where the source lies that way too.
struct axes {
    int count;
    int64_t sizes[RANK_MAX], strides[RANK_MAX];
};

static struct axes merged_axes(const struct shape *shape, const struct strided *strided) {
    struct axes axes = {0};
    for (int d = shape->rank - 1; d >= 0; d--) {
        int last = axes.count - 1;
        if (shape->sizes[d] == 1)
            continue;
        if (last >= 0 && strided->strides[d] == axes.strides[last] * axes.sizes[last]) {
            axes.sizes[last] *= shape->sizes[d];
        } else {
            axes.sizes[axes.count] = shape->sizes[d];
            axes.strides[axes.count++] = strided->strides[d];
        }
    }
    return axes;
}

// An index into the view is a number whose digits are its coordinates. A map stays affine as long as no
// digit carries anywhere in the loop; a dimension that runs across two digits is split between them.
enum composition loop_compose(const struct loop *loop, const struct access *map, const struct shape *shape,
                              const struct strided *strided, struct access *result, struct split *split) {
    struct axes axes = merged_axes(shape, strided);
    struct access composed = {.offset = strided->offset};
    int64_t place = 1;
    for (int a = 0; a < axes.count; place *= axes.sizes[a++]) {
        int64_t size = axes.sizes[a], lowest = map->offset / place % size, highest = lowest;
        composed.offset += lowest * axes.strides[a];
        for (int d = 0; d < loop->rank; d++) {
            int64_t digit = map->strides[d] / place % size, reach = digit * (loop->sizes[d] - 1);
            if (llabs(reach) >= size) {
                *split = (struct split){d, size / llabs(digit)};
                return size % digit == 0 && loop->sizes[d] % split->inner == 0 ? NEEDS_SPLIT : NOT_AFFINE;
            }
            *(reach < 0 ? &lowest : &highest) += reach;
            composed.strides[d] += digit * axes.strides[a];
        }
        if (lowest < 0 || highest >= size)
            return NOT_AFFINE;
    }
    *result = composed;
    return COMPOSED;
}

static void repeat_entry(int64_t *entries, int dim) {
    memmove(&entries[dim + 1], &entries[dim], sizeof *entries * (size_t)(KERNEL_RANK_MAX - 1 - dim));
}

bool loop_split(struct loop *loop, struct split split, struct access *maps, int map_count) {
    if (loop->rank + 1 == KERNEL_RANK_MAX) // One is kept for a kernel that would have no outer dimension.
        return false;
    repeat_entry(loop->sizes, split.dim);
    loop->sizes[split.dim] /= split.inner;
    loop->sizes[split.dim + 1] = split.inner;
    loop->rank++;
    unsigned through = (2U << split.dim) - 1;
    loop->reduced = (uint16_t)((loop->reduced & through) | (loop->reduced >> split.dim << (split.dim + 1)));
    for (int i = 0; i < map_count; i++) {
        repeat_entry(maps[i].strides, split.dim);
        maps[i].strides[split.dim] *= split.inner;
    }
    return true;
}

uint16_t access_varies(const struct access *access) {
    unsigned dims = 0;
    for (int d = 0; d < KERNEL_RANK_MAX; d++)
        dims |= (unsigned)(access->strides[d] != 0) << d;
    return (uint16_t)dims;
}

bool access_same_elements(const struct access *a, const struct access *b) {
    return a->offset == b->offset && memcmp(a->strides, b->strides, sizeof a->strides) == 0;
}
