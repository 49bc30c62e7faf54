// Shares the loop's time among parties, and a party's among its connections.
#include "daemon/net/rota.h"

#include <math.h>

// An interactive party goes first until it has had this much more than another.
static const double HEAD_START_SECONDS = 1e-3;

void party_init(struct party *party, bool interactive) {
    *party = (struct party){.head_start = interactive ? HEAD_START_SECONDS : 0};
    list_init(&party->in_rota);
    list_init(&party->brief);
    list_init(&party->busy);
}

void rota_init(struct rota *rota) {
    *rota = (struct rota){0};
    list_init(&rota->parties);
}

void rota_add(struct rota *rota, struct party *party, struct link *member, bool busy) {
    list_append(busy ? &party->busy : &party->brief, member);
    if (!list_is_empty(&party->in_rota))
        return;
    party->served = fmax(party->served, rota->floor);
    list_append(&rota->parties, &party->in_rota);
}

void rota_remove(struct party *party, struct link *member) {
    list_remove(member);
    if (list_is_empty(&party->brief) && list_is_empty(&party->busy))
        list_remove(&party->in_rota);
}

static double standing(const struct party *party) {
    return party->served - party->head_start;
}

// The two kinds alternate, so a small request waits for only one of its own user's floods.
struct link *rota_take(struct rota *rota) {
    struct party *next = NULL;
    LIST_EACH (at, &rota->parties) {
        struct party *party = CONTAINER_OF(at, struct party, in_rota);
        if (!next || standing(party) < standing(next))
            next = party;
    }
    if (!next)
        return NULL;
    rota->floor = fmax(rota->floor, standing(next));
    bool busy = list_is_empty(&next->brief) || (next->busy_is_next && !list_is_empty(&next->busy));
    struct link *member = busy ? next->busy.next : next->brief.next;
    next->busy_is_next = !busy;
    rota_remove(next, member);
    return member;
}
