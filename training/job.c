// A job's life, its forward graphs, and the requests that are one piece of work each.
#include "training/internal.h"

#include "scheduler/device.h"

struct job *job_new(struct device *device, struct account *owner) {
    struct job *job = NEW(struct job);
    if (!job)
        return NULL;
    job->device = device;
    list_init(&job->registry);
    list_init(&job->watchers);
    job->account = account_new(owner);
    job->queue = job->account ? queue_new(device, job->account) : NULL;
    if (job->queue && ARRAY_PUSH(&job->metrics, (struct name){"loss"}))
        return job;
    job_close(job);
    return NULL;
}

static void graph_destroy(struct job_graph *graph) {
    for (int c = 0; c < graph->captures.count; c++)
        tensor_release(graph->captures.items[c]);
    routine_release(graph->fed_step);
    text_free(&graph->source);
    ARRAY_FREE(&graph->batch);
    ARRAY_FREE(&graph->captures);
    memory_free(graph);
}

static void destroy(struct job *job) {
    pass_close(&job->run.pass);
    for (int g = 0; g < job->graphs.count; g++)
        graph_destroy(job->graphs.items[g]);
    ARRAY_FREE(&job->graphs);
    ARRAY_FREE(&job->parameters);
    ARRAY_FREE(&job->metrics);
    tensor_release(job->slab);
    tensor_release(job->stop);
    queue_release(job->fence.queue);
    failure_release(job->cause);
    account_release(job->account);
    memory_free(job);
}

void job_close(struct job *job) {
    job->closed = true;
    list_remove(&job->registry);
    progress_answer_watchers(job);
    queue_close(job->queue);
    if (!job->outstanding)
        destroy(job);
}

void job_submit(struct job *job, struct queue *queue, struct work *work) {
    job->outstanding += work->done != NULL;
    work->account = account_keep(job->account);
    work_submit_after(queue, work, &job->fence);
}

void job_work_ended(struct job *job) {
    if (!job->closed) {
        run_advance(job);
        progress_answer_watchers(job);
    }
    if (--job->outstanding == 0 && job->closed)
        destroy(job);
}

void job_note_failure(struct job *job, struct failure *failure) {
    if (!job->cause)
        job->cause = failure_keep(failure);
}

const char *job_state(const struct job *job) {
    return job->run.active ? "running" : job->cause ? "failed" : "idle";
}

static const struct job_parameter *find_parameter(const struct job *job, const char *name) {
    for (int p = 0; p < job->parameters.count; p++)
        if (strcmp(job->parameters.items[p].name.text, name) == 0)
            return &job->parameters.items[p];
    return NULL;
}

status job_add_parameter(struct job *job, const struct name *name, const struct tensor *initial,
                         struct error *error) {
    if (job->parameters.count == LIMIT_JOB_PARAMETERS)
        return FAIL(error, LIMIT_EXCEEDED, "a job has at most %d parameters", LIMIT_JOB_PARAMETERS);
    if (find_parameter(job, name->text))
        return FAIL(error, INVALID_ARGUMENT, "there are two parameters named \"%s\"", name->text);
    if (!dtype_is_floating(initial->type.dtype) || initial->device != job->device)
        return FAIL(error, INVALID_ARGUMENT, "parameter %s is %s on %s, expected a floating dtype on %s",
                    name->text, type_text(&initial->type).text, initial->device->name, job->device->name);
    return ARRAY_PUSH(&job->parameters, (struct job_parameter){*name, initial->type}) ? STATUS_OK
                                                                                      : FAIL_MEMORY(error);
}

static void started(struct work *work) {
    struct answer *answer = work->context;
    struct job *job = answer->job;
    answer->give(answer, work->failure);
    job_work_ended(job);
}

status job_start(struct job *job, struct tensor *const *initial, struct caller caller, struct answer *answer,
                 struct error *error) {
    struct work *filling;
    TRY(state_create(job, initial, caller.request, &filling, error));
    struct work *header = state_write_header(job, job->slab, caller.request);
    if (!header) {
        work_free(filling);
        return FAIL_MEMORY(error);
    }
    answer->job = job;
    filling->done = started;
    filling->context = answer;
    header->private_failure = filling->private_failure = true;
    job_submit(job, caller.queue, header);
    job_submit(job, caller.queue, filling);
    return STATUS_OK;
}

