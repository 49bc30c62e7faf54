// Asks the kernel whether a TCP peer still answers.
#include "daemon/net/liveness.h"

#include "protocol/limits.h"

#include <linux/tcp.h>
#include <math.h>
#include <netinet/in.h>

enum { UNANSWERED_PROBES = 3 };

static void set_option(int descriptor, int level, int name, int value) {
    setsockopt(descriptor, level, name, &value, sizeof value);
}

void liveness_probe_when_idle(int descriptor, double heartbeat_seconds) {
    set_option(descriptor, IPPROTO_TCP, TCP_KEEPIDLE, (int)ceil(2 * heartbeat_seconds));
    set_option(descriptor, IPPROTO_TCP, TCP_KEEPINTVL, (int)ceil(heartbeat_seconds));
    set_option(descriptor, IPPROTO_TCP, TCP_KEEPCNT, HEARTBEATS_MISSED - 2);
    set_option(descriptor, SOL_SOCKET, SO_KEEPALIVE, 1);
}

// A closed window is tried ever more rarely, with probes or with data that the peer has dropped. So a long
// silence means nothing unless the peer has been asked since.
static bool is_unanswered(const struct tcp_info *state, double heartbeat_seconds) {
    bool overdue = state->tcpi_last_data_sent >= MIN(heartbeat_seconds, 1) * 1e3;
    bool resent = state->tcpi_retransmits && state->tcpi_last_data_sent < state->tcpi_last_ack_recv;
    return (resent && overdue) || state->tcpi_probes >= UNANSWERED_PROBES;
}

// TCP_USER_TIMEOUT would do this, but it also drops a live peer that does not read.
enum liveness liveness_check(int descriptor, double heartbeat_seconds) {
    struct tcp_info state = {0};
    getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, &state, &(socklen_t){sizeof state});
    if (!state.tcpi_unacked && !state.tcpi_notsent_bytes)
        return LIVENESS_SETTLED;
    bool unanswered = is_unanswered(&state, heartbeat_seconds);
    double silent_seconds = MIN(state.tcpi_last_ack_recv, state.tcpi_last_data_recv) / 1e3;
    return unanswered && silent_seconds >= HEARTBEATS_MISSED * heartbeat_seconds ? LIVENESS_VANISHED
                                                                                 : LIVENESS_PENDING;
}
