// Builders of scans, sorts and searches.
#include "graph/ordering.h"

#include "base/sizes.h"
#include "graph/formula.h"

#include <inttypes.h>

// As many multiply-adds as take the time of one element's share of the work.
enum { SORT_PASS_FLOPS = 128, SELECTION_FLOPS = 64, SCAN_FLOPS = 16 };

static int64_t product_of(const struct shape *shape, int first, int end) {
    int64_t product = 1;
    for (int d = first; d < end; d++)
        product *= shape->sizes[d];
    return product;
}

static int last_dim(const struct value *value) {
    return MAX(value->type.shape.rank - 1, 0);
}

static int64_t row_length(const struct value *value) {
    return value->type.shape.sizes[last_dim(value)];
}

// The result where there is nothing to do.
static struct ordered as_it_is(struct graph *graph, struct value *value) {
    return (struct ordered){value, build_zeros(graph, &(struct type){DTYPE_INT64, value->type.shape})};
}

static struct ordered finish(struct graph *graph, struct builtin_call *call, const struct shape *shape) {
    bool placed = call->builtin.result_count > 1;
    struct value *values = build_reshape(graph, build_builtin(graph, call), shape);
    return (struct ordered){values, placed ? build_reshape(graph, call->results[1], shape) : NULL};
}

struct ordered build_scan(struct graph *graph, enum reduction reduction, struct value *value, int dim) {
    value = build_widened(graph, value);
    const struct shape *shape = &value->type.shape;
    if (elements_of(value) <= 1 || shape->sizes[dim] == 1)
        return as_it_is(graph, value);
    struct shape lines =
        SHAPE(product_of(shape, 0, dim), shape->sizes[dim], product_of(shape, dim + 1, shape->rank));
    bool extreme = reduction == REDUCTION_MAXIMUM || reduction == REDUCTION_MINIMUM;
    struct builtin_call call = {{BUILTIN_SCAN, 1, 1 + extreme, 1, .flops = SCAN_FLOPS * elements_of(value),
                                 .attributes = {reduction}},
                                {build_reshape(graph, value, &lines)},
                                {{value->type.dtype, lines}, {DTYPE_INT64, lines}}};
    return finish(graph, &call, shape);
}

// A sort or a selection, with `count` elements in each row of its results.
static struct builtin_call call_on_rows(struct graph *graph, struct builtin builtin, struct value *value,
                                        int64_t count) {
    int64_t length = row_length(value), rows = product_of(&value->type.shape, 0, last_dim(value));
    if (length > INT32_MAX)
        graph_fail(graph, STATUS_LIMIT_EXCEEDED,
                   "%" PRId64 " elements to order are past the limit of 2^31 - 1", length);
    builtin.flops *= elements_of(value);
    return (struct builtin_call){
        builtin,
        {build_reshape(graph, value, &SHAPE(rows, length))},
        {{value->type.dtype, SHAPE(rows, count)}, {DTYPE_INT64, SHAPE(rows, count)}}};
}

static struct ordered sort_by_bits(struct graph *graph, struct value *value, bool descending, bool placed,
                                   int lowest, int end) {
    if (elements_of(value) <= 1 || row_length(value) == 1)
        return as_it_is(graph, value);
    struct builtin sort = {
        BUILTIN_SORT,
        1,
        1 + placed,
        3,
        .flops = SORT_PASS_FLOPS * divide_up(end - lowest, 8),
        .attributes = {[SORT_DESCENDING] = descending, [SORT_LOWEST_BIT] = lowest, [SORT_END_BIT] = end}};
    struct builtin_call call = call_on_rows(graph, sort, value, row_length(value));
    return finish(graph, &call, &value->type.shape);
}

