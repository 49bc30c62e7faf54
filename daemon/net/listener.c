// Binds listening sockets and accepts clients.
#include "daemon/net/listener.h"

#include "base/log.h"
#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

enum { ACCEPTS_PER_TURN = 64, RETRY_MILLISECONDS = 100 };

struct listener {
    struct address address;
    int descriptor;
    struct stat file; // Of the Unix socket that this listener made; all zeros if it made none.
    uv_poll_t poll;
    uv_timer_t retry;
    bool stalled; // Accepting has failed, and the backlog has not been cleared since.
    listener_callback *callback;
    void *owner;
};

union endpoint {
    struct sockaddr any;
    struct sockaddr_un local;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

// --- Binding. ---

static status fail_with_errno(struct error *error) {
    return FAIL(error, UNAVAILABLE, "%s", strerror(errno));
}

static int new_socket(int family) {
    return socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

static status remove_if_stale(const union endpoint *endpoint, struct error *error) {
    struct stat file;
    if (lstat(endpoint->local.sun_path, &file) != 0)
        return errno == ENOENT ? STATUS_OK : fail_with_errno(error);
    if (!S_ISSOCK(file.st_mode))
        return FAIL(error, ALREADY_EXISTS, "a file that is not a socket is there");

    int probe = new_socket(AF_UNIX);
    if (probe < 0)
        return fail_with_errno(error);
    int refusal = connect(probe, &endpoint->any, sizeof endpoint->local) == 0 ? 0 : errno;
    close(probe);
    if (refusal == 0 || refusal == EAGAIN)
        return FAIL(error, ALREADY_EXISTS, "another process is listening there");
    if (refusal != ECONNREFUSED)
        return FAIL(error, UNAVAILABLE, "a socket is there: %s", strerror(refusal));
    return unlink(endpoint->local.sun_path) == 0 ? STATUS_OK : fail_with_errno(error);
}

static status bind_unix(struct listener *listener, struct error *error) {
    union endpoint endpoint = {.local.sun_family = AF_UNIX};
    _Static_assert(sizeof endpoint.local.sun_path == sizeof listener->address.path, "a path fits");
    memcpy(endpoint.local.sun_path, listener->address.path, sizeof endpoint.local.sun_path);
    TRY(remove_if_stale(&endpoint, error));
    listener->descriptor = new_socket(AF_UNIX);
    if (listener->descriptor < 0 || bind(listener->descriptor, &endpoint.any, sizeof endpoint.local) != 0 ||
        lstat(listener->address.path, &listener->file) != 0)
        return fail_with_errno(error);
    return STATUS_OK;
}

static status learn_port(struct listener *listener, struct error *error) {
    union endpoint endpoint = {0};
    if (getsockname(listener->descriptor, &endpoint.any, &(socklen_t){sizeof endpoint}) != 0)
        return fail_with_errno(error);
    bool v4 = endpoint.any.sa_family == AF_INET;
    listener->address.port = ntohs(v4 ? endpoint.v4.sin_port : endpoint.v6.sin6_port);
    return STATUS_OK;
}

static status adopt(struct listener *listener, int inherited, struct error *error) {
    listener->descriptor = fcntl(inherited, F_DUPFD_CLOEXEC, 0);
    if (listener->descriptor < 0)
        return fail_with_errno(error);
    if (listener->address.kind != ADDRESS_UNIX)
        return learn_port(listener, error);
    lstat(listener->address.path, &listener->file);
    return STATUS_OK;
}

static status find_endpoint(const struct address *address, union endpoint *endpoint, struct error *error) {
    char port[8];
    snprintf(port, sizeof port, "%u", address->port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *found;
    int failure = getaddrinfo(address_lookup_name(address), port, &hints, &found);
    if (failure)
        return FAIL(error, UNAVAILABLE, "%s", gai_strerror(failure));
    memcpy(endpoint, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
    return STATUS_OK;
}

static status bind_tcp(struct listener *listener, struct error *error) {
    union endpoint endpoint;
    socklen_t size = sizeof endpoint;
    TRY(find_endpoint(&listener->address, &endpoint, error));
    int descriptor = listener->descriptor = new_socket(endpoint.any.sa_family), on = 1;
    if (descriptor < 0 || setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        bind(descriptor, &endpoint.any, size) != 0)
        return fail_with_errno(error);
    address_tune_socket(&listener->address, descriptor);
    return learn_port(listener, error);
}

static void unbind(struct listener *listener) {
    // Another daemon may have put its own socket at the path since.
    struct stat file;
    if (S_ISSOCK(listener->file.st_mode) && lstat(listener->address.path, &file) == 0 &&
        file.st_dev == listener->file.st_dev && file.st_ino == listener->file.st_ino)
        unlink(listener->address.path);
    if (listener->descriptor >= 0)
        close(listener->descriptor);
}

// --- Accepting. ---

static void on_clients(uv_poll_t *poll, int result, int events);

static void resume(uv_timer_t *retry) {
    struct listener *listener = retry->data;
    uv_poll_start(&listener->poll, UV_READABLE, on_clients);
}

// Out of descriptors or memory, the socket stays readable, and polling it would spin.
static void stall(struct listener *listener, int cause) {
    if (!listener->stalled)
        log_warning("new clients of %s have to wait: %s", address_text(&listener->address).text,
                    strerror(cause));
    listener->stalled = true;
    uv_poll_stop(&listener->poll);
    uv_timer_start(&listener->retry, resume, RETRY_MILLISECONDS, 0);
}

static void find_host(int descriptor, struct peer *peer) {
    struct sockaddr_storage from;
    socklen_t size = sizeof from;
    if (getpeername(descriptor, (struct sockaddr *)&from, &size) == 0)
        getnameinfo((struct sockaddr *)&from, size, peer->host, sizeof peer->host, NULL, 0, NI_NUMERICHOST);
}

static void hand_over(struct listener *listener, int descriptor) {
    struct ucred who = {.uid = (uid_t)-1};
    bool local = listener->address.kind == ADDRESS_UNIX;
    if (local && getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, &who, &(socklen_t){sizeof who}) != 0) {
        log_warning("dropped a client whose user is unknown: %s", strerror(errno));
        close(descriptor);
        return;
    }
    struct peer peer = {
        .local = local, .tls = listener->address.kind == ADDRESS_TLS, .uid = who.uid, .pid = who.pid};
    if (!local)
        find_host(descriptor, &peer);
    listener->callback(listener->owner, descriptor, &peer);
}

static void on_clients(uv_poll_t *poll, int result, int events) {
    (void)events;
    struct listener *listener = poll->data;
    if (result < 0) {
        stall(listener, -result);
        return;
    }
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        int descriptor = accept4(listener->descriptor, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (descriptor >= 0) {
            hand_over(listener, descriptor);
        } else if (errno == EAGAIN) {
            listener->stalled = false;
            return;
        } else if (errno != ECONNABORTED && errno != EINTR) {
            stall(listener, errno);
            return;
        }
    }
}

// --- Opening and closing. ---

static status start(struct listener *listener, uv_loop_t *loop, int inherited, struct error *error) {
    TRY(address_check_private(&listener->address, error));
    if (inherited >= 0)
        TRY(adopt(listener, inherited, error));
    else
        TRY(listener->address.kind == ADDRESS_UNIX ? bind_unix(listener, error) : bind_tcp(listener, error));
    if (listen(listener->descriptor, SOMAXCONN) != 0)
        return fail_with_errno(error);
    int result = uv_poll_init(loop, &listener->poll, listener->descriptor);
    if (result < 0)
        return FAIL(error, UNAVAILABLE, "%s", uv_strerror(result));
    uv_timer_init(loop, &listener->retry);
    listener->poll.data = listener->retry.data = listener;
    resume(&listener->retry);
    return STATUS_OK;
}

status listener_open(uv_loop_t *loop, const struct address *address, int inherited,
                     listener_callback *callback, void *owner, struct listener **listener,
                     struct error *error) {
    struct listener *made = NEW(struct listener);
    if (!made)
        return FAIL_MEMORY(error);
    *made = (struct listener){.address = *address, .descriptor = -1, .callback = callback, .owner = owner};
    if (start(made, loop, inherited, error) != STATUS_OK) {
        unbind(made);
        memory_free(made);
        return error_prefix(error, "cannot listen on %s", address_text(address).text);
    }
    *listener = made;
    return STATUS_OK;
}

status listener_borrow(uv_loop_t *loop, int descriptor, listener_callback *callback, void *owner,
                       struct listener **listener, struct error *error) {
    union endpoint endpoint = {0};
    struct address address = {.kind = ADDRESS_UNIX};
    if (sd_is_socket_unix(descriptor, SOCK_STREAM, true, NULL, 0) <= 0 ||
        getsockname(descriptor, &endpoint.any, &(socklen_t){sizeof endpoint}) != 0 ||
        !endpoint.local.sun_path[0])
        return FAIL(
            error, INVALID_ARGUMENT,
            "a socket unit must have ListenStream=PATH and Accept=no; other addresses belong in the config");
    memcpy(address.path, endpoint.local.sun_path, sizeof address.path - 1);
    TRY(listener_open(loop, &address, descriptor, callback, owner, listener, error));
    (*listener)->file = (struct stat){0};
    return STATUS_OK;
}

const struct address *listener_address(const struct listener *listener) {
    return &listener->address;
}

int listener_descriptor(const struct listener *listener) {
    return listener->descriptor;
}

void listener_pause(struct listener *listener) {
    uv_timer_stop(&listener->retry);
    uv_poll_stop(&listener->poll);
}

static void on_retry_closed(uv_handle_t *retry) {
    memory_free(retry->data);
}

static void on_poll_closed(uv_handle_t *poll) {
    struct listener *listener = poll->data;
    uv_close((uv_handle_t *)&listener->retry, on_retry_closed);
}

void listener_close(struct listener *listener) {
    if (!listener)
        return;
    uv_timer_stop(&listener->retry);
    uv_close((uv_handle_t *)&listener->poll, on_poll_closed);
    unbind(listener);
}
