// A step as one graph: take a batch, run the forward graph, differentiate, check, update, and add up metrics.
//
// Its inputs are the columns, the header's fields, each parameter (with its slots, when training), and the
// forward graph's captures.
#include "training/internal.h"

#include "graph/autodiff.h"
#include "graph/formula.h"
#include "graph/source.h"
#include "scheduler/device.h"

struct step {
    const struct job *job;
    const struct job_graph *forward;
    struct feed feed;
    struct graph graph;
    struct value *fields[FIELD_SUMS + 1 + LIMIT_JOB_METRICS];
    struct value **state; // Each parameter and its slots.
    struct values inputs; // Of the forward graph.
    struct values results;
};

static int state_per_parameter(const struct job *job, const struct job_graph *forward) {
    return forward->mode == JOB_TRAIN ? 1 + job->optimizer.slots : 1;
}

static int64_t batch_size(const struct job_graph *forward) {
    const struct type *first = forward->batch.items;
    return forward->batch.count && first->shape.rank ? first->shape.sizes[0] : 1;
}

static void declare_inputs(struct step *step) {
    struct graph *graph = &step->graph;
    const struct job *job = step->job;
    const struct job_graph *forward = step->forward;
    int parameters = job->parameters.count, each = state_per_parameter(job, forward);
    step->inputs.count = parameters + forward->batch.count + forward->captures.count;
    step->inputs.items = graph_allocate(graph, sizeof(struct value *) * (size_t)step->inputs.count);
    step->state = graph_allocate(graph, sizeof(struct value *) * (size_t)(parameters * each));
    if (!step->inputs.items || !step->state)
        return;

    struct value **batch = step->inputs.items + parameters, **captures = batch + forward->batch.count;
    for (int c = 0; c < forward->batch.count; c++)
        batch[c] = graph_input(
            graph, step->feed.dataset ? &step->feed.dataset->columns[c]->type : &forward->batch.items[c],
            false);
    for (int field = 0; field < field_count(job); field++) {
        struct type type = field_type(field);
        step->fields[field] = graph_input(graph, &type, true);
    }
    for (int i = 0; i < parameters * each; i++)
        step->state[i] = graph_input(graph, &job->parameters.items[i / each].type, true);
    for (int p = 0; p < parameters; p++)
        step->inputs.items[p] = step->state[(ptrdiff_t)p * each];
    for (int c = 0; c < forward->captures.count; c++)
        captures[c] = graph_input(graph, &forward->captures.items[c]->type, false);
}

struct work *step_work(const struct job *job, const struct job_graph *forward, struct routine *routine,
                       struct tensor *const *columns, struct books books, int64_t request) {
    struct work *work = work_run(routine, request);
    if (!work)
        return NULL;
    int input = 0;
    for (int c = 0; c < forward->batch.count; c++)
        work_bind(work, input++, columns[c], 0);
    for (int field = 0; field < field_count(job); field++)
        work_bind(work, input++, books.header, field_offset(field));
    for (int p = 0; p < job->parameters.count; p++)
        for (int slot = 0; slot < state_per_parameter(job, forward); slot++)
            work_bind(work, input++, job->slab, slot_offset(&job->parameters.items[p], slot));
    for (int c = 0; c < forward->captures.count; c++)
        work_bind(work, input++, forward->captures.items[c], 0);
    work->stop = tensor_keep(books.stop);
    return work;
}

// The order of an epoch's samples is a function of the seed and the epoch, so there is nothing to store.
static void draw_batch(struct step *step, struct value **batch) {
    struct graph *graph = &step->graph;
    struct value *cursor = step->fields[FIELD_CURSOR], *epoch = step->fields[FIELD_EPOCH],
                 *seed = step->fields[FIELD_SEED];
    struct value *samples = build_integer(graph, step->feed.dataset->samples);
    struct value *place = build_coordinate(graph, &SHAPE(batch_size(step->forward)), 0);
    struct value *index = FORMULA(graph, "minimum(cursor + place, samples - 1)", cursor, place, samples);
    if (step->feed.shuffle)
        index = FORMULA(graph, "shuffled(index, samples, seed * 1000000007 + epoch)", index, samples, seed,
                        epoch);
    for (int c = 0; c < step->forward->batch.count; c++)
        batch[c] = build_index_select(graph, batch[c], 0, index);

    struct value *size = build_integer(graph, batch_size(step->forward)),
                 *end = build_integer(graph, step->feed.epoch_samples);
    graph_assign(graph, cursor,
                 FORMULA(graph, "where(cursor + size < end, cursor + size, 0)", cursor, size, end));
    graph_assign(graph, epoch, FORMULA(graph, "epoch + (cursor + size >= end)", epoch, cursor, size, end));
}

