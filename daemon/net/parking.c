// Receives descriptors, and bounds how many a user can leave with the daemon.
#include "daemon/net/parking.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { PARKED_PER_USER = 8 };

ssize_t parking_receive(struct parking *parking, int socket, void *bytes, size_t room) {
    bool keeps = parking->taken && !parking->full && *parking->taken < PARKED_PER_USER;

    // The length leaves out the padding, where the kernel would put a second descriptor.
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message = {.msg_iov = &(struct iovec){bytes, room},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = keeps ? CMSG_LEN(sizeof(int)) : 0};
    ssize_t size = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
    parking->has_discarded |= size > 0 && message.msg_flags & MSG_CTRUNC;
    const struct cmsghdr *header = keeps && size >= 0 ? CMSG_FIRSTHDR(&message) : NULL;
    if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS &&
        header->cmsg_len == CMSG_LEN(sizeof(int))) {
        memcpy(&parking->descriptor, CMSG_DATA(header), sizeof(int));
        parking->full = true;
        ++*parking->taken;
    }
    return size;
}

int parking_take(struct parking *parking) {
    if (!parking->full)
        return -1;
    parking->full = false;
    --*parking->taken;
    return parking->descriptor;
}

void parking_clear(struct parking *parking) {
    if (parking->full)
        close(parking_take(parking));
}
