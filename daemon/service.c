// Opens and closes the devices, keeps the users, and passes ended work back to the sessions.
#include "daemon/state.h"

#include "base/clock.h"
#include "base/log.h"
#include "daemon/access/access.h"
#include "daemon/config/limits.h"
#include "daemon/drain.h"
#include "daemon/session/session.h"
#include "daemon/stats/ledger.h"
#include "daemon/stats/report.h"
#include "daemon/stats/sensing.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

// A core that has slept takes up to 0.2 ms to wake, which is much only beside a wait that is shorter than
// this. Work on the host needs the core, so only what is over at once is watched for there.
static const double VIGIL_SECONDS = 2e-3, HOST_VIGIL_SECONDS = 50e-6;

// Where all cores compute, a thread that offers its own gets it back later than one that sleeps and is woken.
static const double LOST_CORE_SECONDS = 500e-6, CROWD_MEMORY_SECONDS = 0.25;

static void on_handle_closed(uv_handle_t *handle) {
    struct service *service = handle->data;
    if (--service->open_handles == 0)
        memory_free(service);
}

static void finish_stopping(struct service *service) {
    for (int d = 0; d < service->device_count; d++)
        if (service->devices[d]->outstanding)
            return;
    if (service->errands.outstanding || (service->has_trainer && !list_is_empty(&service->trainer.stirred)))
        return;
    ledger_close(service);
    if (service->has_trainer)
        trainer_close(&service->trainer);
    errands_stop(&service->errands);
    access_close(service);
    datasets_close(service->datasets);
    sensing_stop(service->sensing);
    for (int d = 0; d < service->device_count; d++)
        device_close(service->devices[d]);
    users_free(&service->users);
    uv_close((uv_handle_t *)&service->work_ended, on_handle_closed);
    uv_close((uv_handle_t *)&service->pause, on_handle_closed);
    uv_close((uv_handle_t *)&service->tick, on_handle_closed);
    uv_close((uv_handle_t *)&service->vigil, on_handle_closed);
}

void service_stop(struct service *service) {
    reports_close(service);
    service->stopping = true;
    drain_abandon(service, &(struct error){STATUS_UNAVAILABLE, "the daemon is shutting down"});
    access_tick(service);
    if (service->has_trainer)
        trainer_stop(&service->trainer);
    finish_stopping(service);
}

static void on_work_ended(uv_async_t *handle) {
    struct service *service = handle->data;
    service->has_news = false;
    for (int d = 0; d < service->device_count; d++)
        device_collect(service->devices[d]);
    service_check_devices(service);
    errands_collect(&service->errands);
    if (service->has_trainer)
        trainer_turn(&service->trainer);
    LIST_EACH (at, &service->backlogged)
        session_update_hold(CONTAINER_OF(at, struct session, backlogged));
    if (service->stopping)
        finish_stopping(service);
    else
        drain_review(service);
}

// A loop that is awake looks for news by itself, which saves both threads a system call.
static void notify(void *context) {
    struct service *service = context;
    service->has_news = true;
    if (!service->is_vigilant)
        uv_async_send(&service->work_ended);
}

static void on_pause(uv_timer_t *handle) {
    struct service *service = handle->data;
    LIST_EACH (at, &service->pausing)
        session_paused(CONTAINER_OF(at, struct session, pausing));
    if (list_is_empty(&service->pausing))
        uv_timer_stop(handle);
}

void service_start_pause(struct service *service) {
    if (!uv_is_active((uv_handle_t *)&service->pause))
        uv_timer_start(&service->pause, on_pause, 1, 1);
}

static void on_vigil(uv_idle_t *handle) {
    struct service *service = handle->data;
    double now = clock_seconds();
    if (now >= service->vigil_end) {
        service->is_vigilant = false;
        uv_idle_stop(handle);
    }
    if (service->has_news) {
        on_work_ended(&service->work_ended);
    } else if (service->is_vigilant) {
        sched_yield();
        if (clock_seconds() - now > LOST_CORE_SECONDS)
            service->crowded_until = now + CROWD_MEMORY_SECONDS;
    }
}

