// Creates jobs and sets them to work.
#include "job.h"

#include "dataset.h"
#include "options.h"
#include "reply.h"
#include "request.h"
#include "tensor.h"
#include "types.h"

_Static_assert((int)TD_METRICS_MAX == (int)LIMIT_JOB_METRICS, "td_metrics holds any job's");

static td_status read_optimizer(td_client *td, const td_optimizer *given, td_optimizer *optimizer) {
    // The kind says which defaults fill in a shorter struct.
    *optimizer = (td_optimizer){.size = sizeof *optimizer};
    TD_TRY(OPTIONS_READ(td, td_optimizer, optimizer, given));
    if (optimizer->kind == TD_SGD)
        *optimizer = (td_optimizer)TD_SGD_INIT;
    else if (optimizer->kind == TD_ADAMW)
        *optimizer = (td_optimizer)TD_ADAMW_INIT;
    else
        return REFUSE(td, INVALID_ARGUMENT, "an optimizer's kind is TD_SGD or TD_ADAMW, got %d",
                      (int)optimizer->kind);
    return OPTIONS_READ(td, td_optimizer, optimizer, given);
}

// A setting of another kind of optimizer is sent when it is not zero, for the daemon to refuse.
static void write_optimizer(struct text *out, const td_optimizer *optimizer) {
    bool sgd = optimizer->kind == TD_SGD;
    const struct {
        const char *name;
        double value;
        bool applies;
    } settings[] = {
        {"lr", optimizer->lr, true},
        {"weight_decay", optimizer->weight_decay, true},
        {"momentum", optimizer->momentum, sgd},
        {"dampening", optimizer->dampening, sgd},
        {"beta1", optimizer->beta1, !sgd},
        {"beta2", optimizer->beta2, !sgd},
        {"eps", optimizer->eps, !sgd},
    };
    size_t count = 1 + optimizer->nesterov;
    for (int i = 0; i < COUNT_OF(settings); i++)
        count += settings[i].applies || settings[i].value != 0;
    write_map(out, count);
    WRITE_FIELD(string, out, "kind", sgd ? "sgd" : "adamw");
    if (optimizer->nesterov)
        WRITE_FIELD(bool, out, "nesterov", true);
    for (int i = 0; i < COUNT_OF(settings); i++)
        if (settings[i].applies || settings[i].value != 0)
            WRITE_FIELD(real, out, settings[i].name, settings[i].value);
}

static td_status keep_metric_names(td_job *job, const char *const *names) {
    td_client *td = job->object.td;
    for (; names && *names; names++) {
        if (job->metric_count == TD_METRICS_MAX)
            return REFUSE(td, LIMIT_EXCEEDED, "a job has at most %d metrics", TD_METRICS_MAX);
        msgpack_object name = {.type = MSGPACK_OBJECT_STR, .via.str = {(uint32_t)strlen(*names), *names}};
        TD_TRY((td_status)read_name(&name, "metrics", &job->metrics[job->metric_count++], &td->error));
    }
    return TD_OK;
}

static td_status ask_for_job(td_job *job, const td_parameter *parameters, const td_optimizer *optimizer,
                             const td_job_options *options) {
    td_client *td = job->object.td;
    uint64_t handle = new_handles(td, 1);
    struct text *out = request_begin(td, "job", 4);
    WRITE_FIELD(handle, out, "out", handle);
    WRITE_FIELD(array, out, "parameters", job->parameter_count);
    for (size_t i = 0; i < job->parameter_count; i++) {
        write_map(out, 2);
        WRITE_FIELD(optional_string, out, "name", parameters[i].name);
        WRITE_FIELD(tensor, out, "tensor", parameters[i].tensor);
    }
    WRITE_FIELD(optimizer, out, "optimizer", optimizer);
    WRITE_FIELD(map, out, "options", 3);
    WRITE_FIELD(optional_string, out, "name", options->name);
    WRITE_FIELD(integer, out, "seed", options->seed);
    WRITE_FIELD(array, out, "metrics", job->metric_count);
    for (size_t i = 0; i < job->metric_count; i++)
        write_string(out, job->metrics[i].text);
    TD_TRY(request_ask(td));
    job->object.handle = handle;
    return REPLY_FIELD(name, td, "name", &job->name);
}

static td_status set_up_job(td_job *job, const td_parameter *parameters, const td_optimizer *given_optimizer,
                            const td_job_options *given_options) {
    td_client *td = job->object.td;
    td_optimizer optimizer;
    td_job_options options = TD_JOB_OPTIONS_INIT;
    TD_TRY(read_optimizer(td, given_optimizer, &optimizer));
    TD_TRY(OPTIONS_READ(td, td_job_options, &options, given_options));
    TD_TRY(keep_metric_names(job, options.metrics));
    for (size_t i = 0; i < job->parameter_count; i++)
        TD_TRY(types_find(td, "td_job_create", TD_TENSORS(parameters[i].tensor), &job->parameters[i]));
    return ask_for_job(job, parameters, &optimizer, &options);
}

