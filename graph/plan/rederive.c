// Has a kernel compute a value again in place of loading it, where it loads that value's sources anyway.
//
// The gradient of a norm followed by a ReLU reads the norm's input, from which the ReLU's mask follows. Only
// after grouping is it known what else a kernel loads.
#include "graph/plan/draft.h"

enum { REDERIVED_MAX = 4 };

// The realized values that a group computes again.
struct rederived {
    int count;
    struct value *values[REDERIVED_MAX];
};

struct pass {
    struct planner *planner;
    int32_t *loads;              // By id: how many loads read it.
    struct rederived *rederived; // By group.
};

// NULL unless the instruction is a load.
static struct value *loaded_by(const struct pass *pass, const struct draft *draft, int index) {
    const struct instruction *load = &draft->instructions.items[index];
    return load->kind == INSTRUCTION_LOAD
               ? pass->planner->graph.values.items[draft->accesses.items[load->access].buffer]
               : NULL;
}

static void count_loads(struct pass *pass, const struct draft *draft, int step) {
    for (int i = 0; i < draft->instructions.count; i++)
        if (loaded_by(pass, draft, i))
            pass->loads[loaded_by(pass, draft, i)->id] += step;
}

static int count_kind(const struct draft *draft, enum instruction_kind kind) {
    int count = 0;
    for (int i = 0; i < draft->instructions.count; i++)
        count += draft->instructions.items[i].kind == kind;
    return count;
}

static double seconds_of(const struct planner *planner, struct draft *draft) {
    double bytes = 0, arithmetic = 0;
    draft_annotate(draft);
    for (int i = 0; i < draft->instructions.count; i++) {
        const struct instruction *instruction = &draft->instructions.items[i];
        double count = (double)loop_extent(&draft->loop, instruction->varies);
        if (instruction->kind == INSTRUCTION_LOAD)
            bytes += count * dtype_size(instruction->dtype);
        else
            arithmetic += count;
    }
    for (int i = 0; i < draft->members.count; i++)
        if (note_of(planner, draft->members.items[i])->stored)
            bytes += (double)type_bytes(&draft->members.items[i]->type);
    return MAX(bytes / planner->rules->bytes_per_second, arithmetic / arithmetic_per_second(planner->rules));
}

static bool is_used_in_own_group(const struct planner *planner, const struct note *note) {
    const struct draft *draft = &planner->groups.items[note->group].draft;
    for (int i = 0; i < draft->instructions.count; i++)
        for (int o = 0; o < ARITY_MAX; o++)
            if (draft->instructions.items[i].operands[o] == note->instruction)
                return true;
    return false;
}

static bool is_unread(const struct pass *pass, const struct value *value) {
    return pass->loads[value->id] == 0 && !note_of(pass->planner, value)->pinned;
}

// With the loads counted as the new draft has them.
static bool is_better(const struct pass *pass, struct draft *old, struct draft *fresh,
                      const struct rederived *rederived) {
    const struct planner *planner = pass->planner;
    double spared_bytes = 0;
    for (int i = 0; i < rederived->count; i++) {
        const struct note *note = note_of(planner, rederived->values[i]);
        if (!note->stored || !is_unread(pass, rederived->values[i]))
            continue;
        if (!is_used_in_own_group(planner, note))
            return false; // Its kernel would be left computing it for nothing.
        spared_bytes += (double)type_bytes(&rederived->values[i]->type);
    }
    for (int i = 0; i < fresh->instructions.count; i++) {
        const struct value *source = loaded_by(pass, fresh, i);
        if (source && !note_of(planner, source)->stored)
            spared_bytes -= (double)type_bytes(&source->type);
    }
    // A few percent would not repay the registers.
    double before = seconds_of(planner, old) + spared_bytes / planner->rules->bytes_per_second;
    return seconds_of(planner, fresh) < 0.9 * before &&
           count_kind(fresh, INSTRUCTION_RANDOM) == count_kind(old, INSTRUCTION_RANDOM);
}

// Drafts a group's members again, with the rederived values inlined. Their notes are for the new draft.
static bool redraft(struct planner *planner, int32_t index, const struct rederived *rederived,
                    struct draft *fresh) {
    const struct draft *old = &planner->groups.items[index].draft;
    *fresh = (struct draft){.loop = loop_over(loop_extent(&old->loop, UINT16_MAX))};
    for (int i = 0; i < rederived->count; i++)
        note_of(planner, rederived->values[i])->realized = false;
    bool fits = true;
    for (int i = 0; i < old->members.count && fits; i++) {
        struct outcome outcome;
        fits = draft_add(planner, fresh, index, (struct task){old->members.items[i]}, &outcome);
        note_of(planner, old->members.items[i])->instruction = outcome.instruction;
    }
    for (int i = 0; i < rederived->count; i++)
        note_of(planner, rederived->values[i])->realized = true;
    return fits;
}

