// A model's objectives, its lookups, its charge and its end.
#include "training/model/step.h"

#include "scheduler/device.h"

void objective_drop_rates(struct objective *objective) {
    for (int place = 0; place < DEVICES_MAX; place++) {
        tensor_release(objective->rates[place]);
        objective->rates[place] = NULL;
    }
}

static void objective_free(struct objective *objective) {
    for (int g = 0; g < objective->graphs.count; g++)
        job_graph_free(objective->graphs.items[g]);
    ARRAY_FREE(&objective->graphs);
    optimizer_free(&objective->optimizer);
    step_free(objective->apply);
    objective_drop_rates(objective);
    memory_free(objective->rows);
    memory_free(objective->reached);
    memory_free(objective->sum_of);
    memory_free(objective);
}

void model_free(struct model *model) {
    if (!model)
        return;
    for (int o = 0; o < model->objectives.count; o++)
        objective_free(model->objectives.items[o]);
    model->objectives.count = 0;
    model_drop_unused_constants(model);
    for (int w = 0; w < model->weight_count; w++)
        ARRAY_FREE(&model->names[w].aliases);
    model_free_layout(model);
    ARRAY_FREE(&model->objectives);
    ARRAY_FREE(&model->constants);
    ARRAY_FREE(&model->frozen);
    model_free_computed(model);
    arena_free(&model->arena);
    charge_drop(&model->charge);
    memory_free(model);
}

static status fill_objective(struct model *model, struct objective *objective,
                             const msgpack_object *optimizer, struct error *error) {
    TRY(optimizer_read(optimizer, model->weights, model->weight_count,
                       model->options.autocast == DTYPE_FLOAT16, &objective->optimizer, error));
    if (objective->optimizer.kind->is_lbfgs && model->annex_count)
        return FAIL(error, UNSUPPORTED, "lbfgs cannot train a job that is split over devices");
    objective->reached = NEW_ARRAY(bool, model->weight_count);
    objective->sum_of = NEW_ARRAY(int, model->weight_count);
    if (!objective->reached || !objective->sum_of)
        return FAIL_MEMORY(error);
    TRY(objective_lay_out(model, objective, error));
    return ARRAY_PUSH(&model->objectives, objective) ? STATUS_OK : FAIL_MEMORY(error);
}

status model_add_objective(struct model *model, const struct name *name, const msgpack_object *optimizer,
                           struct objective **objective, struct error *error) {
    if (strchr(name->text, '/'))
        return FAIL(error, INVALID_ARGUMENT, "the objective \"%s\" has a slash in its name", name->text);
    if (model->objectives.count == LIMIT_JOB_OBJECTIVES)
        return FAIL(error, LIMIT_EXCEEDED, "the job has the limit of %d objectives", LIMIT_JOB_OBJECTIVES);
    *objective = NEW(struct objective);
    if (!*objective)
        return FAIL_MEMORY(error);
    (*objective)->name = *name;
    int regions = model->regions.count;
    if (fill_objective(model, *objective, optimizer, error) == STATUS_OK)
        return STATUS_OK;
    model_drop_regions_from(model, regions);
    objective_free(*objective);
    return error->code;
}

status model_find_objective(const struct model *model, const struct name *name, struct objective **objective,
                            struct error *error) {
    for (int o = 0; o < model->objectives.count; o++) {
        *objective = model->objectives.items[o];
        if (strcmp((*objective)->name.text, name->text) == 0)
            return STATUS_OK;
    }
    return FAIL(error, NOT_FOUND, "the job has no objective \"%s\"", name->text);
}

const struct frozen *model_find_frozen(const struct model *model, const char *name) {
    for (int f = 0; f < model->frozen.count; f++)
        if (strcmp(model->frozen.items[f].name, name) == 0)
            return &model->frozen.items[f];
    return NULL;
}

struct device *place_device(const struct model *model, struct device *home, int place) {
    struct error ignored;
    int number = home->number;
    bool found =
        !place || sites_find(&home->fleet->sites, model->annexes[place - 1], &number, &ignored) == STATUS_OK;
    return found ? device_peer(home, number) : NULL;
}

status model_check_whole(const struct model *model, struct error *error) {
    for (int w = 0; w < model->weight_count && model->blanks; w++)
        if (model->names[w].blank)
            return FAIL(error, FAILED_PRECONDITION, "the job's tensor %s has no value yet: load one first",
                        model->weights[w].name);
    return STATUS_OK;
}

static int64_t objective_host_bytes(const struct objective *objective) {
    int64_t bytes = (int64_t)sizeof(double) * RING * HYPERS_MAX * objective->optimizer.group_count;
    for (int g = 0; g < objective->graphs.count; g++) {
        const struct job_graph *graph = objective->graphs.items[g];
        int64_t inputs = graph->batch.items - graph->inputs + graph->batch.count + graph->captures.count;
        bytes += (int64_t)(sizeof *graph + graph->source.size) + (int64_t)sizeof(struct type) * inputs;
    }
    return bytes;
}

// Each entry has a name, and a record here or in its optimizer.
int64_t model_host_bytes(const struct model *model) {
    int64_t bytes = sizeof *model;
    for (int r = 0; r < model->regions.count; r++)
        bytes += (int64_t)(2 * sizeof(struct entry) + sizeof(struct name)) *
                 model->regions.items[r]->entries.count;
    for (int o = 0; o < model->objectives.count; o++)
        bytes += objective_host_bytes(model->objectives.items[o]);
    for (int c = 0; c < model->computed.count; c++)
        bytes += (int64_t)(sizeof(struct computed) + model->computed.items[c].formula.size);
    return bytes;
}

void model_count(struct model *model, struct account *account) {
    charge_count(&model->charge, account, RESOURCE_HOST_MEMORY, model_host_bytes(model));
    for (int c = 0; c < model->constants.count; c++)
        blob_settle(model->constants.items[c]->bytes, account);
    for (int o = 0; o < model->objectives.count; o++)
        blob_settle(model->objectives.items[o]->optimizer.schedule.values.piece.blob, account);
}