td_status td_job_create(td_client *td, const td_parameter *parameters, size_t parameter_count,
                        td_loss_function *loss, void *context, const td_optimizer *optimizer,
                        const td_job_options *options, td_job **job) {
    *job = NULL;
    td_job *made = object_new(td, sizeof *made, parameter_count);
    if (!made)
        return REFUSE_MEMORY(td);
    made->loss = loss;
    made->context = context;
    made->parameter_count = parameter_count;
    td_status code = set_up_job(made, parameters, optimizer, options);
    if (code == TD_OK)
        *job = made;
    else
        td_job_free(made);
    return code;
}

void td_job_free(td_job *job) {
    if (!job)
        return;
    td_client *td = job->object.td;
    object_free(&job->object);
    td_flush(td); // A run would go on for as long as its free lay in the buffer.
}

const char *td_job_name(const td_job *job) {
    return job->name.text;
}

static td_status send_step(td_job *job, td_tensors batch, const uint64_t *loss) {
    TD_TRY(job_prepare_step(job, batch));
    struct text *out = request_begin(job->object.td, "job_step", loss ? 3 : 2);
    WRITE_FIELD(handle, out, "job", job->object.handle);
    WRITE_FIELD(tensors, out, "batch", batch);
    if (loss)
        WRITE_FIELD(handle, out, "out", *loss);
    return request_send(job->object.td);
}

td_status td_job_step(td_job *job, td_tensors batch, td_tensor *loss) {
    if (!loss)
        return send_step(job, batch, NULL);
    uint64_t handle = new_handles(job->object.td, 1);
    return tensors_give(send_step(job, batch, &handle), handle, loss, 1);
}

td_status td_job_run(td_job *job, const td_dataset *dataset, const td_run_options *options) {
    td_client *td = job->object.td;
    td_run_options run = TD_RUN_OPTIONS_INIT;
    TD_TRY(OPTIONS_READ(td, td_run_options, &run, options));
    TD_TRY(job_prepare_pass(job, true, dataset, run.batch_size, run.drop_last));
    struct text *out = request_begin(td, "job_run", 3);
    WRITE_FIELD(handle, out, "job", job->object.handle);
    WRITE_FIELD(handle, out, "dataset", dataset->object.handle);
    WRITE_FIELD(map, out, "options", run.flush_every ? 5 : 4);
    if (run.flush_every)
        WRITE_FIELD(integer, out, "flush_every", run.flush_every);
    WRITE_FIELD(integer, out, "batch_size", run.batch_size);
    WRITE_FIELD(integer, out, run.steps ? "steps" : "epochs", run.steps ? run.steps : run.epochs);
    WRITE_FIELD(bool, out, "shuffle", run.shuffle);
    WRITE_FIELD(bool, out, "drop_last", run.drop_last);
    return request_ask(td);
}

td_status td_job_evaluate(td_job *job, const td_dataset *dataset, int64_t batch_size, td_metrics *metrics) {
    TD_TRY(job_prepare_pass(job, false, dataset, batch_size, false));
    struct text *out = request_begin(job->object.td, "job_evaluate", 3);
    WRITE_FIELD(handle, out, "job", job->object.handle);
    WRITE_FIELD(handle, out, "dataset", dataset->object.handle);
    WRITE_FIELD(map, out, "options", 1);
    WRITE_FIELD(integer, out, "batch_size", batch_size);
    TD_TRY(request_ask(job->object.td));
    return job_read_metrics(job, metrics);
}

td_status td_job_tune(td_job *job, const char *name, double value) {
    struct text *out = request_begin(job->object.td, "job_tune", 2);
    WRITE_FIELD(handle, out, "job", job->object.handle);
    WRITE_FIELD(map, out, "optimizer", 1);
    WRITE_FIELD(real, out, name, value);
    return request_ask(job->object.td);
}

td_status td_job_parameter(td_job *job, const char *name, td_tensor *tensor) {
    td_client *td = job->object.td;
    uint64_t handle = new_handles(td, 1);
    struct text *out = request_begin(td, "job_parameter", 3);
    WRITE_FIELD(handle, out, "job", job->object.handle);
    WRITE_FIELD(string, out, "name", name);
    WRITE_FIELD(handle, out, "out", handle);
    return tensors_give(request_queue(td), handle, tensor, 1);
}
