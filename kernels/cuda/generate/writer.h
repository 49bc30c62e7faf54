// What is shared while a body is written: its text so far, and the names by which it refers to things.
//
// In the text, `p` is the arguments. Instruction 7's value is the array v7[step][lane], where either
// size is 1 if the value does not vary that way; the loops over them count with `s` and `l`.
// Dimension 2's coordinate is i2[step], that of the first lane.
#pragma once

#include "kernels/cuda/generate/body.h"

struct writer {
    const struct kernel *kernel;
    const struct schedule *schedule;
    struct text fields, code;
    struct arguments *arguments;
    int depth; // Of indentation.
};

// Use as name(...).text within one expression, or keep the structure.
struct name {
    char text[64];
};

struct name name_of(const char *format, ...) PRINTF_LIKE(1, 2);

// The type in memory, and the type in a register.
const char *stored_type(enum dtype dtype);
const char *register_type(enum dtype dtype);

// What take_digit needs to divide integers of 32 or 64 bits.
struct reciprocal {
    uint64_t multiplier;
    int shift;
};
struct reciprocal reciprocal_of(int64_t divisor, int bits);

// Starts a line, and write_more continues it.
void write_line(struct writer *writer, const char *format, ...) PRINTF_LIKE(2, 3);
#define write_more(writer, ...) text_print(&(writer)->code, __VA_ARGS__)

// Each adds an argument unless there is one of that name, and returns the expression for it.
struct name integer_argument(struct writer *writer, struct name name, int size, int64_t value);
struct name index_argument(struct writer *writer, struct name name, int64_t value);
struct name patched_argument(struct writer *writer, struct name name, struct patch patch);
// The three arguments that take_digit needs after its first.
struct name divisor_arguments(struct writer *writer, int number, int64_t divisor);

// Whether an instruction belongs to the walk along the row, and not to the row as a whole.
static inline bool is_walked(const struct writer *writer, int index) {
    return writer->kernel->instructions[index].varies >> writer->schedule->outer_rank;
}

int steps_of(const struct writer *writer, int index);
int lanes_of(const struct writer *writer, int index);

// The instruction's value at step s and lane l.
struct name value_of(const struct writer *writer, int index);

// A clause to append to a condition: that this lane of step s is within a ragged row. Empty for other rows.
struct name lane_clause(struct writer *writer, const char *lane);

// The function for a pointwise op on operands of a register type.
struct name formula_of(int code, enum dtype dtype);

// Declares and computes the value of any instruction but a REDUCE or a STORE.
void write_value(struct writer *writer, int index);

// Copies the rows of the stageable loads to shared memory.
void write_staging(struct writer *writer);

// Carries out a STORE, or reports a failed CHECK, in the threads and steps where `condition` holds.
void write_effect(struct writer *writer, int index, const char *condition);
