// Finds a daemon and connects a socket to it.
#include "dial.h"

#include "base/clock.h"
#include "protocol/limits.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

// A quick reply costs one system call, and a longer wait goes on in poll(), which can watch the time.
static const double GLANCE_SECONDS = 0.01;

static bool limit_blocking(int descriptor, double seconds) {
    int64_t microseconds = (int64_t)(seconds * 1e6) + 1;
    struct timeval limit = {.tv_sec = microseconds / 1000000, .tv_usec = microseconds % 1000000};
    return setsockopt(descriptor, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) == 0 &&
           setsockopt(descriptor, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) == 0;
}

static bool connect_through_signals(int descriptor, const struct sockaddr *peer, socklen_t size,
                                    double timeout_seconds) {
    double deadline = clock_seconds() + timeout_seconds;
    while (connect(descriptor, peer, size) != 0)
        if (errno != EINTR || clock_seconds() > deadline)
            return false;
    return true;
}

static status explain(const struct address *address, int cause, status late, struct error *error) {
    struct address_text name = address_text(address);
    if (cause == EAGAIN || cause == EINPROGRESS || cause == EALREADY || cause == EINTR)
        return error_set(error, late, "timed out connecting to %s", name.text), late;
    errno = cause;
    if (cause == EACCES)
        return FAIL(error, PERMISSION_DENIED, "cannot connect to %s: %m", name.text);
    return FAIL(error, UNAVAILABLE, "cannot connect to %s: %m", name.text);
}

static status open_socket(const struct address *address, const struct sockaddr *peer, socklen_t size,
                          double timeout_seconds, int *descriptor, struct error *error) {
    const double patience = HEARTBEATS_MISSED * HEARTBEAT_SECONDS;
    bool hurried = timeout_seconds > 0 && timeout_seconds <= patience;
    double seconds = hurried ? timeout_seconds : patience;
    status late = hurried ? STATUS_DEADLINE_EXCEEDED : STATUS_UNAVAILABLE;
    int opened = socket(peer->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (opened < 0)
        return explain(address, errno, late, error);
    address_tune_socket(address, opened);
    if (limit_blocking(opened, seconds) && connect_through_signals(opened, peer, size, seconds) &&
        limit_blocking(opened, GLANCE_SECONDS)) {
        *descriptor = opened;
        return STATUS_OK;
    }
    status code = explain(address, errno, late, error);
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
    int failure = getaddrinfo(address_lookup_name(address), port, &hints, &peers);
    if (failure)
        return FAIL(error, UNAVAILABLE, "cannot find the host %s: %s", address->host, gai_strerror(failure));

    status code = STATUS_UNAVAILABLE;
    for (struct addrinfo *peer = peers; peer && code != STATUS_OK; peer = peer->ai_next)
        code = open_socket(address, peer->ai_addr, peer->ai_addrlen, timeout_seconds, descriptor, error);
    freeaddrinfo(peers);
    return code;
}

static status dial_text(const char *text, double timeout_seconds, struct address *address, int *descriptor,
                        struct error *error) {
    TRY(address_parse(text, address, error));
    TRY(address_check_private(address, error));
    return (address->kind == ADDRESS_UNIX ? dial_unix : dial_tcp)(address, timeout_seconds, descriptor,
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

status dial(const char *text, double timeout_seconds, struct address *address, int *descriptor,
            struct error *error) {
    *descriptor = -1;
    if (text)
        return dial_text(text, timeout_seconds, address, descriptor, error);
    text = secure_getenv("TENSORD_ADDRESS");
    if (text && *text) {
        status code = dial_text(text, timeout_seconds, address, descriptor, error);
        return code == STATUS_OK ? code : error_prefix(error, "TENSORD_ADDRESS");
    }

    // Anyone could have made the user's socket first, when it is under /tmp. Passing such a one by keeps
    // them from posing as the daemon, and from shutting the user out of the system's.
    struct error first;
    if (address_of_user(address, &first) == STATUS_OK &&
        dial_owned(address, geteuid(), timeout_seconds, descriptor, &first) == STATUS_OK)
        return STATUS_OK;
    status code = dial_text(ADDRESS_OF_SYSTEM_SERVICE, timeout_seconds, address, descriptor, error);
    if (code != STATUS_OK)
        error_set(error, code, "found no daemon (start tensord, or set TENSORD_ADDRESS): %s; %s",
                  first.message, error->message);
    return code;
}
