// Requests that publish named sets, change their readers and delete them.
#include "daemon/session/session.h"

static void changed(void *context, const struct named_set *set, const struct error *error) {
    struct reply *reply = context;
    if (error->code == STATUS_OK)
        reply_named_set(reply->session, reply->request, set);
    else
        reply_failure(reply->session, reply->request, &(struct failure){.error = *error});
    session_set_waiting(reply->session, false);
    reply_free(reply);
}

// The refusal is the same whether or not another user has such a set.
static status read_own_name(const struct session *session, const struct request *request,
                            struct set_name *name, struct error *error) {
    TRY(set_name_read(message_find(&request->body, "name"), &session->user->name, name, error));
    if (strcmp(name->owner.text, session->user->name.text) == 0)
        return STATUS_OK;
    return FAIL(error, PERMISSION_DENIED, "only %s can publish, share or delete %s", name->owner.text,
                set_text(name).text);
}

static status begin_change(struct session *session, const struct request *request, struct named_change change,
                           struct error *error) {
    const msgpack_object *given = message_find(&request->body, "readers");
    reader_list readers = {0};
    status result =
        given || change.kind == NAMED_SHARE ? read_readers(given, "readers", &readers, error) : STATUS_OK;
    struct reply *reply = reply_new(session, request->number);
    change.readers = given ? &readers : NULL;
    change.done = changed;
    change.context = reply;
    session_flush(session); // Ops that read the set come first.
    if (result == STATUS_OK)
        result = reply ? named_change(&session->service->trainer.named, &change, error) : FAIL_MEMORY(error);
    if (result == STATUS_OK)
        session_set_waiting(session, true);
    else if (reply)
        reply_free(reply);
    ARRAY_FREE(&readers);
    return result;
}

static status check_count(int64_t count, struct error *error) {
    if (count <= LIMIT_SET_TENSORS)
        return STATUS_OK;
    return FAIL(error, LIMIT_EXCEEDED, "a named set has at most %d tensors", LIMIT_SET_TENSORS);
}

static status add_files(struct session *session, const struct request *request, struct tensor_set *set,
                        struct error *error) {
    msgpack_object_array files = {0};
    TRY(OPTIONAL_FIELD(array, &request->body, "files", &files, error));
    TRY(check_count(files.size, error));
    for (uint32_t f = 0; f < files.size; f++) {
        const struct tensor_set *contents;
        TRY(handle_expect_contents(session, request, &files.ptr[f], &contents, error));
        TRY(check_count(set->tensors.count + contents->tensors.count, error));
        for (int t = 0; t < contents->tensors.count; t++)
            TRY(tensor_set_add(set, &contents->tensors.items[t], error));
    }
    return STATUS_OK;
}

static status add_fetched(struct session *session, const struct request *request, msgpack_object_map map,
                          struct tensor **tensors, struct tensor_set *set, struct error *error) {
    struct blob *const *bytes;
    for (uint32_t t = 0; t < map.size; t++) {
        struct handle *handle;
        TRY(handle_expect(session, &map.ptr[t].val, "tensors", HANDLE_TENSOR, &handle, error));
        tensors[t] = handle->tensor;
    }
    TRY(session_fetch(session, request, tensors, (int)map.size, &bytes, error));
    for (uint32_t t = 0; t < map.size; t++) {
        struct name name;
        TRY(read_name(&map.ptr[t].key, "a tensor's name", &name, error));
        TRY(tensor_set_add(set, &(struct named_tensor){name.text, tensors[t]->type, {bytes[t]}}, error));
    }
    return STATUS_OK;
}

static status add_tensors(struct session *session, const struct request *request, struct tensor_set *set,
                          struct error *error) {
    msgpack_object_map map = {0};
    TRY(OPTIONAL_FIELD(map, &request->body, "tensors", &map, error));
    TRY(check_count(map.size, error));
    struct tensor **tensors = NEW_ARRAY(struct tensor *, map.size);
    status result = tensors ? add_fetched(session, request, map, tensors, set, error) : FAIL_MEMORY(error);
    memory_free(tensors);
    return result;
}

static status add_aliases(const struct request *request, struct tensor_set *set, struct error *error) {
    msgpack_object_map map = {0};
    TRY(OPTIONAL_FIELD(map, &request->body, "aliases", &map, error));
    TRY(check_count(map.size, error));
    tensor_set_sort(set);
    struct tensor_set given = *set;
    for (uint32_t a = 0; a < map.size; a++) {
        struct name alias, name;
        TRY(read_name(&map.ptr[a].key, "aliases", &alias, error));
        TRY(read_name(&map.ptr[a].val, "aliases", &name, error));
        given.tensors.items = set->tensors.items; // Adding may move them.
        const struct named_tensor *found = tensor_set_find(&given, name.text);
        if (!found)
            return FAIL(error, INVALID_ARGUMENT,
                        "\"%s\" is an alias of \"%s\", which is not among the tensors", alias.text,
                        name.text);
        TRY(tensor_set_add(set, &(struct named_tensor){alias.text, found->type, found->piece}, error));
    }
    return STATUS_OK;
}

static status publish(struct session *session, const struct request *request, struct tensor_set *set,
                      struct error *error) {
    struct named_change change = {NAMED_PUBLISH, .tensors = set};
    TRY(read_own_name(session, request, &change.set, error));
    TRY(add_files(session, request, set, error));
    TRY(add_tensors(session, request, set, error));
    TRY(add_aliases(request, set, error));
    return begin_change(session, request, change, error);
}

status handle_named_publish(struct session *session, const struct request *request, struct error *error) {
    struct tensor_set set = {0};
    status result = publish(session, request, &set, error);
    tensor_set_free(&set);
    return result;
}

// Whoever may not read the set learns no more than that.
static status change_existing(struct session *session, const struct request *request,
                              struct named_change change, struct error *error) {
    struct named_set *set;
    TRY(set_name_read(message_find(&request->body, "name"), &session->user->name, &change.set, error));
    TRY(named_find(&session->service->trainer.named, &change.set, &session->user->name, &set, error));
    TRY(read_own_name(session, request, &change.set, error));
    return begin_change(session, request, change, error);
}

status handle_named_share(struct session *session, const struct request *request, struct error *error) {
    return change_existing(session, request, (struct named_change){NAMED_SHARE}, error);
}

status handle_named_delete(struct session *session, const struct request *request, struct error *error) {
    return change_existing(session, request, (struct named_change){NAMED_DELETE}, error);
}
