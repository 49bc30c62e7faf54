// Writes kernels by hand.
#include "support/builder.h"

#include <string.h>

const struct pointwise_entry pointwise_entries[POINTWISE_COUNT] = {
#define POINTWISE(name, arity, typing, ...) {#name, arity, TYPING_##typing},
#include "graph/ops/pointwise_table.h"
#undef POINTWISE
};

struct builder *builder_begin(struct trial *trial, int outer_rank, struct shape sizes) {
    struct builder *builder = ARENA_ARRAY(&trial->plan.arena, struct builder, 1);
    builder->trial = trial;
    builder->kernel = (struct kernel){sizes.rank, outer_rank, .instructions = builder->instructions,
                                      .accesses = builder->accesses};
    memcpy(builder->kernel.sizes, sizes.sizes, sizeof sizes.sizes);
    return builder;
}

static struct access row_major(const struct kernel *kernel, int rank, int buffer) {
    struct access access = {buffer};
    for (int d = 0; d < rank; d++)
        access.strides[d] = kernel_extent(kernel, d + 1, rank);
    return access;
}

struct access whole_access(const struct builder *builder, int buffer) {
    return row_major(&builder->kernel, builder->kernel.rank, buffer);
}

struct access row_access(const struct builder *builder, int buffer) {
    return row_major(&builder->kernel, builder->kernel.outer_rank, buffer);
}

static uint16_t add_access(struct builder *builder, const struct access *given) {
    struct kernel *kernel = &builder->kernel;
    ck_assert_int_lt(kernel->access_count, KERNEL_ACCESSES_MAX);
    struct access *access = &builder->accesses[kernel->access_count++];
    *access = (struct access){given->buffer, given->offset};
    uint16_t varies = 0;
    for (int d = 0; d < kernel->rank; d++) {
        access->strides[d] = kernel->sizes[d] > 1 ? given->strides[d] : 0;
        varies |= (access->strides[d] != 0) << d;
    }
    return varies;
}

static int emit(struct builder *builder, struct instruction instruction, const struct access *access, int a,
                int b, int c) {
    struct kernel *kernel = &builder->kernel;
    const int operands[] = {a, b, c};
    for (int n = 0; n < 3; n++) {
        instruction.operands[n] = (int16_t)operands[n];
        if (operands[n] != NO_OPERAND) {
            instruction.varies |= builder->instructions[operands[n]].varies;
            instruction.pass = MAX(instruction.pass, builder->instructions[operands[n]].pass);
        }
    }
    instruction.access = (int16_t)(access ? kernel->access_count : -1);
    if (access)
        instruction.varies |= add_access(builder, access);
    if (instruction.kind == INSTRUCTION_REDUCE) {
        instruction.varies &= (1 << kernel->outer_rank) - 1;
        instruction.pass++;
    }
    kernel->revisits_rows |= instruction.pass + kernel_varies_along_row(kernel, &instruction) > 1;
    ck_assert_int_lt(kernel->instruction_count, KERNEL_INSTRUCTIONS_MAX);
    builder->instructions[kernel->instruction_count] = instruction;
    return kernel->instruction_count++;
}

static int emit_unary(struct builder *builder, struct instruction instruction, const struct access *access,
                      int operand) {
    return emit(builder, instruction, access, operand, NO_OPERAND, NO_OPERAND);
}

static int emit_scalar(struct builder *builder, enum dtype dtype, union scalar value) {
    int code = builder->trial->plan.scalar_count++;
    ck_assert_int_lt(code, TRIAL_SCALARS_MAX);
    builder->trial->scalars[code] = value;
    return emit_unary(builder, (struct instruction){INSTRUCTION_SCALAR, dtype, code}, NULL, NO_OPERAND);
}

int emit_real(struct builder *builder, enum dtype dtype, double value) {
    return emit_scalar(builder, dtype, (union scalar){.real = value});
}

int emit_integer(struct builder *builder, enum dtype dtype, int64_t value) {
    return emit_scalar(builder, dtype, (union scalar){.integer = value});
}

