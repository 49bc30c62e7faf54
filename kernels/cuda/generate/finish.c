// The second half of a kernel whose rows are split. It is an ordinary kernel, derived from the first: its
// rows are the partials, and all that walked the original rows is gone.
#include "kernels/cuda/generate/body.h"

struct derivation {
    struct kernel kernel;
    struct instruction instructions[2 * KERNEL_INSTRUCTIONS_MAX];
    struct access accesses[KERNEL_ACCESSES_MAX + KERNEL_INSTRUCTIONS_MAX];
    int16_t renumbered[KERNEL_INSTRUCTIONS_MAX];
};

static int16_t add_instruction(struct derivation *derived, struct instruction instruction) {
    derived->instructions[derived->kernel.instruction_count] = instruction;
    return (int16_t)derived->kernel.instruction_count++;
}

static int16_t load_partials(struct derivation *derived, const struct instruction *reduce, bool across,
                             struct partials partials) {
    struct kernel *kernel = &derived->kernel;
    struct instruction load = {.kind = INSTRUCTION_LOAD,
                               .dtype = dtype_widened(reduce->dtype),
                               .operands = {NO_OPERAND, NO_OPERAND, NO_OPERAND},
                               .access = (int16_t)kernel->access_count,
                               .varies = (uint16_t)(reduce->varies | 1U << kernel->outer_rank)};
    struct access *access = &derived->accesses[kernel->access_count++];
    *access = (struct access){.buffer = partials.buffer, .offset = partials.offset / dtype_size(load.dtype)};
    for (int d = 0; d < kernel->rank; d++)
        if (load.varies >> d & 1 && kernel->sizes[d] > 1)
            access->strides[d] = !across                   ? kernel_extent(kernel, d + 1, kernel->rank)
                                 : d == kernel->outer_rank ? kernel_rows(kernel)
                                                           : kernel_extent(kernel, d + 1, kernel->outer_rank);
    return add_instruction(derived, load);
}

static void derive(const struct kernel *kernel, const struct schedule *schedule, struct partials partials,
                   struct derivation *derived) {
    derived->kernel = *kernel;
    derived->kernel.rank = kernel->outer_rank + 1;
    derived->kernel.sizes[kernel->outer_rank] = schedule->parts;
    derived->kernel.instruction_count = 0;
    derived->kernel.instructions = derived->instructions;
    derived->kernel.accesses = derived->accesses;
    for (int i = 0; i < kernel->access_count; i++) {
        derived->accesses[i] = kernel->accesses[i];
        derived->accesses[i].strides[kernel->outer_rank] = 0;
    }
    for (int i = 0; i < kernel->instruction_count; i++) {
        struct instruction instruction = kernel->instructions[i];
        if (kernel_varies_along_row(kernel, &instruction))
            continue;
        for (int k = 0; k < COUNT_OF(instruction.operands); k++)
            if (instruction.operands[k] != NO_OPERAND)
                instruction.operands[k] = derived->renumbered[instruction.operands[k]];
        if (instruction.kind == INSTRUCTION_REDUCE) {
            instruction.operands[0] = load_partials(derived, &instruction, schedule->across, partials);
            partials.offset += partials_bytes(kernel, schedule);
        }
        derived->renumbered[i] = add_instruction(derived, instruction);
    }
}

bool body_generate_finish(const struct kernel *kernel, const struct schedule *schedule,
                          struct partials partials, int multiprocessors, struct body *body) {
    *body = (struct body){0};
    struct derivation *derived = NEW(struct derivation);
    if (!derived)
        return false;
    derive(kernel, schedule, partials, derived);
    struct schedule finish = schedule_kernel(&derived->kernel, multiprocessors, false);
    bool generated = body_generate(&derived->kernel, &finish, (struct partials){0}, body);
    memory_free(derived);
    return generated;
}
