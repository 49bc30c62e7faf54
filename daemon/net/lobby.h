// Where connections wait until they have said hello. Nobody knows yet whose they are, so they are grouped
// by where they come from, and a crowd from one place crowds only itself.
#pragma once

#include "base/list.h"
#include "daemon/connection.h"

#include <uv.h>

enum { LOBBY_ROOMS = 64 };

struct room {
    struct link guests, due; // Both with the oldest first.
    int count;
};

// All zeros is one that is not in the lobby.
struct guest {
    struct room *room;
    struct link in_room, in_due;
};

struct lobby {
    struct room rooms[LOBBY_ROOMS];
    int count, next_room;
    uv_timer_t rest; // The owner closes it.
    void (*step)(struct guest *guest);
};

void lobby_init(struct lobby *lobby, uv_loop_t *loop, void (*step)(struct guest *guest));
void lobby_enter(struct lobby *lobby, struct guest *guest, int descriptor, const struct peer *peer);

// Harmless for a guest that has left.
void lobby_leave(struct lobby *lobby, struct guest *guest);

// Who is to make way: the oldest guest of the fullest room. The lobby is not empty.
struct guest *lobby_find_excess(struct lobby *lobby);

// Has `step` called for the guest, to do the costly part of a handshake. Rooms take turns, and all steps
// together get about a quarter of the loop's time.
void lobby_request_step(struct lobby *lobby, struct guest *guest);

static inline bool guest_awaits_step(const struct guest *guest) {
    return guest->room && !list_is_empty(&guest->in_due);
}
