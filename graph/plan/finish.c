// Gives each group its final form: stores for what others read, a tidy loop, buffers and a cost.
#include "graph/plan/draft.h"

#include <stdlib.h>

static int32_t buffer_of(struct planner *planner, const struct value *value) {
    struct note *note = note_of(planner, value);
    if (note->buffer == NO_BUFFER) {
        int32_t slot = value->primitive == PRIMITIVE_INPUT ? SLOT_FIRST_INPUT + value->code : SLOT_SCRATCH;
        note->buffer = planner_add_buffer(planner, slot, type_bytes(&value->type));
    }
    return note->buffer;
}

// An output is computed straight into its slot, and a value that works in place in the memory of its base.
static void assign_fixed_buffers(struct planner *planner) {
    for (int i = 0; i < planner->outputs.count; i++) {
        const struct value *output = planner->outputs.items[i];
        int32_t slot = SLOT_FIRST_INPUT + planner->plan->input_count + i;
        note_of(planner, output)->buffer = planner_add_buffer(planner, slot, type_bytes(&output->type));
    }
    for (int32_t id = planner->graph.values.count - 1; id >= 0; id--) {
        const struct value *value = planner->graph.values.items[id];
        if (works_in_place(value))
            note_of(planner, value->operands[0])->buffer = buffer_of(planner, value);
    }
}

// A sliver of padding waits for the one large part before it. Alone it would be bundled far ahead, where the
// assembly would take up memory early, and the large part could no longer be stored over its operand.
static bool is_trailing_padding(const struct planner *planner, const struct value *place) {
    enum { SLIVERS = 64, LAUNCHES = 16 };
    const struct value *before = place->operands[0], *part = place->operands[1];
    const struct plan_rules *rules = planner->rules;
    part = part->primitive == PRIMITIVE_CAST ? part->operands[0] : part;
    return part->primitive == PRIMITIVE_CONSTANT && elements_of(part) <= elements_of(place) / SLIVERS &&
           is_fresh_place(before) && !is_fresh_place(before->operands[0]) &&
           (double)type_bytes(&place->type) / rules->bytes_per_second > LAUNCHES * rules->seconds_per_launch;
}

static int32_t use(struct planner *planner, struct group *group, const struct value *value, bool writes) {
    int32_t buffer = buffer_of(planner, value);
    bool fresh = writes && is_fresh_place(value) && !is_trailing_padding(planner, value);
    if (!ARRAY_PUSH(&group->uses, (struct use){buffer, writes, fresh}))
        graph_fail_memory(&planner->graph);
    return buffer;
}

static void add_stores(struct planner *planner, struct draft *draft) {
    for (int i = 0; i < draft->members.count; i++) {
        const struct value *member = draft->members.items[i];
        const struct note *note = note_of(planner, member);
        struct access access = draft_identity(draft, elements_of(member));
        access.buffer = member->id;
        struct instruction store = {INSTRUCTION_STORE,
                                    member->type.dtype,
                                    0,
                                    {note->instruction, NO_OPERAND, NO_OPERAND},
                                    (int16_t)draft->accesses.count};
        if (note->stored &&
            (!ARRAY_PUSH(&draft->accesses, access) || !ARRAY_PUSH(&draft->instructions, store)))
            graph_fail_memory(&planner->graph);
    }
}

// The access whose memory order the loop should follow: one that covers the loop, a store if possible.
static struct access leading_access(const struct draft *draft) {
    struct access leader = loop_identity(&draft->loop, UINT16_MAX);
    bool found = false;
    for (int i = 0; i < draft->instructions.count; i++) {
        const struct instruction *instruction = &draft->instructions.items[i];
        bool stores = instruction->kind == INSTRUCTION_STORE;
        if (!stores && (instruction->kind != INSTRUCTION_LOAD || found))
            continue;
        const struct access *access = &draft->accesses.items[instruction->access];
        if (access_varies(access) != (1U << draft->loop.rank) - 1)
            continue;
        if (stores)
            return *access;
        leader = *access;
        found = true;
    }
    return leader;
}

// Of the dimensions in the set, the one with the widest stride.
static int widest(const struct access *leader, uint16_t dims) {
    int best = -1;
    for (int d = 0; d < KERNEL_RANK_MAX; d++)
        if (dims >> d & 1 && (best < 0 || llabs(leader->strides[d]) > llabs(leader->strides[best])))
            best = d;
    return best;
}

// Appends a set of the draft's dimensions to the kernel's, widest first, merging where all accesses allow.
static void append_dims(const struct draft *draft, uint16_t dims, struct kernel *kernel,
                        struct access *accesses) {
    struct access leader = leading_access(draft);
    for (int first = kernel->rank; dims;) {
        int d = widest(&leader, dims);
        dims &= (uint16_t) ~(1U << d);
        bool merges = kernel->rank > first;
        for (int i = 0; i < kernel->access_count && merges; i++)
            merges = accesses[i].strides[kernel->rank - 1] ==
                     draft->accesses.items[i].strides[d] * draft->loop.sizes[d];
        if (!merges)
            kernel->sizes[kernel->rank++] = 1;
        kernel->sizes[kernel->rank - 1] *= draft->loop.sizes[d];
        for (int i = 0; i < kernel->access_count; i++)
            accesses[i].strides[kernel->rank - 1] = draft->accesses.items[i].strides[d];
    }
}

