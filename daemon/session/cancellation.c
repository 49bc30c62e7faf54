// Deadlines, and dropping a session's unfinished work.
//
// A `cancel` takes its turn like any request, so it cannot reach a session that is held. For that there is
// `interrupt`, which comes on a socket of its own: from then until the `cancel` with its number is read, all
// of the session's work is dropped, which soon clears whatever holds it.
#include "daemon/session/session.h"

#include "base/clock.h"

#include <math.h>
#include <openssl/crypto.h>
#include <stdio.h>
#include <sys/random.h>

static const struct error cancelled = {STATUS_CANCELLED, "the work was cancelled"},
                          late = {STATUS_DEADLINE_EXCEEDED, "the work did not finish by its deadline"};

static bool is_interrupted(const struct session *session) {
    return session->cancellation.announced > session->cancellation.reached;
}

status cancellation_init(struct cancellation *cancellation, struct error *error) {
    unsigned char bytes[CANCEL_KEY_BYTES];
    if (getrandom(bytes, sizeof bytes, 0) < 0)
        return FAIL(error, UNAVAILABLE, "the system gives no random key");
    for (size_t i = 0; i < sizeof bytes; i++)
        snprintf(&cancellation->key[2 * i], 3, "%02x", bytes[i]);
    return STATUS_OK;
}

void session_govern(const struct session *session, struct queue *queue) {
    queue->deadline = session->cancellation.deadline;
    if (is_interrupted(session))
        queue_cancel_onwards(queue);
}

static void govern_lanes(const struct session *session) {
    for (int d = 0; d < session->service->device_count; d++)
        if (session->lanes[d])
            session_govern(session, session->lanes[d]->queue);
}

status session_check_wanted(const struct session *session, struct error *error) {
    double deadline = session->cancellation.deadline;
    if (!is_interrupted(session) && !(deadline && clock_seconds() > deadline))
        return STATUS_OK;
    *error = is_interrupted(session) ? cancelled : late;
    return error->code;
}

status handle_deadline(struct session *session, const struct request *request, struct error *error) {
    double seconds = INFINITY;
    TRY(OPTIONAL_FIELD(real, &request->body, "seconds", &seconds, error));
    if (!(seconds >= 0))
        return FAIL(error, INVALID_ARGUMENT, "deadline: got %g seconds, expected 0 or more", seconds);
    session_flush(session);
    session->cancellation.deadline = isinf(seconds) ? 0 : clock_seconds() + seconds;
    govern_lanes(session);
    return STATUS_OK;
}

// The client knows what it has cancelled, so that fails no unrelated read.
static void keep_unless_cancelled(struct session *session, struct failure *failure) {
    if (failure && failure->error.code != STATUS_CANCELLED)
        failure_merge(&session->failure, failure);
}

static void settle(struct reply *reply) {
    if (--reply->awaited > 0)
        return;
    session_set_waiting(reply->session, false);
    reply_free(reply);
}

static void cleared(struct work *work) {
    struct reply *reply = work->context;
    keep_unless_cancelled(reply->session, work->reported);
    settle(reply);
}

static void await_clearing(struct reply *reply, struct queue *queue) {
    struct work *work = work_barrier(reply->request);
    if (!work) {
        failure_merge(&reply->session->failure, failure_of_memory());
        return;
    }
    work->done = cleared;
    work->context = reply;
    work->essential = work->reports = true;
    reply->awaited++;
    work_submit(queue, work);
}

// The session waits for the dropped work to end, so that a job knows of a dropped step before the next comes.
status handle_cancel(struct session *session, const struct request *request, struct error *error) {
    struct cancellation *cancellation = &session->cancellation;
    int64_t number = cancellation->announced;
    TRY(OPTIONAL_FIELD(count, &request->body, "number", &number, error));
    cancellation->reached = MAX(cancellation->reached, number);
    upload_cancel(session, &cancelled);
    session_flush(session);
    for (int d = 0; d < session->service->device_count; d++)
        if (session->lanes[d] && !is_interrupted(session))
            queue_cancel(session->lanes[d]->queue);

    struct reply *reply = reply_new(session, request->number);
    if (!reply)
        return FAIL_MEMORY(error);
    struct failure *unreported = session->failure;
    session->failure = NULL;
    keep_unless_cancelled(session, unreported);
    failure_release(unreported);
    session_set_waiting(session, true);
    reply->awaited = 1;
    for (int d = 0; d < session->service->device_count; d++)
        if (session->lanes[d])
            await_clearing(reply, session->lanes[d]->queue);
    settle(reply);
    return STATUS_OK;
}

static struct session *find_by_key(const struct service *service, const struct name *key) {
    LIST_EACH (at, &service->sessions) {
        struct session *session = CONTAINER_OF(at, struct session, link);
        if (CRYPTO_memcmp(session->cancellation.key, key->text, sizeof session->cancellation.key) == 0)
            return session;
    }
    return NULL;
}

status handle_interrupt(struct session *session, const struct request *request, struct error *error) {
    struct name key = {0};
    int64_t number;
    TRY(FIELD(name, &request->body, "key", &key, error));
    TRY(FIELD(count, &request->body, "number", &number, error));
    struct session *target = find_by_key(session->service, &key);
    if (!target)
        return FAIL(error, NOT_FOUND, "no connection has that key");
    target->cancellation.announced = MAX(target->cancellation.announced, number);
    govern_lanes(target);
    reply_end(reply_begin(session, request->number, 0), NULL, 0);
    connection_fail(session->connection, &(struct error){STATUS_OK});
    return STATUS_OK;
}
