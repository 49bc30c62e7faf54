// Finds a daemon and connects a socket to it.
#include "dial.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/sizes.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

static const struct {
    int level, name, value;
} tcp_options[] = {
    {IPPROTO_TCP, TCP_NODELAY, 1},
    // A host that vanishes closes nothing; these probes end the wait for it after half a minute.
    {SOL_SOCKET, SO_KEEPALIVE, 1},
    {IPPROTO_TCP, TCP_KEEPIDLE, 10},
    {IPPROTO_TCP, TCP_KEEPINTVL, 5},
    {IPPROTO_TCP, TCP_KEEPCNT, 4},
};

static bool set_options(int descriptor, int family, double timeout_seconds) {
    int64_t microseconds = timeout_seconds > 0 ? (int64_t)(MIN(timeout_seconds, INT32_MAX) * 1e6) + 1 : 0;
    struct timeval limit = {.tv_sec = microseconds / 1000000, .tv_usec = microseconds % 1000000};
    if (setsockopt(descriptor, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) != 0 ||
        setsockopt(descriptor, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) != 0)
        return false;
    for (int i = 0; family != AF_UNIX && i < COUNT_OF(tcp_options); i++)
        if (setsockopt(descriptor, tcp_options[i].level, tcp_options[i].name, &tcp_options[i].value,
                       sizeof(int)) != 0)
            return false;
    return true;
}

static bool connect_through_signals(int descriptor, const struct sockaddr *peer, socklen_t size,
                                    double timeout_seconds) {
    double deadline = clock_seconds() + timeout_seconds;
    while (connect(descriptor, peer, size) != 0)
        if (errno != EINTR || (timeout_seconds > 0 && clock_seconds() > deadline))
            return false;
    return true;
}

static status explain(const struct address *address, int cause, struct error *error) {
    struct address_text name = address_text(address);
    if (cause == EAGAIN || cause == EINPROGRESS || cause == EALREADY || cause == EINTR)
        return FAIL(error, DEADLINE_EXCEEDED, "timed out connecting to %s", name.text);
    errno = cause;
    if (cause == EACCES)
        return FAIL(error, PERMISSION_DENIED, "cannot connect to %s: %m", name.text);
    return FAIL(error, UNAVAILABLE, "cannot connect to %s: %m", name.text);
}

static status open_socket(const struct address *address, const struct sockaddr *peer, socklen_t size,
                          double timeout_seconds, int *descriptor, struct error *error) {
    int opened = socket(peer->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (opened < 0)
        return explain(address, errno, error);
    if (set_options(opened, peer->sa_family, timeout_seconds) &&
        connect_through_signals(opened, peer, size, timeout_seconds)) {
        *descriptor = opened;
        return STATUS_OK;
    }
    status code = explain(address, errno, error);
    close(opened);
    return code;
}

static status dial_unix(const struct address *address, double timeout_seconds, int *descriptor,
                        struct error *error) {
    struct sockaddr_un peer = {.sun_family = AF_UNIX};
    memcpy(peer.sun_path, address->path, sizeof peer.sun_path);
    return open_socket(address, (struct sockaddr *)&peer, sizeof peer, timeout_seconds, descriptor, error);
}

static status dial_tcp(const struct address *address, double timeout_seconds, int *descriptor,
                       struct error *error) {
    char port[8];
    snprintf(port, sizeof port, "%u", address->port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *peers;
    int failure = getaddrinfo(address->host, port, &hints, &peers);
    if (failure)
        return FAIL(error, UNAVAILABLE, "cannot find the host %s: %s", address->host, gai_strerror(failure));

    status code = STATUS_UNAVAILABLE;
    for (struct addrinfo *peer = peers; peer && code != STATUS_OK; peer = peer->ai_next)
        code = open_socket(address, peer->ai_addr, peer->ai_addrlen, timeout_seconds, descriptor, error);
    freeaddrinfo(peers);
    return code;
}

static status dial_text(const char *text, double timeout_seconds, int *descriptor, struct error *error) {
    struct address address;
    TRY(address_parse(text, &address, error));
    if (address.kind == ADDRESS_TLS)
        return FAIL(error, UNSUPPORTED, "this library has no TLS, so it cannot connect to %s", text);
    return (address.kind == ADDRESS_UNIX ? dial_unix : dial_tcp)(&address, timeout_seconds, descriptor,
                                                                 error);
}

status dial_owned(const struct address *address, uid_t owner, double timeout_seconds, int *descriptor,
                  struct error *error) {
    *descriptor = -1;
    TRY(dial_unix(address, timeout_seconds, descriptor, error));
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(*descriptor, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == owner)
        return STATUS_OK;
    close(*descriptor);
    *descriptor = -1;
    return FAIL(error, PERMISSION_DENIED, "%s belongs to another user", address_text(address).text);
}

status dial(const char *text, double timeout_seconds, int *descriptor, struct error *error) {
    *descriptor = -1;
    if (text)
        return dial_text(text, timeout_seconds, descriptor, error);
    text = secure_getenv("TENSORD_ADDRESS");
    if (text && *text) {
        status code = dial_text(text, timeout_seconds, descriptor, error);
        return code == STATUS_OK ? code : error_prefix(error, "TENSORD_ADDRESS");
    }

    // Anyone could have made the user's socket first, when it is under /tmp. Passing such a one by keeps
    // them from posing as the daemon, and from shutting the user out of the system's.
    struct address own;
    struct error first;
    if (address_of_user(&own, &first) == STATUS_OK &&
        dial_owned(&own, geteuid(), timeout_seconds, descriptor, &first) == STATUS_OK)
        return STATUS_OK;
    status code = dial_text(ADDRESS_OF_SYSTEM_SERVICE, timeout_seconds, descriptor, error);
    if (code != STATUS_OK)
        error_set(error, code, "found no daemon (start tensord, or set TENSORD_ADDRESS): %s; %s",
                  first.message, error->message);
    return code;
}
