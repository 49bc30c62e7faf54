// Records a job's loss function for each mode and set of batch types that it meets.
#include "job.h"

#include "dataset.h"
#include "record.h"
#include "request.h"
#include "types.h"

struct recorded_pass {
    const td_job *job;
    bool training;
};

static td_status run_pass(td_client *td, td_tensors inputs, td_tensor *results, void *context) {
    const struct recorded_pass *recorded = context;
    const td_job *job = recorded->job;
    td_pass pass = {
        .parameters = {inputs.items, job->parameter_count},
        .batch = {inputs.items + job->parameter_count, inputs.count - job->parameter_count},
        .training = recorded->training,
    };
    TD_TRY(job->loss(td, &pass, job->context));
    TD_TRY((td_status)td->error.code); // A call that failed says more than the tensor that it left unset.
    if (pass.loss.kind != TD_KIND_HANDLE)
        return REFUSE(td, INVALID_ARGUMENT, "the loss function did not set pass->loss to a tensor");
    results[0] = pass.loss;
    for (size_t i = 0; i < job->metric_count; i++) {
        if (pass.metrics[i].kind != TD_KIND_HANDLE)
            return REFUSE(td, INVALID_ARGUMENT,
                          "the loss function did not set pass->metrics[%zu], \"%s\", to a tensor", i,
                          job->metrics[i].text);
        results[1 + i] = pass.metrics[i];
    }
    return TD_OK;
}

static td_status send_graph(td_job *job, struct variant *graph) {
    td_client *td = job->object.td;
    TD_TRY(record(td, run_pass, &(struct recorded_pass){job, graph->training}, graph));
    struct text *out = request_begin(td, "job_graph", 3);
    WRITE_FIELD(handle, out, "job", job->object.handle);
    WRITE_FIELD(string, out, "mode", graph->training ? "train" : "eval");
    WRITE_FIELD(handle, out, "program", graph->program);
    td_status code = request_ask(td);
    request_free(td, graph->program);
    graph->program = 0;
    return code;
}

// The batch's types are left for the caller to fill in.
static td_status new_graph(td_job *job, bool training, size_t column_count, struct variant **graph) {
    td_client *td = job->object.td;
    if (td->recording)
        return REFUSE(td, FAILED_PRECONDITION, "a job cannot train or evaluate while a function is recorded");
    *graph = variant_new(job->parameter_count + column_count, 1 + job->metric_count);
    if (!*graph)
        return REFUSE_MEMORY(td);
    (*graph)->training = training;
    memcpy((*graph)->types, job->parameters, job->parameter_count * sizeof(struct type));
    return TD_OK;
}

// Takes the graph.
static td_status offer_graph(td_job *job, struct variant *graph) {
    bool known = variant_find(&job->object, graph);
    td_status code = known ? TD_OK : send_graph(job, graph);
    if (known || code != TD_OK)
        memory_free(graph);
    else
        list_append(&job->object.variants, &graph->link);
    return code;
}

td_status job_prepare_step(td_job *job, td_tensors batch) {
    struct variant *graph;
    TD_TRY(new_graph(job, true, batch.count, &graph));
    td_status code = types_find(job->object.td, "td_job_step", batch, graph->types + job->parameter_count);
    if (code == TD_OK)
        return offer_graph(job, graph);
    memory_free(graph);
    return code;
}

static td_status prepare_batch(td_job *job, bool training, const td_dataset *dataset, int64_t size) {
    struct variant *graph;
    TD_TRY(new_graph(job, training, dataset->column_count, &graph));
    struct type *batch = graph->types + job->parameter_count;
    for (size_t i = 0; i < dataset->column_count; i++) {
        batch[i] = dataset->columns[i];
        batch[i].shape.sizes[0] = size;
    }
    return offer_graph(job, graph);
}

td_status job_prepare_pass(td_job *job, bool training, const td_dataset *dataset, int64_t batch_size,
                           bool drop_last) {
    if (batch_size < 1)
        return REFUSE(job->object.td, INVALID_ARGUMENT, "a batch size is at least 1, got %lld",
                      (long long)batch_size);
    if (dataset->samples >= batch_size)
        TD_TRY(prepare_batch(job, training, dataset, batch_size));
    int64_t rest = dataset->samples % batch_size;
    return rest && !drop_last ? prepare_batch(job, training, dataset, rest) : TD_OK;
}
