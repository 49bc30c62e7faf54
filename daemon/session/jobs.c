// Requests about datasets and jobs.
#include "daemon/session/session.h"

#include <inttypes.h>
#include <stdio.h>

static status reply_empty(struct session *session, const struct request *request) {
    reply_end(reply_begin(session, request->number, 0), NULL, 0);
    return STATUS_OK;
}

static status make_dataset(struct session *session, const struct request *request, struct dataset **dataset,
                           struct error *error) {
    struct tensor **columns;
    int count;
    TRY(handles_check_new(session, request, -1, error));
    status result = handles_expect_tensors(session, message_find(&request->body, "columns"), "columns",
                                           &columns, &count, error);
    if (result == STATUS_OK)
        result = count <= LIMIT_RESULTS ? dataset_new(columns, count, dataset, error)
                                        : FAIL(error, LIMIT_EXCEEDED, "%d columns are past the limit of %d",
                                               count, LIMIT_RESULTS);
    memory_free(columns);
    return result;
}

status handle_dataset(struct session *session, const struct request *request, struct error *error) {
    struct dataset *dataset;
    if (make_dataset(session, request, &dataset, error) != STATUS_OK)
        return error_prefix(error, "dataset");
    TRY(handle_add(session, request_out(request, 0), (struct handle){HANDLE_DATASET, .dataset = dataset},
                   NULL, error));
    struct frame frame = reply_begin(session, request->number, 2);
    WRITE_FIELD(integer, frame.out, "samples", dataset->samples);
    WRITE_FIELD(array, frame.out, "columns", (size_t)dataset->column_count);
    for (int c = 0; c < dataset->column_count; c++) {
        struct type sample = dataset->columns[c]->type;
        memmove(sample.shape.sizes, sample.shape.sizes + 1, sizeof(int64_t) * (size_t)--sample.shape.rank);
        write_map(frame.out, 2);
        write_type(frame.out, &sample);
    }
    reply_end(frame, NULL, 0);
    return STATUS_OK;
}

static bool name_is_taken(const struct session *session, const char *name) {
    LIST_EACH (at, &session->service->jobs) {
        const struct job *job = CONTAINER_OF(at, struct job, registry);
        if (account_user(job->account) == session->user->account && strcmp(job->name.text, name) == 0)
            return true;
    }
    return false;
}

static status read_metrics(struct job *job, const msgpack_object *options, struct error *error) {
    msgpack_object_array metrics = {0};
    TRY(OPTIONAL_FIELD(array, options, "metrics", &metrics, error));
    if (metrics.size > LIMIT_JOB_METRICS)
        return FAIL(error, LIMIT_EXCEEDED, "%u metrics are past the limit of %d", metrics.size,
                    LIMIT_JOB_METRICS);
    for (uint32_t i = 0; i < metrics.size; i++) {
        struct name name;
        TRY(read_name(&metrics.ptr[i], "metrics", &name, error));
        for (int m = 0; m < job->metrics.count; m++)
            if (strcmp(job->metrics.items[m].text, name.text) == 0)
                return FAIL(error, INVALID_ARGUMENT, "there are two metrics named \"%s\"", name.text);
        if (!ARRAY_PUSH(&job->metrics, name))
            return FAIL_MEMORY(error);
    }
    return STATUS_OK;
}

static status read_job_options(struct session *session, struct job *job, const msgpack_object *options,
                               struct error *error) {
    if (options)
        TRY(message_check_keys(options, "a job", (const char *[]){"name", "seed", "metrics", NULL}, error));
    TRY(OPTIONAL_FIELD(integer, options, "seed", &job->seed, error));
    TRY(OPTIONAL_FIELD(name, options, "name", &job->name, error));
    if (name_is_taken(session, job->name.text))
        return FAIL(error, ALREADY_EXISTS, "you have a job named \"%s\"", job->name.text);
    while (!job->name.text[0] || name_is_taken(session, job->name.text))
        snprintf(job->name.text, sizeof job->name.text, "job-%" PRId64, ++session->service->jobs_named);
    return read_metrics(job, options, error);
}

