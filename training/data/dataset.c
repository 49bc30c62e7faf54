// Samples held on a device.
#include "training/dataset.h"

#include "scheduler/device.h"

static status check_columns(struct tensor *const *columns, int count, struct error *error) {
    if (count == 0)
        return FAIL(error, INVALID_ARGUMENT, "got no columns, expected at least one");
    for (int i = 0; i < count; i++) {
        const struct type *type = &columns[i]->type;
        if (type->shape.rank == 0 || type->shape.sizes[0] == 0)
            return FAIL(error, INVALID_ARGUMENT,
                        "column %d is %s, expected at least one sample along its first dimension", i,
                        type_text(type).text);
        if (type->shape.sizes[0] != columns[0]->type.shape.sizes[0])
            return FAIL(error, INVALID_ARGUMENT, "column %d is %s, expected as many samples as column 0, %s",
                        i, type_text(type).text, type_text(&columns[0]->type).text);
        if (columns[i]->device != columns[0]->device)
            return FAIL(error, INVALID_ARGUMENT, "column %d is on %s, and column 0 on %s", i,
                        columns[i]->device->name, columns[0]->device->name);
    }
    return STATUS_OK;
}

status dataset_new(struct tensor *const *columns, int count, struct dataset **dataset, struct error *error) {
    TRY(check_columns(columns, count, error));
    *dataset = memory_allocate(sizeof **dataset + sizeof(struct tensor *) * (size_t)count);
    if (!*dataset)
        return FAIL_MEMORY(error);
    **dataset = (struct dataset){1, columns[0]->type.shape.sizes[0], count};
    for (int i = 0; i < count; i++) {
        (*dataset)->columns[i] = tensor_keep(columns[i]);
        columns[i]->frozen = true;
    }
    return STATUS_OK;
}

struct dataset *dataset_keep(struct dataset *dataset) {
    reference_take(&dataset->references);
    return dataset;
}

void dataset_release(struct dataset *dataset) {
    if (!dataset || !reference_drop(&dataset->references))
        return;
    for (int i = 0; i < dataset->column_count; i++)
        tensor_release(dataset->columns[i]);
    memory_free(dataset);
}

struct type dataset_batch_type(const struct dataset *dataset, int column, int64_t batch_size) {
    struct type type = dataset->columns[column]->type;
    type.shape.sizes[0] = batch_size;
    return type;
}
