// Ops that make a tensor from nothing.
#include "graph/ops/family.h"

#include <math.h>

static void expand_full(struct graph *graph, struct call *call) {
    struct number fill = call->arguments[1].scalar;
    struct type type =
        requested_type(graph, call, 2, dtype_is_floating(fill.dtype) ? DTYPE_FLOAT32 : fill.dtype);
    check_number_fits(graph, call, 1, type.dtype);
    call->results.items[0] = build_full(graph, &type, fill);
}

static void expand_filled(struct graph *graph, struct call *call) {
    struct type type = requested_type(graph, call, 1, DTYPE_FLOAT32);
    call->results.items[0] =
        build_full(graph, &type, (struct number){DTYPE_INT64, {.integer = call->op->definition->variant}});
}

static void expand_arange(struct graph *graph, struct call *call) {
    bool from_zero = !call->arguments[1].given;
    struct number first = from_zero ? (struct number){DTYPE_INT64} : call->arguments[0].scalar;
    struct number end = call->arguments[from_zero ? 0 : 1].scalar, stride = call->arguments[2].scalar;
    bool floating =
        dtype_is_floating(first.dtype) || dtype_is_floating(end.dtype) || dtype_is_floating(stride.dtype);
    REQUIRE(graph, number_real(stride) != 0, "step is 0, expected any other number");

    // An int64 is exact in a long double.
    long double steps = floating ? (number_real(end) - number_real(first)) / number_real(stride)
                                 : ((long double)end.scalar.integer - (long double)first.scalar.integer) /
                                       (long double)stride.scalar.integer;
    REQUIRE(graph, steps >= 0 && isfinite(steps), "%g is not reached from %g in steps of %g",
            number_real(end), number_real(first), number_real(stride));
    struct shape shape = SHAPE((int64_t)ceill(fminl(steps, 0x1p62L)));
    struct value *index =
        build_cast(graph, build_coordinate(graph, &shape, 0), floating ? DTYPE_FLOAT64 : DTYPE_INT64);
    struct value *start = build_number(graph, first), *step = build_number(graph, stride);
    call->results.items[0] =
        build_cast(graph, FORMULA(graph, "start + index * step", start, index, step),
                   dtype_or(&call->arguments[3], floating ? DTYPE_FLOAT32 : DTYPE_INT64));
}

// Each half is counted from its own end, so both ends are exact.
static void expand_linspace(struct graph *graph, struct call *call) {
    double first = number_real(call->arguments[0].scalar), last = number_real(call->arguments[1].scalar);
    int64_t steps = call->arguments[2].integer;
    enum dtype dtype = dtype_or(&call->arguments[3], DTYPE_FLOAT32);
    REQUIRE(graph, steps >= 0, "steps is %" PRId64 ", expected at least 0", steps);
    check_number_fits(graph, call, 0, dtype);
    check_number_fits(graph, call, 1, dtype);
    if (!dtype_is_floating(dtype)) {
        first = trunc(first);
        last = trunc(last);
    }
    struct value *index = build_cast(graph, build_coordinate(graph, &SHAPE(steps), 0), DTYPE_FLOAT64);
    struct value *start = build_real(graph, first), *end = build_real(graph, last);
    struct value *step = build_real(graph, steps > 1 ? (last - first) / (double)(steps - 1) : 0);
    struct value *half = build_integer(graph, MAX(steps / 2, 1)), *top = build_integer(graph, steps - 1);
    struct value *points =
        FORMULA(graph, "where(index < half, start + step * index, end - step * (top - index))", index, half,
                start, step, end, top);
    call->results.items[0] = build_cast(graph, points, dtype);
}

static void expand_eye(struct graph *graph, struct call *call) {
    int64_t sizes[] = {call->arguments[0].integer, call->arguments[call->arguments[1].given].integer};
    struct shape shape = shape_of_argument(graph, (struct integers){2, sizes});
    if (graph_failed(graph))
        return;
    struct value *row = build_coordinate(graph, &shape, 0), *column = build_coordinate(graph, &shape, 1);
    call->results.items[0] = build_cast(graph, FORMULA(graph, "row == column", row, column),
                                        dtype_or(&call->arguments[2], DTYPE_FLOAT32));
}

static bool states_classes(const struct call *call) {
    return call->arguments[1].integer != -1;
}

// At least 1, so that a negative index fails the usual check.
static struct value *count_classes(struct graph *graph, const struct call *call) {
    struct value *input = build_cast(graph, call->arguments[0].tensor, DTYPE_INT64);
    struct value *last =
        build_squeeze(graph, build_reduce(graph, REDUCTION_MAXIMUM, input, all_dims(input)), all_dims(input));
    return FORMULA(graph, "maximum(last + 1, 1)", last);
}

static void expand_one_hot(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0);
    int64_t count = call_is_sized_by_data(call) ? call_count(call, 0) : call->arguments[1].integer;
    int rank = input->type.shape.rank;
    REQUIRE(graph, count > 0, "num_classes is %" PRId64 ", expected at least 1, or -1", count);
    struct value *label = build_unsqueeze(graph, build_checked_index(graph, input, rank, count), rank);
    struct value *classes = build_coordinate(graph, &SHAPE(count), 0);
    call->results.items[0] =
        build_cast(graph, FORMULA(graph, "label == classes", label, classes), DTYPE_INT64);
}

const struct op_definition create_ops[] = {
    {"full(int[] size, Scalar fill_value, dtype? dtype=None)", "A tensor filled with one number.",
     expand_full},
    {"zeros(int[] size, dtype? dtype=None)", "A tensor of zeros.", expand_filled, .variant = 0},
    {"ones(int[] size, dtype? dtype=None)", "A tensor of ones.", expand_filled, .variant = 1},
    {"full_like(Tensor input, Scalar fill_value, dtype? dtype=None)",
     "One number, in the shape and dtype of input.", expand_full},
    {"zeros_like(Tensor input, dtype? dtype=None)", "Zeros in the shape and dtype of input.", expand_filled,
     .variant = 0},
    {"ones_like(Tensor input, dtype? dtype=None)", "Ones in the shape and dtype of input.", expand_filled,
     .variant = 1},
    {"arange(Scalar start, Scalar? end=None, Scalar step=1, dtype? dtype=None)",
     "The numbers from start up to but not including end; without end, from 0 to start.", expand_arange},
    {"linspace(Scalar start, Scalar end, int steps, dtype? dtype=None)",
     "Evenly spaced numbers from start to end, both included.", expand_linspace},
    {"eye(int n, int? m=None, dtype? dtype=None)", "A matrix with ones on its diagonal and zeros elsewhere.",
     expand_eye},
    {"one_hot(Tensor input, int num_classes=-1)",
     "For each class index, a row that is 1 at that index and 0 elsewhere. Without num_classes it is sized "
     "by data.",
     expand_one_hot, .count = count_classes, .states_count = states_classes},
    {0},
};
