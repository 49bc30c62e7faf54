// Issues an op by name.
#include "reply.h"
#include "request.h"
#include "tensor.h"

static void write_argument(struct text *out, const td_argument *argument) {
    switch (argument->kind) {
    case TD_ARGUMENT_TENSOR:
        write_tensor(out, argument->as.tensor);
        break;
    case TD_ARGUMENT_TENSORS:
        write_tensors(out, argument->as.tensors);
        break;
    case TD_ARGUMENT_INTS:
        write_array(out, argument->as.ints.count);
        for (size_t i = 0; i < argument->as.ints.count; i++)
            write_integer(out, argument->as.ints.items[i]);
        break;
    case TD_ARGUMENT_STRING:
        write_optional_string(out, argument->as.string);
        break;
    }
}

static td_status check_arguments(td_client *td, const char *name, const td_argument *arguments,
                                 size_t count) {
    for (size_t i = 0; i < count; i++)
        if ((unsigned)arguments[i].kind > TD_ARGUMENT_STRING)
            return REFUSE(td, INVALID_ARGUMENT, "%s: argument %zu is of no known kind", name, i);
    return TD_OK;
}

static void write_op(struct text *out, const char *name, const td_argument *arguments, size_t count) {
    write_string(out, name);
    WRITE_PACKED(out, "\244args");
    write_array(out, count);
    for (size_t i = 0; i < count; i++)
        write_argument(out, &arguments[i]);
}

static td_status queue_op(td_client *td, const char *name, const td_argument *arguments,
                          size_t argument_count, uint64_t first_result, size_t result_count) {
    if (result_count > LIMIT_RESULTS)
        return REFUSE(td, LIMIT_EXCEEDED, "%s: %zu results are past the limit of %d", name, result_count,
                      LIMIT_RESULTS);
    TD_TRY(check_arguments(td, name, arguments, argument_count));

    struct text *out = request_begin_op(td);
    write_op(out, name, arguments, argument_count);
    WRITE_PACKED(out, "\243out");
    write_handle_range(out, first_result, result_count);
    return request_queue(td);
}

td_status td_op(td_client *td, const char *name, const td_argument *arguments, size_t argument_count,
                td_tensor *results, size_t result_count) {
    uint64_t first = new_handles(td, result_count);
    td_status code = queue_op(td, name, arguments, argument_count, first, result_count);
    return tensors_give(code, first, results, result_count);
}

td_status td_op_count(td_client *td, const char *name, const td_argument *arguments, size_t argument_count,
                      size_t *result_count) {
    int64_t count;
    *result_count = 0;
    TD_TRY(check_arguments(td, name, arguments, argument_count));
    struct text *out = request_begin(td, "count", 2);
    write_string(out, "op");
    write_op(out, name, arguments, argument_count);
    TD_TRY(request_ask(td));
    TD_TRY(REPLY_FIELD(integer, td, "count", &count));
    if (count < 0 || count > LIMIT_RESULTS)
        return reply_check(td, FAIL(&td->error, PROTOCOL_ERROR, "it counts %lld results", (long long)count));
    *result_count = (size_t)count;
    return TD_OK;
}
