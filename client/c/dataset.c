// Datasets.
#include "dataset.h"

#include "reply.h"
#include "request.h"
#include "tensor.h"

static status prepend_size(struct shape *shape, int64_t size, struct error *error) {
    int64_t sizes[RANK_MAX + 1] = {size};
    memcpy(sizes + 1, shape->sizes, (size_t)shape->rank * sizeof *sizes);
    return shape_from_sizes(sizes, shape->rank + 1, shape, error);
}

static td_status ask_for_dataset(td_client *td, td_tensors columns, td_dataset *dataset) {
    uint64_t handle = new_handles(td, 1);
    struct text *out = request_begin(td, "dataset", 2);
    WRITE_FIELD(handle, out, "out", handle);
    WRITE_FIELD(tensors, out, "columns", columns);
    TD_TRY(request_ask(td));

    dataset->object.handle = handle;
    dataset->column_count = columns.count;
    TD_TRY(REPLY_FIELD(integer, td, "samples", &dataset->samples));
    TD_TRY(reply_types(td, "columns", dataset->columns, columns.count));
    for (size_t i = 0; i < columns.count; i++)
        TD_TRY(reply_check(td, prepend_size(&dataset->columns[i].shape, dataset->samples, &td->error)));
    return TD_OK;
}

td_status td_dataset_create(td_client *td, td_tensors columns, td_dataset **dataset) {
    *dataset = NULL;
    TD_TRY(tensors_check(td, "td_dataset_create", columns));
    td_dataset *made = object_new(td, sizeof *made, columns.count);
    td_status code = made ? ask_for_dataset(td, columns, made) : REFUSE_MEMORY(td);
    if (code == TD_OK)
        *dataset = made;
    else
        td_dataset_free(made);
    return code;
}

void td_dataset_free(td_dataset *dataset) {
    object_free((struct object *)dataset);
}
