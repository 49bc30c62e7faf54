// Requests that change a named set's readers, and delete it.
#include "daemon/session/session.h"

void reply_named_change(void *context, const struct named_set *set, const struct error *error) {
    struct reply *reply = context;
    if (error->code == STATUS_OK)
        reply_named_set(reply->session, reply->request, set);
    else
        reply_failure(reply->session, reply->request, &(struct failure){.error = *error});
    session_set_waiting(reply->session, false);
    reply_free(reply);
}

// The refusal is the same whether or not another user has such a set.
status session_own_set_name(const struct session *session, const struct request *request,
                            struct set_name *name, struct error *error) {
    TRY(set_name_read(message_find(&request->body, "name"), &session->user->name, name, error));
    if (strcmp(name->owner.text, session->user->name.text) == 0)
        return STATUS_OK;
    return FAIL(error, PERMISSION_DENIED, "only %s can publish, share or delete %s", name->owner.text,
                set_text(name).text);
}

static status begin_change(struct session *session, const struct request *request, struct named_change change,
                           struct error *error) {
    reader_list readers = {0};
    status result =
        change.kind == NAMED_SHARE ? FIELD(readers, &request->body, "readers", &readers, error) : STATUS_OK;
    struct reply *reply = reply_new(session, request->number);
    change.readers = &readers;
    change.done = reply_named_change;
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

// Whoever may not read the set learns no more than that. For its owner, whether it exists is settled when the
// change has its turn, since a publication may be under way.
static status change_existing(struct session *session, const struct request *request,
                              struct named_change change, struct error *error) {
    struct named_set *set;
    TRY(set_name_read(message_find(&request->body, "name"), &session->user->name, &change.set, error));
    if (strcmp(change.set.owner.text, session->user->name.text) != 0)
        TRY(named_find(&session->service->trainer.named, &change.set, &session->user->name, &set, error));
    TRY(session_own_set_name(session, request, &change.set, error));
    return begin_change(session, request, change, error);
}

status handle_named_share(struct session *session, const struct request *request, struct error *error) {
    return change_existing(session, request, (struct named_change){NAMED_SHARE}, error);
}

status handle_named_delete(struct session *session, const struct request *request, struct error *error) {
    return change_existing(session, request, (struct named_change){NAMED_DELETE}, error);
}
