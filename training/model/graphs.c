// An objective's forward graphs, by mode, variant and batch types, and the constants that they share.
#include "training/model/step.h"

#include "graph/source.h"

#include <inttypes.h>

static status place_metric(struct model *model, const struct name *name, int *place, struct error *error) {
    for (*place = 0; *place < model->metric_count; ++*place)
        if (strcmp(model->metrics[*place].text, name->text) == 0)
            return STATUS_OK;
    if (model->metric_count == METRICS_MAX)
        return FAIL(error, LIMIT_EXCEEDED, "the metric \"%s\" is past the limit of %d for a job", name->text,
                    LIMIT_JOB_METRICS);
    model->metrics[model->metric_count++] = *name;
    return STATUS_OK;
}

static status read_metrics(struct model *model, const msgpack_object *map, struct job_graph *graph,
                           struct error *error) {
    msgpack_object_array names = {0};
    uint32_t seen = 1;
    TRY(OPTIONAL_FIELD(array, map, "metrics", &names, error));
    for (uint32_t i = 0; i < names.size; i++) {
        struct name name;
        int place;
        TRY(read_name(&names.ptr[i], "metrics", &name, error));
        TRY(place_metric(model, &name, &place, error));
        if (seen >> place & 1)
            return FAIL(error, INVALID_ARGUMENT, "there are two metrics named \"%s\"", name.text);
        seen |= 1U << place;
        graph->metrics[graph->result_count++] = place;
    }
    return STATUS_OK;
}

status graph_begin(struct model *model, const msgpack_object *map, const struct name *variant,
                   struct job_graph **graph, struct error *error) {
    const msgpack_object *mode = message_find(map, "mode");
    *graph = NEW(struct job_graph);
    if (!*graph)
        return FAIL_MEMORY(error);
    **graph = (struct job_graph){message_is_text(mode, "train"), *variant, .result_count = 1};
    if (!(*graph)->training && !message_is_text(mode, "eval"))
        return FAIL(error, INVALID_ARGUMENT, "mode: expected \"train\" or \"eval\"");
    TRY(OPTIONAL_FIELD(integer, map, "edition", &(*graph)->edition, error));
    return read_metrics(model, map, *graph, error);
}

status graph_set_source(struct job_graph *graph, const struct model *model, const char *bytes, size_t size,
                        struct error *error) {
    int count;
    text_append(&graph->source, bytes, size);
    if (graph->source.failed)
        return FAIL_MEMORY(error);
    TRY(source_read_inputs(&graph->source, &graph->inputs, &count, error));
    status named = source_find_devices(&graph->source, NULL, 0, NULL, error); // Among none.
    graph->is_split = named == STATUS_INVALID_ARGUMENT;
    TRY(graph->is_split ? STATUS_OK : named);
    graph->batch.count = count - model->weight_count - graph->captures.count;
    if (graph->batch.count < 0)
        return FAIL(error, DATA_LOSS, "a graph has too few inputs");
    graph->batch.items = graph->inputs + model->weight_count;
    return STATUS_OK;
}

static void free_steps(struct job_graph *graph) {
    for (int phase = 0; phase < COUNT_OF(graph->fed); phase++) {
        step_free(graph->fed[phase]);
        graph->fed[phase] = NULL;
    }
    graph->used = 0;
}

void job_graph_free(struct job_graph *graph) {
    if (!graph)
        return;
    free_steps(graph);
    text_free(&graph->source);
    memory_free(graph->inputs);
    ARRAY_FREE(&graph->captures);
    memory_free(graph);
}

