// Copies parts of a reply, which the next request ends, into an arena, in the forms that callers get.
//
// Nothing here returns a status. The first failure stays in the keeper, and later calls give harmless values.
#pragma once

#include "base/arena.h"
#include "client.h"

struct keeper {
    td_client *td;
    struct arena *arena;
    td_status code;
};

// Empties the arena.
struct keeper keeper_begin(td_client *td, struct arena *arena);

// Takes the result of reading the reply, as reply_check() does. True if nothing has failed so far.
bool keeper_check(struct keeper *keeper, status code);

// Whether the field was read.
#define KEEP_FIELD(kind, keeper, map, key, result) KEEP_WITH(read_##kind, keeper, map, key, result)
#define KEEP_OPTIONAL_FIELD(kind, keeper, map, key, result) \
    (message_find(map, key) && KEEP_WITH(read_##kind, keeper, map, key, result))
#define KEEP_WITH(read, keeper, map, key, result) \
    ((keeper)->code == TD_OK &&                   \
     keeper_check(keeper, read(message_find(map, key), key, result, &(keeper)->td->error)))

// Zeroed, or NULL after a failure.
void *keep_memory(struct keeper *keeper, size_t count, size_t size);

#define KEEP_ARRAY(keeper, type, count) ((type *)keep_memory(keeper, count, sizeof(type)))

const char *keep_string(struct keeper *keeper, const msgpack_object *object, const char *what);

// These take a map's key. A list or a map that is absent is an empty one.
const char *keep_text(struct keeper *keeper, const msgpack_object *map, const char *key);
const char *const *keep_names(struct keeper *keeper, const msgpack_object *map, const char *key);
td_metrics keep_metrics(struct keeper *keeper, const msgpack_object *map, const char *key);

// Not a copy: the items are the reply's.
msgpack_object_array keeper_list(struct keeper *keeper, const msgpack_object *map, const char *key);

// A visitor's status, with a message if it is a failure that no call of the library's has explained.
#define VISIT(td, call) ((td)->error.code = STATUS_OK, visitor_result(td, call))
td_status visitor_result(td_client *td, td_status code);
