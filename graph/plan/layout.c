// Places the scratch buffers. One lives from the first launch that touches it to the last, and after
// that its space goes to the next buffer that fits it best.
#include "graph/plan/planner.h"

#include <string.h>

struct gap {
    int64_t begin, end;
};

struct scratch {
    ARRAY(struct gap) gaps; // In order, and never adjacent.
    int64_t size;
};

static void remove_gap(struct scratch *scratch, int at) {
    struct gap *gaps = scratch->gaps.items;
    memmove(&gaps[at], &gaps[at + 1], sizeof *gaps * (size_t)(--scratch->gaps.count - at));
}

static int64_t take(struct scratch *scratch, int64_t size) {
    struct gap *gaps = scratch->gaps.items;
    int best = -1, last = scratch->gaps.count - 1;
    for (int i = 0; i <= last; i++) {
        int64_t room = gaps[i].end - gaps[i].begin;
        if (room >= size && (best < 0 || room < gaps[best].end - gaps[best].begin))
            best = i;
    }
    if (best < 0 && last >= 0 && gaps[last].end == scratch->size) {
        best = last;
        scratch->size = gaps[last].end = gaps[last].begin + size;
    }
    if (best < 0) {
        scratch->size += size;
        return scratch->size - size;
    }
    int64_t offset = gaps[best].begin;
    gaps[best].begin += size;
    if (gaps[best].begin == gaps[best].end)
        remove_gap(scratch, best);
    return offset;
}

static bool give_back(struct scratch *scratch, struct gap gap) {
    if (!ARRAY_RESERVE(&scratch->gaps, scratch->gaps.count + 1))
        return false;
    struct gap *gaps = scratch->gaps.items;
    int at = scratch->gaps.count++;
    for (; at > 0 && gaps[at - 1].begin > gap.begin; at--)
        gaps[at] = gaps[at - 1];
    gaps[at] = gap;
    for (int i = MIN(at, scratch->gaps.count - 2); i >= MAX(at - 1, 0); i--)
        if (gaps[i].end == gaps[i + 1].begin) {
            gaps[i].end = gaps[i + 1].end;
            remove_gap(scratch, i + 1);
        }
    return true;
}

enum { HANDED_ON = -1 }; // As a last launch: the space is another buffer's to give back.

struct lifetime {
    bool placed;
    int32_t last_launch;
};

// How many of the launch's accesses are to the buffer.
static int count_accesses(const struct fused_launch *fused, int32_t buffer) {
    int count = 0;
    for (int k = 0; k < fused->count; k++)
        for (int a = 0; a < fused->kernels[k].access_count; a++)
            count += fused->kernels[k].accesses[a].buffer == buffer;
    return count;
}

static bool is_in_last_walk(const struct kernel *kernel, const struct instruction *store) {
    for (int i = 0; i < kernel->instruction_count; i++)
        if (kernel_varies_along_row(kernel, &kernel->instructions[i]) &&
            kernel->instructions[i].pass > store->pass)
            return false;
    return store->varies == (1U << kernel->rank) - 1;
}

// A buffer that dies in this launch and that the store can go over, element for element; or NO_BUFFER.
static int32_t find_overwritable(const struct planner *planner, const struct lifetime *lifetimes,
                                 int32_t index, const struct kernel *kernel,
                                 const struct instruction *store) {
    const struct access *to = &kernel->accesses[store->access];
    for (const struct instruction *load = kernel->instructions; load < store; load++) {
        if (load->kind != INSTRUCTION_LOAD || load->dtype != store->dtype || load->operands[0] != NO_OPERAND)
            continue;
        const struct access *from = &kernel->accesses[load->access];
        const struct buffer *old = &planner->buffers.items[from->buffer];
        if (old->slot == SLOT_SCRATCH && old->size == planner->buffers.items[to->buffer].size &&
            lifetimes[from->buffer].last_launch == index && access_same_elements(from, to) &&
            count_accesses(&planner->plan->launches[index].fused, from->buffer) == 1)
            return from->buffer;
    }
    return NO_BUFFER;
}

