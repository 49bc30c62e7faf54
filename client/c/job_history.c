// A job's stored metrics, row by row.
#include "job.h"

#include "kept.h"
#include "request.h"

// Rows that share their names. The measurement is the first row's.
struct record {
    td_measurement measurement;
    td_metric *metrics;
    double *values;
    size_t rows;
};

static status read_binary(const msgpack_object *object, const char *what, msgpack_object_bin *result,
                          struct error *error) {
    if (!object || object->type != MSGPACK_OBJECT_BIN)
        return FAIL(error, PROTOCOL_ERROR, "%s: expected binary data, got %s", what, message_kind(object));
    *result = object->via.bin;
    return STATUS_OK;
}

static void keep_record(struct keeper *keeper, const msgpack_object *map, struct record *record) {
    td_measurement *first = &record->measurement;
    msgpack_object_array names = keeper_list(keeper, map, "names");
    msgpack_object_bin values = {0, ""};
    if (!names.size || !KEEP_FIELD(binary, keeper, map, "values", &values) ||
        !KEEP_FIELD(integer, keeper, map, "step", &first->step) ||
        !KEEP_FIELD(integer, keeper, map, "epoch", &first->epoch) ||
        !KEEP_FIELD(real, keeper, map, "time", &first->time))
        return;
    first->training = message_is_text(message_find(map, "mode"), "train");
    first->objective = keep_text(keeper, map, "objective");
    record->metrics = KEEP_ARRAY(keeper, td_metric, names.size);
    record->values = keep_memory(keeper, values.size, 1);
    if (!record->metrics || !record->values)
        return;
    for (uint32_t i = 0; i < names.size; i++)
        record->metrics[i].name = keep_string(keeper, &names.ptr[i], "names");
    first->metrics = (td_metrics){record->metrics, names.size};
    record->rows = values.size / sizeof(double) / names.size;
    memcpy(record->values, values.ptr, values.size);
}

static td_status visit_rows(const struct record *record, td_measurement_visitor *visit, void *context) {
    td_measurement measurement = record->measurement;
    size_t count = measurement.metrics.count;
    for (size_t row = 0; row < record->rows; row++, measurement.step++) {
        for (size_t i = 0; i < count; i++)
            record->metrics[i].value = record->values[row * count + i];
        TD_TRY(visit(&measurement, context));
    }
    return TD_OK;
}

// Moves the cursor unless there was nothing new.
static td_status visit_page(td_job *job, struct arena *arena, int64_t *cursor, td_measurement_visitor *visit,
                            void *context) {
    td_client *td = job->object.td;
    struct text *out = job_request(job, "job_metrics", 1);
    WRITE_FIELD(optional_integer, out, "after", *cursor);
    TD_TRY(request_ask(td));
    struct keeper keeper = keeper_begin(td, arena);
    msgpack_object_array list = keeper_list(&keeper, &td->reply, "records");
    struct record *records = KEEP_ARRAY(&keeper, struct record, list.size);
    int64_t last = 0;
    if (!records || !list.size || !KEEP_FIELD(integer, &keeper, &td->reply, "last", &last))
        return keeper.code;
    for (uint32_t i = 0; i < list.size; i++)
        keep_record(&keeper, &list.ptr[i], &records[i]);
    TD_TRY(keeper.code);
    for (uint32_t i = 0; i < list.size; i++)
        TD_TRY(VISIT(td, visit_rows(&records[i], visit, context)));
    *cursor = last;
    return TD_OK;
}

td_status td_job_metrics(td_job *job, int64_t *cursor, td_measurement_visitor *visit, void *context) {
    struct arena arena = {0};
    int64_t start = 0, before;
    cursor = cursor ? cursor : &start;
    td_status code;
    do {
        before = *cursor;
        code = visit_page(job, &arena, cursor, visit, context);
    } while (code == TD_OK && *cursor != before);
    arena_free(&arena);
    return code;
}
