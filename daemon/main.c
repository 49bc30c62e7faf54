// The daemon's process: what starts and stops in which order.
#include "base/log.h"
#include "base/sizes.h"
#include "daemon/config/reload.h"
#include "daemon/folders.h"
#include "daemon/net/connections.h"
#include "daemon/net/http.h"
#include "daemon/net/listener.h"
#include "daemon/options.h"

#include <sys/resource.h>
#include <unistd.h>

enum {
    EXIT_USAGE = 2,
    SPARE_DESCRIPTORS = 256, // Kept from clients, for devices, files and HTTP.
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
    ARRAY(struct listener *) listeners;
    struct http *http;
};

static void stop(struct daemon *daemon) {
    for (int i = 0; i < daemon->listeners.count; i++)
        listener_close(daemon->listeners.items[i]);
    ARRAY_FREE(&daemon->listeners);
    http_close(daemon->http);
    if (daemon->has_connections)
        connections_close(&daemon->connections,
                          &(struct error){STATUS_UNAVAILABLE, "the daemon is shutting down"});
    if (daemon->service)
        service_stop(daemon->service);
    daemon->service = NULL;
}

static void on_signal(uv_signal_t *handle, int number) {
    struct daemon *daemon = handle->data;
    if (!daemon->service)
        return;
    if (number == SIGHUP) {
        config_reload(&(struct reloadable){daemon->options, daemon->service});
        return;
    }
    log_info("stopping on SIG%s", sigabbrev_np(number));
    stop(daemon);
}

// libuv forwards a signal to the loop from whichever thread gets it. The handles do not keep the loop
// running, so they can stay to the end, and a repeated signal does not cut the shutdown short.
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

static void on_client(void *connections, int descriptor, const struct peer *peer) {
    connections_add(connections, descriptor, peer);
}

static status listen_on(struct daemon *daemon, const struct address *address, struct error *error) {
    struct listener *listener;
    TRY(listener_open(&daemon->loop, address, -1, on_client, &daemon->connections, &listener, error));
    if (!ARRAY_PUSH(&daemon->listeners, listener)) {
        listener_close(listener);
        return FAIL_MEMORY(error);
    }
    log_info("listening on %s", address_text(listener_address(listener)).text);
    return STATUS_OK;
}

static status listen_on_all(struct daemon *daemon, const struct options *options, struct error *error) {
    for (int i = 0; i < options->addresses.count; i++)
        TRY(listen_on(daemon, &options->addresses.items[i], error));
    if (options->addresses.count)
        return STATUS_OK;
    struct address address;
    TRY(address_of_user(&address, error));
    TRY(folder_make_for_socket(address.path, error));
    return listen_on(daemon, &address, error);
}

static status start(struct daemon *daemon, struct options *options, struct error *error) {
    int64_t connection_limit = raise_file_limit();
    TRY(folder_lock_state(options->state_folder.bytes, &daemon->lock, error));
    TRY(folder_make(options->cache_folder.bytes, error));

    struct service *service;
    struct service_options service_options = {
        .devices = options->devices.items,
        .device_count = options->devices.count,
        .state_folder = options->state_folder.bytes,
        .cache_folder = options->cache_folder.bytes,
        .limits = &options->limits,
        .cpu_threads = options->cpu_threads,
        .optimize = !options->no_optimize,
    };
    TRY(service_start(&daemon->loop, &service_options, &service, error));
    daemon->service = service;
    TRY(connections_init(&daemon->connections, &daemon->loop, service, connection_limit, error));
    daemon->has_connections = true;

    TRY(listen_on_all(daemon, options, error));
    if (options->serve_stats)
        TRY(http_open(&daemon->loop, &options->stats, service, &daemon->http, error));
    log_info("ready");
    return STATUS_OK;
}

static status run(struct options *options, struct error *error) {
    struct daemon daemon = {.options = options, .lock = -1};
    int result = uv_loop_init(&daemon.loop);
    if (result < 0)
        return FAIL(error, UNAVAILABLE, "cannot start the event loop: %s", uv_strerror(result));
    catch_signals(&daemon);

    status code = start(&daemon, options, error);
    if (code != STATUS_OK)
        stop(&daemon);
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
    if (options_parse(argv + MIN(argc, 1), &options, &error) != STATUS_OK) {
        log_error("%s", error.message);
        log_info("tensord --help lists the flags");
        exit_status = EXIT_USAGE;
    } else if (options.help) {
        options_print_help(stdout);
    } else if (options.version) {
        puts("tensord " TENSORD_VERSION);
    } else if (options.check_config) {
        exit_status = check(&options);
    } else if (run(&options, &error) != STATUS_OK) {
        log_error("%s", error.message);
        exit_status = error.code == STATUS_INVALID_ARGUMENT ? EXIT_USAGE : EXIT_FAILURE;
    }
    options_free(&options);
    return exit_status;
}
