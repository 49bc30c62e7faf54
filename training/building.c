// Builds a job's steps: small ones on the loop, and large ones on a worker while the job holds still.
#include "training/internal.h"

// An objective's steps are built in order, since each notes the weights that it reaches for those after it.
struct building {
    struct errand errand;
    struct job *job;
    struct step *step;
    struct building *next;
};

static status build(struct errand *errand, struct error *error) {
    (void)error;
    step_build(CONTAINER_OF(errand, struct building, errand)->step, 0);
    return STATUS_OK;
}

static void built(struct errand *errand) {
    struct building *building = CONTAINER_OF(errand, struct building, errand);
    struct job *job = building->job;
    job->building = building->next;
    memory_free(building);
    if (job->building)
        job_add_errand(job, ERRANDS_GRAPHS, &job->building->errand);
    else
        trainer_stir_waiting(job->trainer);
    job_called_back(job);
}

void job_build_step(struct job *job, struct step *step) {
    if (!job->building && step_build(step, EFFORT_INLINE) != STATUS_LATER)
        return;
    struct building **last = &job->building;
    while (*last)
        last = &(*last)->next;
    *last = NEW(struct building);
    if (!*last) {
        step->error = failure_of_memory()->error;
        return;
    }
    **last = (struct building){{build, built}, job, step};
    if (last == &job->building)
        job_add_errand(job, ERRANDS_GRAPHS, &job->building->errand);
}
