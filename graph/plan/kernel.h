// A fused kernel: pointwise ops and reductions over one loop nest, in a form that both backends run.
//
// The loop has `rank` dimensions. The first `outer_rank` (at least one) pick a row; the others, if
// any, run along the row and are what REDUCE folds. No size is zero. Dimensions are merged where
// every access allows it, and within each of the two sets the one to iterate fastest comes last.
// A row need not be contiguous: in a column sum, it is the last outer dimension that has stride 1.
//
// Instructions are in SSA form: an operand is the index of an earlier instruction. A value of
// dtype D lives in a register of dtype_widened(D).
#pragma once

#include "base/dtype.h"

enum {
    KERNEL_RANK_MAX = 10,
    KERNEL_INSTRUCTIONS_MAX = 192,
    KERNEL_ACCESSES_MAX = 48,
    ARITY_MAX = 3,
    NO_OPERAND = -1,
};

enum instruction_kind {
    // The run's scalar number `code`, converted to the register's type.
    INSTRUCTION_SCALAR,
    // The access's element offset itself, as int64. The access has no buffer.
    INSTRUCTION_POSITION,
    // The element at the access. Operand 0, if there is one, is an int64 that is added to the offset;
    // the sum is always within the buffer, and the operand a multiple of 2 to the power of `code`. Any
    // non-zero byte loads as a true bool.
    INSTRUCTION_LOAD,
    // random_bits(operand 0, operand 1, the access's element offset), as int32. Both operands are
    // int64 and vary along no dimension. The access has no buffer.
    INSTRUCTION_RANDOM,
    // Operand 0 converted to `dtype`, then widened again. To bool it is x != 0; to a narrower integer
    // it wraps; to a half type it goes through float32 and rounds to nearest even. A float becomes an
    // integer of the register's type by truncating and saturating, NaN giving 0, before any wrapping.
    INSTRUCTION_CAST,
    // The formula of enum pointwise `code`, which may leave a result that only fits the register:
    // `dtype` is always a register type, and a CAST follows where one is needed.
    INSTRUCTION_POINTWISE,
    // Operand 0 (bool), unchanged. Where it is false, reports check number `code` to the run's error
    // record, with operand 1 (int64) if there is one. It may be evaluated more than once.
    INSTRUCTION_CHECK,
    // Operand 0 folded along the row by enum reduction `code`, in its own register type.
    // The operand need not vary along the row.
    INSTRUCTION_REDUCE,
    // Writes operand 0, which already fits `dtype`, at the access. The access is either one-to-one on
    // the whole loop, or on the rows with zero strides along them. It has no result.
    INSTRUCTION_STORE,
};

// MAXIMUM and MINIMUM keep NaN.
enum reduction { REDUCTION_SUM, REDUCTION_PRODUCT, REDUCTION_MAXIMUM, REDUCTION_MINIMUM };

// The element offset + sum(index[d] * strides[d]) of a buffer. Strides may be zero or negative, and
// are zero along a dimension of size 1.
struct access {
    int32_t buffer;
    int64_t offset;
    int64_t strides[KERNEL_RANK_MAX];
};

struct instruction {
    enum instruction_kind kind;
    enum dtype dtype;
    int32_t code;
    int16_t operands[ARITY_MAX]; // Unused ones are NO_OPERAND.
    int16_t access;              // Index into the kernel's accesses, or -1.
    // Bit d is set if the value may change along dimension d. For a STORE: if the address does.
    uint16_t varies;
    // How many rounds of reductions must finish before the value exists. A REDUCE that folds a value
    // of pass p has pass p + 1.
    uint16_t pass;
};

// Every instruction leads to a STORE or a CHECK. A buffer that the kernel stores to is loaded only at
// the same access, earlier in the list, and only in a kernel without reductions.
struct kernel {
    int rank, outer_rank;
    int64_t sizes[KERNEL_RANK_MAX];
    // Whether anything walks a row again after a reduction over it, as softmax does: a value of pass
    // 1 or more that varies along the row, or a REDUCE of pass 2 or more. Only where the backend's
    // rules allow it. Otherwise a backend is free to split a row and combine the partial results.
    bool revisits_rows;
    int instruction_count, access_count;
    const struct instruction *instructions;
    const struct access *accesses;
};

static inline int64_t kernel_extent(const struct kernel *kernel, int first, int end) {
    int64_t extent = 1;
    for (int d = first; d < end; d++)
        extent *= kernel->sizes[d];
    return extent;
}

static inline int64_t kernel_rows(const struct kernel *kernel) {
    return kernel_extent(kernel, 0, kernel->outer_rank);
}

static inline int64_t kernel_row_length(const struct kernel *kernel) {
    return kernel_extent(kernel, kernel->outer_rank, kernel->rank);
}

static inline bool kernel_varies_along_row(const struct kernel *kernel,
                                           const struct instruction *instruction) {
    return instruction->varies >> kernel->outer_rank;
}
