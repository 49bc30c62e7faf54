// Makes random valid kernels: any geometry, layout, dtype and mix of instructions.
#include "support/generator.h"

#include <math.h>

#define PICK(generator, choices) (choices)[draw(generator, COUNT_OF(choices))]

enum { EXACT_MAX = 1 << 24, LOADED_MAX = 7, GATHER_SPAN = 9 };

struct generator {
    struct builder *builder;
    bool exact, may_revisit;
    int order[KERNEL_RANK_MAX]; // The dimensions, from the slowest to the fastest in most buffers.
    int count;
    struct value {
        int instruction;
        double bound; // Of its size.
        bool used;
    } values[KERNEL_INSTRUCTIONS_MAX];
};

static int draw(struct generator *generator, int bound) {
    return (int)trial_random(generator->builder->trial, bound);
}

static struct shape draw_sizes(struct trial *trial, int64_t most_elements) {
    static const int64_t sizes[] = {1,   2,   3,   4,   5,   7,   10,  16,   17,   31,   32,   33,   64,
                                    100, 128, 255, 256, 300, 512, 513, 1000, 1024, 2048, 2500, 9000, 70001};
    static const int ranks[] = {1, 2, 2, 2, 2, 3, 3, 3, 4, 6};
    struct shape shape = {ranks[trial_random(trial, COUNT_OF(ranks))]};
    for (int i = 0, first = (int)trial_random(trial, shape.rank); i < shape.rank; i++) {
        int64_t *size = &shape.sizes[(first + i) % shape.rank];
        do
            *size = sizes[trial_random(trial, COUNT_OF(sizes))];
        while (*size > most_elements);
        most_elements /= *size;
    }
    return shape;
}

// A layout over the dimensions in `mask`: usually dense, at times permuted, reversed or with gaps.
static struct access draw_layout(struct generator *generator, unsigned mask, int64_t *span) {
    const struct kernel *kernel = &generator->builder->kernel;
    bool unusual = draw(generator, 3) == 0;
    int rotation = unusual ? draw(generator, kernel->rank) : 0;
    struct access access = {NO_BUFFER, unusual ? draw(generator, 5) : 0};
    int64_t extent = unusual && draw(generator, 4) == 0 ? 2 : 1;
    for (int i = kernel->rank - 1; i >= 0; i--) {
        int d = generator->order[(i + rotation) % kernel->rank];
        if (!(mask >> d & 1))
            continue;
        bool reversed = unusual && draw(generator, 5) == 0;
        access.strides[d] = reversed ? -extent : extent;
        access.offset += reversed ? extent * (kernel->sizes[d] - 1) : 0;
        extent = extent * kernel->sizes[d] + (unusual && draw(generator, 4) == 0 ? 3 : 0);
    }
    *span = extent + (unusual ? 5 : 0);
    return access;
}

static unsigned draw_mask(struct generator *generator) {
    return draw(generator, 2) ? ~0U : (unsigned)draw(generator, 1 << KERNEL_RANK_MAX);
}

static const struct instruction *instruction_of(const struct generator *generator, struct value value) {
    return &generator->builder->instructions[value.instruction];
}

static struct value cast(struct generator *generator, struct value value, enum dtype dtype) {
    double bound = dtype == DTYPE_BOOL    ? 1
                   : dtype == DTYPE_UINT8 ? 255
                   : dtype == DTYPE_INT8  ? 128
                                          : 1.01 * value.bound;
    return (struct value){emit_cast(generator->builder, value.instruction, dtype), bound};
}

static struct value in_register(struct generator *generator, struct value value, enum dtype type) {
    return dtype_widened(instruction_of(generator, value)->dtype) == type ? value
                                                                          : cast(generator, value, type);
}

// Any earlier value, but one from after a reduction only if the kernel may go on from there.
static struct value take(struct generator *generator, double largest) {
    struct value *value;
    do
        value =
            &generator
                 ->values[generator->count - 1 - draw(generator, draw(generator, 2) ? generator->count : 1)];
    while (!generator->may_revisit && instruction_of(generator, *value)->pass > 0);
    value->used = true;
    if (!generator->exact || value->bound <= largest)
        return *value;
    return cast(generator, *value, largest >= 128 ? DTYPE_INT8 : DTYPE_BOOL);
}

static struct value draw_load(struct generator *generator, bool gathers) {
    struct trial *trial = generator->builder->trial;
    int64_t span;
    int shift = NO_OPERAND;
    if (gathers) {
        struct access indices = draw_layout(generator, draw_mask(generator), &span);
        indices.buffer = trial_whole_numbers(trial, DTYPE_INT64, span, 0, GATHER_SPAN);
        shift = emit_load(generator->builder, indices);
    }
    enum dtype dtype = draw(generator, 2) ? DTYPE_FLOAT32 : (enum dtype)draw(generator, DTYPE_COUNT);
    struct access access = draw_layout(generator, draw_mask(generator), &span);
    span += gathers ? GATHER_SPAN : 0;
    access.buffer =
        !generator->exact && dtype_is_floating(dtype)
            ? trial_reals(trial, dtype, span, -2, 2)
            : trial_whole_numbers(trial, dtype, span, dtype <= DTYPE_UINT8 ? 0 : -LOADED_MAX, LOADED_MAX);
    return (struct value){emit_gather(generator->builder, access, shift), LOADED_MAX};
}

