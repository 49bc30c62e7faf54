// Which of the connections that are ready takes the next turn on the loop: one of the party that has had the
// least of the loop's time. So many connections earn no more of it than one.
#pragma once

#include "base/list.h"

// A user's interactive connections, or their others, or all that are nobody's.
struct party {
    struct link in_rota;
    struct link brief,
        busy; // Its connections that are ready. The latter had more to do after their last turn.
    bool busy_is_next;
    double served, head_start;
};

struct rota {
    struct link parties; // That have a connection ready.
    double floor;        // Where a party that comes back starts, so that it has saved up nothing.
};

void party_init(struct party *party, bool interactive);
void rota_init(struct rota *rota);

void rota_add(struct rota *rota, struct party *party, struct link *member, bool busy);

// Harmless for a member that is not ready.
void rota_remove(struct party *party, struct link *member);

// Takes a member off the rota, or gives NULL. Add the time of its turn to its party's `served`.
struct link *rota_take(struct rota *rota);
