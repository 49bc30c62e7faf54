// The daemon's process: what starts and stops in which order.
#include "base/clock.h"
#include "base/heap.h"
#include "base/log.h"
#include "base/sizes.h"
#include "daemon/config/reload.h"
#include "daemon/drain.h"
#include "daemon/folders.h"
#include "daemon/http/http.h"
#include "daemon/listeners.h"
#include "daemon/net/connections.h"
#include "daemon/net/tls.h"
#include "daemon/options.h"
#include "daemon/recovery/restart.h"
#include "daemon/supervisor.h"
#include "scheduler/account.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    EXIT_USAGE = 2,
    SPARE_DESCRIPTORS = 256,       // Kept from clients, for devices, files and HTTP.
    WIND_DOWN_MILLISECONDS = 1500, // After a device's failure, for goodbyes and checkpoints.
    WIND_DOWN_POLL_MILLISECONDS = 5,
};

static const int caught_signals[] = {SIGTERM, SIGINT, SIGHUP};

// Each part is NULL, false or negative until it has started, so stop() also undoes a start that failed.
struct daemon {
    const struct options *options;
    uv_loop_t loop;
    uv_signal_t signals[COUNT_OF(caught_signals)];
    int lock;
    struct service *service;
    struct connections connections;
    bool has_connections;
    listeners listeners;
    struct http *http;
    double drain_seconds;
    struct drain_wait drain; // All zeros until the daemon is told to stop.
    uv_timer_t wind_down;
    uint64_t restart_at; // In the loop's time; 0 until a device fails.
};

static void stop_listening(struct daemon *daemon) {
    restart_forgo();
    listeners_close(&daemon->listeners);
}

static void stop(struct daemon *daemon) {
    stop_listening(daemon);
    http_close(daemon->http);
    daemon->http = NULL;
    if (daemon->restart_at)
        return; // The wind-down now ends in an exit.
    if (daemon->has_connections)
        connections_close(&daemon->connections,
                          &(struct error){STATUS_UNAVAILABLE, "the daemon is shutting down"});
    if (daemon->service)
        service_stop(daemon->service);
    daemon->service = NULL;
}

static void on_drained(struct drain_wait *wait, const struct error *outcome) {
    if (outcome->code == STATUS_DEADLINE_EXCEEDED)
        log_warning("not waiting any longer, though %s", outcome->message);
    stop(CONTAINER_OF(wait, struct daemon, drain));
}

// New clients are left to the next daemon: a socket of systemd's keeps them waiting for it. A second signal
// ends the wait for work in progress, but not that for checkpoints.
static void drain_and_stop(struct daemon *daemon) {
    if (daemon->drain.end) {
        daemon->drain.deadline = 0;
        return;
    }
    stop_listening(daemon);
    daemon->drain = (struct drain_wait){on_drained, clock_seconds() + daemon->drain_seconds};
    drain_begin_last(daemon->service);
    drain_await(daemon->service, &daemon->drain);
}

static void on_wind_down(uv_timer_t *timer) {
    struct daemon *daemon = timer->data;
    bool is_done = !daemon->connections.count && service_is_at_rest(daemon->service);
    if (!is_done && uv_now(timer->loop) < daemon->restart_at)
        return;
    if (restart_is_forgone())
        stop(daemon);
    restart_now();
}

static void on_device_lost(void *owner, const struct error *cause) {
    struct daemon *daemon = owner;
    listeners_pause(&daemon->listeners);
    struct error goodbye;
    error_set(&goodbye, STATUS_DEVICE_LOST, "%s; the daemon is restarting, so connect again", cause->message);
    connections_close(&daemon->connections, &goodbye);
    daemon->restart_at = uv_now(&daemon->loop) + WIND_DOWN_MILLISECONDS;
    uv_timer_init(&daemon->loop, &daemon->wind_down);
    daemon->wind_down.data = daemon;
    uv_timer_start(&daemon->wind_down, on_wind_down, WIND_DOWN_POLL_MILLISECONDS,
                   WIND_DOWN_POLL_MILLISECONDS);
}

static struct reloadable reloadable_parts(struct daemon *daemon) {
    return (struct reloadable){daemon->options, daemon->service, &daemon->connections, daemon->http,
                               &daemon->drain_seconds};
}

