// The requests that make a dataset. The session waits for each errand, which is the back-pressure on its
// bytes.
#include "daemon/session/session.h"

#include "training/data/intake.h"

// A dataset that is not whole yet.
struct arrival {
    struct errand errand;
    struct errands *errands;
    struct account *user;
    struct intake *intake;
    struct handle *handle; // NULL once that has let go of this.

    struct reply *reply; // Of the request that the session is waiting for, or NULL.
    enum { AT_DATASET, AT_WRITE, AT_FINISH } stage;
    bool begun;
    struct blob *chunk;
    struct dataset *dataset; // The result.

    // Of one that is copied from tensors.
    ARRAY(struct tensor *) tensors;
    int column;
    int64_t offset;
};

static struct arrival *arrival_of(struct errand *errand) {
    return CONTAINER_OF(errand, struct arrival, errand);
}

static status run_begin(struct errand *errand, struct error *error) {
    struct arrival *arrival = arrival_of(errand);
    return intake_begin(arrival->intake, &arrival->begun, &arrival->dataset, error);
}

static status run_write(struct errand *errand, struct error *error) {
    const struct arrival *arrival = arrival_of(errand);
    return intake_write(arrival->intake, arrival->chunk->bytes, arrival->chunk->size, error);
}

static status run_finish(struct errand *errand, struct error *error) {
    struct arrival *arrival = arrival_of(errand);
    return intake_finish(arrival->intake, &arrival->dataset, error);
}

static status run_free(struct errand *errand, struct error *error) {
    (void)error;
    intake_free(arrival_of(errand)->intake);
    return STATUS_OK;
}

static void freed(struct errand *errand) {
    memory_free(arrival_of(errand));
}

static void errand_ended(struct errand *errand);

static void run(struct arrival *arrival, status (*step)(struct errand *, struct error *)) {
    arrival->errand =
        (struct errand){step, step == run_free ? freed : errand_ended, .account = arrival->user};
    errands_add(arrival->errands, ERRANDS_FILES, &arrival->errand);
}

void arrival_release(struct arrival *arrival) {
    arrival->handle = NULL;
    if (arrival->reply)
        return;
    for (int c = 0; c < arrival->tensors.count; c++)
        tensor_release(arrival->tensors.items[c]);
    ARRAY_FREE(&arrival->tensors);
    blob_release(arrival->chunk);
    dataset_release(arrival->dataset);
    run(arrival, run_free);
}

static void reply_dataset(const struct reply *reply, const struct dataset *dataset, bool held) {
    struct frame frame = reply_begin(reply->session, reply->request, 2);
    WRITE_FIELD(bool, frame.out, "held", held);
    WRITE_FIELD(array, frame.out, "columns", (size_t)dataset->column_count);
    for (int c = 0; c < dataset->column_count; c++) {
        write_map(frame.out, 2);
        write_type(frame.out, &dataset->columns[c]);
    }
    reply_end(frame, NULL, 0);
}

static void answer(struct arrival *arrival, const struct reply *reply) {
    const struct dataset *whole = arrival->dataset;
    if (arrival->stage == AT_DATASET)
        reply_dataset(reply, whole ? whole : intake_description(arrival->intake), whole != NULL);
    else if (arrival->stage == AT_FINISH)
        reply_end(reply_begin(reply->session, reply->request, 0), NULL, 0);
    if (!whole)
        return;
    arrival->handle->kind = HANDLE_DATASET;
    arrival->handle->dataset = dataset_keep(arrival->dataset);
    arrival_release(arrival);
}

// The session goes on. A write's failure stays in the handle, for dataset_finish.
static void end_request(struct arrival *arrival, struct failure *failure) {
    struct reply *reply = arrival->reply;
    arrival->reply = NULL;
    if (failure && arrival->stage != AT_WRITE)
        reply_failure(reply->session, reply->request, failure);
    if (!arrival->handle)
        arrival_release(arrival);
    else if (!failure)
        answer(arrival, reply);
    else if (arrival->stage == AT_DATASET)
        handle_remove(reply->session, arrival->handle);
    else
        handle_poison(arrival->handle, failure);
    session_set_waiting(reply->session, false);
    reply_free(reply);
}

static void downloaded(struct work *work) {
    struct arrival *arrival = work->context;
    arrival->offset += work->size;
    if (arrival->offset == type_bytes(&arrival->tensors.items[arrival->column]->type)) {
        arrival->column++;
        arrival->offset = 0;
    }
    if (work->failure || !arrival->handle)
        end_request(arrival, work->failure);
    else
        run(arrival, run_write);
}

static void download_chunk(struct arrival *arrival) {
    struct operand from = {arrival->tensors.items[arrival->column], arrival->offset};
    int64_t size = MIN(type_bytes(&from.tensor->type) - from.offset, LIMIT_PAYLOAD_BYTES);
    arrival->chunk = blob_in_transit(arrival->user, size);
    struct work *work =
        arrival->chunk ? work_download_to(from, (struct piece){arrival->chunk}, size, arrival->reply->request)
                       : NULL;
    if (!work) {
        end_request(arrival, failure_of_memory());
        return;
    }
    work->done = downloaded;
    work->context = arrival;
    work->private_failure = true;
    work_submit(arrival->reply->session->lanes[from.tensor->device->number]->queue, work);
}

