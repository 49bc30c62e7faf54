// Ops that compare elements as sets. Each sorts once, for its count and its results alike.
#include "graph/ops/family.h"
#include "graph/ops/pad.h"
#include "graph/ordering.h"

enum { RETURN_INVERSE = 2, RETURN_COUNTS, DIM }; // The parameters of unique.
enum { CHOSEN, SORTED, POSITIONS };              // What is prepared. The first is a mask of the results.

static struct value *count_chosen(struct graph *graph, const struct call *call) {
    struct value *ones = build_cast(graph, call->prepared[CHOSEN], DTYPE_INT64);
    return build_reshape(graph, build_reduce(graph, REDUCTION_SUM, ones, 1), &(struct shape){0});
}

static struct value *chosen_positions(struct graph *graph, const struct call *call) {
    return build_compact(graph, call->prepared[CHOSEN], call_count(call, 0));
}

static int last_dim(const struct value *rows) {
    return MAX(rows->type.shape.rank - 1, 0);
}

// Whether each element of sorted rows is the first of its value. Each NaN is.
static struct value *first_of_value(struct graph *graph, struct value *x) {
    struct value *i = build_coordinate(graph, &x->type.shape, last_dim(x));
    struct value *before = build_pick(graph, x, FORMULA(graph, "maximum(i - 1, 0)", i));
    return FORMULA(graph, "i == 0 | x != before", i, x, before);
}

// For each element where it was before the sort: how many distinct values of its row are smaller.
static struct value *build_ranks(struct graph *graph, struct value *first, struct value *positions) {
    struct value *seen = build_scan(graph, REDUCTION_SUM, first, last_dim(first)).values;
    struct value *ranks = build_unpicked(graph, FORMULA(graph, "seen - 1", seen), positions, last_dim(first),
                                         &seen->type.shape);
    return build_cast(graph, ranks, DTYPE_INT64);
}

// A key for each column of [width, length], which orders the columns as a dictionary would. Each round
// makes one row of every two, from their ranks, so all of them together sort about twice the elements.
static struct value *keys_of_columns(struct graph *graph, struct value *rows) {
    int64_t length = size_along(rows, 1);
    struct value *base = build_integer(graph, length);
    for (int64_t width = size_along(rows, 0); width > 1 && !graph_failed(graph);
         width = divide_up(width, 2)) {
        struct ordered sorted = build_sort(graph, rows, false);
        struct value *ranks = build_ranks(graph, first_of_value(graph, sorted.values), sorted.positions);
        ranks = build_padded(graph, ranks, (int64_t[]){0, 0}, (int64_t[]){width % 2, 0},
                             (struct number){DTYPE_INT64});
        struct value *high = build_slice(graph, ranks, 0, 0, divide_up(width, 2), 2);
        struct value *low = build_slice(graph, ranks, 0, 1, divide_up(width, 2), 2);
        rows = FORMULA(graph, "high * base + low", high, base, low);
    }
    return build_reshape(graph, rows, &SHAPE(length));
}

static int dim_of(struct graph *graph, const struct call *call) {
    return dim_within(graph, call->arguments[DIM].integer, call->arguments[0].tensor->type.shape.rank);
}

static struct value *keys_of_slices(struct graph *graph, struct value *input, int dim) {
    int rank = input->type.shape.rank;
    struct shape split =
        SHAPE(extent_of(input, 0, dim), size_along(input, dim), extent_of(input, dim + 1, rank));
    int64_t width = split.sizes[0] * split.sizes[2];
    if (rank == 0 || width == 0)
        return graph_fail(graph, STATUS_INVALID_ARGUMENT,
                          "input is %s, expected a dimension %d whose slices are not empty", TYPE_TEXT(input),
                          dim);
    struct value *columns = build_transpose(graph, build_reshape(graph, input, &split), 1, 2);
    return keys_of_columns(graph, build_reshape(graph, columns, &SHAPE(width, split.sizes[1])));
}

