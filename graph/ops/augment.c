// Random changes to a batch of images, with a draw for each sample.
#include "graph/ops/family.h"
#include "graph/ops/pad.h"

// Uniform in [0, 1), shaped to broadcast over each image.
static struct value *draw_for_each_sample(struct graph *graph, const struct value *images) {
    struct shape shape = images->type.shape;
    for (int d = 1; d < shape.rank; d++)
        shape.sizes[d] = 1;
    return build_uniform(graph, &shape, DTYPE_FLOAT64);
}

static void expand_random_crop(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0);
    struct integers size = call->arguments[1].integers;
    int64_t padding = call->arguments[2].integer, margins[RANK_MAX] = {0};
    REQUIRE_RANK(graph, input, "input", 3);
    REQUIRE(graph, size.count == 1 || size.count == 2, "size has %d numbers, expected 1 or 2", size.count);
    REQUIRE(graph, padding >= 0 && padding <= ELEMENTS_MAX, "padding is %" PRId64 ", expected at least 0",
            padding);
    check_number_fits(graph, call, 3, input->type.dtype);
    struct shape shape = input->type.shape;
    for (int i = 0, d = shape.rank - 2; i < 2; i++, d++) {
        shape.sizes[d] = size.items[i % size.count];
        margins[d] = padding;
        REQUIRE(graph, shape.sizes[d] > 0 && shape.sizes[d] <= size_along(input, d) + 2 * padding,
                "a size of %" PRId64 " does not fit in %s with a padding of %" PRId64, shape.sizes[d],
                TYPE_TEXT(input), padding);
    }
    if (padding)
        input = build_padded(graph, input, margins, margins, call->arguments[3].scalar);
    if (graph_failed(graph))
        return;

    struct strided strided = strided_of(&input->type.shape);
    struct value *corner = build_integer(graph, 0);
    for (int d = shape.rank - 2; d < shape.rank; d++) {
        struct value *u = draw_for_each_sample(graph, input),
                     *stride = build_integer(graph, strided.strides[d]),
                     *spare = build_integer(graph, size_along(input, d) - shape.sizes[d]);
        struct value *start = build_cast(graph, FORMULA(graph, "u * (spare + 1)", u, spare), DTYPE_INT64);
        corner = FORMULA(graph, "corner + minimum(start, spare) * stride", corner, start, spare, stride);
    }
    call->results.items[0] = build_lookup(graph, input, &shape, &strided, corner);
}

static void expand_random_flip(struct graph *graph, struct call *call) {
    struct value *input = tensor_of(graph, call, 0);
    double probability = call->arguments[1].real;
    REQUIRE_RANK(graph, input, "input", 2);
    int dim = dim_within(graph, call->arguments[2].integer, input->type.shape.rank);
    REQUIRE(graph, dim > 0, "dimension 0 is the samples, which cannot be flipped");
    REQUIRE(graph, probability >= 0 && probability <= 1, "p is %g, expected a probability", probability);
    struct value *u = draw_for_each_sample(graph, input), *p = build_real(graph, probability),
                 *flipped =
                     build_slice(graph, input, dim, size_along(input, dim) - 1, size_along(input, dim), -1);
    call->results.items[0] = FORMULA(graph, "where(u < p, flipped, input)", u, p, flipped, input);
}

const struct op_definition augment_ops[] = {
    {"random_crop(Tensor input, int[] size, int padding=0, Scalar fill=0)",
     "Pads the last two dimensions, and takes a window of that size from each sample, anywhere.",
     expand_random_crop, .random = true},
    {"random_flip(Tensor input, float p=0.5, int dim=-1)",
     "Reverses each sample along dim with the probability p.", expand_random_flip, .random = true},
    {0},
};
