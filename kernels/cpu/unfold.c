// A tile's columns fall into runs: windows that are neighbours along the last dimension. For one tap, a
// run is evenly spaced elements of an image, with padding at either end.
#include "kernels/cpu/unfold.h"

#include "base/sizes.h"

#include <string.h>

enum { LAST = WINDOW_RANK_MAX - 1 };

struct run {
    int64_t image;                   // Its first element.
    int64_t origin[WINDOW_RANK_MAX]; // The coordinates of the first window's first tap.
    int column, length;
};

// The part of a run that is not padding.
struct span {
    int64_t element;
    int column, length;
};

struct unfolding unfolding_of(const struct slide *along, int64_t channels, int64_t item) {
    struct unfolding unfolding = {.channels = channels, .area = 1, .taps = 1, .windows = 1, .item = item};
    bool each = true;
    for (int d = 0; d < WINDOW_RANK_MAX; d++) {
        unfolding.along[d] = along[d];
        unfolding.area *= along[d].size;
        unfolding.taps *= along[d].kernel;
        unfolding.windows *= along[d].windows;
        each &= slide_is_over_each(&along[d]);
    }
    for (int d = 0; d < WINDOW_RANK_MAX && each; d++) // A whole image is then one run.
        unfolding.along[d] = slide_over_each(d == LAST ? unfolding.area : 1);
    return unfolding;
}

static int find_runs(const struct unfolding *unfolding, const struct tile *tile, struct run *runs) {
    int count = 0;
    for (int column = 0; column < tile->columns; column += runs[count++].length) {
        int64_t rest = tile->column + column, line = unfolding->along[LAST].windows;
        struct run *run = &runs[count];
        *run = (struct run){.column = column, .length = (int)MIN(line - rest % line, tile->columns - column)};
        for (int d = LAST; d >= 0; d--) {
            const struct slide *slide = &unfolding->along[d];
            run->origin[d] = rest % slide->windows * slide->stride - slide->padding;
            rest /= slide->windows;
        }
        run->image = rest * unfolding->channels * unfolding->area;
    }
    return count;
}

// How many steps from the first lie within a distance.
static int64_t steps_within(int64_t distance, int64_t stride) {
    return distance <= 0 ? 0 : stride == 1 ? distance : divide_up(distance, stride);
}

// They are the same in every channel.
static int find_spans(const struct unfolding *unfolding, const struct run *runs, int run_count, int64_t tap,
                      struct span *spans) {
    const struct slide *along = unfolding->along;
    int64_t shift[WINDOW_RANK_MAX];
    for (int d = LAST; d >= 0; tap /= along[d--].kernel)
        shift[d] = tap % along[d].kernel * along[d].dilation;
    int count = 0;
    for (const struct run *run = runs; run < runs + run_count; run++) {
        int64_t z = run->origin[0] + shift[0], y = run->origin[1] + shift[1], x = run->origin[2] + shift[2];
        int64_t stride = along[LAST].stride, first = steps_within(-x, stride);
        int64_t end = MIN(steps_within(along[LAST].size - x, stride), run->length);
        if (z >= 0 && z < along[0].size && y >= 0 && y < along[1].size && first < end)
            spans[count++] =
                (struct span){run->image + (z * along[1].size + y) * along[2].size + x + first * stride,
                              run->column + (int)first, (int)(end - first)};
    }
    return count;
}

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type.
#define DEFINE_MOVE(name, T)                                                                            \
    static void name(void *channel, void *row, const struct span *spans, int count, int64_t stride,     \
                     enum unfold_move move) {                                                           \
        for (const struct span *span = spans; span < spans + count; span++) {                           \
            T *restrict image = (T *)channel + span->element, *restrict line = (T *)row + span->column; \
            int length = span->length;                                                                  \
            if (move == UNFOLD_READ)                                                                    \
                for (int i = 0; i < length; i++)                                                        \
                    line[i] = image[i * stride];                                                        \
            else if (move == UNFOLD_WRITE)                                                              \
                for (int i = 0; i < length; i++)                                                        \
                    image[i * stride] = line[i];                                                        \
            else                                                                                        \
                for (int i = 0; i < length; i++)                                                        \
                    image[i * stride] += line[i];                                                       \
        }                                                                                               \
    }
// NOLINTEND(bugprone-macro-parentheses)

DEFINE_MOVE(move_floats, float)
DEFINE_MOVE(move_doubles, double)

void unfold_move(const struct unfolding *unfolding, void *images, const struct tile *tile,
                 enum unfold_move move) {
    struct run runs[TILE_COLUMNS_MAX];
    struct span spans[TILE_COLUMNS_MAX];
    int run_count = find_runs(unfolding, tile, runs);
    int64_t taps = unfolding->taps, item = unfolding->item, row_bytes = tile->columns * item;
    for (int64_t first = 0; first < MIN(taps, tile->rows); first++) {
        int count = find_spans(unfolding, runs, run_count, (tile->row + first) % taps, spans), covered = 0;
        for (int i = 0; i < count; i++)
            covered += spans[i].length;
        char *channel = (char *)images + (tile->row + first) / taps * unfolding->area * item;
        for (int64_t row = first; row < tile->rows; row += taps, channel += unfolding->area * item) {
            char *line = (char *)tile->data + row * row_bytes;
            if (move == UNFOLD_READ && covered < tile->columns)
                memset(line, 0, (size_t)row_bytes);
            (item == sizeof(float) ? move_floats : move_doubles)(channel, line, spans, count,
                                                                 unfolding->along[LAST].stride, move);
        }
    }
}