static status find_initial(struct session *session, const msgpack_object *parameter, struct tensor **tensor,
                           struct error *error) {
    struct handle *handle;
    TRY(handle_expect(session, message_find(parameter, "tensor"), "a parameter", HANDLE_TENSOR, &handle,
                      error));
    *tensor = handle->tensor;
    return STATUS_OK;
}

static void job_started(struct answer *answer, const struct failure *failure) {
    struct reply *reply = CONTAINER_OF(answer, struct reply, answer);
    struct session *session = reply->session;
    if (failure) {
        reply_failure(session, reply->request, failure);
        if (session->connection)
            handle_remove(session, map_get(&session->handles, reply->handle));
    } else {
        struct frame frame = reply_begin(session, reply->request, 1);
        WRITE_FIELD(string, frame.out, "name", answer->job->name.text);
        reply_end(frame, NULL, 0);
    }
    session_set_waiting(session, false);
    reply_free(reply);
}

// The reply is given by `give`, unless the job refuses the request: see submitted().
static status new_answer(struct session *session, const struct request *request,
                         void (*give)(struct answer *, const struct failure *), struct reply **reply,
                         struct error *error) {
    *reply = reply_new(session, request->number);
    if (!*reply)
        return FAIL_MEMORY(error);
    (*reply)->answer.give = give;
    return STATUS_OK;
}

static status submitted(struct reply *reply, status result) {
    if (result != STATUS_OK)
        reply_free(reply);
    return result;
}

static status set_up_job(struct session *session, const struct request *request, const struct handle *handle,
                         msgpack_object_array parameters, struct tensor **initial, struct error *error) {
    struct job *job = handle->job;
    for (uint32_t p = 0; p < parameters.size; p++) {
        struct name name;
        TRY(FIELD(name, &parameters.ptr[p], "name", &name, error));
        TRY(find_initial(session, &parameters.ptr[p], &initial[p], error));
        TRY(job_add_parameter(job, &name, initial[p], error));
    }
    TRY(optimizer_read(message_find(&request->body, "optimizer"), false, &job->optimizer, error));
    TRY(read_job_options(session, job, message_find(&request->body, "options"), error));

    struct caller caller;
    struct reply *reply;
    TRY(session_caller(session, job->device, request, &caller, error));
    TRY(new_answer(session, request, job_started, &reply, error));
    reply->handle = handle->number;
    TRY(submitted(reply, job_start(job, initial, caller, &reply->answer, error)));
    list_append(&session->service->jobs, &job->registry);
    session_set_waiting(session, true);
    return STATUS_OK;
}

status handle_job(struct session *session, const struct request *request, struct error *error) {
    msgpack_object_array parameters;
    struct tensor *first;
    struct handle *handle;
    TRY(FIELD(array, &request->body, "parameters", &parameters, error));
    if (parameters.size == 0)
        return FAIL(error, INVALID_ARGUMENT, "a job has at least one parameter");
    TRY(find_initial(session, parameters.ptr, &first, error));
    struct job *job = job_new(first->device, session->account);
    if (!job)
        return FAIL_MEMORY(error);
    TRY(handle_add(session, message_find(&request->body, "out"), (struct handle){HANDLE_JOB, .job = job},
                   &handle, error));

    struct tensor **initial = NEW_ARRAY(struct tensor *, parameters.size);
    status result =
        initial ? set_up_job(session, request, handle, parameters, initial, error) : FAIL_MEMORY(error);
    memory_free(initial);
    if (result != STATUS_OK)
        handle_remove(session, handle);
    return result;
}