static void adopt(struct pass *pass, int32_t index, struct draft *fresh, const struct rederived *rederived) {
    struct planner *planner = pass->planner;
    for (int i = 0; i < fresh->instructions.count; i++)
        if (loaded_by(pass, fresh, i))
            note_of(planner, loaded_by(pass, fresh, i))->stored = true;
    for (int i = 0; i < rederived->count; i++)
        note_of(planner, rederived->values[i])->stored = !is_unread(pass, rederived->values[i]);
    draft_free(&planner->groups.items[index].draft);
    planner->groups.items[index].draft = *fresh;
    pass->rederived[index] = *rederived;
}

static bool try_rederiving(struct pass *pass, int32_t index, const struct rederived *rederived) {
    struct planner *planner = pass->planner;
    struct draft *old = &planner->groups.items[index].draft, fresh;
    int16_t instructions[KERNEL_INSTRUCTIONS_MAX] = {0};
    for (int i = 0; i < old->members.count; i++)
        instructions[i] = note_of(planner, old->members.items[i])->instruction;
    if (redraft(planner, index, rederived, &fresh)) {
        count_loads(pass, old, -1);
        count_loads(pass, &fresh, 1);
        if (is_better(pass, old, &fresh, rederived)) {
            adopt(pass, index, &fresh, rederived);
            return true;
        }
        count_loads(pass, &fresh, -1);
        count_loads(pass, old, 1);
    }
    for (int i = 0; i < old->members.count; i++)
        note_of(planner, old->members.items[i])->instruction = instructions[i];
    draft_free(&fresh);
    return false;
}

// False if there is no room.
static bool include(struct rederived *rederived, struct value *value) {
    for (int i = 0; i < rederived->count; i++)
        if (rederived->values[i] == value)
            return true;
    if (rederived->count == REDERIVED_MAX)
        return false;
    rederived->values[rederived->count++] = value;
    return true;
}

// Loading a small value takes little time beside that of the launch.
static bool is_worth_trying(const struct plan_rules *rules, const struct value *value) {
    return (value->primitive == PRIMITIVE_POINTWISE || value->primitive == PRIMITIVE_CAST) &&
           (double)type_bytes(&value->type) / rules->bytes_per_second > rules->seconds_per_launch / 4;
}

// A value is computed as its own group computes it, so with all that that one rederives.
static bool try_load(struct pass *pass, int32_t index, struct value *value) {
    if (!value || !is_worth_trying(pass->planner->rules, value))
        return false;
    struct rederived wanted = pass->rederived[index];
    const struct rederived *inherited = &pass->rederived[note_of(pass->planner, value)->group];
    int before = wanted.count;
    bool fits = include(&wanted, value) && wanted.count > before;
    for (int i = 0; i < inherited->count && fits; i++)
        fits = include(&wanted, inherited->values[i]);
    return fits && try_rederiving(pass, index, &wanted);
}

const struct fusion rederived_values_fusion = {
    "rederived_values",
    "A kernel that loads a value's sources anyway computes it again, in place of loading it."};

void pass_rederive(struct planner *planner) {
    if (!planner_fuses(planner, &rederived_values_fusion))
        return;
    struct graph *graph = &planner->graph;
    struct pass pass = {planner, graph_allocate(graph, sizeof(int32_t) * (size_t)graph->values.count),
                        graph_allocate(graph, sizeof(struct rederived) * (size_t)planner->groups.count)};
    for (int32_t index = 0; index < planner->groups.count && !graph_failed(graph); index++)
        count_loads(&pass, &planner->groups.items[index].draft, 1);
    for (int32_t index = 0; index < planner->groups.count && !graph_failed(graph); index++) {
        // A late group may run after an input has changed, and a draft does not list the tasks that store.
        const struct group *group = &planner->groups.items[index];
        if (group->late || count_kind(&group->draft, INSTRUCTION_STORE))
            continue;
        for (int i = 0; i < group->draft.instructions.count; i++)
            if (try_load(&pass, index, loaded_by(&pass, &group->draft, i)))
                i = -1;
    }
}
