// Makes a model from the description of its options and tensors, in a request or in a checkpoint.
#include "training/model/model.h"

#include "graph/autocast.h"

#include <inttypes.h>

static const char *const reserved[] = {"tensord/", "optimizer/", "gradient/", "__metadata__"};

static status read_options(const msgpack_object *map, struct model_options *options, struct error *error) {
    static const char *const known[] = {
        "name", "if_exists", "seed", "precision", "tf32", "recompute", "checkpoint_every", "keep_checkpoints",
        NULL};
    *options = (struct model_options){.keep_checkpoints = 2};
    if (map)
        TRY(message_check_keys(map, "a job", known, error));
    TRY(OPTIONAL_FIELD(integer, map, "seed", &options->seed, error));
    TRY(OPTIONAL_FIELD(precision, map, "precision", &options->autocast, error));
    TRY(OPTIONAL_FIELD(tf32, map, "tf32", &options->tf32, error));
    TRY(OPTIONAL_FIELD(bool, map, "recompute", &options->recompute, error));
    TRY(OPTIONAL_FIELD(count, map, "checkpoint_every", &options->checkpoint_every, error));
    TRY(OPTIONAL_FIELD(count, map, "keep_checkpoints", &options->keep_checkpoints, error));
    if (options->keep_checkpoints > LIMIT_JOB_CHECKPOINTS)
        return FAIL(error, LIMIT_EXCEEDED, "keep_checkpoints is %" PRId64 ", past the limit of %d",
                    options->keep_checkpoints, LIMIT_JOB_CHECKPOINTS);
    return STATUS_OK;
}

status read_weight_name(const msgpack_object *object, struct name *name, struct tensor_set *all,
                        struct error *error) {
    TRY(read_name(object, "a tensor's name", name, error));
    for (int i = 0; i < COUNT_OF(reserved); i++)
        if (strncmp(name->text, reserved[i], strlen(reserved[i])) == 0)
            return FAIL(error, INVALID_ARGUMENT, "the name \"%s\" begins with \"%s\", which checkpoints use",
                        name->text, reserved[i]);
    return tensor_set_add(all, &(struct named_tensor){name->text}, error);
}

status read_aliases(struct model *model, const msgpack_object *map, name_list *names, struct tensor_set *all,
                    struct error *error) {
    msgpack_object_array aliases = {0};
    TRY(OPTIONAL_FIELD(array, map, "aliases", &aliases, error));
    for (uint32_t i = 0; i < aliases.size; i++) {
        struct name name;
        TRY(read_weight_name(&aliases.ptr[i], &name, all, error));
        const char *kept = arena_duplicate(&model->arena, name.text, strlen(name.text) + 1);
        if (!kept || !ARRAY_PUSH(names, kept))
            return FAIL_MEMORY(error);
    }
    return STATUS_OK;
}

// `annex` is NULL where the map has the name, and empty for the job's own device.
static status read_place(struct model *model, const msgpack_object *map, const char *annex, int *place,
                         struct error *error) {
    struct name stored = {0};
    if (!annex)
        TRY(OPTIONAL_FIELD(name, map, "device", &stored, error));
    const char *name = annex ? annex : stored.text;
    for (*place = name[0] != 0; *place > 0 && *place <= model->annex_count; ++*place)
        if (strcmp(model->annexes[*place - 1], name) == 0)
            return STATUS_OK;
    if (*place == 0)
        return STATUS_OK;
    if (*place == DEVICES_MAX)
        return FAIL(error, LIMIT_EXCEEDED, "a job is on at most %d devices", DEVICES_MAX);
    model->names_devices = true;
    model->annexes[model->annex_count] = arena_duplicate(&model->arena, name, strlen(name) + 1);
    return model->annexes[model->annex_count++] ? STATUS_OK : FAIL_MEMORY(error);
}