// The request's job, and the queue to reach it through.
static status find_job(struct session *session, const struct request *request, struct job **job,
                       struct caller *caller, struct error *error) {
    struct handle *handle;
    TRY(handle_expect(session, message_find(&request->body, "job"), "job", HANDLE_JOB, &handle, error));
    *job = handle->job;
    return session_caller(session, handle->job->device, request, caller, error);
}

status handle_job_graph(struct session *session, const struct request *request, struct error *error) {
    struct job *job;
    struct caller caller;
    struct handle *program;
    TRY(find_job(session, request, &job, &caller, error));
    TRY(handle_expect(session, message_find(&request->body, "program"), "program", HANDLE_PROGRAM, &program,
                      error));
    const msgpack_object *mode = message_find(&request->body, "mode");
    if (!message_is_text(mode, "train") && !message_is_text(mode, "eval"))
        return FAIL(error, INVALID_ARGUMENT, "mode: expected \"train\" or \"eval\"");
    TRY(job_add_graph(job, message_is_text(mode, "train") ? JOB_TRAIN : JOB_EVAL, program->program, caller,
                      error));
    return reply_empty(session, request);
}

status handle_job_step(struct session *session, const struct request *request, struct error *error) {
    struct job *job;
    struct caller caller;
    struct tensor **batch, *loss;
    int columns;
    const msgpack_object *out = message_find(&request->body, "out");
    if (session->recording)
        return FAIL(error, FAILED_PRECONDITION, "a training step cannot be part of a program");
    if (out)
        TRY(handles_check_new(session, request, -1, error));
    TRY(find_job(session, request, &job, &caller, error));
    if (job->cause) // As the step would have failed, had it been queued behind the bad one.
        return session_fail_with(session, job->cause, error);
    status result = handles_expect_tensors(session, message_find(&request->body, "batch"), "batch", &batch,
                                           &columns, error);
    if (result == STATUS_OK)
        result = job_step(job, batch, columns, caller, &loss, error);
    memory_free(batch);
    TRY(result);
    if (out)
        return handle_add_tensor(session, out, loss, error);
    tensor_release(loss);
    return STATUS_OK;
}

static status find_dataset(struct session *session, const struct request *request, struct dataset **dataset,
                           struct error *error) {
    struct handle *handle;
    TRY(handle_expect(session, message_find(&request->body, "dataset"), "dataset", HANDLE_DATASET, &handle,
                      error));
    *dataset = handle->dataset;
    return STATUS_OK;
}

status handle_job_run(struct session *session, const struct request *request, struct error *error) {
    static const char *const known[] = {"batch_size", "epochs",      "steps", "shuffle",
                                        "drop_last",  "flush_every", NULL};
    const msgpack_object *map = message_find(&request->body, "options");
    struct run_options options = {.flush_every = FLUSH_STEPS, .shuffle = true};
    TRY(message_check_keys(map, "a run", known, error));
    TRY(FIELD(integer, map, "batch_size", &options.batch_size, error));
    TRY(OPTIONAL_FIELD(integer, map, "epochs", &options.epochs, error));
    TRY(OPTIONAL_FIELD(integer, map, "steps", &options.steps, error));
    TRY(OPTIONAL_FIELD(integer, map, "flush_every", &options.flush_every, error));
    TRY(OPTIONAL_FIELD(bool, map, "shuffle", &options.shuffle, error));
    TRY(OPTIONAL_FIELD(bool, map, "drop_last", &options.drop_last, error));

    struct job *job;
    struct caller caller;
    struct dataset *dataset;
    TRY(find_job(session, request, &job, &caller, error));
    TRY(find_dataset(session, request, &dataset, error));
    TRY(job_run(job, dataset, &options, caller, error));
    return reply_empty(session, request);
}

static void write_metrics(struct text *out, const struct job *job, const double *means, bool measured) {
    WRITE_FIELD(map, out, "metrics", measured ? (size_t)job->metrics.count : 0);
    for (int m = 0; m < job->metrics.count && measured; m++)
        WRITE_FIELD(real, out, job->metrics.items[m].text, means[m]);
}