static bool takes(const struct job_graph *graph, enum job_mode mode, const struct type *batch, int columns) {
    bool same = graph->mode == mode && graph->batch.count == columns;
    for (int c = 0; c < columns && same; c++)
        same = type_equal(&graph->batch.items[c], &batch[c]);
    return same;
}

status job_find_graph(const struct job *job, enum job_mode mode, const struct type *batch, int columns,
                      struct job_graph **graph, struct error *error) {
    for (int g = 0; g < job->graphs.count; g++) {
        *graph = job->graphs.items[g];
        if (takes(*graph, mode, batch, columns))
            return STATUS_OK;
    }
    error_set(error, STATUS_FAILED_PRECONDITION, "the job has no %s graph for a batch of",
              mode == JOB_TRAIN ? "train" : "eval");
    for (int c = 0; c < MIN(columns, RANK_MAX); c++)
        error_set(error, error->code, "%s%s %s", error->message, c ? "," : "", type_text(&batch[c]).text);
    return STATUS_FAILED_PRECONDITION;
}

static status check_program(const struct job *job, const struct program *program, struct error *error) {
    if (program->arguments.count < job->parameters.count)
        return FAIL(error, INVALID_ARGUMENT,
                    "the program has %d inputs, expected the job's %d parameters and then a batch",
                    program->arguments.count, job->parameters.count);
    for (int p = 0; p < job->parameters.count; p++)
        if (!type_equal(&program->arguments.items[p], &job->parameters.items[p].type))
            return FAIL(error, INVALID_ARGUMENT, "the program's input %d is %s, expected %s, %s", p,
                        type_text(&program->arguments.items[p]).text, job->parameters.items[p].name.text,
                        type_text(&job->parameters.items[p].type).text);
    if (program->results.count != job->metrics.count)
        return FAIL(error, INVALID_ARGUMENT, "the program has %d results, expected the loss and %d metrics",
                    program->results.count, job->metrics.count - 1);
    for (int m = 0; m < job->metrics.count; m++) {
        const struct type *type = &program->results.items[m];
        if (type->shape.rank != 0 || (m == 0 && !dtype_is_floating(type->dtype)))
            return FAIL(error, INVALID_ARGUMENT, "%s is %s, expected a %s of rank 0",
                        job->metrics.items[m].text, type_text(type).text, m == 0 ? "float" : "tensor");
    }
    if (program->assigned.count)
        return FAIL(error, INVALID_ARGUMENT, "the program assigns to a tensor, and a job's graph may not");
    if (program->captures.count && program->device != job->device)
        return FAIL(error, INVALID_ARGUMENT, "the program captures tensors on %s, and the job is on %s",
                    program->device->name, job->device->name);
    return STATUS_OK;
}

static status copy_tensor(struct job *job, struct operand from, const struct type *type,
                          struct account *owner, struct caller caller, struct tensor **copy,
                          struct error *error) {
    struct work *work;
    *copy = tensor_new(job->device, type, owner);
    status result =
        *copy ? work_copy(from.tensor, from.offset, *copy, caller.request, &work, error) : FAIL_MEMORY(error);
    if (result == STATUS_OK)
        job_submit(job, caller.queue, work);
    else
        tensor_release(*copy);
    return result;
}

static status fill_graph(struct job *job, struct job_graph *graph, const struct program *program,
                         struct caller caller, struct error *error) {
    text_append(&graph->source, program->source.bytes, program->source.size);
    graph->loss = program->results.items[0];
    if (graph->source.failed || !ARRAY_RESERVE(&graph->captures, program->captures.count))
        return FAIL_MEMORY(error);
    for (int i = job->parameters.count; i < program->arguments.count; i++)
        if (!ARRAY_PUSH(&graph->batch, program->arguments.items[i]))
            return FAIL_MEMORY(error);
    for (; graph->captures.count < program->captures.count; graph->captures.count++) {
        struct tensor *captured = program->captures.items[graph->captures.count];
        TRY(copy_tensor(job, (struct operand){captured}, &captured->type, job->account, caller,
                        &graph->captures.items[graph->captures.count], error));
    }
    return ARRAY_PUSH(&job->graphs, graph) ? STATUS_OK : FAIL_MEMORY(error);
}

