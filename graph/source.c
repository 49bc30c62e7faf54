// Writes a graph's source form, and applies one to another graph.
#include "graph/source.h"

#include "graph/fusion/fusion.h"
#include "protocol/frame.h"
#include "protocol/reader.h"
#include "protocol/writer.h"

#include <inttypes.h>

static void write_header(const struct graph *graph, struct text *source) {
    device_set named = 0;
    for (int i = 0; i < graph->inputs.count; i++)
        named |= device_bit(graph->inputs.items[i].initial->device) & ~device_bit(graph->home);
    for (int c = 0; c < graph->calls.count && graph->is_split; c++)
        named |= graph->calls.items[c]->placed ? device_bit(graph->calls.items[c]->device) : 0;

    write_map(source, 2 + (named != 0));
    WRITE_FIELD(integer, source, "version", SOURCE_VERSION);
    if (named)
        WRITE_FIELD(array, source, "devices", (size_t)__builtin_popcount(named));
    EACH_DEVICE (device, named)
        write_string(source, graph->sites->items[device].name);
    WRITE_FIELD(array, source, "inputs", (size_t)graph->inputs.count);
    for (int i = 0; i < graph->inputs.count; i++) {
        const struct value *input = graph->inputs.items[i].initial;
        write_map(source, type_entries(&input->type) + (input->device != graph->home));
        write_type(source, &input->type);
        if (input->device != graph->home)
            WRITE_FIELD(string, source, "device", graph->sites->items[input->device].name);
    }
}

status source_write(const struct graph *graph, struct values outputs, struct text *source,
                    struct error *error) {
    int32_t *handles = NEW_ARRAY(int32_t, graph->values.count), next = 0;
    if (!handles)
        return FAIL_MEMORY(error);

    write_header(graph, source);
    for (int i = 0; i < graph->inputs.count; i++)
        handles[graph->inputs.items[i].initial->id] = next++;
    for (int c = 0; c < graph->calls.count; c++) {
        const struct call *call = graph->calls.items[c];
        bool placed = call->placed && graph->is_split;
        write_map(source, 2 + (call->counts.count > 0) + placed);
        WRITE_FIELD(string, source, "op", call->op->name);
        if (placed)
            WRITE_FIELD(string, source, "device", graph->sites->items[call->device].name);
        if (call->counts.count > 0)
            WRITE_FIELD(array, source, "counts", (size_t)call->counts.count);
        for (int i = 0; i < call->counts.count; i++)
            write_integer(source, call->counts.items[i]);
        write_string(source, "args");
        call_write_arguments(call, handles, source);
        for (int i = 0; i < call->results.count; i++)
            handles[call->results.items[i]->id] = next++;
    }
    write_map(source, 1);
    WRITE_FIELD(array, source, "outputs", (size_t)outputs.count);
    for (int i = 0; i < outputs.count; i++)
        write_handle(source, (uint64_t)handles[outputs.items[i]->id]);

    memory_free(handles);
    return source->failed ? FAIL_MEMORY(error) : STATUS_OK;
}

struct replay {
    struct graph *graph;
    const struct text *source;
    size_t offset;
    msgpack_zone zone;
    msgpack_object message;
    ARRAY(struct value *) values; // By handle.
};

static status next_message(struct replay *replay, struct error *error) {
    msgpack_zone_clear(&replay->zone);
    const struct text *source = replay->source;
    msgpack_unpack_return result =
        message_is_whole(source->bytes + replay->offset, source->size - replay->offset)
            ? msgpack_unpack(source->bytes, source->size, &replay->offset, &replay->zone, &replay->message)
            : MSGPACK_UNPACK_PARSE_ERROR;
    if (result == MSGPACK_UNPACK_NOMEM_ERROR)
        return FAIL_MEMORY(error);
    return result > 0 ? STATUS_OK : FAIL(error, DATA_LOSS, "a graph's source is damaged");
}

static status resolve(void *context, uint64_t handle, struct value **value, struct error *error) {
    const struct replay *replay = context;
    if (handle >= (uint64_t)replay->values.count)
        return FAIL(error, DATA_LOSS, "a graph's source uses a value before it is made");
    *value = replay->values.items[handle];
    return STATUS_OK;
}

