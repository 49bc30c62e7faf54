// The part of a checkpoint that is not the regions: the settings, the graphs with their constants, and the
// progress. It is the msgpack in the tensor tensord/job, and the tensors that this names.
#include "training/internal.h"

#include "graph/autocast.h"
#include "protocol/frame.h"
#include "protocol/writer.h"

#include <inttypes.h>
#include <stdio.h>

enum { DESCRIPTION_VERSION = 1, CLIENT_OBJECTS_MAX = 1 << 19 };

static const char DESCRIPTION_NAME[] = "tensord/job";

struct key {
    char text[32 + sizeof(struct name)];
};

static struct key constant_key(int64_t number) {
    struct key key;
    snprintf(key.text, sizeof key.text, "tensord/constant/%" PRId64, number);
    return key;
}

static struct key schedule_key(const struct name *objective) {
    struct key key;
    snprintf(key.text, sizeof key.text, "tensord/schedule/%s", objective->text);
    return key;
}

static void write_place(struct text *out, const struct model *model, int place) {
    if (place)
        WRITE_FIELD(string, out, "device", model->annexes[place - 1]);
}

static void write_tensors(struct text *out, const struct model *model) {
    write_array(out, (size_t)model->weight_count);
    for (int w = 0; w < model->weight_count; w++) {
        const struct weight_names *names = &model->names[w];
        int place = model_weights(model)->entries.items[w].place;
        write_map(out, 1 + (place > 0) + type_entries(&model->weights[w].type) + model->weights[w].buffer +
                           !names->saved + (names->aliases.count > 0));
        WRITE_FIELD(string, out, "name", model->weights[w].name);
        write_type(out, &model->weights[w].type);
        write_place(out, model, place);
        if (model->weights[w].buffer)
            WRITE_FIELD(bool, out, "buffer", true);
        if (!names->saved)
            WRITE_FIELD(bool, out, "saved", false);
        if (names->aliases.count)
            WRITE_FIELD(array, out, "aliases", (size_t)names->aliases.count);
        for (int a = 0; a < names->aliases.count; a++)
            write_string(out, names->aliases.items[a]);
    }
}

static void write_frozen(struct text *out, const struct model *model, bool stored) {
    WRITE_FIELD(array, out, "frozen", (size_t)model->frozen.count);
    for (int f = 0; f < model->frozen.count; f++) {
        const struct frozen *frozen = &model->frozen.items[f];
        write_map(out, (stored ? 3 : 1) + (frozen->place > 0) + type_entries(&frozen->type));
        WRITE_FIELD(string, out, "name", frozen->name);
        write_type(out, &frozen->type);
        write_place(out, model, frozen->place);
        if (stored) {
            WRITE_FIELD(integer, out, "version", frozen->capture.version);
            WRITE_FIELD(integer, out, "weight", frozen->capture.weight);
        }
    }
}

void job_describe(const struct job *job, struct text *out) {
    const struct model *model = job->model;
    WRITE_FIELD(tensors, out, "tensors", model);
    write_frozen(out, model, false);
    model_write_computed(model, false, out);
    WRITE_FIELD(bool, out, "auto_device", job->roams);
    WRITE_FIELD(precision, out, "precision", model->options.autocast);
    WRITE_FIELD(array, out, "objectives", (size_t)model->objectives.count);
    for (int o = 0; o < model->objectives.count; o++) {
        const struct objective *objective = model->objectives.items[o];
        write_map(out, 3);
        WRITE_FIELD(name, out, "name", &objective->name);
        WRITE_FIELD(integer, out, "position", objective->counters[COUNTER_POSITION]);
        write_string(out, "optimizer");
        optimizer_write(&objective->optimizer, out);
    }
    WRITE_FIELD(array, out, "checkpoints", (size_t)job->row.checkpoints.count);
    for (int c = 0; c < job->row.checkpoints.count; c++) {
        write_map(out, 2);
        WRITE_FIELD(integer, out, "step", job->row.checkpoints.items[c].step);
        WRITE_FIELD(bool, out, "best", job->row.checkpoints.items[c].best);
    }
}

