// Padding and rolling. Along each dimension the result is a few runs of the input, so it is assembled from
// boxes, each a view or a constant, and every element is written once.
#include "graph/ops/pad.h"

#include "graph/ops/family.h"

enum { RUNS = 3, BORDERED_DIMS_MAX = 3 };
enum mode { MODE_CONSTANT, MODE_REFLECT, MODE_REPLICATE, MODE_CIRCULAR };

// The input's slices start, start + step, and so on; or that many of the fill value.
struct run {
    int64_t length, start, step;
    bool filled;
};

struct patchwork {
    struct run runs[RANK_MAX][RUNS];
    struct number fill;
    struct type type;
    struct assembly assembly;
    int64_t corner[RANK_MAX];
};

// Adds all that comes of `box`, whose dimensions before `dim` are already cut to one run each.
static void add_boxes(struct graph *graph, struct patchwork *work, struct value *box, int dim) {
    if (dim == work->type.shape.rank || graph_failed(graph)) {
        assembly_add(graph, &work->assembly, box, work->corner);
        return;
    }
    for (int r = 0; r < RUNS; work->corner[dim] += work->runs[dim][r++].length) {
        struct run run = work->runs[dim][r];
        if (run.length > 0 && run.filled) {
            struct type slab = work->type;
            for (int d = 0; d <= dim; d++)
                slab.shape.sizes[d] = d < dim ? size_along(box, d) : run.length;
            assembly_add(graph, &work->assembly, build_full(graph, &slab, work->fill), work->corner);
        } else if (run.length > 0) {
            add_boxes(graph, work, build_slice(graph, box, dim, run.start, run.length, run.step), dim + 1);
        }
    }
    work->corner[dim] = 0;
}

static struct value *build_patchwork(struct graph *graph, struct patchwork *work, struct value *input) {
    work->type = input->type;
    for (int d = 0; d < input->type.shape.rank; d++)
        work->type.shape.sizes[d] =
            work->runs[d][0].length + work->runs[d][1].length + work->runs[d][2].length;
    work->assembly = assembly_begin(graph, &work->type);
    add_boxes(graph, work, input, 0);
    return assembly_finish(graph, &work->assembly);
}

static void set_runs(struct run *runs, enum mode mode, int64_t before, int64_t size, int64_t after) {
    runs[0] = (struct run){before, .filled = mode == MODE_CONSTANT};
    runs[1] = (struct run){size, 0, 1};
    runs[2] = (struct run){after, size - 1, .filled = mode == MODE_CONSTANT};
    if (mode == MODE_REFLECT) {
        runs[0] = (struct run){before, before, -1};
        runs[2] = (struct run){after, size - 2, -1};
    } else if (mode == MODE_CIRCULAR) {
        runs[0] = (struct run){before, size - before, 1};
        runs[2] = (struct run){after, 0, 1};
    }
}

// Applies the negative counts alone.
static struct value *build_cropped(struct graph *graph, struct value *value, const int64_t *before,
                                   const int64_t *after) {
    for (int d = 0; d < value->type.shape.rank; d++)
        value = build_slice(graph, value, d, -MIN(before[d], 0),
                            size_along(value, d) + MIN(before[d], 0) + MIN(after[d], 0), 1);
    return value;
}

struct value *build_padded(struct graph *graph, struct value *input, const int64_t *before,
                           const int64_t *after, struct number fill) {
    struct patchwork work = {.fill = fill};
    input = build_cropped(graph, input, before, after);
    for (int d = 0; d < input->type.shape.rank; d++)
        set_runs(work.runs[d], MODE_CONSTANT, MAX(before[d], 0), size_along(input, d), MAX(after[d], 0));
    return build_patchwork(graph, &work, input);
}

// From the arguments of `bordered`, which ignores negative counts.
static void border_runs(const struct call *call, int dim, struct run *runs) {
    set_runs(runs, (enum mode)call->arguments[3].integer, MAX(call->arguments[1].integers.items[dim], 0),
             size_along(call->arguments[0].tensor, dim), MAX(call->arguments[2].integers.items[dim], 0));
}

