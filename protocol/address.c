// Parses and prints addresses.
#include "protocol/address.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static status set_path(struct address *address, const char *first, const char *rest, struct error *error) {
    *address = (struct address){.kind = ADDRESS_UNIX};
    int length = snprintf(address->path, sizeof address->path, "%s%s", first, rest);
    if (length == 0 || (size_t)length >= sizeof address->path)
        return FAIL(error, INVALID_ARGUMENT, "a Unix socket's path has 1 to %zu bytes, got %d: \"%s%s\"",
                    sizeof address->path - 1, length, first, rest);
    return STATUS_OK;
}

status address_parse_host(const char *text, struct address *address, struct error *error) {
    *address = (struct address){.kind = ADDRESS_TCP};
    const char *colon = strrchr(text, ':');
    if (!colon || !colon[1] || colon[1 + strspn(colon + 1, "0123456789")])
        return FAIL(error, INVALID_ARGUMENT, "expected HOST:PORT, got \"%s\"", text);
    long port = strtol(colon + 1, NULL, 10);
    if (port > UINT16_MAX)
        return FAIL(error, INVALID_ARGUMENT, "a port is at most %d, got %s", UINT16_MAX, colon + 1);

    bool bracketed = text[0] == '[' && colon[-1] == ']';
    size_t length = (size_t)(colon - text) - (bracketed ? 2 : 0);
    if (length == 0 || length >= sizeof address->host)
        return FAIL(error, INVALID_ARGUMENT, "expected HOST:PORT, got \"%s\"", text);
    memcpy(address->host, text + bracketed, length);
    address->port = (uint16_t)port;
    return STATUS_OK;
}

status address_parse(const char *text, struct address *address, struct error *error) {
    if (strncmp(text, "unix:", 5) == 0)
        return set_path(address, text + 5, "", error);
    if (text[0] == '/' || text[0] == '.')
        return FAIL(error, INVALID_ARGUMENT, "the address of a Unix socket is unix:PATH, such as \"unix:%s\"",
                    text);
    bool tls = strncmp(text, "tls://", 6) == 0;
    if (!tls && strncmp(text, "tcp://", 6) != 0)
        return FAIL(error, INVALID_ARGUMENT,
                    "an address is unix:PATH, tcp://HOST:PORT or tls://HOST:PORT, got \"%s\"", text);
    TRY(address_parse_host(text + 6, address, error));
    address->kind = tls ? ADDRESS_TLS : ADDRESS_TCP;
    return STATUS_OK;
}

status address_of_user(struct address *address, struct error *error) {
    const char *runtime = getenv("XDG_RUNTIME_DIR");
    if (runtime && runtime[0] == '/')
        return set_path(address, runtime, "/tensord/tensord.sock", error);
    char folder[32];
    snprintf(folder, sizeof folder, "/tmp/tensord-%u", geteuid());
    return set_path(address, folder, "/tensord.sock", error);
}

bool host_is_loopback(const char *host) {
    struct in_addr v4;
    struct in6_addr v6;
    if (inet_pton(AF_INET, host, &v4) == 1)
        return ntohl(v4.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    return inet_pton(AF_INET6, host, &v6) == 1 ? IN6_IS_ADDR_LOOPBACK(&v6)
                                               : strcasecmp(host, "localhost") == 0;
}

const char *address_lookup_name(const struct address *address) {
    return strcasecmp(address->host, "localhost") == 0 ? "127.0.0.1" : address->host;
}

status address_check_private(const struct address *address, struct error *error) {
    if (address->kind == ADDRESS_TCP && !host_is_loopback(address->host))
        return FAIL(error, INVALID_ARGUMENT,
                    "plain TCP is for loopback only (127.0.0.1, [::1] or localhost), got \"%s\"; "
                    "between machines, clients use tls://",
                    address->host);
    return STATUS_OK;
}

// BBR spaces packets out, which only slows loopback. Reno does not, and Linux always has it.
void address_tune_socket(const struct address *address, int descriptor) {
    if (address->kind == ADDRESS_UNIX)
        return;
    setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (host_is_loopback(address->host))
        setsockopt(descriptor, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
}

struct address_text address_text(const struct address *address) {
    struct address_text result;
    bool bracketed = strchr(address->host, ':');
    if (address->kind == ADDRESS_UNIX)
        snprintf(result.text, sizeof result.text, "unix:%s", address->path);
    else
        snprintf(result.text, sizeof result.text, "%s://%s%s%s:%u",
                 address->kind == ADDRESS_TLS ? "tls" : "tcp", bracketed ? "[" : "", address->host,
                 bracketed ? "]" : "", address->port);
    return result;
}