static void write_options(struct text *out, const struct model_options *options) {
    write_map(out, 5 + (options->checkpoint_every > 0));
    WRITE_FIELD(integer, out, "seed", options->seed);
    WRITE_FIELD(precision, out, "precision", options->autocast);
    WRITE_FIELD(tf32, out, "tf32", options->tf32);
    WRITE_FIELD(bool, out, "recompute", options->recompute);
    WRITE_FIELD(integer, out, "keep_checkpoints", options->keep_checkpoints);
    if (options->checkpoint_every)
        WRITE_FIELD(integer, out, "checkpoint_every", options->checkpoint_every);
}

static void write_graph(struct text *out, const struct model *model, const struct job_graph *graph) {
    write_map(out, 5);
    WRITE_FIELD(string, out, "mode", graph->training ? "train" : "eval");
    WRITE_FIELD(name, out, "variant", &graph->variant);
    write_string(out, "source");
    write_binary(out, graph->source.bytes, graph->source.size);
    WRITE_FIELD(array, out, "metrics", (size_t)graph->result_count - 1);
    for (int r = 1; r < graph->result_count; r++)
        write_name(out, &model->metrics[graph->metrics[r]]);
    WRITE_FIELD(array, out, "captures", (size_t)graph->captures.count);
    for (int c = 0; c < graph->captures.count; c++) {
        const struct capture *capture = &graph->captures.items[c];
        write_map(out, capture->constant ? 1 : 2);
        if (capture->constant) {
            WRITE_FIELD(integer, out, "constant", capture->constant->number);
        } else {
            WRITE_FIELD(integer, out, capture->job ? "job" : "version",
                        capture->job ? capture->job : capture->version);
            WRITE_FIELD(integer, out, "weight", capture->weight);
        }
    }
}

static void write_objective(struct text *out, const struct model *model, const struct objective *objective) {
    write_map(out, 7);
    WRITE_FIELD(name, out, "name", &objective->name);
    write_string(out, "optimizer");
    optimizer_write(&objective->optimizer, out);
    write_string(out, "schedule");
    optimizer_write_schedule(&objective->optimizer, out);
    WRITE_FIELD(integer, out, "origin", objective->origin);
    WRITE_FIELD(bool, out, "sums", objective->sums != NULL);
    WRITE_FIELD(array, out, "reached", (size_t)model->weight_count);
    for (int w = 0; w < model->weight_count; w++)
        write_bool(out, objective->reached[w]);
    WRITE_FIELD(array, out, "graphs", (size_t)objective->graphs.count);
    for (int g = 0; g < objective->graphs.count; g++)
        write_graph(out, model, objective->graphs.items[g]);
}

static status add_named(const struct model *model, struct tensor_set *set, struct error *error) {
    for (int c = 0; c < model->constants.count; c++) {
        const struct constant *constant = model->constants.items[c];
        TRY(tensor_set_add(
            set, &(struct named_tensor){constant_key(c).text, constant->type, {constant->bytes}}, error));
    }
    for (int o = 0; o < model->objectives.count; o++) {
        const struct objective *objective = model->objectives.items[o];
        const struct named_tensor *table = &objective->optimizer.schedule.values;
        if (table->piece.blob)
            TRY(tensor_set_add(
                set, &(struct named_tensor){schedule_key(&objective->name).text, table->type, table->piece},
                error));
    }
    return STATUS_OK;
}

status description_begin(const struct model *model, struct text *out, struct tensor_set *set,
                         struct error *error) {
    write_map(out, 7);
    WRITE_FIELD(integer, out, "version", DESCRIPTION_VERSION);
    write_frozen(out, model, true);
    model_write_computed(model, true, out);
    WRITE_FIELD(options, out, "options", &model->options);
    WRITE_FIELD(tensors, out, "tensors", model);
    WRITE_FIELD(array, out, "objectives", (size_t)model->objectives.count);
    for (int o = 0; o < model->objectives.count; o++)
        write_objective(out, model, model->objectives.items[o]);
    return add_named(model, set, error);
}

status description_end(struct text *out, const struct text *progress, struct tensor_set *set,
                       struct error *error) {
    write_string(out, "progress");
    text_append(out, progress->bytes, progress->size);
    struct blob *blob = out->failed || progress->failed ? NULL : blob_new((int64_t)out->size);
    if (!blob)
        return FAIL_MEMORY(error);
    memcpy(blob->bytes, out->bytes, out->size);
    status result = tensor_set_add(
        set, &(struct named_tensor){DESCRIPTION_NAME, {DTYPE_UINT8, SHAPE(blob->size)}, {blob}}, error);
    blob_release(blob);
    return result;
}