static status reload(void *daemon, struct waiting_keys *waiting, struct error *error) {
    struct reloadable parts = reloadable_parts(daemon);
    return config_reload(&parts, waiting, error);
}

static void on_signal(uv_signal_t *handle, int number) {
    struct daemon *daemon = handle->data;
    struct error error;
    if (!daemon->service)
        return;
    if (number != SIGHUP) {
        log_notice("stopping on SIG%s", sigabbrev_np(number));
        drain_and_stop(daemon);
    } else if (!daemon->drain.end) {
        status result = reload(daemon, &(struct waiting_keys){0}, &error);
        service_note_reload(daemon->service, daemon->options->config.bytes,
                            result == STATUS_OK ? NULL : &error);
    }
}

// libuv forwards a signal to the loop from whichever thread gets it. The handles do not keep the loop
// running, so they can stay to the end, and a repeated signal does not kill the process.
static void catch_signals(struct daemon *daemon) {
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); // A file past the limit on its size is then like a full disk.
    for (int i = 0; i < COUNT_OF(caught_signals); i++) {
        uv_signal_init(&daemon->loop, &daemon->signals[i]);
        daemon->signals[i].data = daemon;
        uv_signal_start(&daemon->signals[i], on_signal, caught_signals[i]);
        uv_unref((uv_handle_t *)&daemon->signals[i]);
    }
}

static void release_signals(struct daemon *daemon) {
    for (int i = 0; i < COUNT_OF(caught_signals); i++) {
        uv_close((uv_handle_t *)&daemon->signals[i], NULL);
        signal(caught_signals[i], SIG_IGN);
    }
}

// Returns how many connections the raised limit has room for.
static int64_t raise_file_limit(void) {
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
    getrlimit(RLIMIT_NOFILE, &limit);
    return (int64_t)(limit.rlim_cur - MIN(limit.rlim_cur / 2, SPARE_DESCRIPTORS));
}

static status serve_http(struct daemon *daemon, const struct address *address, struct error *error) {
    if (http_open(&daemon->loop, address, restart_inherited("stats"), daemon->connections.tls,
                  daemon->service, &daemon->http, error) != STATUS_OK)
        return error_prefix(error, "stats");
    return restart_pass_descriptor("stats", http_descriptor(daemon->http), error);
}

// Jobs and local clients do not depend on the certificate. So its dates stop no start, and nothing about it
// stops a restart.
static status prepare_network(struct connections *connections, const struct options *options,
                              struct error *error) {
    SSL_CTX *tls;
    status result = tls_load(options, &tls, error);
    if (result != STATUS_OK && !restart_inheritance())
        return result;
    if (result != STATUS_OK || tls_check_dates(tls, error) != STATUS_OK)
        log_warning("%s, so no client can use tls://", error->message);
    connections_set_tls(connections, tls);
    if (options->heartbeat_seconds > 0)
        connections->heartbeat_seconds = options->heartbeat_seconds;
    return STATUS_OK;
}

static status lock_state(struct daemon *daemon, const char *folder, struct error *error) {
    if (restart_inheritance())
        daemon->lock = fcntl(restart_inherited("state"), F_DUPFD_CLOEXEC, 0);
    else
        TRY(folder_lock_state(folder, &daemon->lock, error));
    return restart_pass_descriptor("state", daemon->lock, error);
}

static status start_service(struct daemon *daemon, struct options *options, struct error *error) {
    const struct handover *inherited = restart_inheritance();
    const char *devices[DEVICES_MAX];
    for (int d = 0; inherited && d < inherited->devices.count; d++)
        devices[d] = inherited->devices.items[d].text;
    struct service *service;
    struct service_options service_options = {
        .devices = inherited ? devices : options->devices.items,
        .device_count = inherited ? inherited->devices.count : options->devices.count,
        .state_folder = options->state_folder.bytes,
        .cache_folder = options->cache_folder.bytes,
        .limits = &options->limits,
        .cpu_threads = options->cpu_threads,
        .optimize = !options->no_optimize,
        .tune = !options->no_tuning,
        .fusions_off = options->fusions_off,
        .stacking = options->stacking,
        .alarm = restart_arm,
        .on_loss = on_device_lost,
        .reload = reload,
        .owner = daemon,
    };
    peers_confine(&options->limits.peers);
    TRY(service_start(&daemon->loop, &service_options, &service, error));
    daemon->service = service;
    for (int d = 0; service_device_name(service, d); d++)
        TRY(restart_pass_device(service_device_name(service, d), error));
    return STATUS_OK;
}

