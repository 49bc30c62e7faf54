// The HTTP routes, and libmicrohttpd's place on the libuv loop.
#include "daemon/net/http.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/sizes.h"
#include "base/text.h"
#include "daemon/net/listener.h"

#include <microhttpd.h>

enum { CONNECTIONS_MAX = 64, CONNECTION_BYTES = 32 * KIB, IDLE_SECONDS = 5 };

struct http {
    struct service *service;
    struct listener *listener;
    struct MHD_Daemon *server;
    uv_poll_t poll; // On the server's own epoll descriptor.
    uv_timer_t timer;
};

struct page {
    unsigned code;
    const char *type;
    char *body; // Freed with memory_free; NULL if memory ran out.
};

static struct page plain_page(unsigned code, const char *line) {
    struct text body = {0};
    text_print(&body, "%s\n", line);
    return (struct page){code, "text/plain; charset=utf-8", body.bytes};
}

static struct page health_page(struct service *service, struct MHD_Connection *client) {
    (void)client;
    struct error error;
    if (service_health(service, &error) != STATUS_OK)
        return plain_page(MHD_HTTP_SERVICE_UNAVAILABLE, error.message);
    return plain_page(MHD_HTTP_OK, "ok");
}

static const char *header_of(struct MHD_Connection *client, const char *name) {
    return MHD_lookup_connection_value(client, MHD_HEADER_KIND, name);
}

// Credentials of any other scheme count as a bad token.
static const char *token_of(struct MHD_Connection *client) {
    static const char scheme[] = "Bearer ";
    const char *header = header_of(client, MHD_HTTP_HEADER_AUTHORIZATION);
    if (!header)
        return NULL;
    return strncasecmp(header, scheme, strlen(scheme)) == 0 ? header + strlen(scheme) : "";
}

static struct page stats_page(struct service *service, struct MHD_Connection *client) {
    struct error error;
    struct page page = {MHD_HTTP_OK, "application/json"};
    if (service_stats_for(service, token_of(client), &page.body, &error) == STATUS_UNAUTHENTICATED)
        return plain_page(MHD_HTTP_UNAUTHORIZED, error.message);
    return page;
}

static const struct {
    const char *path;
    struct page (*make)(struct service *service, struct MHD_Connection *client);
} routes[] = {
    {"/healthz", health_page},
    {"/stats", stats_page},
};

// A web page can point a name of its own at loopback, but its browser then sends that name as the Host.
// Any port will do, so that a tunnel works.
static bool host_is_known(const char *header) {
    if (!header)
        return true;
    struct address address;
    struct error error;
    struct text with_port = {0};
    const char *colon = strrchr(header, ':');
    text_print(&with_port, "%s%s", header, colon && !strchr(colon, ']') ? "" : ":80");
    bool known = !with_port.failed && address_parse_host(with_port.bytes, &address, &error) == STATUS_OK &&
                 host_is_loopback(address.host);
    text_free(&with_port);
    return known;
}

static struct page find_page(struct http *http, struct MHD_Connection *client, const char *method,
                             const char *path) {
    if (!host_is_known(header_of(client, MHD_HTTP_HEADER_HOST)))
        return plain_page(MHD_HTTP_FORBIDDEN, "the Host is neither localhost nor a loopback address");
    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0)
        return plain_page(MHD_HTTP_METHOD_NOT_ALLOWED, "this endpoint is read-only: use GET or HEAD");
    for (int i = 0; i < COUNT_OF(routes); i++)
        if (strcmp(routes[i].path, path) == 0)
            return routes[i].make(http->service, client);
    return plain_page(MHD_HTTP_NOT_FOUND, "there is no such page");
}