static struct value draw_source(struct generator *generator) {
    struct builder *builder = generator->builder;
    int64_t span;
    struct access access = draw_layout(generator, draw_mask(generator), &span);
    switch (draw(generator, 8)) {
    case 0:
        return (struct value){emit_real(builder, DTYPE_FLOAT32, draw(generator, 7) - 3), 3};
    case 1:
        return (struct value){emit_position(builder, access), (double)span};
    case 2: {
        int seed = emit_integer(builder, DTYPE_INT64, draw(generator, 1000));
        return cast(generator, (struct value){emit_random(builder, access, seed, seed)}, DTYPE_INT8);
    }
    default:
        return draw_load(generator, draw(generator, 4) == 0);
    }
}

static struct value draw_pointwise(struct generator *generator) {
    static const enum pointwise ops[] = {POINTWISE_plus, POINTWISE_minus, POINTWISE_mul,  POINTWISE_maximum,
                                         POINTWISE_neg,  POINTWISE_lt,    POINTWISE_where};
    static const enum pointwise rounding_ops[] = {POINTWISE_sin, POINTWISE_tanh, POINTWISE_sigmoid};
    enum pointwise op = PICK(generator, ops);
    struct value a = take(generator, 4000), b = {NO_OPERAND}, c = {NO_OPERAND};
    if (!generator->exact && draw(generator, 3) == 0) {
        op = PICK(generator, rounding_ops);
        a = in_register(generator, a, DTYPE_FLOAT32);
    }
    enum dtype type = dtype_widened(instruction_of(generator, a)->dtype);
    if (pointwise_entries[op].arity > 1)
        b = in_register(generator, take(generator, 4000), type);
    if (op == POINTWISE_where)
        c = cast(generator, take(generator, INFINITY), DTYPE_BOOL);
    int result = op == POINTWISE_where
                     ? emit_pointwise(generator->builder, op, c.instruction, a.instruction, b.instruction)
                     : emit_pointwise(generator->builder, op, a.instruction, b.instruction, NO_OPERAND);
    return (struct value){result, op == POINTWISE_mul ? a.bound * b.bound : a.bound + b.bound + 1};
}

// A product of odd integers wraps without ever reaching zero.
static struct value draw_reduction(struct generator *generator) {
    static const enum reduction reductions[] = {REDUCTION_SUM,     REDUCTION_SUM,     REDUCTION_SUM,
                                                REDUCTION_PRODUCT, REDUCTION_MAXIMUM, REDUCTION_MINIMUM};
    struct builder *builder = generator->builder;
    enum reduction reduction = PICK(generator, reductions);
    double length = (double)kernel_row_length(&builder->kernel);
    struct value value = take(generator, EXACT_MAX / length);
    if (reduction != REDUCTION_PRODUCT)
        return (struct value){emit_reduce(builder, reduction, value.instruction), value.bound * length};
    int integer = in_register(generator, value, DTYPE_INT32).instruction;
    int odd = BINARY_OP(builder, plus, BINARY_OP(builder, plus, integer, integer),
                        emit_integer(builder, DTYPE_INT32, 1));
    return cast(generator, (struct value){emit_reduce(builder, reduction, odd)}, DTYPE_INT8);
}

static struct value draw_value(struct generator *generator) {
    const struct kernel *kernel = &generator->builder->kernel;
    int choice = draw(generator, 10);
    if (generator->count == 0 || choice < 2)
        return draw_source(generator);
    if (choice < 3) {
        struct value value = take(generator, 30000);
        return cast(generator, value, (enum dtype)draw(generator, DTYPE_COUNT));
    }
    return choice < 6 && kernel->outer_rank < kernel->rank ? draw_reduction(generator)
                                                           : draw_pointwise(generator);
}

static void store(struct generator *generator, struct value value) {
    struct builder *builder = generator->builder;
    const struct instruction *instruction = instruction_of(generator, value);
    bool may_spread = generator->may_revisit || instruction->pass == 0;
    bool whole =
        kernel_varies_along_row(&builder->kernel, instruction) || (may_spread && draw(generator, 4) == 0);
    int64_t span;
    struct access access =
        draw_layout(generator, whole ? ~0U : (1U << builder->kernel.outer_rank) - 1, &span);
    access.buffer = trial_output(builder->trial, instruction->dtype, span);
    emit_store(builder, access, value.instruction);
}

struct builder *generate_kernel(struct trial *trial, int64_t most_elements, bool exact) {
    struct shape sizes = draw_sizes(trial, most_elements);
    int outer_rank = 1 + (int)trial_random(trial, sizes.rank);
    struct generator generator = {builder_begin(trial, outer_rank, sizes), exact};
    bool contiguous_rows = draw(&generator, 3) > 0;
    generator.may_revisit = draw(&generator, 2) && builder_may_revisit(generator.builder, contiguous_rows);
    for (int i = 0; i < sizes.rank; i++)
        generator.order[i] = contiguous_rows ? i : (i + outer_rank) % sizes.rank;

    for (int count = 1 + draw(&generator, 14); generator.count < count; generator.count++)
        generator.values[generator.count] = draw_value(&generator);
    if (outer_rank < sizes.rank) {
        generator.values[generator.count] = draw_reduction(&generator);
        generator.count++;
    }
    for (int i = 0; i < generator.count; i++)
        if (!generator.values[i].used || draw(&generator, 8) == 0)
            store(&generator, generator.values[i]);
    return generator.builder;
}
