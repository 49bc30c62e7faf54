// What the service does when a device has failed.
#include "base/log.h"
#include "daemon/session/session.h"

// A user is named even if the client has gone, so that one who causes fault after fault stands out.
static void log_who_was_in_flight(const struct service *service) {
    LIST_EACH (at, &service->users.all) {
        const struct user *user = CONTAINER_OF(at, struct user, link);
        if (user->account->implicated)
            log_warning("in flight: work of %s", user->name.text);
    }
    LIST_EACH (at, &service->sessions) {
        const struct session *session = CONTAINER_OF(at, struct session, link);
        if (session->account->implicated)
            log_warning("in flight: client %s of %s, with pid %d", session->name.text,
                        session->user->name.text, (int)session->peer.pid);
    }
    LIST_EACH (at, &service->trainer.jobs) {
        const struct job *job = CONTAINER_OF(at, struct job, link);
        if (job->account->implicated)
            log_warning("in flight: job %s of %s", job->row.name.text, job->row.user.text);
    }
}

void service_check_devices(struct service *service) {
    struct error cause;
    if (service->stopping || service->abandoned || service_health(service, &cause) == STATUS_OK)
        return;
    service->abandoned = true;
    trainer_note_loss(&service->trainer, &cause);
    log_who_was_in_flight(service);
    service->on_loss(service->owner, &cause);
    trainer_stop(&service->trainer);
}

bool service_is_at_rest(const struct service *service) {
    for (int d = 0; d < service->device_count; d++)
        if (service->devices[d]->outstanding && !service->devices[d]->executor.lost)
            return false;
    return !service->errands.outstanding && list_is_empty(&service->trainer.stirred);
}
