// Bounds what connections can cost before they have said hello.
#include "daemon/net/lobby.h"

#include "base/clock.h"

#include <math.h>

static const double STINT_SECONDS = 0.3e-3, REST_PER_STINT = 3;

void lobby_init(struct lobby *lobby, uv_loop_t *loop, void (*step)(struct guest *guest)) {
    *lobby = (struct lobby){.step = step};
    for (int i = 0; i < LOBBY_ROOMS; i++) {
        list_init(&lobby->rooms[i].guests);
        list_init(&lobby->rooms[i].due);
    }
    uv_timer_init(loop, &lobby->rest);
}

// A Unix user, an IPv4 address, or an IPv6 network, since one host can have all the addresses in that.
static uint64_t origin_of(int descriptor, const struct peer *peer) {
    if (peer->local)
        return peer->uid;
    union {
        struct sockaddr_in6 v6;
        struct sockaddr_in v4;
        struct sockaddr any;
    } from = {0};
    getpeername(descriptor, &from.any, &(socklen_t){sizeof from});
    const uint32_t *words = from.v6.sin6_addr.s6_addr32;
    if (from.any.sa_family == AF_INET)
        return from.v4.sin_addr.s_addr;
    return IN6_IS_ADDR_V4MAPPED(&from.v6.sin6_addr) ? words[3] : (uint64_t)words[0] << 32 | words[1];
}

void lobby_enter(struct lobby *lobby, struct guest *guest, int descriptor, const struct peer *peer) {
    enum { HALF = LOBBY_ROOMS / 2 }; // The network never shares a room with this machine's users.
    uint64_t hash = origin_of(descriptor, peer) * 0x9e3779b97f4a7c15 / (UINT64_MAX / HALF + 1);
    guest->room = &lobby->rooms[hash + (peer->local ? HALF : 0)];
    list_append(&guest->room->guests, &guest->in_room);
    list_init(&guest->in_due);
    guest->room->count++;
    lobby->count++;
}

void lobby_leave(struct lobby *lobby, struct guest *guest) {
    if (!guest->room)
        return;
    list_remove(&guest->in_room);
    list_remove(&guest->in_due);
    guest->room->count--;
    lobby->count--;
    guest->room = NULL;
}

struct guest *lobby_find_excess(struct lobby *lobby) {
    struct room *fullest = lobby->rooms;
    for (int i = 1; i < LOBBY_ROOMS; i++)
        if (lobby->rooms[i].count > fullest->count)
            fullest = &lobby->rooms[i];
    return CONTAINER_OF(fullest->guests.next, struct guest, in_room);
}

static struct guest *take_due(struct lobby *lobby) {
    for (int i = 0; i < LOBBY_ROOMS; i++) {
        struct link *link = list_pop(&lobby->rooms[lobby->next_room].due);
        lobby->next_room = (lobby->next_room + 1) % LOBBY_ROOMS;
        if (link)
            return CONTAINER_OF(link, struct guest, in_due);
    }
    return NULL;
}

static void on_rested(uv_timer_t *rest) {
    struct lobby *lobby = CONTAINER_OF(rest, struct lobby, rest);
    double start = clock_seconds(), spent = 0;
    for (struct guest *guest; spent < STINT_SECONDS && (guest = take_due(lobby));) {
        lobby->step(guest);
        spent = clock_seconds() - start;
    }
    if (spent == 0)
        return;
    uv_update_time(rest->loop);
    uv_timer_start(rest, on_rested, (uint64_t)ceil(spent * REST_PER_STINT * 1e3), 0);
}

void lobby_request_step(struct lobby *lobby, struct guest *guest) {
    if (!guest_awaits_step(guest))
        list_append(&guest->room->due, &guest->in_due);
    if (!uv_is_active((uv_handle_t *)&lobby->rest))
        uv_timer_start(&lobby->rest, on_rested, 0, 0);
}