static status start(struct daemon *daemon, struct options *options, struct error *error) {
    int64_t connection_limit = raise_file_limit();
    TRY(lock_state(daemon, options->state_folder.bytes, error));
    TRY(folder_make(options->cache_folder.bytes, error));
    TRY(start_service(daemon, options, error));
    TRY(connections_init(&daemon->connections, &daemon->loop, daemon->service, connection_limit, error));
    daemon->has_connections = true;

    TRY(prepare_network(&daemon->connections, options, error));
    TRY(listeners_open(&daemon->listeners, &daemon->loop, options, &daemon->connections, error));
    if (options->serve_stats)
        TRY(serve_http(daemon, &options->stats, error));
    const struct handover *inherited = restart_inheritance();
    struct reloadable parts = reloadable_parts(daemon);
    if (inherited && inherited->reloaded &&
        config_restore(&parts, &inherited->reloaded_config, error) != STATUS_OK)
        log_error("the settings are those of the first start: %s", error->message);
    restart_pass_config(&options->config_content, false);
    if (inherited && inherited->draining)
        drain_begin(daemon->service);
    restart_finish();
    log_notice("ready");
    supervisor_note_ready(daemon->service);
    return STATUS_OK;
}

static status run(struct options *options, struct error *error) {
    struct daemon daemon = {.options = options, .lock = -1, .drain_seconds = options->drain_seconds};
    log_set_threshold(options->log_level);
    int result = uv_loop_init(&daemon.loop);
    if (result < 0)
        return FAIL(error, UNAVAILABLE, "cannot start the event loop: %s", uv_strerror(result));
    catch_signals(&daemon);

    status code = start(&daemon, options, error);
    if (code != STATUS_OK) {
        code = restart_retry(error);
        stop(&daemon);
    }
    uv_run(&daemon.loop, UV_RUN_DEFAULT);

    release_signals(&daemon);
    uv_run(&daemon.loop, UV_RUN_DEFAULT);
    if (uv_loop_close(&daemon.loop) != 0 && code == STATUS_OK)
        code = FAIL(error, INTERNAL, "a handle was left open on the event loop");
    if (daemon.lock >= 0)
        close(daemon.lock);
    return code;
}

static int check(const struct options *options) {
    struct error error;
    if (config_check(options, &error) != STATUS_OK) {
        log_error("%s", error.message);
        return EXIT_USAGE;
    }
    log_info("%s has no mistakes", options->config.bytes);
    return EXIT_SUCCESS;
}

int main(int argc, char **argv) {
    struct options options;
    struct error error;
    int exit_status = EXIT_SUCCESS;
    heap_configure();
    if (restart_open(argv, &error) != STATUS_OK) {
        log_error("%s", error.message);
        return EXIT_FAILURE;
    }
    const struct handover *inherited = restart_inheritance();
    if (options_parse_with(argv + MIN(argc, 1), inherited ? &inherited->config : NULL, &options, &error) !=
        STATUS_OK) {
        log_error("%s", error.message);
        exit_status = error.code == STATUS_OUT_OF_MEMORY ? EXIT_FAILURE : EXIT_USAGE;
    } else if (options.help) {
        options_print_help(stdout);
    } else if (options.version) {
        puts("tensord " TENSORD_VERSION);
    } else if (options.list_fusions) {
        options_print_fusions(stdout);
    } else if (options.check_config) {
        exit_status = check(&options);
    } else if (run(&options, &error) != STATUS_OK) {
        log_error("%s", error.message);
        exit_status = error.code == STATUS_INVALID_ARGUMENT ? EXIT_USAGE : EXIT_FAILURE;
    }
    options_free(&options);
    restart_close();
    return exit_status;
}