status model_add_constant(struct model *model, const struct type *type, struct blob *bytes,
                          struct constant **constant, struct error *error) {
    for (int c = 0; c < model->constants.count; c++) {
        *constant = model->constants.items[c];
        if (type_equal(&(*constant)->type, type) &&
            memcmp((*constant)->bytes->bytes, bytes->bytes, (size_t)bytes->size) == 0)
            return STATUS_OK;
    }
    *constant = ARRAY_RESERVE(&model->constants, model->constants.count + 1) ? NEW(struct constant) : NULL;
    if (!*constant)
        return FAIL_MEMORY(error);
    **constant = (struct constant){*type, blob_keep(bytes), .number = model->constants.count};
    model->constants.items[model->constants.count++] = *constant;
    return STATUS_OK;
}

static void unload(struct constant *constant) {
    for (int d = 0; d < DEVICES_MAX; d++) {
        tensor_release(constant->tensors[d]);
        constant->tensors[d] = NULL;
    }
}

// Any number but a negative one.
static void mark_constants(const struct job_graph *graph) {
    for (int c = 0; c < graph->captures.count; c++)
        if (graph->captures.items[c].constant)
            graph->captures.items[c].constant->number = 0;
}

void model_drop_unused_constants(struct model *model) {
    enum { UNUSED = -1 };
    for (int c = 0; c < model->constants.count; c++)
        model->constants.items[c]->number = UNUSED;
    for (int o = 0; o < model->objectives.count; o++)
        for (int g = 0; g < model->objectives.items[o]->graphs.count; g++)
            mark_constants(model->objectives.items[o]->graphs.items[g]);
    int kept = 0;
    for (int c = 0; c < model->constants.count; c++) {
        struct constant *constant = model->constants.items[c];
        if (constant->number != UNUSED) {
            constant->number = kept;
            model->constants.items[kept++] = constant;
            continue;
        }
        blob_release(constant->bytes);
        unload(constant);
        memory_free(constant);
    }
    model->constants.count = kept;
}

void model_unload_constants(struct model *model) {
    for (int c = 0; c < model->constants.count; c++)
        unload(model->constants.items[c]);
}

struct job_graph **objective_graph(const struct objective *objective, bool training,
                                   const struct name *variant, const struct type *batch, int columns) {
    for (int g = 0; g < objective->graphs.count; g++) {
        const struct job_graph *graph = objective->graphs.items[g];
        bool same = graph->training == training && graph->batch.count == columns;
        for (int c = 0; c < columns && same; c++)
            same = type_equal(&graph->batch.items[c], &batch[c]);
        if (same && strcmp(graph->variant.text, variant->text) == 0)
            return &objective->graphs.items[g];
    }
    return NULL;
}

static status find_training_graph(const struct objective *objective, const struct name *variant,
                                  const struct type *batch, int columns, struct job_graph **graph,
                                  struct error *error) {
    struct job_graph **found = objective_graph(objective, true, variant, batch, columns);
    if (found) {
        *graph = *found;
        return STATUS_OK;
    }
    error_set(error, STATUS_FAILED_PRECONDITION, "the job has no train graph for a batch of");
    for (int c = 0; c < MIN(columns, RANK_MAX); c++)
        error_set(error, error->code, "%s%s %s", error->message, c ? "," : "", type_text(&batch[c]).text);
    error_set(error, error->code, "%s, and only a client with the loss function can give it one",
              error->message);
    return STATUS_FAILED_PRECONDITION;
}

static status check_divisible(const struct type *batch, int columns, struct error *error) {
    if (!columns || !batch->shape.rank || !batch->shape.sizes[0])
        return FAIL(error, INVALID_ARGUMENT,
                    "a batch for several devices begins with a tensor that has a row for each sample");
    for (int c = 0; c < columns; c++)
        if (type_is_quantized(&batch[c]) ||
            (batch[c].shape.rank && batch[c].shape.sizes[0] != batch->shape.sizes[0]))
            return FAIL(
                error, INVALID_ARGUMENT,
                "column %d of a batch for several devices is %s, expected a number, or a plain row for "
                "each of %" PRId64 " samples",
                c, type_text(&batch[c]).text, batch->shape.sizes[0]);
    return STATUS_OK;
}