// Hands the space of a kernel's dying operands to its results, such as that of logits to their gradient.
// Threads past the end of a loop may load what was stored, so nothing that could be an index is handed on.
static void place_over_operands(struct planner *planner, struct lifetime *lifetimes, int32_t index,
                                const struct kernel *kernel) {
    for (int i = 0; i < kernel->instruction_count; i++) {
        const struct instruction *store = &kernel->instructions[i];
        if (store->kind != INSTRUCTION_STORE || !dtype_is_floating(store->dtype))
            continue;
        int32_t fresh = kernel->accesses[store->access].buffer;
        if (planner->buffers.items[fresh].slot != SLOT_SCRATCH || lifetimes[fresh].placed ||
            count_accesses(&planner->plan->launches[index].fused, fresh) > 1 ||
            !is_in_last_walk(kernel, store))
            continue;
        int32_t old = find_overwritable(planner, lifetimes, index, kernel, store);
        if (old == NO_BUFFER)
            continue;
        planner->buffers.items[fresh].offset = planner->buffers.items[old].offset;
        lifetimes[fresh].placed = true;
        lifetimes[old].last_launch = HANDED_ON;
    }
}

const struct fusion overwritten_operands_fusion = {
    "overwritten_operands", "On a GPU, a kernel stores over an operand that it is the last to read."};

static void place_launch(struct planner *planner, struct scratch *scratch, struct lifetime *lifetimes,
                         int32_t index) {
    const struct launch *launch = &planner->plan->launches[index];
    if (launch->kind == LAUNCH_FUSED && planner->rules->overwrites_loads &&
        planner_fuses(planner, &overwritten_operands_fusion))
        for (int k = 0; k < launch->fused.count; k++)
            place_over_operands(planner, lifetimes, index, &launch->fused.kernels[k]);
    for (int b = 0; b < launch->buffer_count; b++) {
        struct buffer *buffer = &planner->buffers.items[launch->buffers[b]];
        if (buffer->slot == SLOT_SCRATCH && !lifetimes[launch->buffers[b]].placed)
            buffer->offset = take(scratch, round_up(buffer->size, BUFFER_ALIGNMENT));
        lifetimes[launch->buffers[b]].placed = true;
    }
    for (int b = 0; b < launch->buffer_count && planner->optimization != OPTIMIZE_NOTHING; b++) {
        const struct buffer *buffer = &planner->buffers.items[launch->buffers[b]];
        if (buffer->slot == SLOT_SCRATCH && lifetimes[launch->buffers[b]].last_launch == index &&
            !give_back(scratch, (struct gap){buffer->offset,
                                             buffer->offset + round_up(buffer->size, BUFFER_ALIGNMENT)}))
            graph_fail_memory(&planner->graph);
    }
}

void pass_layout(struct planner *planner) {
    struct plan *plan = planner->plan;
    struct lifetime *lifetimes =
        graph_allocate(&planner->graph, sizeof *lifetimes * (size_t)planner->buffers.count);
    struct buffer *buffers = planner_allocate(planner, sizeof *buffers * (size_t)planner->buffers.count);
    if (!lifetimes || !buffers)
        return;
    for (int32_t i = 0; i < plan->launch_count; i++)
        for (int b = 0; b < plan->launches[i].buffer_count; b++)
            lifetimes[plan->launches[i].buffers[b]].last_launch = i;

    struct scratch scratch = {0};
    for (int32_t i = 0; i < plan->launch_count && !graph_failed(&planner->graph); i++) {
        place_launch(planner, &scratch, lifetimes, i);
        if (scratch.size > ELEMENTS_MAX * (int64_t)sizeof(double))
            graph_fail(&planner->graph, STATUS_OUT_OF_MEMORY,
                       "the intermediate tensors need more memory than any device has");
    }
    ARRAY_FREE(&scratch.gaps);
    plan->scratch_bytes = scratch.size;
    for (; plan->buffer_count < planner->buffers.count; plan->buffer_count++)
        buffers[plan->buffer_count] = planner->buffers.items[plan->buffer_count];
    plan->buffers = buffers;
}