static status remember(struct replay *replay, struct values values, struct error *error) {
    for (int i = 0; i < values.count; i++)
        if (!ARRAY_PUSH(&replay->values, values.items[i]))
            return FAIL_MEMORY(error);
    return STATUS_OK;
}

// Each input gets an identity of its own, as it had when it was recorded: a gradient with respect to one
// must not take in the uses of another that happens to be the same value now.
static status bind_inputs(struct replay *replay, struct values inputs, struct error *error) {
    msgpack_object_array types;
    TRY(FIELD(array, &replay->message, "inputs", &types, error));
    if (types.size != (uint32_t)inputs.count)
        return FAIL(error, INVALID_ARGUMENT, "got %d inputs, expected %u", inputs.count, types.size);
    for (int i = 0; i < inputs.count; i++) {
        struct type type;
        TRY(read_type(&types.ptr[i], &type, error));
        if (!type_equal(&type, &inputs.items[i]->type))
            return FAIL(error, INVALID_ARGUMENT, "input %d is %s, expected %s", i,
                        type_text(&inputs.items[i]->type).text, type_text(&type).text);
        struct call *clone = call_new(replay->graph, op_find("clone", strlen("clone")));
        if (!clone)
            return FAIL_MEMORY(error);
        clone->arguments[0] = (struct argument){true, .tensor = inputs.items[i]};
        TRY(graph_apply(replay->graph, clone, error));
        TRY(remember(replay, clone->results, error));
    }
    return STATUS_OK;
}

static status read_outputs(struct replay *replay, struct values *outputs, struct error *error) {
    msgpack_object_array list;
    TRY(FIELD(array, &replay->message, "outputs", &list, error));
    *outputs = (struct values){(int)list.size, ARENA_ARRAY(&replay->graph->arena, struct value *, list.size)};
    if (!outputs->items)
        return FAIL_MEMORY(error);
    for (int i = 0; i < outputs->count; i++) {
        uint64_t handle;
        TRY(read_handle(&list.ptr[i], "outputs", &handle, error));
        TRY(resolve(replay, handle, &outputs->items[i], error));
    }
    return STATUS_OK;
}

static status read_counts(struct replay *replay, struct call *call, struct error *error) {
    msgpack_object_array list;
    TRY(FIELD(array, &replay->message, "counts", &list, error));
    int64_t *counts = ARENA_ARRAY(&replay->graph->arena, int64_t, list.size);
    if (!counts)
        return FAIL_MEMORY(error);
    for (uint32_t i = 0; i < list.size; i++) {
        TRY(read_integer(&list.ptr[i], "counts", &counts[i], error));
        if (counts[i] < 0)
            return FAIL(error, INVALID_ARGUMENT, "a count is %" PRId64 ", expected at least 0", counts[i]);
    }
    call->counts = (struct integers){(int)list.size, counts};
    call->replayed = true;
    return STATUS_OK;
}

static status read_device(const msgpack_object *object, const struct sites *sites, int *device,
                          struct error *error) {
    struct name name;
    TRY(read_name(object, "device", &name, error));
    return sites_find(sites, name.text, device, error);
}

// An op without operands stays where its source has it, even if the graph has another home.
static status place(const struct replay *replay, struct call *call, struct error *error) {
    const struct graph *graph = replay->graph;
    const msgpack_object *device = message_find(&replay->message, "device");
    call->placed = device || (graph->device != graph->home && !call_has_operands(call));
    call->device = graph->device;
    return device ? read_device(device, graph->sites, &call->device, error) : STATUS_OK;
}

// A call that cannot be read yet is passed over. If it is damaged, its own turn will tell.
static status find_followers(struct replay *replay, struct call *call, struct error *error) {
    size_t offset = replay->offset;
    for (int i = 0; i < LOOKAHEAD_CALLS; i++) {
        TRY(next_message(replay, error));
        const msgpack_object *name = message_find(&replay->message, "op");
        if (!name)
            break;
        if (!message_is_text(name, call->op->name))
            continue;
        struct call *follower;
        struct error unread;
        status result = call_from_message(replay->graph, call->op, &replay->message,
                                          &(struct resolver){resolve, replay}, &follower, &unread);
        if (result == STATUS_OK)
            call = call->follower = follower;
        else if (result == STATUS_OUT_OF_MEMORY)
            return FAIL_MEMORY(error);
    }
    replay->offset = offset;
    return STATUS_OK;
}

