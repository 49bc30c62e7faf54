// Issues an op by name.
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

static td_status queue_op(td_client *td, const char *name, const td_argument *arguments,
                          size_t argument_count, uint64_t first_result, size_t result_count) {
    if (result_count > LIMIT_RESULTS)
        return REFUSE(td, LIMIT_EXCEEDED, "%s: %zu results are past the limit of %d", name, result_count,
                      LIMIT_RESULTS);
    for (size_t i = 0; i < argument_count; i++)
        if ((unsigned)arguments[i].kind > TD_ARGUMENT_STRING)
            return REFUSE(td, INVALID_ARGUMENT, "%s: argument %zu is of no known kind", name, i);

    struct text *out = request_begin_op(td);
    write_string(out, name);
    WRITE_PACKED(out, "\244args");
    write_array(out, argument_count);
    for (size_t i = 0; i < argument_count; i++)
        write_argument(out, &arguments[i]);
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
