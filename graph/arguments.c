// An op's arguments to and from msgpack, for requests and for a graph's source form alike.
#include "graph/op.h"

#include "protocol/reader.h"
#include "protocol/writer.h"

struct reading {
    struct graph *graph;
    const struct resolver *resolver;
    const char *name; // Of the parameter.
    struct error *error;
};

static bool is_integer(const msgpack_object *object) {
    return object->type == MSGPACK_OBJECT_POSITIVE_INTEGER || object->type == MSGPACK_OBJECT_NEGATIVE_INTEGER;
}

static bool is_number(const msgpack_object *object) {
    return is_integer(object) || object->type == MSGPACK_OBJECT_BOOLEAN ||
           object->type == MSGPACK_OBJECT_FLOAT32 || object->type == MSGPACK_OBJECT_FLOAT64;
}

static status read_number(const struct reading *reading, const msgpack_object *object,
                          struct number *number) {
    if (object->type == MSGPACK_OBJECT_BOOLEAN) {
        *number = (struct number){DTYPE_BOOL, {.integer = object->via.boolean}};
        return STATUS_OK;
    }
    number->dtype = is_integer(object) ? DTYPE_INT64 : DTYPE_FLOAT64;
    return is_integer(object) ? read_integer(object, reading->name, &number->scalar.integer, reading->error)
                              : read_real(object, reading->name, &number->scalar.real, reading->error);
}

static status read_tensor(const struct reading *reading, const msgpack_object *object, struct value **value) {
    if (is_number(object)) {
        struct number number;
        TRY(read_number(reading, object, &number));
        *value = build_number(reading->graph, number);
        return graph_status(reading->graph, reading->error);
    }
    if (!message_is_handle(object))
        return FAIL(reading->error, INVALID_ARGUMENT, "%s: expected a tensor or a number, got %s",
                    reading->name, message_kind(object));
    uint64_t handle;
    TRY(read_handle(object, reading->name, &handle, reading->error));
    return reading->resolver->resolve(reading->resolver->context, handle, value, reading->error);
}

static status read_tensors(const struct reading *reading, const msgpack_object *object,
                           struct values *values) {
    msgpack_object_array list;
    TRY(read_array(object, reading->name, &list, reading->error));
    *values = (struct values){(int)list.size, ARENA_ARRAY(&reading->graph->arena, struct value *, list.size)};
    if (!values->items)
        return FAIL_MEMORY(reading->error);
    for (int i = 0; i < values->count; i++)
        TRY(read_tensor(reading, &list.ptr[i], &values->items[i]));
    return STATUS_OK;
}

// One integer is a list of one.
static status read_integers(const struct reading *reading, const msgpack_object *object,
                            struct integers *integers) {
    msgpack_object_array list = {1, (msgpack_object *)object};
    if (!is_integer(object))
        TRY(read_array(object, reading->name, &list, reading->error));
    int64_t *items = ARENA_ARRAY(&reading->graph->arena, int64_t, list.size);
    if (!items)
        return FAIL_MEMORY(reading->error);
    for (uint32_t i = 0; i < list.size; i++)
        TRY(read_integer(&list.ptr[i], reading->name, &items[i], reading->error));
    *integers = (struct integers){(int)list.size, items};
    return STATUS_OK;
}

// One number is a list of one.
static status read_reals(const struct reading *reading, const msgpack_object *object, struct reals *reals) {
    msgpack_object_array list = {1, (msgpack_object *)object};
    if (!is_number(object))
        TRY(read_array(object, reading->name, &list, reading->error));
    double *items = ARENA_ARRAY(&reading->graph->arena, double, list.size);
    if (!items)
        return FAIL_MEMORY(reading->error);
    for (uint32_t i = 0; i < list.size; i++)
        TRY(read_real(&list.ptr[i], reading->name, &items[i], reading->error));
    *reals = (struct reals){(int)list.size, items};
    return STATUS_OK;
}