static status read_weight(struct model *model, const msgpack_object *map, const struct named_tensor *initial,
                          const char *annex, struct tensor_set *all, struct error *error) {
    struct weight *weight = &model->weights[model->weight_count];
    struct weight_names *names = &model->names[model->weight_count++];
    struct name name;
    *names = (struct weight_names){.saved = true, .blank = !initial || !initial->piece.blob};
    model->blanks += names->blank;
    TRY(read_weight_name(message_find(map, "name"), &name, all, error));
    if (initial && !names->blank)
        weight->type = initial->type;
    else if (read_type(map, &weight->type, error) != STATUS_OK)
        return error_prefix(error, "%s", name.text);
    TRY(OPTIONAL_FIELD(bool, map, "buffer", &weight->buffer, error));
    TRY(OPTIONAL_FIELD(bool, map, "saved", &names->saved, error));
    TRY(read_aliases(model, map, &names->aliases, all, error));
    if (!weight->buffer && type_is_quantized(&weight->type))
        return FAIL(error, INVALID_ARGUMENT,
                    "parameter %s is %s, and only a buffer or a frozen tensor may be quantized", name.text,
                    type_text(&weight->type).text);
    if (!weight->buffer && !dtype_is_floating(weight->type.dtype))
        return FAIL(error, INVALID_ARGUMENT, "parameter %s is %s, expected a floating dtype", name.text,
                    type_text(&weight->type).text);

    int place;
    struct entry *entry;
    TRY(read_place(model, map, annex, &place, error));
    TRY(model_lay_out_weight(model, name.text, &weight->type, place, &entry, error));
    weight->name = entry->name;
    if (initial)
        entry_set(entry, initial->piece);
    return STATUS_OK;
}

// A request has a handle in place of the type and the capture, which are filled in once there is a job.
static status read_frozen(struct model *model, msgpack_object_array entries, const char *const *annexes,
                          struct tensor_set *all, struct error *error) {
    for (uint32_t i = 0; i < entries.size; i++) {
        const msgpack_object *map = &entries.ptr[i];
        struct name name;
        TRY(read_weight_name(message_find(map, "name"), &name, all, error));
        struct frozen frozen = {arena_duplicate(&model->arena, name.text, strlen(name.text) + 1)};
        TRY(read_place(model, map, annexes ? annexes[i] : NULL, &frozen.place, error));
        if (!message_find(map, "tensor")) {
            TRY(read_type(map, &frozen.type, error));
            TRY(FIELD(integer, map, "version", &frozen.capture.version, error));
            TRY(FIELD(integer, map, "weight", &frozen.capture.weight, error));
        }
        if (!frozen.name || !ARRAY_PUSH(&model->frozen, frozen))
            return FAIL_MEMORY(error);
    }
    return STATUS_OK;
}

status check_distinct_names(struct tensor_set *all, struct error *error) {
    tensor_set_sort(all);
    for (int i = 1; i < all->tensors.count; i++)
        if (strcmp(all->tensors.items[i].name, all->tensors.items[i - 1].name) == 0)
            return FAIL(error, INVALID_ARGUMENT, "there are two tensors named \"%s\"",
                        all->tensors.items[i].name);
    return STATUS_OK;
}

static status read_weights(struct model *model, msgpack_object_array list, const struct named_tensor *initial,
                           const char *const *annexes, struct tensor_set *all, struct error *error) {
    for (uint32_t i = 0; i < list.size; i++)
        TRY(read_weight(model, &list.ptr[i], initial ? &initial[i] : NULL, annexes ? annexes[i] : NULL, all,
                        error));
    return check_distinct_names(all, error);
}

status model_new(const msgpack_object *map, const struct named_tensor *initial, const char *const *annexes,
                 struct model **made, struct error *error) {
    struct model *model = *made = NEW(struct model);
    if (!model)
        return FAIL_MEMORY(error);
    model->metrics[model->metric_count++] = (struct name){"loss"};
    msgpack_object_array list, frozen = {0};
    TRY(read_options(message_find(map, "options"), &model->options, error));
    TRY(FIELD(array, map, "tensors", &list, error));
    if (list.size == 0)
        return FAIL(error, INVALID_ARGUMENT, "a job has at least one parameter");
    TRY(OPTIONAL_FIELD(array, map, "frozen", &frozen, error));
    if (list.size + frozen.size > LIMIT_JOB_TENSORS)
        return FAIL(error, LIMIT_EXCEEDED, "%u tensors are past the limit of %d", list.size + frozen.size,
                    LIMIT_JOB_TENSORS);
    model->weights = ARENA_ARRAY(&model->arena, struct weight, list.size);
    model->names = ARENA_ARRAY(&model->arena, struct weight_names, list.size);
    if (!model->weights || !model->names)
        return FAIL_MEMORY(error);
    TRY(model_begin_layout(model, error));

    struct tensor_set all = {0};
    status result = read_frozen(model, frozen, annexes ? annexes + list.size : NULL, &all, error);
    if (result == STATUS_OK)
        result = read_weights(model, list, initial, annexes, &all, error);
    tensor_set_free(&all);
    return result;
}