static status find_for_samples(const struct objective *objective, const struct name *variant,
                               const struct type *batch, int columns, int64_t samples,
                               struct job_graph **graph, struct error *error) {
    struct type types[LIMIT_DATASET_COLUMNS];
    for (int c = 0; c < columns; c++)
        types[c] = column_of_samples(&batch[c], samples);
    return find_training_graph(objective, variant, types, columns, graph, error);
}

status objective_find_parts(const struct objective *objective, const struct name *variant,
                            const struct type *batch, int columns, struct portion *portion,
                            struct job_graph **graph, struct error *error) {
    if (!portion_is_divided(portion))
        return find_training_graph(objective, variant, batch, columns, graph, error);
    if (objective->optimizer.kind->is_lbfgs)
        return FAIL(error, UNSUPPORTED, "lbfgs trains on one device: its line search needs the whole loss");
    TRY(check_divisible(batch, columns, error));
    int64_t samples = portion->samples = batch->shape.sizes[0];
    struct job_graph *smaller = NULL;
    TRY(find_for_samples(objective, variant, batch, columns, divide_up(samples, portion->parts), graph,
                         error));
    if (samples > portion->parts && samples % portion->parts)
        TRY(find_for_samples(objective, variant, batch, columns, samples / portion->parts, &smaller, error));
    portion->smaller = smaller;
    if (smaller && memcmp(smaller->metrics, (*graph)->metrics, sizeof smaller->metrics) != 0)
        return FAIL(error, INVALID_ARGUMENT,
                    "the loss has other metrics for one part of the batch than for another");
    return STATUS_OK;
}

bool graph_equal(const struct job_graph *a, const struct job_graph *b) {
    return a->source.size == b->source.size && a->captures.count == b->captures.count &&
           memcmp(a->source.bytes, b->source.bytes, a->source.size) == 0 &&
           memcmp(a->metrics, b->metrics, sizeof a->metrics) == 0 &&
           (!a->captures.count || memcmp(a->captures.items, b->captures.items,
                                         sizeof(struct capture) * (size_t)a->captures.count) == 0);
}

status objective_put_graph(struct model *model, struct objective *objective, struct job_graph *graph,
                           struct error *error) {
    struct job_graph **place =
        objective_graph(objective, graph->training, &graph->variant, graph->batch.items, graph->batch.count);
    model->names_devices |= graph->is_split;
    if (place) {
        job_graph_free(*place);
        *place = graph;
        return STATUS_OK;
    }
    if (model->graph_count == LIMIT_JOB_GRAPHS)
        return FAIL(error, LIMIT_EXCEEDED, "the job has the limit of %d graphs", LIMIT_JOB_GRAPHS);
    if (!ARRAY_PUSH(&objective->graphs, graph))
        return FAIL_MEMORY(error);
    model->graph_count++;
    return STATUS_OK;
}

void objective_drop_other_editions(struct model *model, struct objective *objective,
                                   const struct job_graph *like) {
    int kept = 0;
    for (int g = 0; g < objective->graphs.count; g++) {
        struct job_graph *graph = objective->graphs.items[g];
        if (graph->edition != like->edition && graph->training == like->training &&
            strcmp(graph->variant.text, like->variant.text) == 0)
            job_graph_free(graph);
        else
            objective->graphs.items[kept++] = graph;
    }
    model->graph_count -= objective->graphs.count - kept;
    objective->graphs.count = kept;
}

void model_trim_steps(struct model *model, int kept) {
    for (;;) {
        struct job_graph *oldest = NULL;
        int count = 0;
        for (int o = 0; o < model->objectives.count; o++)
            for (int g = 0; g < model->objectives.items[o]->graphs.count; g++) {
                struct job_graph *graph = model->objectives.items[o]->graphs.items[g];
                count += graph->used != 0;
                if (graph->used && (!oldest || graph->used < oldest->used))
                    oldest = graph;
            }
        if (!oldest || count <= kept)
            return;
        free_steps(oldest);
    }
}
