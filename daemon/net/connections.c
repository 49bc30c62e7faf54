// The set of connections: taking in a new one, and closing them all.
#include "daemon/net/internal.h"

#include "base/log.h"
#include "daemon/net/liveness.h"
#include "protocol/limits.h"

#include <inttypes.h>
#include <openssl/ssl.h>
#include <unistd.h>

enum {
    ZONE_BYTES = 64 * KIB,
    GUESTS_MAX = 1024, // Connections that have not said hello; at most half of the limit on all.
};

status connections_init(struct connections *set, uv_loop_t *loop, struct service *service, int64_t limit,
                        struct error *error) {
    *set = (struct connections){.service = service, .limit = limit, .heartbeat_seconds = HEARTBEAT_SECONDS};
    if (!msgpack_zone_init(&set->zone, ZONE_BYTES))
        return FAIL_MEMORY(error);
    list_init(&set->all);
    spares_init(&set->spares);
    rota_init(&set->rota);
    party_init(&set->nobody, false);
    uv_idle_init(loop, &set->turn);
    uv_timer_init(loop, &set->pulse);
    lobby_init(&set->lobby, loop, connection_shake_hands);
    return STATUS_OK;
}

void connections_set_tls(struct connections *set, SSL_CTX *tls) {
    if (!tls)
        return;
    SSL_CTX_free(set->tls);
    set->tls = tls;
}

// A guest's descriptor is needed at once, so it gets one turn to hear why.
static void make_way(struct connections *set) {
    int64_t guests_max = MIN(GUESTS_MAX, set->limit / 2);
    while (set->lobby.count && (set->lobby.count >= guests_max || set->count >= set->limit)) {
        struct connection *connection =
            CONTAINER_OF(lobby_find_excess(&set->lobby), struct connection, guest);
        FAIL_CONNECTION(connection, LIMIT_EXCEEDED, "too many connections have not said hello yet");
        connection_serve(connection);
        connection_close_now(connection);
    }
}

static void admit(struct connection *connection, const struct peer *peer) {
    struct connections *set = connection->set;
    if (set->count > set->limit) {
        FAIL_CONNECTION(connection, LIMIT_EXCEEDED,
                        "the daemon has all the %" PRId64 " connections that its limit on open files allows",
                        set->limit);
        return;
    }
    if (!peer->local)
        liveness_probe_when_idle(connection->stream.descriptor, set->heartbeat_seconds);
    connection->session = session_open(set->service, connection, peer);
    if (!connection->session)
        FAIL_CONNECTION(connection, OUT_OF_MEMORY, "out of host memory for a session");
}

void connections_add(struct connections *set, int descriptor, const struct peer *peer) {
    make_way(set);
    struct connection *connection = NEW(struct connection);
    int result = connection ? uv_poll_init(set->turn.loop, &connection->poll, descriptor) : UV_ENOMEM;
    if (result < 0) {
        log_warning("dropped a new connection: %s", uv_strerror(result));
        memory_free(connection);
        close(descriptor);
        return;
    }
    uv_timer_init(set->turn.loop, &connection->tick);
    connection->poll.data = connection->tick.data = connection;
    connection->set = set;
    connection->party = &set->nobody;
    connection->stream.descriptor = descriptor;
    connection->local = peer->local;
    connection->starved = true;
    connection->handshake_events = peer->tls ? UV_READABLE : 0;
    connection->events = peer->tls ? 0 : UV_READABLE; // The hello is often there already.
    list_init(&connection->in_ready);
    list_append(&set->all, &connection->in_all);
    connection_set_deadline(connection, (uint64_t)LIMIT_HELLO_SECONDS * 1000);
    lobby_enter(&set->lobby, &connection->guest, descriptor, peer);
    set->unfreed++;
    uint64_t interval = (uint64_t)(set->heartbeat_seconds * 1000);
    if (set->count++ == 0)
        uv_timer_start(&set->pulse, connections_on_pulse, interval, interval);

    if (peer->tls && !stream_start_tls(&connection->stream, set->tls)) {
        connection_close_now(connection);
        return;
    }
    admit(connection, peer);
    connection_take_turn(connection); // Now, so that a burst of real clients does not fill the lobby.
}

void connections_close(struct connections *set, const struct error *goodbye) {
    LIST_EACH (link, &set->all) {
        struct connection *connection = CONTAINER_OF(link, struct connection, in_all);
        connection_fail(connection, goodbye);
        connection_close_session(connection);
        if (connection->handshake_events)
            connection_close_now(connection);
    }
    set->closing = true;
    connections_finish_if_empty(set);
}
