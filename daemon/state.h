// The inside of the service, for the sessions and the stats.
#pragma once

#include "daemon/access/tokens.h"
#include "daemon/config/peers.h"
#include "daemon/connection.h"
#include "daemon/service.h"
#include "daemon/supervisor.h"
#include "daemon/trimming.h"
#include "daemon/users.h"
#include "protocol/address.h"
#include "protocol/reader.h"
#include "scheduler/device.h"
#include "training/trainer.h"

// Who a client is. Being an admin belongs to how it has proved that, and not to the user.
struct identity {
    struct user *user;
    bool admin;
    struct token_id token; // Empty for a Unix user.
};

struct service {
    struct device *devices[DEVICES_MAX];
    int device_count;
    struct fleet fleet; // The same, as the layers below find them.
    struct users users;
    struct access_state *access;
    struct reports *reports;
    struct sensing *sensing;
    struct ledger *ledger;
    struct link sessions, *bookmark; // The second is of a walk through the first.
    struct errands errands;
    struct datasets *datasets;
    struct trainer trainer;
    bool has_trainer;
    struct peers peers;
    double collective_seconds;
    struct link backlogged; // Sessions that wait for their queues to shorten.
    struct link pausing;    // Sessions with ops that have not been submitted.

    double started;
    struct address_text origin; // Of its HTTP endpoint; empty if it has none.

    uv_async_t work_ended;
    uv_timer_t pause, tick;
    uv_idle_t vigil; // Keeps the loop from sleeping until `vigil_end`.
    double vigil_end, crowded_until;
    _Atomic bool is_vigilant, has_news;
    void (*on_loss)(void *owner, const struct error *cause);
    reloader *reload;
    void *owner;
    struct supervisor supervisor;
    struct trimming trimming;
    struct link drain_waits;
    bool draining, terminating; // The second is from the signal on.
    bool stopping, abandoned;
    int open_handles;
};

// With no name: the first GPU, else the first device.
status service_find_device(const struct service *service, const char *name, struct device **device,
                           struct error *error);

// Has session_paused called for each pausing session in about a millisecond.
void service_start_pause(struct service *service);

// Submits work whose end a client is waiting for.
void service_submit_awaited(struct service *service, struct queue *queue, struct work *work);

// In recovery/loss.c: acts on the first failure of a device.
void service_check_devices(struct service *service);
