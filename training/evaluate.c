// Measures a job's metrics over a dataset, with the weights as they are after the steps before.
#include "training/internal.h"

enum { WRITE_HEADER, CLEAR_STOP, WHOLE_BATCHES, SHORT_BATCH, READ_HEADER, STAGES };

static void measured(struct work *work) {
    struct answer *answer = work->context;
    struct job *job = answer->job;
    if (!work->failure)
        header_means(job, work->bytes, answer->means);
    answer->give(answer, work->failure);
    job_work_ended(job);
}

// A stage that is not needed is a barrier.
static struct work *make_stage(struct job *job, const struct pass *pass, int stage, struct books books,
                               int64_t request) {
    if (stage == WRITE_HEADER)
        return state_write_header(job, books.header, request);
    if (stage == CLEAR_STOP)
        return work_upload(books.stop, 0, NULL, sizeof(struct error_record), request);
    if (stage == READ_HEADER) {
        struct work *work = work_download(books.header, 0, type_bytes(&books.header->type), request);
        if (work)
            work->stop = tensor_keep(books.stop); // So that it fails if a batch did.
        return work;
    }
    int64_t repeats = stage == WHOLE_BATCHES ? pass->whole_batches : pass->batches - pass->whole_batches;
    return repeats ? pass_work(pass, job, stage == SHORT_BATCH, repeats, books, request)
                   : work_barrier(request);
}

status job_evaluate(struct job *job, struct dataset *dataset, int64_t batch_size, struct caller caller,
                    struct answer *answer, struct error *error) {
    struct pass pass;
    TRY(pass_open(&pass, job, JOB_EVAL, dataset, &(struct run_options){.batch_size = batch_size}, error));
    struct books books = {tensor_of_bytes(job->device, field_offset(field_count(job)), job->account),
                          tensor_of_bytes(job->device, sizeof(struct error_record), job->account)};
    struct work *stages[STAGES] = {0};
    bool made = books.header && books.stop;
    for (int stage = 0; stage < STAGES && made; stage++) {
        stages[stage] = make_stage(job, &pass, stage, books, caller.request);
        made = stages[stage] != NULL;
    }
    tensor_release(books.header);
    tensor_release(books.stop);
    pass_close(&pass);
    if (!made) {
        for (int stage = 0; stage < STAGES; stage++)
            work_free(stages[stage]);
        return FAIL_MEMORY(error);
    }

    answer->job = job;
    stages[READ_HEADER]->done = measured;
    stages[READ_HEADER]->context = answer;
    for (int stage = 0; stage < STAGES; stage++) {
        stages[stage]->private_failure = true;
        job_submit(job, caller.queue, stages[stage]);
    }
    return STATUS_OK;
}