// A client's batch is at a new address each time. One copy at the start lets all the rest replay as it was.
static void stage_batch(struct step *step, struct value **batch) {
    for (int c = 0; c < step->forward->batch.count; c++)
        batch[c] = build_copy(&step->graph, batch[c]);
}

static void add_up_metrics(struct step *step) {
    struct graph *graph = &step->graph;
    struct value *size = build_integer(graph, batch_size(step->forward)),
                 *samples = step->fields[FIELD_SAMPLES];
    graph_assign(graph, samples, FORMULA(graph, "samples + size", samples, size));
    for (int m = 0; m < step->results.count; m++) {
        struct value *sum = step->fields[FIELD_SUMS + m],
                     *mean = build_cast(graph, step->results.items[m], DTYPE_FLOAT64);
        graph_assign(graph, sum, FORMULA(graph, "sum + mean * size", sum, mean, size));
    }
}

// As in PyTorch, a parameter that the loss does not depend on is left alone, weight decay and all.
static void learn(struct step *step) {
    struct graph *graph = &step->graph;
    const struct job *job = step->job;
    struct values parameters = {job->parameters.count, step->inputs.items};
    struct value **gradients = graph_allocate(graph, sizeof(struct value *) * (size_t)parameters.count);
    bool *reached = graph_allocate(graph, (size_t)parameters.count);
    if (!gradients || !reached)
        return;
    struct value *loss = step->results.items[0], *count = step->fields[FIELD_STEP];
    build_check(graph, FORMULA(graph, "isfinite(loss)", loss), NULL, STATUS_NOT_FINITE,
                "the loss is NaN or infinite");
    build_gradients(graph, loss, parameters, gradients, reached);

    struct coefficients coefficients =
        optimizer_coefficients(graph, &job->optimizer, step->fields[FIELD_HYPERS], count);
    for (int p = 0; p < parameters.count; p++) {
        struct value *gradient = gradients[p];
        if (!reached[p])
            continue;
        build_check(graph, FORMULA(graph, "isfinite(gradient)", gradient), NULL, STATUS_NOT_FINITE,
                    "the gradient of %s is NaN or infinite", job->parameters.items[p].name.text);
        optimizer_update(graph, &job->optimizer, &coefficients,
                         step->state + (ptrdiff_t)p * (1 + job->optimizer.slots), gradient);
    }
}

static status build(struct step *step, struct routine **routine, struct error *error) {
    struct graph *graph = &step->graph;
    declare_inputs(step);
    TRY(graph_status(graph, error));
    (step->feed.dataset ? draw_batch : stage_batch)(step, step->inputs.items + step->job->parameters.count);
    struct value *count = graph->step = step->fields[FIELD_STEP];
    graph->seed = step->fields[FIELD_SEED];
    TRY(graph_status(graph, error));

    TRY(source_apply(graph, &step->forward->source, step->inputs, &step->results, error));
    if (step->forward->mode == JOB_TRAIN)
        learn(step);
    add_up_metrics(step);
    graph_assign(graph, count, FORMULA(graph, "count + 1", count));
    TRY(graph_status(graph, error));

    bool fed = !step->feed.dataset;
    return routine_lasting(step->job->device, graph, (struct values){fed, step->results.items},
                           fed ? step->forward->batch.count : 0, routine, error);
}

status step_build(const struct job *job, const struct job_graph *forward, struct feed feed,
                  struct routine **routine, struct error *error) {
    struct step step = {job, forward, feed};
    device_graph_init(job->device, &step.graph);
    status result = build(&step, routine, error);
    graph_free(&step.graph);
    return result;
}