static void errand_ended(struct errand *errand) {
    struct arrival *arrival = arrival_of(errand);
    blob_release(arrival->chunk);
    arrival->chunk = NULL;
    if (errand->error.code != STATUS_OK) {
        error_prefix(&errand->error, "dataset");
        struct failure *failure = failure_new(&errand->error, arrival->reply->request);
        end_request(arrival, failure);
        failure_release(failure);
    } else if (!arrival->handle || arrival->dataset || (arrival->begun && !arrival->tensors.count)) {
        end_request(arrival, NULL);
    } else if (!arrival->begun) {
        run(arrival, run_begin);
    } else if (arrival->column < arrival->tensors.count) {
        download_chunk(arrival);
    } else {
        run(arrival, run_finish);
    }
}

static status wait_for(struct session *session, const struct request *request, struct arrival *arrival,
                       status (*step)(struct errand *, struct error *), struct error *error) {
    arrival->reply = reply_new(session, request->number);
    if (!arrival->reply)
        return FAIL_MEMORY(error);
    arrival->stage = step == run_begin ? AT_DATASET : step == run_write ? AT_WRITE : AT_FINISH;
    session_set_waiting(session, true);
    run(arrival, step);
    return STATUS_OK;
}

// A live or named tensor is copied first, since it may change between two chunks.
static status take_tensor(struct session *session, const struct request *request, struct tensor *tensor,
                          struct arrival *arrival, struct error *error) {
    struct caller caller;
    TRY(session_caller(session, tensor->device, request, &caller, error));
    struct tensor *kept =
        tensor->whole ? tensor_new(tensor->device, &tensor->type, session->account) : tensor_keep(tensor);
    if (!kept || !ARRAY_PUSH(&arrival->tensors, kept)) {
        tensor_release(kept);
        return FAIL_MEMORY(error);
    }
    if (kept == tensor)
        return STATUS_OK;
    struct work *work;
    TRY(work_copy(tensor, 0, kept, request->number, &work, error));
    work->private_failure = true;
    work_submit(caller.queue, work);
    return STATUS_OK;
}

static status take_tensors(struct session *session, const struct request *request, struct arrival *arrival,
                           struct type *columns, int *count, struct error *error) {
    struct tensor **tensors;
    status result = handles_expect_tensors(session, message_find(&request->body, "tensors"), "tensors",
                                           &tensors, count, error);
    if (result == STATUS_OK)
        result = dataset_check_column_count(*count, error);
    for (int c = 0; result == STATUS_OK && c < *count; c++) {
        columns[c] = tensors[c]->type;
        result = take_tensor(session, request, tensors[c], arrival, error);
    }
    memory_free(tensors);
    return result;
}

static status begin(struct session *session, const struct request *request, struct arrival *arrival,
                    struct error *error) {
    const msgpack_object *list = message_find(&request->body, "columns");
    struct type columns[LIMIT_DATASET_COLUMNS];
    struct name digest;
    int count;
    if (!list == !message_find(&request->body, "tensors"))
        return FAIL(error, INVALID_ARGUMENT, "expected either columns or tensors");
    if (list) {
        TRY(dataset_read_columns(list, columns, &count, error));
        TRY(FIELD(name, &request->body, "digest", &digest, error));
    } else {
        TRY(take_tensors(session, request, arrival, columns, &count, error));
    }
    TRY(intake_new(session->service->datasets, session->user->name.text, columns, count,
                   list ? digest.text : NULL, &arrival->intake, error));
    return wait_for(session, request, arrival, run_begin, error);
}

status handle_dataset(struct session *session, const struct request *request, struct error *error) {
    struct arrival *arrival = NEW(struct arrival);
    if (!arrival)
        return FAIL_MEMORY(error);
    arrival->errands = &session->service->errands;
    arrival->user = session->user->account;
    struct handle like = {HANDLE_ARRIVAL, .arrival = arrival};
    if (handle_add(session, message_find(&request->body, "out"), like, &arrival->handle, error) != STATUS_OK)
        return error_prefix(error, "dataset");
    if (begin(session, request, arrival, error) == STATUS_OK)
        return STATUS_OK;
    handle_remove(session, arrival->handle);
    return error_prefix(error, "dataset");
}

status handle_dataset_write(struct session *session, const struct request *request, struct error *error) {
    struct handle *handle;
    if (handle_expect(session, message_find(&request->body, "dataset"), "dataset", HANDLE_ARRIVAL, &handle,
                      error) != STATUS_OK)
        return session->cause ? STATUS_OK : error_prefix(error, "dataset_write");
    struct arrival *arrival = handle->arrival;
    const char *bytes;
    int64_t size;
    TRY(span_or_payload(session, request, &bytes, &size, error));
    arrival->chunk = blob_in_transit(arrival->user, size);
    if (arrival->chunk && size)
        memcpy(arrival->chunk->bytes, bytes, (size_t)size);
    if (!arrival->chunk || wait_for(session, request, arrival, run_write, error) != STATUS_OK)
        handle_poison(handle, failure_of_memory());
    return STATUS_OK;
}

status handle_dataset_finish(struct session *session, const struct request *request, struct error *error) {
    struct handle *handle;
    TRY(handle_find(session, message_find(&request->body, "dataset"), "dataset", &handle, error));
    if (handle->kind == HANDLE_ARRIVAL)
        return wait_for(session, request, handle->arrival, run_finish, error);
    if (handle->kind != HANDLE_DATASET)
        return handle_mismatch(handle, HANDLE_DATASET, error);
    reply_end(reply_begin(session, request->number, 0), NULL, 0);
    return STATUS_OK;
}

status handle_expect_dataset(struct session *session, const msgpack_object *object, const char *what,
                             struct dataset **dataset, struct error *error) {
    struct handle *handle;
    TRY(handle_expect(session, object, what, HANDLE_DATASET, &handle, error));
    *dataset = handle->dataset;
    return STATUS_OK;
}
