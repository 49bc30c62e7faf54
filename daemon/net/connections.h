// The set of all clients' connections, which take turns on the loop.
#pragma once

#include "base/list.h"
#include "daemon/connection.h"

#include <uv.h>

// It stays in place until the loop has ended.
struct connections {
    uv_idle_t turn; // Runs while `ready` is not empty, which also keeps the loop from sleeping.
    struct link all, ready;
    struct service *service;
    msgpack_zone zone; // Holds the one request that is being delivered.
    int64_t count, limit;
    bool closing;
};

// A client past the limit is told so, and turned away.
status connections_init(struct connections *set, uv_loop_t *loop, struct service *service, int64_t limit,
                        struct error *error);

// Takes over an accepted, non-blocking socket.
void connections_add(struct connections *set, int descriptor, const struct peer *peer);

// Closes every session before it returns. The loop then sends each client the goodbye and frees the rest.
void connections_close(struct connections *set, const struct error *goodbye);
