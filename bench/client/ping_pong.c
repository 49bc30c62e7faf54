// The floor for a round trip: a small message to another process and back, over a Unix socket.
#include "task.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static char message[64];
static int near_end;

static bool send_message(int end) {
    return send(end, message, sizeof message, MSG_NOSIGNAL) == sizeof message;
}

static bool receive_message(int end) {
    return recv(end, message, sizeof message, MSG_WAITALL) == sizeof message;
}

// The child ends when this process does.
static td_status start_echo(struct bench *bench) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0)
        return BENCH_FAIL(bench, "cannot make a socket pair: %s", strerror(errno));
    pid_t child = fork();
    if (child < 0)
        return BENCH_FAIL(bench, "cannot fork: %s", strerror(errno));
    if (child == 0) {
        close(ends[0]);
        while (receive_message(ends[1]) && send_message(ends[1])) {
        }
        _exit(0);
    }
    close(ends[1]);
    near_end = ends[0];
    return TD_OK;
}

static td_status exchange(struct bench *bench, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (!send_message(near_end) || !receive_message(near_end))
            return BENCH_FAIL(bench, "the echoing process has gone");
    return TD_OK;
}

const struct task ping_pong_task = {.name = "ping-pong", .prepare = start_echo, .repeat = exchange};