static void tidy_loop(struct draft *draft, struct kernel *kernel) {
    struct access accesses[KERNEL_ACCESSES_MAX];
    for (int i = 0; i < kernel->access_count; i++)
        accesses[i] = (struct access){draft->accesses.items[i].buffer, draft->accesses.items[i].offset};
    append_dims(draft, (uint16_t)(((1U << draft->loop.rank) - 1) & ~draft->loop.reduced), kernel, accesses);
    if (kernel->rank == 0)
        kernel->sizes[kernel->rank++] = 1;
    kernel->outer_rank = kernel->rank;
    append_dims(draft, draft->loop.reduced, kernel, accesses);

    draft->loop =
        (struct loop){kernel->rank, .reduced = (uint16_t)((1U << kernel->rank) - (1U << kernel->outer_rank))};
    for (int d = 0; d < kernel->rank; d++)
        draft->loop.sizes[d] = kernel->sizes[d];
    for (int i = 0; i < kernel->access_count; i++)
        draft->accesses.items[i] = accesses[i];
}

static void *keep(struct planner *planner, const void *items, size_t size) {
    void *kept = arena_duplicate(&planner->plan->arena, items, size);
    if (!kept)
        graph_fail_memory(&planner->graph);
    return kept;
}

static void finish_kernel(struct planner *planner, struct group *group) {
    struct draft *draft = &group->draft;
    struct kernel *kernel = &group->kernel;
    add_stores(planner, draft);
    *kernel = (struct kernel){.instruction_count = draft->instructions.count,
                              .access_count = draft->accesses.count};
    tidy_loop(draft, kernel);
    kernel->revisits_rows = draft_annotate(draft);

    double points = (double)loop_extent(&draft->loop, UINT16_MAX), most = 0;
    for (int i = 0; i < kernel->instruction_count; i++) {
        const struct instruction *instruction = &draft->instructions.items[i];
        double count = instruction->kind == INSTRUCTION_REDUCE
                           ? points
                           : (double)loop_extent(&draft->loop, instruction->varies);
        bool stores = instruction->kind == INSTRUCTION_STORE;
        most = MAX(most, count);
        if (!stores && instruction->kind != INSTRUCTION_LOAD) {
            group->launch.flops += count;
            continue;
        }
        group->launch.bytes += count * dtype_size(instruction->dtype);
        use(planner, group, planner->graph.values.items[draft->accesses.items[instruction->access].buffer],
            stores);
    }
    // The loop takes its time even if nothing varies along it, as in a check of a constant.
    if (most < points)
        group->launch.flops += points;
    for (int i = 0; i < kernel->access_count; i++)
        if (draft->accesses.items[i].buffer != NO_BUFFER)
            draft->accesses.items[i].buffer = planner->notes[draft->accesses.items[i].buffer].buffer;
    kernel->instructions = keep(planner, draft->instructions.items,
                                sizeof(struct instruction) * (size_t)kernel->instruction_count);
    kernel->accesses =
        keep(planner, draft->accesses.items, sizeof(struct access) * (size_t)kernel->access_count);
}

static void finish_matmul(struct planner *planner, struct group *group) {
    struct value *product = group->call, *left = product->operands[0], *right = product->operands[1];
    const int64_t *sizes = product->type.shape.sizes;
    struct matmul_launch matmul = {
        product->type.dtype,       sizes[0], sizes[1], sizes[2], left->type.shape.sizes[2],
        .tf32 = product->code == 1};
    const struct value *left_source = matrix_source(left, &matmul.left),
                       *right_source = matrix_source(right, &matmul.right);
    matmul.left.buffer = use(planner, group, left_source, false);
    matmul.right.buffer = use(planner, group, right_source, false);
    matmul.biased = product->operands[MATMUL_BIAS] != NULL;
    if (matmul.biased)
        matmul.bias = use(planner, group, without_reshapes(product->operands[MATMUL_BIAS]), false);
    matmul.applies_gelu = group->activation != NULL;
    matmul.keeps_product = matmul.applies_gelu && note_of(planner, product)->stored;
    if (matmul.keeps_product)
        matmul.product = use(planner, group, product, true);
    matmul.result = use(planner, group, group->activation ? group->activation : product, true);
    group->launch = (struct launch){
        LAUNCH_MATMUL, .matmul = matmul, .flops = 2 * (double)elements_of(product) * (double)matmul.k,
        .bytes = (double)(type_bytes(&left->type) + type_bytes(&right->type) +
                          (1 + matmul.keeps_product) * type_bytes(&product->type))};
}

static void finish_builtin(struct planner *planner, struct group *group) {
    const struct value *value = group->call;
    struct builtin_launch launch = builtin_launch_of(planner, value);
    group->launch = (struct launch){LAUNCH_BUILTIN, .flops = (double)launch.builtin.flops};
    for (int i = 0; i < launch.builtin.operand_count; i++) {
        const struct value *source = builtin_source(planner, value, i, &launch.operands[i]);
        launch.operands[i].buffer = use(planner, group, source, false);
        group->launch.bytes += (double)type_bytes(&launch.operands[i].type);
    }
    for (int i = 0; i < launch.builtin.result_count; i++) {
        const struct value *result = planner->graph.values.items[value->id + i];
        const struct value *place = note_of(planner, result)->place;
        if (place)
            placed_result(planner, place, &launch.results[i]);
        launch.results[i].buffer = use(planner, group, place ? place : result, true);
        group->launch.bytes += (double)type_bytes(&launch.results[i].type);
    }
    group->launch.builtin = keep(planner, &launch, sizeof launch);
}

void pass_finish(struct planner *planner) {
    assign_fixed_buffers(planner);
    for (int i = 0; i < planner->groups.count && !graph_failed(&planner->graph); i++) {
        struct group *group = &planner->groups.items[i];
        if (!group->call)
            finish_kernel(planner, group);
        else if (group->call->primitive == PRIMITIVE_MATMUL)
            finish_matmul(planner, group);
        else
            finish_builtin(planner, group);
    }
}