// A narrow type is sorted by the bits that it fills of a register, a signed integer's once it is not
// negative.
static struct ordered sort_any_dtype(struct graph *graph, struct value *value, bool descending, bool placed) {
    enum dtype dtype = value->type.dtype;
    int bits = 8 * dtype_size(dtype);
    if (bits >= 32)
        return sort_by_bits(graph, value, descending, placed, 0, bits);
    struct value *wide = build_widened(graph, value);
    struct ordered sorted;
    if (dtype_is_floating(dtype)) {
        sorted = sort_by_bits(graph, wide, descending, placed, dtype == DTYPE_FLOAT16 ? 13 : 16, 32);
    } else {
        struct value *bias = build_integer(graph, dtype >= DTYPE_INT8 ? 1 << (bits - 1) : 0);
        sorted = sort_by_bits(graph, FORMULA(graph, "wide + bias", wide, bias), descending, placed, 0, bits);
        sorted.values = build_pointwise(graph, POINTWISE_minus, sorted.values, bias, NULL);
    }
    sorted.values = build_cast(graph, sorted.values, dtype);
    return sorted;
}

struct ordered build_sort(struct graph *graph, struct value *value, bool descending) {
    return sort_any_dtype(graph, value, descending, true);
}

struct value *build_sorted_values(struct graph *graph, struct value *value) {
    return sort_any_dtype(graph, value, false, false).values;
}

struct ordered build_sort_below(struct graph *graph, struct value *value, int64_t bound) {
    int bits = 64 - __builtin_clzll((uint64_t)MAX(bound - 1, 1));
    return sort_by_bits(graph, value, false, true, 0, MIN(bits, 8 * dtype_size(value->type.dtype)));
}

struct ordered build_first(struct graph *graph, struct value *value, int64_t count, bool descending,
                           bool sorted) {
    struct builtin selection = {BUILTIN_SELECTION,         1, 2, 1, .flops = SELECTION_FLOPS,
                                .attributes = {descending}};
    struct builtin_call call = call_on_rows(graph, selection, build_widened(graph, value), count);
    int dim = last_dim(value);
    if (count == 0)
        return as_it_is(graph, build_slice(graph, value, dim, 0, 0, 1));
    if (count > row_length(value) / (sorted ? 4 : 2) + 1 || !builtin_is_offered(graph, &call)) {
        struct ordered all = build_sort(graph, value, descending);
        return (struct ordered){build_slice(graph, all.values, dim, 0, count, 1),
                                build_slice(graph, all.positions, dim, 0, count, 1)};
    }
    struct shape shape = value->type.shape;
    shape.sizes[dim] = count;
    struct ordered first = finish(graph, &call, &shape);
    first.values = build_cast(graph, first.values, value->type.dtype);
    if (!sorted)
        return first;
    struct ordered among = build_sort(graph, first.values, descending);
    return (struct ordered){among.values, build_pick(graph, first.positions, among.positions)};
}

struct value *build_pick(struct graph *graph, struct value *rows, struct value *coordinates) {
    struct strided starts = strided_of(&rows->type.shape);
    starts.strides[last_dim(rows)] = 0;
    return build_lookup(graph, rows, &coordinates->type.shape, &starts, coordinates);
}

// Every target takes the same steps, so the search is a chain of lookups, which fuses.
struct value *build_search(struct graph *graph, struct value *rows, struct value *targets) {
    struct value *found = build_zeros(graph, &(struct type){DTYPE_INT64, targets->type.shape});
    for (int64_t left = row_length(rows); left > 1 && !graph_failed(graph); left -= left / 2) {
        struct value *half = build_integer(graph, left / 2), *offset = build_integer(graph, left / 2 - 1);
        struct value *seen = build_pick(graph, rows, FORMULA(graph, "found + offset", found, offset));
        found = FORMULA(graph, "where(seen < targets, found + half, found)", seen, targets, found, half);
    }
    return found;
}

struct value *build_unpicked(struct graph *graph, struct value *part, struct value *coordinates, int dim,
                             const struct shape *shape) {
    struct strided others = strided_of(shape);
    struct value *stride = build_integer(graph, others.strides[dim]);
    others.strides[dim] = 0;
    return build_scatter(graph, SCATTER_ADD, build_zeros(graph, &(struct type){part->type.dtype, *shape}),
                         part, &others, FORMULA(graph, "coordinates * stride", coordinates, stride));
}