static void expand_bordered(struct graph *graph, struct call *call) {
    struct patchwork work = {0};
    for (int d = 0; d < call->arguments[0].tensor->type.shape.rank; d++)
        border_runs(call, d, work.runs[d]);
    call->results.items[0] = build_patchwork(graph, &work, call->arguments[0].tensor);
}

// The sum of parts that start at different places along dim. Between two of their ends it is one formula.
static struct value *build_overlaid(struct graph *graph, struct value *const *parts, const int64_t *starts,
                                    int dim) {
    struct value *stretches[2 * RUNS];
    int count = 0;
    for (int64_t at = 0, end; at < size_along(parts[1], dim) && !graph_failed(graph); at = end) {
        end = size_along(parts[1], dim);
        for (int r = 0; r < RUNS; r++) {
            int64_t edge = starts[r] > at ? starts[r] : starts[r] + size_along(parts[r], dim);
            end = edge > at ? MIN(end, edge) : end;
        }
        struct value *sum = NULL;
        for (int r = 0; r < RUNS; r++) {
            if (at < starts[r] || at >= starts[r] + size_along(parts[r], dim))
                continue;
            struct value *term =
                build_widened(graph, build_slice(graph, parts[r], dim, at - starts[r], end - at, 1));
            sum = sum ? FORMULA(graph, "sum + term", sum, term) : term;
        }
        stretches[count++] = sum;
    }
    return count ? build_concatenate(graph, stretches, count, dim) : parts[1];
}

// One dimension at a time, each run's gradient goes back onto the slices that it came from.
static void bordered_gradient(struct graph *graph, const struct call *call, struct value *const *of_results,
                              struct value **of_arguments) {
    struct value *g = of_results[0];
    for (int d = 0; d < g->type.shape.rank; d++) {
        struct run runs[RUNS];
        border_runs(call, d, runs);
        if (runs[0].length + runs[2].length == 0)
            continue;
        struct value *parts[RUNS];
        int64_t starts[RUNS], at = 0;
        for (int r = 0; r < RUNS; at += runs[r++].length) {
            int64_t length = runs[r].length, back = runs[r].step < 0 && length ? length - 1 : 0;
            parts[r] = build_slice(graph, g, d, at + back, length, back ? -1 : 1);
            if (runs[r].step == 0 && length)
                parts[r] = build_reduce(graph, REDUCTION_SUM, parts[r], 1U << d);
            starts[r] = runs[r].start - back;
        }
        g = build_overlaid(graph, parts, starts, d);
    }
    of_arguments[0] = g;
}

static void check_counts(struct graph *graph, enum mode mode, int dim, int64_t size, int64_t before,
                         int64_t after) {
    int64_t least = MIN(before, after), most = MAX(before, after);
    REQUIRE(graph, least >= -ELEMENTS_MAX && most <= ELEMENTS_MAX,
            "the padding of dimension %d is %" PRId64 " and %" PRId64 ", expected at most 2^44 either way",
            dim, before, after);
    bool crops_first = mode == MODE_CONSTANT || mode == MODE_CIRCULAR;
    int64_t left = size + (crops_first ? MIN(before, 0) + MIN(after, 0) : before + after);
    REQUIRE(graph, left >= 0,
            "the padding %" PRId64 " and %" PRId64 " removes more than the %" PRId64
            " elements of dimension %d",
            before, after, size, dim);
    int64_t limit = mode == MODE_REFLECT ? size - 1 : mode == MODE_CIRCULAR ? left : size ? ELEMENTS_MAX : 0;
    REQUIRE(graph, mode == MODE_CONSTANT || most <= MAX(limit, 0),
            "the padding of dimension %d is %" PRId64 ", expected at most %" PRId64 " in this mode", dim,
            most, MAX(limit, 0));
}