static void prepare_unique(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0);
    bool sliced = call->arguments[DIM].given;
    struct value *keys = sliced ? keys_of_slices(graph, input, dim_of(graph, call))
                                : build_reshape(graph, input, &SHAPE(elements_of(input)));
    struct ordered sorted = sliced || call->arguments[RETURN_INVERSE].flag
                                ? build_sort(graph, keys, false)
                                : (struct ordered){build_sorted_values(graph, keys)};
    call->prepared[CHOSEN] = first_of_value(graph, sorted.values);
    call->prepared[SORTED] = sorted.values;
    call->prepared[POSITIONS] = sorted.positions;
}

// From each start to the next, and from the last to the end.
static struct value *build_run_lengths(struct graph *graph, struct value *start, int64_t length) {
    struct value *i = build_coordinate(graph, &start->type.shape, 0), *end = build_integer(graph, length);
    struct value *last = build_integer(graph, elements_of(start) - 1);
    struct value *next = build_pick(graph, start, FORMULA(graph, "minimum(i + 1, last)", i, last));
    return FORMULA(graph, "where(i < last, next, end) - start", i, last, next, end, start);
}

static void expand_unique(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0), *start = chosen_positions(graph, call);
    struct value *first = call->prepared[CHOSEN], *positions = call->prepared[POSITIONS];
    bool sliced = call->arguments[DIM].given;
    struct value **results = call->results.items;
    results[0] =
        sliced ? build_index_select(graph, input, dim_of(graph, call), build_pick(graph, positions, start))
               : build_pick(graph, call->prepared[SORTED], start);
    results[1] = results[2] = build_zeros(graph, &(struct type){DTYPE_INT64, SHAPE(0)});
    if (call->arguments[RETURN_INVERSE].flag)
        results[1] =
            build_reshape(graph, build_ranks(graph, first, positions), &(sliced ? first : input)->type.shape);
    if (call->arguments[RETURN_COUNTS].flag)
        results[2] = build_run_lengths(graph, start, elements_of(first));
}

// Chooses each element of x that is missing from y.
static void prepare_setdiff1d(struct graph *graph, struct call *call) {
    struct value *x = tensor_of(graph, call, 0), *y = tensor_of(graph, call, 1);
    REQUIRE(graph, x->type.shape.rank == 1 && y->type.shape.rank == 1 && x->type.dtype == y->type.dtype,
            "x is %s and y is %s, expected two lists of one dtype", TYPE_TEXT(x), TYPE_TEXT(y));
    if (elements_of(y) == 0) {
        call->prepared[CHOSEN] = build_full(graph, &(struct type){DTYPE_BOOL, x->type.shape},
                                            (struct number){DTYPE_BOOL, {.integer = 1}});
        return;
    }
    y = build_sorted_values(graph, y);
    struct value *nearest = build_pick(graph, y, build_search(graph, y, x));
    call->prepared[CHOSEN] = FORMULA(graph, "x != nearest", x, nearest);
}

static void expand_setdiff1d(struct graph *graph, struct call *call) {
    struct value *positions = chosen_positions(graph, call);
    call->results.items[0] = build_pick(graph, tensor_of(graph, call, 0), positions);
    call->results.items[1] = positions;
}

const struct op_definition sets_ops[] = {
    {"unique(Tensor input, bool sorted=True, bool return_inverse=False, bool return_counts=False, "
     "int? dim=None) -> (values, inverse if return_inverse, counts if return_counts)",
     "The distinct elements, or slices along dim, always ascending; the index of each among them; and how "
     "often each occurs. What is not asked for is empty. It is sized by data.",
     expand_unique, .count = count_chosen, .prepare = prepare_unique},
    {"setdiff1d(Tensor x, Tensor y) -> (values, indices)",
     "The elements of the list x that are not in y, in their order and with repeats. It is sized by data.",
     expand_setdiff1d, .count = count_chosen, .prepare = prepare_setdiff1d},
    {0},
};
