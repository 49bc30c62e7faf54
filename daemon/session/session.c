// A session's life, and when it reads its socket.
#include "daemon/session/session.h"

#include "base/log.h"
#include "daemon/session/admin.h"

struct session *session_open(struct service *service, struct connection *connection,
                             const struct peer *peer) {
    struct session *session = NEW(struct session);
    if (!session)
        return NULL;
    *session = (struct session){service, connection, 1, .name = {"client"}, .peer = *peer};
    list_init(&session->link);
    list_init(&session->backlogged);
    list_init(&session->pausing);
    return session;
}

void session_release(struct session *session) {
    if (--session->references > 0)
        return;
    for (int d = 0; d < DEVICES_MAX; d++)
        memory_free(session->lanes[d]);
    failure_release(session->failure);
    account_release(session->account);
    memory_free(session);
}

void session_close(struct session *session) {
    if (session->user)
        log_debug("client %s of %s has left", session->name.text, session->user->name.text);
    session->connection = NULL;
    session->service->trimming.has_lost_client = true;
    list_remove_marked(&session->link, &session->service->bookmark);
    list_remove(&session->backlogged);
    list_remove(&session->pausing);
    session_drop_charges(session);
    if (session->stalled_read)
        read_continue(session->stalled_read);
    for (int d = 0; d < DEVICES_MAX; d++)
        if (session->lanes[d])
            queue_close(session->lanes[d]->queue);
    if (!session->detour)
        session_dismantle(session);
}

status session_device(const struct session *session, const struct request *request, struct device **device,
                      struct error *error) {
    *device = session->device;
    if (*device && !message_find(&request->body, "device"))
        return STATUS_OK;
    struct name name = {0};
    TRY(OPTIONAL_FIELD(name, &request->body, "device", &name, error));
    return service_find_device(session->service, name.text[0] ? name.text : NULL, device, error);
}

void session_note_failure(struct session *session, struct failure *failure) {
    failure_merge(session->recording ? &session->recording->failure : &session->failure, failure);
}

status session_fail_with(struct session *session, struct failure *cause, struct error *error) {
    failure_keep(cause);
    failure_release(session->cause);
    session->cause = cause;
    *error = cause->error;
    return error->code;
}

// Once a backlog has stopped the reading, a good part of it must clear, so that work arrives in batches.
void session_update_hold(struct session *session) {
    if (!session->connection)
        return;
    int64_t backlog = 0;
    for (int d = 0; d < session->service->device_count; d++)
        backlog += session->lanes[d] ? queue_backlog(session->lanes[d]->queue) : 0;
    bool was_backlogged = !list_is_empty(&session->backlogged);
    bool backlogged = backlog >= (was_backlogged ? LIMIT_QUEUED_BYTES / 4 * 3 : LIMIT_QUEUED_BYTES) ||
                      session_is_slowed(session, backlog);
    if (backlogged && !was_backlogged)
        list_append(&session->service->backlogged, &session->backlogged);
    else if (!backlogged && was_backlogged)
        list_remove(&session->backlogged);
    connection_hold(session->connection, backlogged || session->waiting);
}

void session_set_waiting(struct session *session, bool waiting) {
    session->waiting = waiting;
    session_update_hold(session);
}

void session_caught_up(struct session *session) {
    if (session->detour)
        return;
    for (int d = 0; d < session->service->device_count && list_is_empty(&session->pausing); d++)
        if (session->lanes[d] && session->lanes[d]->pending.graph.values.count) {
            list_append(&session->service->pausing, &session->pausing);
            service_start_pause(session->service);
        }
}

// A pause is a whole tick of the timer without a request.
void session_paused(struct session *session) {
    if (!session->spoke) {
        list_remove(&session->pausing);
        if (!session->detour) // It catches up again afterwards.
            session_flush(session);
    }
    session->spoke = false;
}

void session_drained(struct session *session) {
    if (session->stalled_read)
        read_continue(session->stalled_read);
}
