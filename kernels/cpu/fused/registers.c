// Gives a program's values registers, reusing the lowest free one so that a tile stays in cache.
#include "kernels/cpu/fused/program.h"

#include "base/memory.h"

#include <limits.h>

// A tile has a group of slack, which expanding may write into.
_Static_assert(REGISTERS_PER_CLASS *(TILE_ELEMENTS_MAX / LANES + 2) * GROUP_BYTES_MAX <= THREAD_SCRATCH_BYTES,
               "the registers fit a thread's scratch");

enum { UNUSED = 0, FOR_EVER = INT_MAX };

struct lifetime {
    int last_use;
    int assigned;
};

static bool has_result(const struct step *step) {
    return step->kind < STEP_FOLD;
}

static bool is_live(const struct step *step, const struct lifetime *lifetime) {
    return !has_result(step) || lifetime->last_use != UNUSED;
}

// A value made outside a loop must last through all of it.
static int needed_until(const struct program *program, int stage, int user, int value) {
    if (value >= program->stages[stage].first)
        return user;
    if (value < program->stages[STAGE_UNIFORM].end)
        return FOR_EVER;
    return stage_walks(stage) ? program->stages[stage].end : user;
}

static void find_lifetimes(const struct program *program, struct lifetime *lifetimes) {
    for (int stage = program->stage_count - 1; stage >= 0; stage--)
        for (int i = program->stages[stage].end - 1; i >= program->stages[stage].first; i--)
            for (int n = 0; n < 3 && is_live(&program->steps[i], &lifetimes[i]); n++) {
                int value = program->steps[i].operands[n];
                if (value != NO_OPERAND)
                    lifetimes[value].last_use =
                        MAX(lifetimes[value].last_use, needed_until(program, stage, i, value));
            }
}

// Any store may be an update of the loaded memory, so a loan must end by the next one.
static void find_work_in_place(struct program *program, const struct lifetime *lifetimes) {
    int next_store = FOR_EVER;
    for (int stage = program->stage_count - 1; stage >= 0; stage--) {
        const struct step *next = NULL;
        for (int i = program->stages[stage].end - 1; i >= program->stages[stage].first; i--) {
            struct step *step = &program->steps[i];
            if (!is_live(step, &lifetimes[i]))
                continue;
            if (step->kind == STEP_STORE)
                next_store = i;
            else if (step->kind == STEP_LOAD)
                step->in_place = lifetimes[i].last_use <= next_store;
            else if (step->kind == STEP_LANES)
                step->in_place = next && next->kind == STEP_STORE && next->operands[0] == i;
            next = step;
        }
    }
}

static int tile_register_bytes(const struct program *program, int step_count) {
    int size = 1;
    for (int i = 0; i < step_count; i++)
        if (program->steps[i].form != FORM_SCALAR)
            size = MAX(size, program->steps[i].size);
    int elements = program->tiling.width * program->tiling.height;
    return (int)round_up((round_up(elements, LANES) + LANES) * size, GROUP_BYTES_MAX);
}

struct register_file {
    int tile_bytes, used_bytes;
    int count;
    struct {
        bool is_scalar;
        int offset, busy_until;
    } registers[2 * REGISTERS_PER_CLASS];
};

static int take_register(struct register_file *file, struct step *step, int now, int last_use) {
    bool is_scalar = step->form == FORM_SCALAR;
    int taken = 0;
    while (taken < file->count &&
           (file->registers[taken].is_scalar != is_scalar || file->registers[taken].busy_until >= now))
        taken++;
    if (taken == file->count) {
        file->registers[file->count].is_scalar = is_scalar;
        file->registers[file->count++].offset = file->used_bytes;
        file->used_bytes += is_scalar ? GROUP_BYTES_MAX : file->tile_bytes;
    }
    file->registers[taken].busy_until = last_use;
    step->offset = file->registers[taken].offset;
    return step->result = taken;
}

bool program_assign_registers(struct program *program) {
    int step_count = program->stages[program->stage_count - 1].end, kept = 0;
    struct lifetime *lifetimes = NEW_ARRAY(struct lifetime, step_count);
    if (!lifetimes)
        return false;
    find_lifetimes(program, lifetimes);
    find_work_in_place(program, lifetimes);

    struct register_file file = {.tile_bytes = tile_register_bytes(program, step_count)};
    for (struct stage *stage = program->stages; stage < program->stages + program->stage_count; stage++) {
        int first = kept;
        for (int i = stage->first; i < stage->end; i++) {
            struct step step = program->steps[i];
            if (!is_live(&step, &lifetimes[i]))
                continue;
            for (int n = 0; n < 3; n++)
                if (step.operands[n] != NO_OPERAND)
                    step.operands[n] = lifetimes[step.operands[n]].assigned;
            if (has_result(&step))
                lifetimes[i].assigned = take_register(&file, &step, i, lifetimes[i].last_use);
            program->steps[kept++] = step;
        }
        *stage = (struct stage){first, kept};
    }
    memory_free(lifetimes);
    return true;
}
