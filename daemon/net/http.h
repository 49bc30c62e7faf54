// The read-only HTTP endpoint, which runs on the loop's thread.
#pragma once

#include "daemon/service.h"
#include "protocol/address.h"

struct http;

// The address is TCP, on loopback. `inherited` is as for listener_open.
status http_open(uv_loop_t *loop, const struct address *address, int inherited, struct service *service,
                 struct http **http, struct error *error);

int http_descriptor(const struct http *http);

// Makes no more use of the service. The loop frees the rest. Takes NULL.
void http_close(struct http *http);
