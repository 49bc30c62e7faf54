// Copies parts of a reply into an arena.
#include "kept.h"

#include "reply.h"

struct keeper keeper_begin(td_client *td, struct arena *arena) {
    arena_free(arena);
    return (struct keeper){td, arena};
}

bool keeper_check(struct keeper *keeper, status code) {
    if (keeper->code == TD_OK)
        keeper->code = reply_check(keeper->td, code);
    return keeper->code == TD_OK;
}

void *keep_memory(struct keeper *keeper, size_t count, size_t size) {
    if (keeper->code != TD_OK)
        return NULL;
    void *memory = arena_allocate(keeper->arena, count * size);
    if (!memory)
        keeper->code = REFUSE_MEMORY(keeper->td);
    return memory;
}

const char *keep_string(struct keeper *keeper, const msgpack_object *object, const char *what) {
    msgpack_object_str string;
    if (keeper->code != TD_OK ||
        !keeper_check(keeper, read_string(object, what, &string, &keeper->td->error)))
        return "";
    char *copy = KEEP_ARRAY(keeper, char, string.size + 1);
    return copy ? memcpy(copy, string.ptr, string.size) : "";
}

const char *keep_text(struct keeper *keeper, const msgpack_object *map, const char *key) {
    return keep_string(keeper, message_find(map, key), key);
}

msgpack_object_array keeper_list(struct keeper *keeper, const msgpack_object *map, const char *key) {
    msgpack_object_array list;
    return KEEP_OPTIONAL_FIELD(array, keeper, map, key, &list) ? list : (msgpack_object_array){0};
}

const char *const *keep_names(struct keeper *keeper, const msgpack_object *map, const char *key) {
    msgpack_object_array list = keeper_list(keeper, map, key);
    const char **names = KEEP_ARRAY(keeper, const char *, list.size + 1);
    for (uint32_t i = 0; i < list.size && names; i++)
        names[i] = keep_string(keeper, &list.ptr[i], key);
    return names;
}

td_metrics keep_metrics(struct keeper *keeper, const msgpack_object *map, const char *key) {
    msgpack_object_map entries;
    if (!KEEP_OPTIONAL_FIELD(map, keeper, map, key, &entries))
        return (td_metrics){0};
    td_metric *items = KEEP_ARRAY(keeper, td_metric, entries.size);
    for (uint32_t i = 0; i < entries.size && items && keeper->code == TD_OK; i++)
        if (keeper_check(keeper, read_real(&entries.ptr[i].val, key, &items[i].value, &keeper->td->error)))
            items[i].name = keep_string(keeper, &entries.ptr[i].key, key);
    return keeper->code == TD_OK ? (td_metrics){items, entries.size} : (td_metrics){0};
}

td_status visitor_result(td_client *td, td_status code) {
    if (code != TD_OK && code != (td_status)td->error.code)
        error_set(&td->error, (status)code, "the visitor returned %s", td_status_name(code));
    return code;
}
