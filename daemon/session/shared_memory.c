// Memory that a client shares with the daemon, and the work that parts of it are lent to.
#include "daemon/session/session.h"

#include "scheduler/mapping.h"

#include <inttypes.h>
#include <unistd.h>

// Memory that only saves time takes at most this part of what is left of a quota.
enum { OPTIONAL_PARTS = 16 };

struct shared_memory {
    int references; // Its handle's and its leases'.
    struct mapping *mapping;
    struct link leases;
    struct reply *reclaim; // Its session waits, so there is no other, and no new lease.
};

struct lease {
    struct link link;
    struct span span;
    bool awaited;
};

void shared_memory_release(struct shared_memory *memory) {
    if (--memory->references > 0)
        return;
    mapping_close(memory->mapping);
    memory_free(memory);
}

static status share(struct session *session, const struct request *request, int descriptor,
                    struct error *error) {
    bool optional = false;
    int64_t size;
    if (descriptor < 0)
        return FAIL(error, FAILED_PRECONDITION,
                    "no descriptor has come with the request, or too many of yours are unclaimed");
    TRY(OPTIONAL_FIELD(bool, &request->body, "optional", &optional, error));
    TRY(handles_check_new(session, request, -1, error));
    TRY(mapping_measure(descriptor, &size, error));
    if (optional && size > quota_room(session->account, RESOURCE_HOST_MEMORY) / OPTIONAL_PARTS)
        return FAIL(error, QUOTA_EXCEEDED, "%s is too much of your quota of host memory to be optional",
                    size_text(size).text);
    struct mapping *mapping;
    TRY(mapping_open(descriptor, size, session->account, session->device, &mapping, error));
    struct shared_memory *memory = NEW(struct shared_memory);
    if (!memory) {
        mapping_close(mapping);
        return FAIL_MEMORY(error);
    }
    *memory = (struct shared_memory){1, mapping};
    list_init(&memory->leases);
    TRY(handle_add(session, request_out(request, 0), (struct handle){HANDLE_MEMORY, .memory = memory}, NULL,
                   error));
    mapping_pin(mapping, session->device);
    reply_end(reply_begin(session, request->number, 0), NULL, 0);
    return STATUS_OK;
}

status handle_share(struct session *session, const struct request *request, struct error *error) {
    int descriptor = connection_take_descriptor(session->connection);
    status result = share(session, request, descriptor, error);
    if (descriptor >= 0)
        close(descriptor);
    return result == STATUS_OK ? STATUS_OK : error_prefix(error, "share");
}

status span_find(struct session *session, const struct request *request, struct span *span,
                 struct error *error) {
    *span = (struct span){0};
    const msgpack_object *field = message_find(&request->body, "span");
    if (!field)
        return STATUS_OK;
    msgpack_object_array parts;
    struct handle *handle;
    TRY(read_array(field, "span", &parts, error));
    if (parts.size != 3 || request->payload_size)
        return FAIL(error, INVALID_ARGUMENT,
                    "a span is a memory, an offset and a size, in place of a payload");
    TRY(handle_expect(session, &parts.ptr[0], "span", HANDLE_MEMORY, &handle, error));
    TRY(read_integer(&parts.ptr[1], "a span's offset", &span->offset, error));
    TRY(read_integer(&parts.ptr[2], "a span's size", &span->size, error));
    int64_t whole = handle->memory->mapping->size;
    if (span->offset < 0 || span->size < 0 || span->size > whole - span->offset)
        return FAIL(error, INVALID_ARGUMENT,
                    "there are no %" PRId64 " bytes at %" PRId64 " in a shared memory of %" PRId64,
                    span->size, span->offset, whole);
    span->memory = handle->memory;
    return STATUS_OK;
}

status span_or_payload(struct session *session, const struct request *request, const char **bytes,
                       int64_t *size, struct error *error) {
    struct span span;
    TRY(span_find(session, request, &span, error));
    if (span.size > LIMIT_PAYLOAD_BYTES)
        return FAIL(error, LIMIT_EXCEEDED, "a span of %" PRId64 " bytes is past a payload's limit of %d",
                    span.size, LIMIT_PAYLOAD_BYTES);
    *bytes = span.memory ? span.memory->mapping->bytes + span.offset : request->payload;
    *size = span.memory ? span.size : (int64_t)request->payload_size;
    return STATUS_OK;
}

struct work *span_lease(struct span span, enum work_kind kind, struct operand operand, int64_t request,
                        struct lease **lease) {
    struct mapping *mapping = span.memory->mapping;
    struct work *work =
        work_transfer_in_place(kind, operand, mapping->bytes + span.offset, span.size, request);
    *lease = work ? NEW(struct lease) : NULL;
    if (!*lease) {
        work_free(work);
        return NULL;
    }
    (*lease)->span = span;
    list_append(&span.memory->leases, &(*lease)->link);
    span.memory->references++;
    work->mapping = mapping;
    mapping_pin(mapping, operand.tensor->device);
    return work;
}

static void answer_reclaim(struct shared_memory *memory) {
    struct reply *reply = memory->reclaim;
    memory->reclaim = NULL;
    reply_end(reply_begin(reply->session, reply->request, 0), NULL, 0);
    session_set_waiting(reply->session, false);
    reply_free(reply);
}

void lease_end(struct lease *lease) {
    if (!lease)
        return;
    struct shared_memory *memory = lease->span.memory;
    if (lease->awaited && --memory->reclaim->awaited == 0)
        answer_reclaim(memory);
    list_remove(&lease->link);
    memory_free(lease);
    shared_memory_release(memory);
}

static bool overlap(struct span a, struct span b) {
    return a.offset < b.offset + b.size && b.offset < a.offset + a.size;
}

status handle_reclaim(struct session *session, const struct request *request, struct error *error) {
    struct span span;
    if (span_find(session, request, &span, error) != STATUS_OK)
        return error_prefix(error, "reclaim");
    if (!span.memory)
        return FAIL(error, INVALID_ARGUMENT, "reclaim: span is missing");
    struct reply *reply = span.memory->reclaim = reply_new(session, request->number);
    if (!reply)
        return FAIL_MEMORY(error);
    LIST_EACH (at, &span.memory->leases) {
        struct lease *lease = CONTAINER_OF(at, struct lease, link);
        lease->awaited = overlap(lease->span, span);
        reply->awaited += lease->awaited;
    }
    if (reply->awaited)
        session_set_waiting(session, true);
    else
        answer_reclaim(span.memory);
    return STATUS_OK;
}
