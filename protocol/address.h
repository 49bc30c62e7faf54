// Where a daemon listens: unix:PATH, tcp://HOST:PORT or tls://HOST:PORT.
#pragma once

#include "base/error.h"

#include <stdint.h>

#define ADDRESS_OF_SYSTEM_SERVICE "unix:/run/tensord/tensord.sock"

enum address_kind { ADDRESS_UNIX, ADDRESS_TCP, ADDRESS_TLS };

struct address {
    enum address_kind kind;
    char path[108]; // As long as a Unix socket's path can be.
    char host[256]; // An IPv6 host has lost its brackets.
    uint16_t port;
};

status address_parse(const char *text, struct address *address, struct error *error);

// HOST:PORT alone, as a TCP address.
status address_parse_host(const char *text, struct address *address, struct error *error);

// The calling user's private socket: tensord.sock in $XDG_RUNTIME_DIR/tensord, else in /tmp/tensord-UID.
status address_of_user(struct address *address, struct error *error);

// Whether the host is "localhost" or a loopback address. No name is looked up.
bool host_is_loopback(const char *host);

// What to look up for an address's host. "localhost" always means 127.0.0.1.
const char *address_lookup_name(const struct address *address);

// Refuses plain TCP off loopback, which neither end may use.
status address_check_private(const struct address *address, struct error *error);

// Has a socket send as soon as it can. Call it before connecting; a listener's clients inherit it.
void address_tune_socket(const struct address *address, int descriptor);

struct address_text {
    char text[280];
};

struct address_text address_text(const struct address *address);