static void expand_pad(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0);
    struct integers pad = call->arguments[1].integers;
    enum mode mode = (enum mode)choice_of(
        graph, call, 2, (const char *[]){"constant", "reflect", "replicate", "circular", NULL});
    int rank = input->type.shape.rank,
        most = 2 * (mode == MODE_CONSTANT ? rank : MIN(rank, BORDERED_DIMS_MAX));
    REQUIRE(graph, pad.count % 2 == 0 && pad.count <= most,
            "pad has %d numbers, expected an even count of at most %d for %s", pad.count, most,
            TYPE_TEXT(input));
    struct number fill = call->arguments[3].scalar;
    check_number_fits(graph, call, 3, input->type.dtype);
    REQUIRE(graph, mode == MODE_CONSTANT || number_real(fill) == 0, "value is %g, expected none in this mode",
            number_real(fill));

    int64_t *before = graph_allocate(graph, sizeof(int64_t[2 * RANK_MAX]));
    if (!before)
        return;
    int64_t *after = before + RANK_MAX;
    for (int i = 0, d = rank - 1; i < pad.count; i += 2, d--) {
        before[d] = pad.items[i];
        after[d] = pad.items[i + 1];
        check_counts(graph, mode, d, size_along(input, d), before[d], after[d]);
    }
    if (graph_failed(graph))
        return;
    if (mode == MODE_CONSTANT) {
        call->results.items[0] = build_padded(graph, input, before, after, fill);
        return;
    }
    if (mode == MODE_CIRCULAR)
        input = build_cropped(graph, input, before, after);
    input = INVOKE(graph, "bordered", {true, .tensor = input}, {true, .integers = {rank, before}},
                   {true, .integers = {rank, after}}, {true, .integer = mode});
    call->results.items[0] = mode == MODE_CIRCULAR ? input : build_cropped(graph, input, before, after);
}

// By the call's shifts, or with a direction of -1, back again.
static struct value *build_rolled(struct graph *graph, const struct call *call, struct value *input,
                                  int direction) {
    struct integers shifts = call->arguments[1].integers, dims = call->arguments[2].integers;
    struct shape shape = input->type.shape;
    if (dims.count == 0)
        input = build_reshape(graph, input, &SHAPE(elements_of(input)));
    int64_t wrapped[RANK_MAX] = {0};
    for (int i = 0; i < shifts.count; i++) {
        int dim = dims.count ? dim_within(graph, dims.items[i], shape.rank) : 0;
        int64_t size = MAX(size_along(input, dim), 1);
        wrapped[dim] = (wrapped[dim] + shifts.items[i] % size * direction + size) % size;
    }
    struct patchwork work = {0};
    for (int d = 0; d < input->type.shape.rank; d++) {
        int64_t rest = size_along(input, d) - wrapped[d];
        work.runs[d][0] = (struct run){wrapped[d], rest, 1};
        work.runs[d][1] = (struct run){rest, 0, 1};
    }
    return build_reshape(graph, build_patchwork(graph, &work, input), &shape);
}

static void expand_roll(struct graph *graph, struct call *call) {
    int shifts = call->arguments[1].integers.count, dims = MAX(call->arguments[2].integers.count, 1);
    REQUIRE(graph, shifts == dims, "got %d shifts, expected %d", shifts, dims);
    call->results.items[0] = build_rolled(graph, call, tensor_of(graph, call, 0), 1);
}

static void roll_gradient(struct graph *graph, const struct call *call, struct value *const *of_results,
                          struct value **of_arguments) {
    of_arguments[0] = build_rolled(graph, call, of_results[0], -1);
}

const struct op_definition pad_ops[] = {
    {"pad(Tensor input, int[] pad, str mode='constant', Scalar? value=None)",
     "Padded before and after each dimension, from the last one back; a negative count removes elements. "
     "The mode is constant, or for up to three dimensions reflect, replicate or circular.",
     expand_pad},
    {"roll(Tensor input, int[] shifts, int[]? dims=None)",
     "Shifted along dims, wrapping around; without dims, as if flattened.", expand_roll, roll_gradient},
    {"bordered(Tensor input, int[] before, int[] after, int mode)", NULL, expand_bordered, bordered_gradient},
    {0},
};