// In a blob of its own, so that the model does not keep the whole file in memory.
static status copy_out(const struct tensor_set *set, const char *name, struct named_tensor *copy,
                       struct error *error) {
    const struct named_tensor *found = tensor_set_find(set, name);
    if (!found)
        return FAIL(error, DATA_LOSS, "it lacks %s", name);
    *copy = (struct named_tensor){found->name, found->type, {blob_new(type_bytes(&found->type))}};
    if (!copy->piece.blob)
        return FAIL_MEMORY(error);
    memcpy(copy->piece.blob->bytes, found->piece.blob->bytes + found->piece.offset,
           (size_t)copy->piece.blob->size);
    return STATUS_OK;
}

static status read_capture(struct model *model, const msgpack_object *map, const struct tensor_set *set,
                           struct capture *capture, struct error *error) {
    int64_t number;
    struct named_tensor copy;
    if (!message_find(map, "constant")) {
        TRY(message_find(map, "job") ? FIELD(integer, map, "job", &capture->job, error)
                                     : FIELD(integer, map, "version", &capture->version, error));
        return FIELD(integer, map, "weight", &capture->weight, error);
    }
    TRY(FIELD(integer, map, "constant", &number, error));
    TRY(copy_out(set, constant_key(number).text, &copy, error));
    status result = model_add_constant(model, &copy.type, copy.piece.blob, &capture->constant, error);
    blob_release(copy.piece.blob);
    return result;
}

static status read_graph(struct model *model, struct objective *objective, const msgpack_object *map,
                         const struct tensor_set *set, struct job_graph **made, struct error *error) {
    const msgpack_object *source = message_find(map, "source");
    struct name variant = {0};
    msgpack_object_array captures;
    TRY(OPTIONAL_FIELD(name, map, "variant", &variant, error));
    TRY(FIELD(array, map, "captures", &captures, error));
    TRY(graph_begin(model, map, &variant, made, error));
    struct job_graph *graph = *made;
    if (!source || source->type != MSGPACK_OBJECT_BIN)
        return FAIL(error, DATA_LOSS, "a graph has no source");
    for (uint32_t c = 0; c < captures.size; c++) {
        struct capture capture = {0};
        TRY(read_capture(model, &captures.ptr[c], set, &capture, error));
        if (!ARRAY_PUSH(&graph->captures, capture))
            return FAIL_MEMORY(error);
    }
    TRY(graph_set_source(graph, model, source->via.bin.ptr, source->via.bin.size, error));
    return objective_put_graph(model, objective, graph, error);
}

static status read_schedule(struct objective *objective, const msgpack_object *map,
                            const struct tensor_set *set, struct error *error) {
    struct key key = schedule_key(&objective->name);
    struct named_tensor table = {0};
    if (tensor_set_find(set, key.text))
        TRY(copy_out(set, key.text, &table, error));
    status result = optimizer_set_schedule(&objective->optimizer, message_find(map, "schedule"),
                                           table.piece.blob ? &table : NULL, error);
    blob_release(table.piece.blob);
    return result == STATUS_OK ? FIELD(integer, map, "origin", &objective->origin, error) : result;
}

status description_read_course(struct model *model, struct objective *objective, const msgpack_object *map,
                               const struct tensor_set *set, struct error *error) {
    msgpack_object_array reached;
    bool sums;
    TRY(read_schedule(objective, map, set, error));
    TRY(FIELD(bool, map, "sums", &sums, error));
    if (sums)
        TRY(objective_add_sums(model, objective, error));
    TRY(FIELD(array, map, "reached", &reached, error));
    for (uint32_t w = 0; w < MIN(reached.size, (uint32_t)model->weight_count); w++) {
        bool has_gradient;
        TRY(read_bool(&reached.ptr[w], "reached", &has_gradient, error));
        objective->reached[w] |= has_gradient && objective->optimizer.group_of[w] != NOT_TRAINED;
    }
    return STATUS_OK;
}

