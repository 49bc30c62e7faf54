// The layout of a job's state, and its first contents.
#include "training/internal.h"

#include "scheduler/device.h"

struct type field_type(int field) {
    if (field == FIELD_HYPERS)
        return (struct type){DTYPE_FLOAT64, SHAPE(HYPERS_MAX)};
    return (struct type){field >= FIELD_SUMS ? DTYPE_FLOAT64 : DTYPE_INT64};
}

struct work *state_write_header(const struct job *job, struct tensor *tensor, int64_t request) {
    struct work *work = work_upload(tensor, 0, NULL, field_offset(field_count(job)), request);
    if (work) {
        memcpy(work->bytes + field_offset(FIELD_HYPERS), job->optimizer.hypers, sizeof job->optimizer.hypers);
        memcpy(work->bytes + field_offset(FIELD_SEED), &job->seed, sizeof job->seed);
    }
    return work;
}

int64_t header_integer(const char *header, int field) {
    int64_t integer;
    memcpy(&integer, header + field_offset(field), sizeof integer);
    return integer;
}

bool header_means(const struct job *job, const char *header, double *means) {
    int64_t samples = header_integer(header, FIELD_SAMPLES);
    for (int m = 0; m < job->metrics.count && samples; m++) {
        memcpy(&means[m], header + field_offset(FIELD_SUMS + m), sizeof means[m]);
        means[m] /= (double)samples;
    }
    return samples > 0;
}

static status lay_out(struct job *job, struct error *error) {
    int64_t size = field_offset(field_count(job));
    for (int p = 0; p < job->parameters.count; p++) {
        job->parameters.items[p].offset = size;
        size = slot_offset(&job->parameters.items[p], 1 + job->optimizer.slots);
        if (size > job->device->pool.limit)
            return FAIL(error, OUT_OF_MEMORY,
                        "the parameters and the optimizer's state need more than the %s that %s has",
                        size_text(job->device->pool.limit).text, job->device->name);
    }
    job->slab = tensor_of_bytes(job->device, size, job->account);
    job->stop = tensor_of_bytes(job->device, sizeof(struct error_record), job->account);
    return job->slab && job->stop ? STATUS_OK : FAIL_MEMORY(error);
}

// The outputs are each parameter and its slots, then the error record.
static status build_filling(const struct job *job, struct graph *graph, struct routine **routine,
                            struct error *error) {
    struct values outputs = {
        .items = graph_allocate(graph, sizeof(struct value *) *
                                           (size_t)(job->parameters.count * (1 + job->optimizer.slots) + 1))};
    TRY(graph_status(graph, error));
    for (int p = 0; p < job->parameters.count; p++) {
        const struct type *type = &job->parameters.items[p].type;
        outputs.items[outputs.count++] = graph_input(graph, type, false);
        for (int slot = 0; slot < job->optimizer.slots; slot++)
            outputs.items[outputs.count++] = build_zeros(graph, type);
    }
    outputs.items[outputs.count++] = build_zeros(graph, &job->stop->type);
    TRY(graph_status(graph, error));
    return routine_once(job->device, graph, outputs, routine, error);
}

status state_create(struct job *job, struct tensor *const *initial, int64_t request, struct work **work,
                    struct error *error) {
    TRY(lay_out(job, error));
    struct graph graph;
    struct routine *routine;
    graph_init(&graph);
    status result = build_filling(job, &graph, &routine, error);
    graph_free(&graph);
    TRY(result);
    *work = work_run(routine, request);
    routine_release(routine);
    if (!*work)
        return FAIL_MEMORY(error);

    int output = job->parameters.count;
    for (int p = 0; p < job->parameters.count; p++) {
        work_bind(*work, p, initial[p], 0);
        for (int slot = 0; slot <= job->optimizer.slots; slot++)
            work_bind(*work, output++, job->slab, slot_offset(&job->parameters.items[p], slot));
    }
    work_bind(*work, output, job->stop, 0);
    return STATUS_OK;
}
