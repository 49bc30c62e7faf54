// Lays a model's tensors out in regions: its weights, and each objective's state and sums of gradients.
#include "training/model/step.h"

#include <stdio.h>

void entry_set(struct entry *entry, struct piece piece) {
    blob_keep(piece.blob);
    blob_release(entry->piece.blob);
    entry->piece = piece;
}

static status add_region(struct model *model, struct region **region, struct error *error) {
    *region = ARENA_ARRAY(&model->arena, struct region, 1);
    return *region && ARRAY_PUSH(&model->regions, *region) ? STATUS_OK : FAIL_MEMORY(error);
}

// Each entry is a plan input of its own, so each starts at a multiple of BUFFER_ALIGNMENT.
PRINTF_LIKE(6, 7)
static status add_entry(struct model *model, struct region *region, int place, const struct type *type,
                        struct error *error, const char *format, ...) {
    char name[4 * sizeof(struct name)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    struct entry entry = {arena_duplicate(&model->arena, name, strlen(name) + 1), *type,
                          region_size(region, place), .place = place};
    if (!entry.name || !ARRAY_PUSH(&region->entries, entry))
        return FAIL_MEMORY(error);
    int64_t *size = place ? &region->annexes[place - 1].size : &region->size;
    *size += round_up(type_bytes(type), BUFFER_ALIGNMENT);
    if (*size > ELEMENTS_MAX)
        return FAIL(error, LIMIT_EXCEEDED, "the job's tensors are past the limit of %s",
                    size_text(ELEMENTS_MAX).text);
    return STATUS_OK;
}

status model_begin_layout(struct model *model, struct error *error) {
    struct region *weights;
    model->board.size = board_bytes(METRICS_MAX);
    model->stop.size = round_up(sizeof(struct error_record), BUFFER_ALIGNMENT);
    return add_region(model, &weights, error);
}

status model_lay_out_weight(struct model *model, const char *name, const struct type *type, int place,
                            struct entry **entry, struct error *error) {
    struct region *region = model_weights(model);
    TRY(add_entry(model, region, place, type, error, "%s", name));
    *entry = &region->entries.items[region->entries.count - 1];
    return STATUS_OK;
}

static status lay_out_sums(struct model *model, struct objective *objective, struct region **sums,
                           struct error *error) {
    TRY(add_region(model, sums, error));
    for (int w = 0; w < model->weight_count; w++) {
        const struct weight *weight = &model->weights[w];
        objective->sum_of[w] = (*sums)->entries.count;
        if (objective->optimizer.group_of[w] != NOT_TRAINED)
            TRY(add_entry(model, *sums, model_weights(model)->entries.items[w].place,
                          &(struct type){dtype_widened(weight->type.dtype), weight->type.shape}, error,
                          "gradient/%s/%s", objective->name.text, weight->name));
    }
    return STATUS_OK;
}

status objective_add_sums(struct model *model, struct objective *objective, struct error *error) {
    if (objective->optimizer.kind->is_lbfgs)
        return FAIL(error, INVALID_ARGUMENT, "lbfgs cannot compute gradients without applying them");
    int regions = model->regions.count;
    if (objective->sums || lay_out_sums(model, objective, &objective->sums, error) == STATUS_OK)
        return STATUS_OK;
    model_drop_regions_from(model, regions);
    objective->sums = NULL;
    return error->code;
}

status objective_lay_out(struct model *model, struct objective *objective, struct error *error) {
    const char *name = objective->name.text;
    const struct type counter = {DTYPE_INT64};
    TRY(add_region(model, &objective->state, error));
    TRY(add_entry(model, objective->state, 0, &counter, error, "tensord/position/%s", name));
    TRY(add_entry(model, objective->state, 0, &counter, error, "tensord/pending/%s", name));
    for (int s = 0; s < objective->optimizer.slots.count; s++) {
        const struct slot *slot = &objective->optimizer.slots.items[s];
        int place =
            slot->weight ? model_weights(model)->entries.items[slot->weight - model->weights].place : 0;
        TRY(add_entry(model, objective->state, place, &slot->type, error, "optimizer/%s/%s", name,
                      slot->name));
    }
    return objective->optimizer.accumulate > 1 ? objective_add_sums(model, objective, error) : STATUS_OK;
}

void region_drop(struct region *region) {
    for (int place = 0; place < DEVICES_MAX; place++) {
        tensor_release(*region_tensor(region, place));
        *region_tensor(region, place) = NULL;
    }
}

int64_t region_bytes(const struct region *region) {
    int64_t bytes = 0;
    for (int place = 0; place < DEVICES_MAX; place++)
        bytes += region_size(region, place);
    return bytes;
}

static void region_free(struct region *region) {
    for (int e = 0; e < region->entries.count; e++)
        blob_release(region->entries.items[e].piece.blob);
    ARRAY_FREE(&region->entries);
    region_drop(region);
}

void model_drop_regions_from(struct model *model, int first) {
    while (model->regions.count > first)
        region_free(model->regions.items[--model->regions.count]);
}

void model_free_layout(struct model *model) {
    model_drop_regions_from(model, 0);
    region_free(&model->board);
    region_free(&model->stop);
    ARRAY_FREE(&model->regions);
}

int64_t model_bytes_at(const struct model *model, int place) {
    int64_t bytes = place ? 0 : model->board.size + model->stop.size;
    for (int r = 0; r < model->regions.count; r++)
        bytes += region_size(model->regions.items[r], place);
    for (int c = 0; c < model->constants.count && !place; c++)
        bytes += model->constants.items[c]->bytes->size;
    return bytes;
}

int64_t model_bytes(const struct model *model) {
    int64_t bytes = 0;
    for (int place = 0; place <= model->annex_count; place++)
        bytes += model_bytes_at(model, place);
    return bytes;
}

void model_recount(struct model *model) {
    for (int o = 0; o < model->objectives.count; o++) {
        struct objective *objective = model->objectives.items[o];
        for (int c = 0; c < COUNTERS; c++) {
            struct piece piece = objective->state->entries.items[c].piece;
            objective->counters[c] = 0;
            if (piece.blob)
                memcpy(&objective->counters[c], piece.blob->bytes + piece.offset, sizeof(int64_t));
        }
    }
}