// Answering as soon as the headers are in means that no body is read, and that the connection then closes.
// NOLINTBEGIN(readability-non-const-parameter): the signature is libmicrohttpd's.
static enum MHD_Result answer(void *http, struct MHD_Connection *client, const char *path, const char *method,
                              const char *version, const char *upload, size_t *upload_size, void **state) {
    (void)version, (void)upload, (void)upload_size, (void)state;
    struct page page = find_page(http, client, method, path);
    struct MHD_Response *response =
        page.body ? MHD_create_response_from_buffer(strlen(page.body), page.body, MHD_RESPMEM_MUST_COPY)
                  : NULL;
    memory_free(page.body);
    if (!response)
        return MHD_NO;
    bool queued = MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, page.type) &&
                  MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD") &&
                  MHD_add_response_header(response, MHD_HTTP_HEADER_CACHE_CONTROL, "no-store") &&
                  MHD_add_response_header(response, "X-Content-Type-Options", "nosniff") &&
                  (page.code != MHD_HTTP_UNAUTHORIZED ||
                   MHD_add_response_header(response, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer")) &&
                  MHD_queue_response(client, page.code, response);
    MHD_destroy_response(response);
    return queued ? MHD_YES : MHD_NO;
}
// NOLINTEND(readability-non-const-parameter)

static void on_timer(uv_timer_t *timer);

static void run(struct http *http) {
    MHD_UNSIGNED_LONG_LONG milliseconds;
    MHD_run(http->server);
    if (MHD_get_timeout(http->server, &milliseconds))
        uv_timer_start(&http->timer, on_timer, MAX(milliseconds, 1),
                       0); // At 0, libuv would not poll between.
    else
        uv_timer_stop(&http->timer);
}

static void on_timer(uv_timer_t *timer) {
    run(timer->data);
}

static void on_event(uv_poll_t *poll, int result, int events) {
    (void)result, (void)events;
    run(poll->data);
}

// The server closes a socket that it has no room for.
static void on_client(void *owner, int descriptor, const struct peer *peer) {
    (void)peer;
    struct http *http = owner;
    struct sockaddr_storage from = {0};
    socklen_t size = sizeof from;
    getpeername(descriptor, (struct sockaddr *)&from, &size);
    MHD_add_connection(http->server, descriptor, (struct sockaddr *)&from, size);
    run(http);
}

static status start_server(struct http *http, uv_loop_t *loop, struct error *error) {
    http->server = MHD_start_daemon(MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET, 0, NULL, NULL, answer, http,
                                    MHD_OPTION_CONNECTION_LIMIT, (unsigned)CONNECTIONS_MAX,
                                    MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_BYTES,
                                    MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS, MHD_OPTION_END);
    if (!http->server)
        return FAIL(error, UNAVAILABLE, "cannot start the HTTP server");
    int result = uv_poll_init(loop, &http->poll,
                              MHD_get_daemon_info(http->server, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd);
    if (result < 0) {
        MHD_stop_daemon(http->server);
        return FAIL(error, UNAVAILABLE, "cannot start the HTTP server: %s", uv_strerror(result));
    }
    uv_timer_init(loop, &http->timer);
    http->poll.data = http->timer.data = http;
    uv_poll_start(&http->poll, UV_READABLE, on_event);
    return STATUS_OK;
}

status http_open(uv_loop_t *loop, const struct address *address, int inherited, struct service *service,
                 struct http **http, struct error *error) {
    struct http *made = NEW(struct http);
    if (!made)
        return FAIL_MEMORY(error);
    made->service = service;
    if (listener_open(loop, address, inherited, on_client, made, &made->listener, error) != STATUS_OK ||
        start_server(made, loop, error) != STATUS_OK) {
        listener_close(made->listener);
        memory_free(made);
        return error->code;
    }
    log_info("stats on http%s/stats", strchr(address_text(listener_address(made->listener)).text, ':'));
    *http = made;
    return STATUS_OK;
}

int http_descriptor(const struct http *http) {
    return listener_descriptor(http->listener);
}

static void on_timer_closed(uv_handle_t *timer) {
    memory_free(timer->data);
}

static void on_poll_closed(uv_handle_t *poll) {
    struct http *http = poll->data;
    uv_close((uv_handle_t *)&http->timer, on_timer_closed);
}

void http_close(struct http *http) {
    if (!http)
        return;
    listener_close(http->listener);
    uv_timer_stop(&http->timer);
    uv_close((uv_handle_t *)&http->poll, on_poll_closed);
    MHD_stop_daemon(http->server);
}
