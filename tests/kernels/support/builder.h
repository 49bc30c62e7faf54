// Writes kernels by hand, working out `varies`, `pass` and `revisits_rows` as the planner must.
#pragma once

#include "graph/ops/pointwise.h"
#include "support/trial.h"

struct builder {
    struct trial *trial;
    struct kernel kernel;
    struct instruction instructions[KERNEL_INSTRUCTIONS_MAX];
    struct access accesses[KERNEL_ACCESSES_MAX];
};

#define ACCESS(buffer, offset, ...) ((struct access){buffer, offset, {__VA_ARGS__}})
#define NO_BUFFER (-1)

// It lives as long as the trial.
struct builder *builder_begin(struct trial *trial, int outer_rank, struct shape sizes);

// Row-major over the whole loop, and over the rows.
struct access whole_access(const struct builder *builder, int buffer);
struct access row_access(const struct builder *builder, int buffer);

// Each returns the new instruction's index.
int emit_real(struct builder *builder, enum dtype dtype, double value);
int emit_integer(struct builder *builder, enum dtype dtype, int64_t value);
int emit_position(struct builder *builder, struct access access);
int emit_load(struct builder *builder, struct access access);
int emit_gather(struct builder *builder, struct access access, int shift);
int emit_random(struct builder *builder, struct access access, int seed, int stream);
int emit_cast(struct builder *builder, int value, enum dtype dtype);
int emit_pointwise(struct builder *builder, enum pointwise op, int a, int b, int c);
int emit_check(struct builder *builder, int check, int condition, int value);
int emit_reduce(struct builder *builder, enum reduction reduction, int value);
void emit_store(struct builder *builder, struct access access, int value);

#define UNARY_OP(builder, op, a) emit_pointwise(builder, POINTWISE_##op, a, NO_OPERAND, NO_OPERAND)
#define BINARY_OP(builder, op, a, b) emit_pointwise(builder, POINTWISE_##op, a, b, NO_OPERAND)

// These store to a new buffer of the value's dtype, and return that.
struct trial_buffer *store_whole(struct builder *builder, int value);
struct trial_buffer *store_rows(struct builder *builder, int value);

// Whether the device's rules let this kernel revisit its rows.
bool builder_may_revisit(const struct builder *builder, bool contiguous_rows);

// Adds the kernels to their trial, in as few launches as the rules allow.
void launch_kernels(struct builder *const *builders, int count, bool guarded);
void launch_kernel(struct builder *builder);

extern const struct pointwise_entry {
    const char *name;
    int arity;
    enum typing typing;
} pointwise_entries[POINTWISE_COUNT];
