// Moves bytes through the socket, and waits for it.
#include "transport.h"

#include "base/clock.h"
#include "tls.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <poll.h>
#include <sched.h>
#include <string.h>
#include <sys/socket.h>

// Going to sleep and being woken takes longer than a small request does.
static const double SPIN_SECONDS = 100e-6;

static bool is_hang_up(int cause) {
    return cause == 0 || cause == EPIPE || cause == ECONNRESET;
}

static td_status lose_socket(td_client *td) {
    if (is_hang_up(errno))
        error_set(&td->error, STATUS_UNAVAILABLE, "the daemon closed the connection");
    else
        error_set(&td->error, STATUS_UNAVAILABLE, "the connection to the daemon failed: %m");
    return client_lose(td);
}

static td_status lose_to_timeout(td_client *td) {
    error_set(&td->error, STATUS_DEADLINE_EXCEEDED, "the daemon did not respond within %g seconds",
              td->timeout_seconds);
    return client_lose(td);
}

static td_status lose_to_silence(td_client *td) {
    error_set(&td->error, STATUS_UNAVAILABLE,
              "the daemon has sent no heartbeat for %g seconds: it is frozen or cut off",
              HEARTBEATS_MISSED * td->heartbeat_seconds);
    return client_lose(td);
}

// Silence is counted in intervals, each of which ends with a look at the socket. So however long this process
// is suspended, that counts as one.
td_status transport_wait(td_client *td, short events, short *found) {
    double now = clock_seconds(), interval_end = now + td->heartbeat_seconds;
    if (td->waiting_since == 0)
        td->waiting_since = now;
    double deadline = td->timeout_seconds > 0 ? td->waiting_since + td->timeout_seconds : HUGE_VAL;
    struct pollfd watched = {td->socket, events};
    for (int missed = 0; now < deadline;) {
        double milliseconds = (MIN(interval_end, deadline) - now) * 1e3 + 1;
        int ready = poll(&watched, 1, (int)MIN(milliseconds, INT_MAX));
        if (found)
            *found = watched.revents;
        if (ready > 0)
            return TD_OK;
        if (ready < 0 && errno != EINTR)
            return lose_socket(td);
        now = clock_seconds();
        if (now < interval_end)
            continue;
        if (++missed == HEARTBEATS_MISSED && now < deadline)
            return lose_to_silence(td);
        interval_end = now + td->heartbeat_seconds;
    }
    return lose_to_timeout(td);
}

static bool is_blocked(void) {
    return errno == EAGAIN || errno == EINTR;
}

ssize_t transport_read(td_client *td, char *bytes, size_t room) {
    ssize_t size = td->tls ? tls_read(td->tls, bytes, room) : recv(td->socket, bytes, room, 0);
    if (size > 0)
        return size;
    if (size == 0)
        errno = 0;
    return is_blocked() ? 0 : TRANSPORT_CLOSED;
}

// It stays awake for a moment, offering its core to others, unless the wait before was longer than that.
td_status transport_receive(td_client *td, char *bytes, size_t room, size_t *size) {
    ssize_t result;
    *size = 0;
    double spin_end = clock_seconds() + SPIN_SECONDS;
    while (!(result = transport_read(td, bytes, room)))
        if (td->answers_soon && clock_seconds() < spin_end)
            sched_yield();
        else
            TD_TRY(transport_wait(td, POLLIN, NULL));
    td->answers_soon = clock_seconds() < spin_end;
    if (result == TRANSPORT_CLOSED)
        return lose_socket(td);
    td->waiting_since = 0;
    *size = (size_t)result;
    return TD_OK;
}

static void advance(struct iovec *parts, size_t size) {
    for (; size; parts++) {
        size_t sent = MIN(size, parts->iov_len);
        *parts = (struct iovec){(char *)parts->iov_base + sent, parts->iov_len - sent};
        size -= sent;
    }
}

td_status transport_send(td_client *td, struct iovec *parts, int count, int *descriptor,
                         enum sending *outcome) {
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = (size_t)count};
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof *descriptor)] = {0};
    if (*descriptor >= 0) {
        message.msg_control = control;
        message.msg_controllen = sizeof control;
        struct cmsghdr *header = CMSG_FIRSTHDR(&message);
        *header = (struct cmsghdr){CMSG_LEN(sizeof *descriptor), SOL_SOCKET, SCM_RIGHTS};
        memcpy(CMSG_DATA(header), descriptor, sizeof *descriptor);
    }
    ssize_t size = td->tls ? tls_write(td->tls, parts->iov_base, parts->iov_len)
                           : sendmsg(td->socket, &message, MSG_NOSIGNAL);
    *outcome = SENDING_GOES_ON;
    if (size > 0) {
        td->waiting_since = 0;
        *descriptor = -1;
        advance(parts, (size_t)size);
    } else if (is_blocked()) {
        short found = 0;
        TD_TRY(transport_wait(td, POLLIN | POLLOUT, &found));
        if (found & POLLIN)
            *outcome = SENDING_INTERRUPTED;
    } else if (is_hang_up(errno)) {
        *outcome = SENDING_REFUSED;
    } else {
        return lose_socket(td);
    }
    return TD_OK;
}