static void write_status(const struct reply *reply, const struct job *job) {
    struct frame frame = reply_begin(reply->session, reply->request, job->cause ? 7 : 6);
    WRITE_FIELD(string, frame.out, "state", job_state(job));
    WRITE_FIELD(integer, frame.out, "step", job->step);
    WRITE_FIELD(integer, frame.out, "last_step", job->run.last_step);
    WRITE_FIELD(integer, frame.out, "epoch", job->epoch);
    WRITE_FIELD(real, frame.out, "device_seconds", account_seconds(job->account));
    write_metrics(frame.out, job, job->means, job->measured);
    if (job->cause) {
        WRITE_FIELD(map, frame.out, "cause", 2);
        WRITE_FIELD(string, frame.out, "code", status_name(job->cause->error.code));
        WRITE_FIELD(string, frame.out, "message", job->cause->error.message);
    }
    reply_end(frame, NULL, 0);
}

static void job_watched(struct answer *answer, const struct failure *failure) {
    struct reply *reply = CONTAINER_OF(answer, struct reply, answer);
    if (failure)
        reply_failure(reply->session, reply->request, failure);
    else
        write_status(reply, answer->job);
    reply_free(reply);
}

status handle_job_watch(struct session *session, const struct request *request, struct error *error) {
    struct job *job;
    struct caller caller;
    struct reply *reply;
    int64_t after = INT64_MAX;
    TRY(OPTIONAL_FIELD(integer, &request->body, "after", &after, error));
    TRY(find_job(session, request, &job, &caller, error));
    TRY(new_answer(session, request, job_watched, &reply, error));
    return submitted(reply, job_watch(job, after, caller, &reply->answer, error));
}

static void job_evaluated(struct answer *answer, const struct failure *failure) {
    struct reply *reply = CONTAINER_OF(answer, struct reply, answer);
    if (failure) {
        reply_failure(reply->session, reply->request, failure);
    } else {
        struct frame frame = reply_begin(reply->session, reply->request, 1);
        write_metrics(frame.out, answer->job, answer->means, true);
        reply_end(frame, NULL, 0);
    }
    session_set_waiting(reply->session, false);
    reply_free(reply);
}

status handle_job_evaluate(struct session *session, const struct request *request, struct error *error) {
    const msgpack_object *options = message_find(&request->body, "options");
    int64_t batch_size;
    TRY(message_check_keys(options, "an evaluation", (const char *[]){"batch_size", NULL}, error));
    TRY(FIELD(integer, options, "batch_size", &batch_size, error));

    struct job *job;
    struct caller caller;
    struct dataset *dataset;
    struct reply *reply;
    TRY(find_job(session, request, &job, &caller, error));
    TRY(find_dataset(session, request, &dataset, error));
    TRY(new_answer(session, request, job_evaluated, &reply, error));
    TRY(submitted(reply, job_evaluate(job, dataset, batch_size, caller, &reply->answer, error)));
    session_set_waiting(session, true); // Each holds graphs of its own, so they do not pile up.
    return STATUS_OK;
}

status handle_job_tune(struct session *session, const struct request *request, struct error *error) {
    struct job *job;
    struct caller caller;
    TRY(find_job(session, request, &job, &caller, error));
    TRY(job_tune(job, message_find(&request->body, "optimizer"), caller, error));
    return reply_empty(session, request);
}

status handle_job_parameter(struct session *session, const struct request *request, struct error *error) {
    struct job *job;
    struct caller caller;
    struct name name;
    struct tensor *copy;
    TRY(FIELD(name, &request->body, "name", &name, error));
    TRY(handles_check_new(session, request, -1, error));
    TRY(find_job(session, request, &job, &caller, error));
    TRY(job_copy_parameter(job, name.text, caller, &copy, error));
    return handle_add_tensor(session, request_out(request, 0), copy, error);
}
