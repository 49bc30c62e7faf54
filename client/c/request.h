// Writes requests into the connection's buffer, and sends it.
//
// A request is request_begin(), its fields, and one of the calls that end it. One that cannot be ended
// is taken back out of the buffer, so nothing between the two needs a check.
#pragma once

#include "client.h"
#include "protocol/writer.h"
#include "shared.h"

// Returns the buffer that the request's other `field_count` keys and values go to.
struct text *request_begin(td_client *td, const char *verb, size_t field_count);

// The same for `op`, up to the key "op": its value and then two fields follow. Frees stay gathered.
struct text *request_begin_op(td_client *td);

// Ends a request, and sends the buffer only if it is full.
td_status request_queue(td_client *td);

// The same for one with bytes: in the span, which is its last field, or if that is none, in a payload.
td_status request_queue_bytes(td_client *td, struct span span, const void *payload, size_t size);

// Sends bytes in requests `verb`, whose `key` is the handle that they are for.
td_status request_write(td_client *td, const char *verb, const char *key, uint64_t handle, const char *bytes,
                        size_t size);

// Ends a request and sends the buffer.
td_status request_send(td_client *td);

// The same, and waits for td->reply.
td_status request_ask(td_client *td);
td_status request_ask_with_descriptor(td_client *td, int descriptor); // -1 is none.

// Frees a handle of any kind, along with the next few.
void request_free(td_client *td, uint64_t handle);

static inline uint64_t new_handles(td_client *td, size_t count) {
    td->next_handle += count;
    return td->next_handle - count;
}

// A list of consecutive handles.
void write_handle_range(struct text *out, uint64_t first, size_t count);

// Appends a literal that is msgpack already. Ops come by the million, so their fixed parts are packed ahead.
#define WRITE_PACKED(out, bytes) text_append(out, bytes, sizeof(bytes) - 1)

// Nil for NULL, or for 0.
void write_optional_string(struct text *out, const char *value);
void write_optional_integer(struct text *out, int64_t value);

// From a list that ends with NULL, or is NULL.
void write_strings(struct text *out, const char *const *values);