static status read_text(const struct reading *reading, const msgpack_object *object, const char **text) {
    struct name name;
    TRY(read_name(object, reading->name, &name, reading->error));
    *text = arena_duplicate(&reading->graph->arena, name.text, strlen(name.text) + 1);
    return *text ? STATUS_OK : FAIL_MEMORY(reading->error);
}

static status read_argument(const struct reading *reading, const struct parameter *parameter,
                            const msgpack_object *object, struct argument *argument) {
    if (object->type == MSGPACK_OBJECT_NIL && parameter->optional)
        return STATUS_OK;
    argument->given = true;
    switch (parameter->type) {
    case PARAMETER_TENSOR:
        return read_tensor(reading, object, &argument->tensor);
    case PARAMETER_TENSORS:
        return read_tensors(reading, object, &argument->tensors);
    case PARAMETER_SCALAR:
        return read_number(reading, object, &argument->scalar);
    case PARAMETER_INTEGER:
        return read_integer(object, reading->name, &argument->integer, reading->error);
    case PARAMETER_INTEGERS:
        return read_integers(reading, object, &argument->integers);
    case PARAMETER_INTEGERS_OR_TEXT:
        argument->is_text = object->type == MSGPACK_OBJECT_STR;
        return argument->is_text ? read_text(reading, object, &argument->text)
                                 : read_integers(reading, object, &argument->integers);
    case PARAMETER_REAL:
        return read_real(object, reading->name, &argument->real, reading->error);
    case PARAMETER_REALS:
        return read_reals(reading, object, &argument->reals);
    case PARAMETER_FLAG:
        return read_bool(object, reading->name, &argument->flag, reading->error);
    case PARAMETER_TEXT:
        return read_text(reading, object, &argument->text);
    default:
        return read_dtype(object, reading->name, &argument->dtype, reading->error);
    }
}

static status use_default(const struct reading *reading, const struct parameter *parameter,
                          struct argument *argument) {
    if (!parameter->default_text[0])
        return FAIL(reading->error, INVALID_ARGUMENT, "the argument %s is missing", parameter->name);
    *argument = parameter->preset;
    if (parameter->type == PARAMETER_TENSOR && argument->given)
        argument->tensor = build_number(reading->graph, parameter->preset.scalar);
    return graph_status(reading->graph, reading->error);
}

// Finds the object that the message gives for each parameter, by position or by name.
static status match(const struct op *op, const msgpack_object *message, const msgpack_object **objects,
                    struct error *error) {
    msgpack_object_array positional = {0};
    msgpack_object_map named = {0};
    TRY(OPTIONAL_FIELD(array, message, "args", &positional, error));
    TRY(OPTIONAL_FIELD(map, message, "kwargs", &named, error));
    if (positional.size > (uint32_t)op->parameter_count)
        return FAIL(error, INVALID_ARGUMENT, "got %u arguments, expected at most %d", positional.size,
                    op->parameter_count);
    for (uint32_t i = 0; i < positional.size; i++)
        objects[i] = &positional.ptr[i];

    for (uint32_t i = 0; i < named.size; i++) {
        struct name key;
        TRY(read_name(&named.ptr[i].key, "kwargs", &key, error));
        int p = 0;
        while (p < op->parameter_count && strcmp(op->parameters[p].name, key.text) != 0)
            p++;
        if (p == op->parameter_count)
            return FAIL(error, INVALID_ARGUMENT, "there is no parameter \"%s\" in %s", key.text,
                        op->definition->signature);
        if (objects[p])
            return FAIL(error, INVALID_ARGUMENT, "the argument %s is given twice", key.text);
        objects[p] = &named.ptr[i].val;
    }
    return STATUS_OK;
}

status op_from_message(const msgpack_object *message, const struct op **op, struct error *error) {
    msgpack_object_str name;
    TRY(FIELD(string, message, "op", &name, error));
    *op = op_find(name.ptr, name.size);
    if (!*op || !(*op)->definition->summary)
        return FAIL(error, INVALID_ARGUMENT, "there is no op \"%.*s\"", (int)MIN(name.size, LIMIT_NAME_BYTES),
                    name.ptr);
    return STATUS_OK;
}

