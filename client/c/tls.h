// TLS on a connection's socket. Every call leaves the thread's queue of OpenSSL errors empty.
#pragma once

#include "client.h"
#include "protocol/address.h"

#include <sys/types.h>

// Shakes hands, and verifies that the daemon is the address's host. `ca` is the file of certificates to
// trust; NULL or empty means the system's. Call tls_close even if this fails.
td_status tls_open(td_client *td, const struct address *address, const char *ca);
void tls_close(td_client *td);

// These return as recv and send do. A write that could not go on is repeated with the same bytes.
ssize_t tls_read(struct tls *tls, char *bytes, size_t room);
ssize_t tls_write(struct tls *tls, const char *bytes, size_t size);