int emit_position(struct builder *builder, struct access access) {
    return emit_unary(builder, (struct instruction){INSTRUCTION_POSITION, DTYPE_INT64}, &access, NO_OPERAND);
}

int emit_load(struct builder *builder, struct access access) {
    return emit_gather(builder, access, NO_OPERAND);
}

int emit_gather(struct builder *builder, struct access access, int shift) {
    return emit_unary(builder,
                      (struct instruction){INSTRUCTION_LOAD, builder->trial->data[access.buffer].dtype},
                      &access, shift);
}

int emit_random(struct builder *builder, struct access access, int seed, int stream) {
    return emit(builder, (struct instruction){INSTRUCTION_RANDOM, DTYPE_INT32}, &access, seed, stream,
                NO_OPERAND);
}

int emit_cast(struct builder *builder, int value, enum dtype dtype) {
    return emit_unary(builder, (struct instruction){INSTRUCTION_CAST, dtype}, NULL, value);
}

int emit_pointwise(struct builder *builder, enum pointwise op, int a, int b, int c) {
    enum dtype dtype = dtype_widened(builder->instructions[b == NO_OPERAND ? a : b].dtype);
    if (pointwise_entries[op].typing == TYPING_PREDICATE || pointwise_entries[op].typing == TYPING_ORDINAL)
        dtype = DTYPE_INT32;
    return emit(builder, (struct instruction){INSTRUCTION_POINTWISE, dtype, (int32_t)op}, NULL, a, b, c);
}

int emit_check(struct builder *builder, int check, int condition, int value) {
    builder->trial->plan.check_count = MAX(builder->trial->plan.check_count, check + 1);
    return emit(builder, (struct instruction){INSTRUCTION_CHECK, DTYPE_BOOL, check}, NULL, condition, value,
                NO_OPERAND);
}

int emit_reduce(struct builder *builder, enum reduction reduction, int value) {
    enum dtype dtype = dtype_widened(builder->instructions[value].dtype);
    return emit_unary(builder, (struct instruction){INSTRUCTION_REDUCE, dtype, (int32_t)reduction}, NULL,
                      value);
}

void emit_store(struct builder *builder, struct access access, int value) {
    emit_unary(builder, (struct instruction){INSTRUCTION_STORE, builder->trial->data[access.buffer].dtype},
               &access, value);
}

static struct trial_buffer *store_new(struct builder *builder, int rank, int value) {
    int buffer = trial_output(builder->trial, builder->instructions[value].dtype,
                              kernel_extent(&builder->kernel, 0, rank));
    emit_store(builder, row_major(&builder->kernel, rank, buffer), value);
    return &builder->trial->data[buffer];
}

struct trial_buffer *store_whole(struct builder *builder, int value) {
    return store_new(builder, builder->kernel.rank, value);
}

struct trial_buffer *store_rows(struct builder *builder, int value) {
    return store_new(builder, builder->kernel.outer_rank, value);
}

bool builder_may_revisit(const struct builder *builder, bool contiguous_rows) {
    const struct plan_rules *rules = builder->trial->rig->description.rules;
    return rules->may_revisit_rows(rules, kernel_rows(&builder->kernel), kernel_row_length(&builder->kernel),
                                   contiguous_rows);
}

void launch_kernels(struct builder *const *builders, int count, bool guarded) {
    struct trial *trial = builders[0]->trial;
    struct kernel *kernels = ARENA_ARRAY(&trial->plan.arena, struct kernel, count);
    for (int i = 0; i < count; i++)
        kernels[i] = builders[i]->kernel;
    int most = trial->rig->description.rules->most_kernels_per_launch;
    for (int first = 0; first < count; first += most)
        trial_launch(trial, (struct launch){LAUNCH_FUSED,
                                            .fused = {MIN(most, count - first), &kernels[first], guarded}});
}

void launch_kernel(struct builder *builder) {
    launch_kernels(&builder, 1, false);
}