static double vigil_seconds(const struct queue *queue) {
    if (queue->device->is_host)
        return HOST_VIGIL_SECONDS;
    return queue->account->priority == PRIORITY_INTERACTIVE ? INTERACTIVE_VIGIL_SECONDS : VIGIL_SECONDS;
}

void service_submit_awaited(struct service *service, struct queue *queue, struct work *work) {
    double now = work->awaited_at = clock_seconds();
    service->trimming.worked_at = now;
    work_submit(queue, work);
    if (queue->device->is_host && now < service->crowded_until)
        return;
    service->vigil_end = MAX(service->vigil_end, now + vigil_seconds(queue));
    service->is_vigilant = true;
    uv_idle_start(&service->vigil, on_vigil);
}

static status add_device(struct service *service, const struct service_options *options,
                         const struct backend *backend, int index, struct error *error) {
    if (service->device_count == DEVICES_MAX)
        return FAIL(error, LIMIT_EXCEEDED, "a daemon has at most %d devices", DEVICES_MAX);
    struct device_name name;
    snprintf(name.text, sizeof name.text, "%s:%d", backend->kind, index);
    struct device_options device_options = {
        .fleet = &service->fleet,
        .backend = backend,
        .index = index,
        .number = service->device_count,
        .backend_options = {options->cache_folder, options->cpu_threads, options->stacking},
        .memory_limit = limits_of_pool(options->limits, name.text),
        .optimize = options->optimize,
        .tune = options->tune,
        .fusions_off = options->fusions_off,
        .notify = notify,
        .context = service,
    };
    struct device *device;
    if (device_open(&device_options, &device, error) != STATUS_OK)
        return error_prefix(error, "%s", name.text);
    service->devices[service->device_count++] = device;
    log_info("%s is %s, with %s", device->name, device->description.model,
             size_text(device->pool.limit).text);
    device->executor.on_loss = options->alarm;
    return executor_start(&device->executor, error);
}

static status add_named_device(struct service *service, const struct service_options *options,
                               const char *name, struct error *error) {
    char kind[8], digits[4];
    int length = 0;
    struct device *existing;
    if (sscanf(name, "%7[a-z]:%3[0-9]%n", kind, digits, &length) != 2 || name[length])
        return FAIL(error, INVALID_ARGUMENT, "a device is cpu:N or cuda:N, got \"%s\"", name);
    if (service_find_device(service, name, &existing, error) == STATUS_OK)
        return FAIL(error, INVALID_ARGUMENT, "the device %s is named twice", name);
    const struct backend *backend;
    if (backend_find(kind, &backend, error) != STATUS_OK)
        return error_prefix(error, "%s", name);
    return add_device(service, options, backend, (int)strtol(digits, NULL, 10), error);
}

static status add_devices(struct service *service, const struct service_options *options,
                          struct error *error) {
    for (int i = 0; i < options->device_count; i++)
        TRY(add_named_device(service, options, options->devices[i], error));
    if (options->device_count)
        return STATUS_OK;

    TRY(add_named_device(service, options, "cpu:0", error));
    const struct backend *cuda;
    int count;
    if (backend_find("cuda", &cuda, error) != STATUS_OK || cuda->count(&count, error) != STATUS_OK) {
        if (error->code == STATUS_NOT_FOUND)
            log_info("no GPU: %s", error->message);
        else
            log_warning("the GPUs are not served, though there is an NVIDIA driver: %s", error->message);
        return STATUS_OK;
    }
    for (int index = 0; index < count; index++)
        TRY(add_device(service, options, cuda, index, error));
    return STATUS_OK;
}

static struct account *find_account(void *service, const struct name *name) {
    const struct user *user = users_find(&((struct service *)service)->users, name);
    return user ? user->account : NULL;
}