static status read_objective(struct model *model, const msgpack_object *map, const struct tensor_set *set,
                             struct error *error) {
    struct name name;
    struct objective *objective;
    msgpack_object_array graphs;
    TRY(FIELD(name, map, "name", &name, error));
    TRY(model_add_objective(model, &name, message_find(map, "optimizer"), &objective, error));
    TRY(description_read_course(model, objective, map, set, error));
    TRY(FIELD(array, map, "graphs", &graphs, error));
    for (uint32_t g = 0; g < graphs.size; g++) {
        struct job_graph *graph = NULL;
        if (read_graph(model, objective, &graphs.ptr[g], set, &graph, error) != STATUS_OK) {
            job_graph_free(graph);
            return error->code;
        }
    }
    return STATUS_OK;
}

static status read_model(const msgpack_object *map, const struct tensor_set *set, struct model **model,
                         struct error *error) {
    msgpack_object_array objectives;
    TRY(model_new(map, NULL, NULL, model, error));
    TRY(model_read_computed(*model, map, NULL, error));
    for (int w = 0; w < (*model)->weight_count; w++)
        (*model)->names[w].blank = false;
    (*model)->blanks = 0;
    TRY(FIELD(array, map, "objectives", &objectives, error));
    for (uint32_t o = 0; o < objectives.size; o++)
        TRY(read_objective(*model, &objectives.ptr[o], set, error));
    return STATUS_OK;
}

// A region that was added after the checkpoint is zeros, as it was then.
static status take_values(struct model *model, const struct tensor_set *set, struct error *error) {
    for (int r = 0; r < model->regions.count; r++)
        for (int e = 0; e < model->regions.items[r]->entries.count; e++) {
            struct entry *entry = &model->regions.items[r]->entries.items[e];
            const struct named_tensor *found = tensor_set_find(set, entry->name);
            if (found ? !type_equal(&found->type, &entry->type) : r == 0)
                return FAIL(error, DATA_LOSS, "it lacks %s, %s", entry->name, type_text(&entry->type).text);
            entry_set(entry, found ? found->piece : (struct piece){0});
        }
    model_recount(model);
    return STATUS_OK;
}

static status read_all(struct job *job, const msgpack_object *map, const struct tensor_set *set, bool rewind,
                       struct error *error) {
    struct model *model = job->model;
    status result = model ? STATUS_OK : read_model(map, set, &model, error);
    if (result == STATUS_OK)
        result = take_values(model, set, error);
    if (result == STATUS_OK && rewind)
        result = as_damage(progress_read(job, message_find(map, "progress"), error), error);
    if (result == STATUS_OK)
        model_count(job->model = model, job->account);
    else if (!job->model)
        model_free(model);
    return result;
}

status description_unpack(const struct tensor_set *set, bool from_client, msgpack_unpacked *description,
                          struct error *error) {
    const struct named_tensor *found = tensor_set_find(set, DESCRIPTION_NAME);
    size_t offset = 0;
    int64_t version;
    msgpack_unpacked_init(description);
    if (!found)
        return FAIL(error, DATA_LOSS, "it lacks %s", DESCRIPTION_NAME);
    const char *bytes = found->piece.blob->bytes + found->piece.offset;
    size_t size = (size_t)type_bytes(&found->type);
    if (!message_is_whole(bytes, size))
        return FAIL(error, DATA_LOSS, "%s is damaged", DESCRIPTION_NAME);
    if (from_client && frame_check_structure(bytes, size, CLIENT_OBJECTS_MAX, error) != STATUS_OK)
        return FAIL(error, DATA_LOSS, "%s is too large", DESCRIPTION_NAME);
    msgpack_unpack_return unpacked = msgpack_unpack_next(description, bytes, size, &offset);
    if (unpacked == MSGPACK_UNPACK_NOMEM_ERROR)
        return FAIL_MEMORY(error);
    if (unpacked <= 0)
        return FAIL(error, DATA_LOSS, "%s is damaged", DESCRIPTION_NAME);
    TRY(FIELD(integer, &description->data, "version", &version, error));
    if (version > DESCRIPTION_VERSION)
        return FAIL(error, UNSUPPORTED, "it has version %" PRId64 ", from a later release of tensord",
                    version);
    return STATUS_OK;
}

status description_read(struct job *job, const struct tensor_set *set, bool rewind, struct error *error) {
    msgpack_unpacked description;
    status result = description_unpack(set, false, &description, error);
    if (result == STATUS_OK)
        result = read_all(job, &description.data, set, rewind, error);
    msgpack_unpacked_destroy(&description);
    return result;
}
