// A loopback TCP proxy to a Unix socket, which delays what passes as a long link would.
//
// It prints its port, and serves one client. Each direction has a thread that fills a ring, and one that
// empties it, so that the proxy is no slower than either end. The daemon reads from the ring's own pages, as
// it would from those that a network card has filled.
#include "base/clock.h"
#include "base/memory.h"
#include "base/sizes.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

enum {
    RING_BYTES = 128 * MIB, // With 15 ms each way, it carries 7 GB/s.
    CHUNK_BYTES = 1 * MIB,
    CHUNKS_IN_FLIGHT = 16384,
    SOCKET_BYTES = 4 * MIB,        // A Unix socket's buffer does not grow as TCP's does.
    LENT_BYTES = 3 * SOCKET_BYTES, // More than that socket can hold unread, though Linux doubles its size.
};

struct chunk {
    double arrival;
    size_t size; // An empty one ends the stream.
};

struct link {
    int source, target;
    double delay;
    int pipe[2]; // Towards the daemon, pages pass through it.
    void (*send)(const struct link *link, char *bytes, size_t size);
    char *bytes;
    struct chunk chunks[CHUNKS_IN_FLIGHT];

    pthread_mutex_t lock;
    pthread_cond_t changed;
    size_t chunks_taken, chunks_delivered, bytes_in_flight;
};

// A chunk lies in one piece, so both threads skip an end of the ring that might be too short.
static size_t place_after(size_t place, size_t size) {
    return place + size + CHUNK_BYTES > RING_BYTES ? 0 : place + size;
}

static void await_room(struct link *link) {
    pthread_mutex_lock(&link->lock);
    while (link->chunks_taken - link->chunks_delivered == CHUNKS_IN_FLIGHT ||
           link->bytes_in_flight + LENT_BYTES + 2 * (size_t)CHUNK_BYTES > RING_BYTES)
        pthread_cond_wait(&link->changed, &link->lock);
    pthread_mutex_unlock(&link->lock);
}

static void add_chunk(struct link *link, size_t size) {
    pthread_mutex_lock(&link->lock);
    link->chunks[link->chunks_taken++ % CHUNKS_IN_FLIGHT] =
        (struct chunk){clock_seconds() + link->delay, size};
    link->bytes_in_flight += size;
    pthread_mutex_unlock(&link->lock);
    pthread_cond_signal(&link->changed);
}

static struct chunk await_chunk(struct link *link) {
    pthread_mutex_lock(&link->lock);
    while (link->chunks_taken == link->chunks_delivered)
        pthread_cond_wait(&link->changed, &link->lock);
    struct chunk chunk = link->chunks[link->chunks_delivered % CHUNKS_IN_FLIGHT];
    pthread_mutex_unlock(&link->lock);
    for (double early; (early = chunk.arrival - clock_seconds()) > 0;)
        nanosleep(&(struct timespec){.tv_nsec = (long)(MIN(early, 0.5) * 1e9)}, NULL);
    return chunk;
}

static void remove_chunk(struct link *link, size_t size) {
    pthread_mutex_lock(&link->lock);
    link->chunks_delivered++;
    link->bytes_in_flight -= size;
    pthread_mutex_unlock(&link->lock);
    pthread_cond_signal(&link->changed);
}

static void *take(void *context) {
    struct link *link = context;
    ssize_t size = 1;
    for (size_t place = 0; size > 0; place = place_after(place, (size_t)size)) {
        await_room(link);
        size = recv(link->source, link->bytes + place, CHUNK_BYTES, 0);
        add_chunk(link, (size_t)MAX(size, 0));
    }
    return NULL;
}

// If the target has gone, these drop the bytes: the link still has to drain.
static void send_copy(const struct link *link, char *bytes, size_t size) {
    for (ssize_t sent; size && (sent = send(link->target, bytes, size, 0)) > 0; bytes += sent)
        size -= (size_t)sent;
}

static void lend_pages(const struct link *link, char *bytes, size_t size) {
    for (ssize_t lent;
         size && (lent = vmsplice(link->pipe[1], &(struct iovec){bytes, size}, 1, SPLICE_F_NONBLOCK)) > 0;
         bytes += lent) {
        size -= (size_t)lent;
        for (ssize_t left = lent, sent; left; left -= sent)
            if ((sent = splice(link->pipe[0], NULL, link->target, NULL, (size_t)left, 0)) <= 0)
                return;
    }
}

static void *deliver(void *context) {
    struct link *link = context;
    for (size_t place = 0, size; (size = await_chunk(link).size); place = place_after(place, size)) {
        link->send(link, link->bytes + place, size);
        remove_chunk(link, size);
    }
    shutdown(link->target, SHUT_WR);
    return NULL;
}

static void require(bool done, const char *what) {
    if (done)
        return;
    perror(what);
    _Exit(1);
}

static int accept_client(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    require(listener >= 0 && bind(listener, (struct sockaddr *)&address, sizeof address) == 0 &&
                listen(listener, 1) == 0 &&
                getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}) == 0,
            "cannot listen");
    printf("%d\n", ntohs(address.sin_port));
    fflush(stdout);
    int client = accept(listener, NULL, NULL);
    require(client >= 0 && setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) == 0,
            "cannot accept");
    return client;
}

static int connect_to(const char *path) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    int daemon = socket(AF_UNIX, SOCK_STREAM, 0);
    require(daemon >= 0 &&
                setsockopt(daemon, SOL_SOCKET, SO_SNDBUF, &(int){SOCKET_BYTES}, sizeof(int)) == 0 &&
                connect(daemon, (struct sockaddr *)&address, sizeof address) == 0,
            path);
    return daemon;
}

static char *make_ring(void) {
    char *bytes = mmap(NULL, RING_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(bytes != MAP_FAILED, "cannot make a ring");
    madvise(bytes, RING_BYTES, MADV_HUGEPAGE);
    return bytes;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: bench_proxy SOCKET_PATH ROUND_TRIP_SECONDS, as bench/run calls it\n");
        return 2;
    }
    static struct link links[2];
    signal(SIGPIPE, SIG_IGN);
    links[0].send = lend_pages;
    links[1].send = send_copy;
    links[0].bytes = make_ring();
    links[1].bytes = make_ring();
    memset(links[0].bytes, 0, RING_BYTES); // The first uploads would otherwise wait for its pages.
    require(pipe(links[0].pipe) == 0 && fcntl(links[0].pipe[1], F_SETPIPE_SZ, CHUNK_BYTES) > 0,
            "cannot make a pipe");
    int ends[2];
    ends[0] = accept_client();
    ends[1] = connect_to(argv[1]);

    pthread_t threads[4];
    for (int i = 0; i < COUNT_OF(links); i++) {
        struct link *link = &links[i];
        link->source = ends[i];
        link->target = ends[1 - i];
        link->delay = strtod(argv[2], NULL) / 2;
        pthread_mutex_init(&link->lock, NULL);
        pthread_cond_init(&link->changed, NULL);
        require(pthread_create(&threads[i], NULL, take, link) == 0 &&
                    pthread_create(&threads[2 + i], NULL, deliver, link) == 0,
                "cannot start a thread");
    }
    for (int i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    return 0;
}