static status replay_all(struct replay *replay, struct values inputs, struct values *outputs,
                         struct error *error) {
    TRY(next_message(replay, error));
    TRY(bind_inputs(replay, inputs, error));
    for (;;) {
        TRY(next_message(replay, error));
        if (!message_find(&replay->message, "op"))
            return read_outputs(replay, outputs, error);
        const struct op *op;
        struct call *call;
        TRY(op_from_message(&replay->message, &op, error));
        TRY(call_from_message(replay->graph, op, &replay->message, &(struct resolver){resolve, replay}, &call,
                              error));
        TRY(place(replay, call, error));
        if (call_is_sized_by_data(call))
            TRY(read_counts(replay, call, error));
        if (fusion_looks_ahead(replay->graph, op))
            TRY(find_followers(replay, call, error));
        TRY(graph_apply(replay->graph, call, error));
        TRY(remember(replay, call->results, error));
    }
}

status source_apply(struct graph *graph, const struct text *source, struct values inputs,
                    struct values *outputs, struct error *error) {
    struct replay replay = {.graph = graph, .source = source};
    if (!msgpack_zone_init(&replay.zone, MSGPACK_ZONE_CHUNK_SIZE))
        return FAIL_MEMORY(error);
    graph->in_program = true;
    status result = replay_all(&replay, inputs, outputs, error);
    msgpack_zone_destroy(&replay.zone);
    ARRAY_FREE(&replay.values);
    return result;
}

static status read_input_types(struct replay *replay, struct type **types, int *count, struct error *error) {
    int64_t version;
    msgpack_object_array list;
    TRY(next_message(replay, error));
    TRY(FIELD(integer, &replay->message, "version", &version, error));
    if (version > SOURCE_VERSION)
        return FAIL(error, UNSUPPORTED, "a graph is from a later release of tensord");
    TRY(FIELD(array, &replay->message, "inputs", &list, error));
    *count = (int)list.size;
    *types = NEW_ARRAY(struct type, list.size);
    if (!*types)
        return FAIL_MEMORY(error);
    for (uint32_t i = 0; i < list.size; i++)
        TRY(read_type(&list.ptr[i], &(*types)[i], error));
    return STATUS_OK;
}

static status find_devices(struct replay *replay, const struct sites *sites, int home, int *of_inputs,
                           struct error *error) {
    msgpack_object_array names = {0}, inputs;
    int unused;
    TRY(next_message(replay, error));
    TRY(OPTIONAL_FIELD(array, &replay->message, "devices", &names, error));
    for (uint32_t i = 0; i < names.size; i++)
        TRY(read_device(&names.ptr[i], sites, &unused, error));
    TRY(FIELD(array, &replay->message, "inputs", &inputs, error));
    for (uint32_t i = 0; i < inputs.size && of_inputs; i++) {
        const msgpack_object *name = names.size ? message_find(&inputs.ptr[i], "device") : NULL;
        of_inputs[i] = home;
        if (name)
            TRY(read_device(name, sites, &of_inputs[i], error));
    }
    return STATUS_OK;
}

status source_find_devices(const struct text *source, const struct sites *sites, int home, int *of_inputs,
                           struct error *error) {
    struct replay replay = {.source = source};
    if (!msgpack_zone_init(&replay.zone, MSGPACK_ZONE_CHUNK_SIZE))
        return FAIL_MEMORY(error);
    status result = find_devices(&replay, sites, home, of_inputs, error);
    msgpack_zone_destroy(&replay.zone);
    return result;
}

status source_read_inputs(const struct text *source, struct type **types, int *count, struct error *error) {
    struct replay replay = {.source = source};
    *types = NULL;
    if (!msgpack_zone_init(&replay.zone, MSGPACK_ZONE_CHUNK_SIZE))
        return FAIL_MEMORY(error);
    status result = read_input_types(&replay, types, count, error);
    msgpack_zone_destroy(&replay.zone);
    return result;
}
