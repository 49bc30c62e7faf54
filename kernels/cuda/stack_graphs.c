// The CUDA graphs of a stack. One serves one list of members on one stream. Members come and go, so once
// there are enough graphs, the one that has gone unused for longest is updated, which is quicker than a new
// one.
#include "kernels/cuda/stack.h"

#include "kernels/cuda/capture.h"

#include <string.h>

enum { RECORDINGS_MAX = 64 };

struct stack_recording {
    struct link link;
    CUgraphExec graph;
    int stream, count; // The count is 0 while the graph is of no use.
    void **table;
    char keys[]; // For each member, its slots and then its scalars.
};

static size_t slots_bytes(const struct plan *plan) {
    return (size_t)plan_slot_count(plan) * sizeof(void *);
}

static size_t scalars_bytes(const struct plan *plan) {
    return (size_t)plan->scalar_count * sizeof(union scalar);
}

static char *key_of(struct stack_recording *recording, const struct plan *plan, int member) {
    return recording->keys + (size_t)member * (slots_bytes(plan) + scalars_bytes(plan));
}

static bool serves(struct stack_recording *recording, const struct stacked_step *step, int stream) {
    const struct plan *plan = step->stack->executable->plan;
    bool same = recording->stream == stream && recording->count == step->count;
    for (int i = 0; same && i < step->count; i++) {
        const char *key = key_of(recording, plan, i);
        same = memcmp(key, (const void *)step->members[i].slots, slots_bytes(plan)) == 0 &&
               (!plan->scalar_count ||
                memcmp(key + slots_bytes(plan), step->members[i].scalars, scalars_bytes(plan)) == 0);
    }
    return same;
}

static struct stack_recording *find(const struct stacked_step *step, int stream) {
    const struct link *recordings = &step->stack->recordings;
    for (struct link *at = recordings->previous; at != recordings; at = at->previous)
        if (serves(CONTAINER_OF(at, struct stack_recording, link), step, stream))
            return CONTAINER_OF(at, struct stack_recording, link);
    return NULL;
}

// NULL when memory runs out.
static struct stack_recording *spare_recording(struct stack *stack) {
    if (stack->recording_count == RECORDINGS_MAX)
        return CONTAINER_OF(stack->recordings.next, struct stack_recording, link);
    const struct plan *plan = stack->executable->plan;
    size_t keys_bytes = BACKEND_STACK_MAX * (slots_bytes(plan) + scalars_bytes(plan));
    struct stack_recording *recording =
        memory_zeroed(1, sizeof *recording + keys_bytes + (size_t)stack->table_entries * sizeof(void *));
    if (!recording)
        return NULL;
    recording->table = (void **)(void *)key_of(recording, plan, BACKEND_STACK_MAX);
    list_append(&stack->recordings, &recording->link);
    stack->recording_count++;
    return recording;
}

static status record(struct stack *stack, struct stack_recording *recording, struct stacked_step *step,
                     const struct streams *streams, int stream, struct error *error) {
    const struct plan *plan = stack->executable->plan;
    if (stack->uploaded[recording->stream] == recording)
        stack->uploaded[recording->stream] = NULL;
    recording->count = 0;
    step->host_table = recording->table;
    TRY(capture(streams->all[stream].handle, stack_issue_step, step, &recording->graph, error));
    recording->stream = stream;
    recording->count = step->count;
    for (int i = 0; i < step->count; i++) {
        char *key = key_of(recording, plan, i);
        memcpy(key, (const void *)step->members[i].slots, slots_bytes(plan));
        if (plan->scalar_count)
            memcpy(key + slots_bytes(plan), step->members[i].scalars, scalars_bytes(plan));
    }
    return STATUS_OK;
}

status stack_run(struct stack *stack, struct streams *streams, int stream, const struct bindings *members,
                 int count, struct error *error) {
    struct stacked_step step = {stack, members, count};
    step.device_table = stack->tables ? stack->tables + stream * stack->table_entries : NULL;
    struct stack_recording *recording = find(&step, stream);
    if (!recording) {
        recording = spare_recording(stack);
        TRY(recording ? record(stack, recording, &step, streams, stream, error) : FAIL_MEMORY(error));
    }
    list_remove(&recording->link);
    list_append(&stack->recordings, &recording->link);

    if (stack->uploaded[stream] != recording)
        TRY(streams_upload(streams, stream, (void *)step.device_table, (const void *)recording->table,
                           stack->table_entries * (int64_t)sizeof(void *), error));
    stack->uploaded[stream] = recording;
    return DRIVER(error, cuGraphLaunch(recording->graph, streams->all[stream].handle));
}

void stack_drop_recordings(struct stack *stack) {
    LIST_EACH (at, &stack->recordings) {
        struct stack_recording *recording = CONTAINER_OF(at, struct stack_recording, link);
        if (recording->graph)
            cuGraphExecDestroy(recording->graph);
        memory_free(recording);
    }
}