static struct device *find_device(void *service, const char *name) {
    struct device *device;
    struct error ignored;
    return service_find_device(service, name, &device, &ignored) == STATUS_OK ? device : NULL;
}

static void on_tick(uv_timer_t *handle) {
    struct service *service = handle->data;
    supervisor_tick(service);
    access_tick(service);
    trainer_tick(&service->trainer);
    trimming_tick(service);
    if (service->ledger)
        ledger_tick(service->ledger);
    if (!list_is_empty(&service->drain_waits))
        notify(service); // They are reviewed once the jobs have had their turns.
}

static status start_trainer(struct service *service, const char *state_folder, struct error *error) {
    enum { TICK_MILLISECONDS = 500 };
    service->has_trainer = true;
    TRY(trainer_open(&(struct trainer_options){state_folder, &service->errands, service->datasets,
                                               find_account, find_device, service, &service->fleet,
                                               &service->collective_seconds},
                     &service->trainer, error));
    uv_timer_start(&service->tick, on_tick, TICK_MILLISECONDS, TICK_MILLISECONDS);
    return STATUS_OK;
}

status service_start(uv_loop_t *loop, const struct service_options *options, struct service **started,
                     struct error *error) {
    struct service *service = NEW(struct service);
    if (!service)
        return FAIL_MEMORY(error);
    struct link *lists[] = {&service->sessions, &service->backlogged, &service->pausing,
                            &service->drain_waits};
    for (int i = 0; i < COUNT_OF(lists); i++)
        list_init(lists[i]);
    users_init(&service->users);
    service->started = clock_seconds();
    service->on_loss = options->on_loss;
    service->reload = options->reload;
    service->owner = options->owner;
    service->peers = options->limits->peers;
    supervisor_init(&service->supervisor);
    int failure = uv_async_init(loop, &service->work_ended, on_work_ended);
    if (failure) {
        memory_free(service);
        return FAIL(error, UNAVAILABLE, "cannot make an event: %s", uv_strerror(failure));
    }
    uv_timer_init(loop, &service->pause);
    uv_timer_init(loop, &service->tick);
    uv_idle_init(loop, &service->vigil);
    service->work_ended.data = service->pause.data = service->vigil.data = service->tick.data = service;
    service->open_handles = 4;

    status result = errands_start(&service->errands, notify, service, error);
    if (result == STATUS_OK)
        result = datasets_open(options->state_folder, &service->errands,
                               (struct account_finder){find_account, service}, &service->datasets, error);
    if (result == STATUS_OK)
        result = add_devices(service, options, error);
    if (result == STATUS_OK)
        limits_apply(options->limits, service);
    if (result == STATUS_OK)
        result = start_trainer(service, options->state_folder, error);
    if (result == STATUS_OK)
        result = ledger_open(service, error);
    if (result == STATUS_OK)
        result = access_open(service, options->state_folder, error);
    if (result == STATUS_OK)
        result = sensing_start(service->devices, service->device_count, &service->sensing, error);
    if (result == STATUS_OK)
        result = reports_open(service, loop, error);
    if (result != STATUS_OK) {
        service_stop(service);
        return result;
    }
    trainer_begin(&service->trainer);
    *started = service;
    return STATUS_OK;
}

status service_find_device(const struct service *service, const char *name, struct device **device,
                           struct error *error) {
    int number = 0;
    if (name)
        TRY(sites_find(&service->fleet.sites, name, &number, error));
    *device = service->devices[name ? number : __builtin_ctz(fleet_preferred(&service->fleet))];
    return STATUS_OK;
}

const char *service_device_name(const struct service *service, int number) {
    return number < service->device_count ? service->devices[number]->name : NULL;
}

status service_health(struct service *service, struct error *error) {
    for (int d = 0; d < service->device_count; d++) {
        const struct failure *lost = service->devices[d]->executor.lost;
        if (lost) {
            *error = lost->error;
            return error->code;
        }
    }
    return STATUS_OK;
}