status job_add_graph(struct job *job, enum job_mode mode, const struct program *program, struct caller caller,
                     struct error *error) {
    TRY(check_program(job, program, error));
    if (job->graphs.count == LIMIT_JOB_GRAPHS)
        return FAIL(error, LIMIT_EXCEEDED, "the job has the limit of %d graphs", LIMIT_JOB_GRAPHS);
    for (int g = 0; g < job->graphs.count; g++)
        if (takes(job->graphs.items[g], mode, program->arguments.items + job->parameters.count,
                  program->arguments.count - job->parameters.count))
            return FAIL(error, ALREADY_EXISTS, "the job has a graph for that mode and batch");
    struct job_graph *graph = NEW(struct job_graph);
    if (!graph)
        return FAIL_MEMORY(error);
    graph->mode = mode;
    status result = fill_graph(job, graph, program, caller, error);
    if (result != STATUS_OK)
        graph_destroy(graph);
    return result;
}

status job_require_trainable(const struct job *job, struct error *error) {
    if (job->run.active)
        return FAIL(error, FAILED_PRECONDITION, "job %s is running", job->name.text);
    if (job->cause)
        return FAIL(error, FAILED_PRECONDITION, "job %s has failed: %s", job->name.text,
                    job->cause->error.message);
    return STATUS_OK;
}

static status find_fed_step(struct job *job, struct tensor *const *batch, int columns,
                            struct job_graph **graph, struct error *error) {
    for (int c = 0; c < columns; c++)
        if (batch[c]->device != job->device)
            return FAIL(error, INVALID_ARGUMENT, "the batch is on %s, and the job on %s",
                        batch[c]->device->name, job->device->name);
    struct type *types = NEW_ARRAY(struct type, columns);
    if (!types)
        return FAIL_MEMORY(error);
    for (int c = 0; c < columns; c++)
        types[c] = batch[c]->type;
    status result = job_find_graph(job, JOB_TRAIN, types, columns, graph, error);
    memory_free(types);
    TRY(result);
    return (*graph)->fed_step ? STATUS_OK
                              : step_build(job, *graph, (struct feed){0}, &(*graph)->fed_step, error);
}

static void stepped(struct work *work) {
    struct job *job = work->context;
    job_note_failure(job, work->failure);
    job_work_ended(job);
}

status job_step(struct job *job, struct tensor *const *batch, int columns, struct caller caller,
                struct tensor **loss, struct error *error) {
    struct job_graph *graph;
    TRY(job_require_trainable(job, error));
    TRY(find_fed_step(job, batch, columns, &graph, error));
    if (job->submitted_steps - job->step_at_last_flush >= FLUSH_STEPS)
        TRY(progress_flush(job, caller, error));
    *loss = tensor_new(job->device, &graph->loss, caller.queue->account);
    struct work *work = *loss ? step_work(job, graph, graph->fed_step, batch,
                                          (struct books){job->slab, job->stop}, caller.request)
                              : NULL;
    if (!work) {
        tensor_release(*loss);
        return FAIL_MEMORY(error);
    }
    work_bind(work, work->input_count, *loss, 0);
    work->done = stepped;
    work->context = job;
    job->submitted_steps++;
    job_submit(job, caller.queue, work);
    return STATUS_OK;
}

status job_tune(struct job *job, const msgpack_object *changes, struct caller caller, struct error *error) {
    struct optimizer tuned = job->optimizer;
    TRY(optimizer_read(changes, true, &tuned, error));
    struct work *work =
        work_amend(job->slab, field_offset(FIELD_HYPERS), tuned.hypers, sizeof tuned.hypers, caller.request);
    if (!work)
        return FAIL_MEMORY(error);
    job->optimizer = tuned;
    job_submit(job, caller.queue, work);
    return STATUS_OK;
}

status job_copy_parameter(struct job *job, const char *name, struct caller caller, struct tensor **copy,
                          struct error *error) {
    const struct job_parameter *parameter = find_parameter(job, name);
    if (!parameter)
        return FAIL(error, NOT_FOUND, "job %s has no parameter \"%s\"", job->name.text, name);
    return copy_tensor(job, (struct operand){job->slab, parameter->offset}, &parameter->type,
                       caller.queue->account, caller, copy, error);
}