const msgpack_object *target_in_message(const struct op *op, const msgpack_object *message, int parameter) {
    const msgpack_object *objects[PARAMETERS_MAX] = {0};
    struct error found_again_later;
    if (!(op->definition->assigns >> parameter & 1) ||
        match(op, message, objects, &found_again_later) != STATUS_OK)
        return NULL;
    int condition = op->definition->assigns_if;
    const msgpack_object *flag = objects[condition], *target = objects[parameter];
    if (condition && !(flag ? flag->type == MSGPACK_OBJECT_BOOLEAN && flag->via.boolean
                            : op->parameters[condition].preset.flag))
        return NULL;
    return target && target->type != MSGPACK_OBJECT_NIL ? target : NULL;
}

status call_from_message(struct graph *graph, const struct op *op, const msgpack_object *message,
                         const struct resolver *resolver, struct call **call, struct error *error) {
    *call = call_new(graph, op);
    if (!*call)
        return FAIL_MEMORY(error);

    const msgpack_object *objects[PARAMETERS_MAX] = {0};
    status result = match(op, message, objects, error);
    for (int p = 0; p < op->parameter_count && result == STATUS_OK; p++) {
        const struct parameter *parameter = &op->parameters[p];
        struct reading reading = {graph, resolver, parameter->name, error};
        result = objects[p] ? read_argument(&reading, parameter, objects[p], &(*call)->arguments[p])
                            : use_default(&reading, parameter, &(*call)->arguments[p]);
    }
    return result == STATUS_OK ? STATUS_OK : error_prefix(error, "%s", op->name);
}

static void write_number(struct text *out, struct number number) {
    if (number.dtype == DTYPE_BOOL)
        write_bool(out, number.scalar.integer);
    else if (number.dtype == DTYPE_INT64)
        write_integer(out, number.scalar.integer);
    else
        write_real(out, number.scalar.real);
}

static void write_tensor(struct text *out, const struct value *value, const int32_t *handles) {
    if (value->weak)
        write_number(out, (struct number){value->type.dtype, value->constant});
    else
        write_handle(out, (uint64_t)handles[value->id]);
}

static void write_argument(struct text *out, enum parameter_type type, const struct argument *argument,
                           const int32_t *handles) {
    switch (type) {
    case PARAMETER_TENSOR:
        write_tensor(out, argument->tensor, handles);
        break;
    case PARAMETER_TENSORS:
        write_array(out, (size_t)argument->tensors.count);
        for (int i = 0; i < argument->tensors.count; i++)
            write_tensor(out, argument->tensors.items[i], handles);
        break;
    case PARAMETER_SCALAR:
        write_number(out, argument->scalar);
        break;
    case PARAMETER_INTEGER:
        write_integer(out, argument->integer);
        break;
    case PARAMETER_INTEGERS:
        write_array(out, (size_t)argument->integers.count);
        for (int i = 0; i < argument->integers.count; i++)
            write_integer(out, argument->integers.items[i]);
        break;
    case PARAMETER_INTEGERS_OR_TEXT:
        write_argument(out, argument->is_text ? PARAMETER_TEXT : PARAMETER_INTEGERS, argument, handles);
        break;
    case PARAMETER_REAL:
        write_real(out, argument->real);
        break;
    case PARAMETER_REALS:
        write_array(out, (size_t)argument->reals.count);
        for (int i = 0; i < argument->reals.count; i++)
            write_real(out, argument->reals.items[i]);
        break;
    case PARAMETER_FLAG:
        write_bool(out, argument->flag);
        break;
    case PARAMETER_TEXT:
        write_string(out, argument->text);
        break;
    case PARAMETER_DTYPE:
        write_string(out, dtype_name(argument->dtype));
        break;
    }
}

void call_write_arguments(const struct call *call, const int32_t *handles, struct text *out) {
    write_array(out, (size_t)call->op->parameter_count);
    for (int p = 0; p < call->op->parameter_count; p++) {
        if (call->arguments[p].given)
            write_argument(out, call->op->parameters[p].type, &call->arguments[p], handles);
        else
            write_nil(out);
    }
}
