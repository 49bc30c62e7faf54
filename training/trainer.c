// The registry of jobs: making and finding them, and giving them their turns.
#include "training/internal.h"

#include "base/clock.h"
#include "base/log.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>

void job_stir(struct job *job) {
    struct trainer *trainer = job->trainer;
    if (!list_is_empty(&job->stirred))
        return;
    if (list_is_empty(&trainer->stirred) && !trainer->turning)
        trainer->options.errands->notify(trainer->options.errands->context);
    list_append(&trainer->stirred, &job->stirred);
}

void trainer_stir_waiting(struct trainer *trainer) {
    LIST_EACH (at, &trainer->jobs) {
        struct job *job = CONTAINER_OF(at, struct job, link);
        if (job->model && (job->pass || !list_is_empty(&job->answers) || job->evaluation))
            job_stir(job);
    }
}

void job_refuse(struct job *job, const struct error *error) {
    if (!job->refusal)
        job->refusal = failure_new(error, 0);
    job->trainer->refusing = true;
    job_stir(job);
    trainer_stir_waiting(job->trainer);
}

void trainer_turn(struct trainer *trainer) {
    trainer->turning = true;
    for (struct link *next; (next = list_pop(&trainer->stirred));)
        job_advance(CONTAINER_OF(next, struct job, stirred));
    trainer->turning = false;
    if (!trainer->refusing)
        return;
    trainer->refusing = false;
    LIST_EACH (at, &trainer->jobs) {
        struct job *job = CONTAINER_OF(at, struct job, link);
        failure_release(job->refusal);
        job->refusal = NULL;
    }
}

void trainer_tick(struct trainer *trainer) {
    double now = clock_seconds();
    LIST_EACH (at, &trainer->jobs)
        job_tick(CONTAINER_OF(at, struct job, link), now);
}

void trainer_stop(struct trainer *trainer) {
    trainer->stopping = true;
    LIST_EACH (at, &trainer->jobs)
        storage_retry(CONTAINER_OF(at, struct job, link));
}

struct job *trainer_find(const struct trainer *trainer, const struct name *user, const char *name) {
    LIST_EACH (at, &trainer->jobs) {
        struct job *job = CONTAINER_OF(at, struct job, link);
        if (strcmp(job->row.name.text, name) == 0 && strcmp(job->row.user.text, user->text) == 0)
            return job;
    }
    return NULL;
}

struct job *trainer_find_id(const struct trainer *trainer, int64_t id) {
    return map_get(&trainer->by_id, (uint64_t)id);
}

void job_destroy(struct job *job) {
    list_remove(&job->link);
    list_remove(&job->stirred);
    map_remove(&job->trainer->by_id, (uint64_t)job->row.id);
    pass_close(job->pass);
    model_free(job->model);
    run_release_datasets(&job->run);
    queue_close(job->queue);
    queue_close(job->side);
    order_release(job->order);
    journal_free(job->journal);
    storage_free(job->storage);
    failure_release(job->cause);
    failure_release(job->refusal);
    account_release(job->account);
    job_row_free(&job->row);
    ARRAY_FREE(&job->metrics);
    ARRAY_FREE(&job->validation);
    memory_free(job);
}

// Takes over the row. NULL when memory runs out.
static struct job *job_new(struct trainer *trainer, struct job_row *row) {
    struct job *job = NEW(struct job);
    struct storage *storage = job ? NEW(struct storage) : NULL;
    if (!storage) {
        memory_free(job);
        job_row_free(row);
        return NULL;
    }
    *job = (struct job){trainer, .row = *row, .used_at = clock_seconds(), .storage = storage};
    struct link *links[] = {&job->link, &job->stirred, &job->answers};
    for (int i = 0; i < COUNT_OF(links); i++)
        list_init(links[i]);
    return job;
}

// Once it has its device's name. It is not yet listed.
static status equip(struct job *job, struct error *error) {
    const struct trainer_options *options = &job->trainer->options;
    struct account *user = options->find_account(options->context, &job->row.user);
    job->account = user ? account_new(user) : NULL;
    job->order = order_new(job->row.id);
    job->journal = journal_new();
    if (!job->account || !job->order || !job->journal ||
        !map_put(&job->trainer->by_id, (uint64_t)job->row.id, job))
        return FAIL_MEMORY(error);
    job->storage->saved_at = job->used_at;
    job->device = options->find_device(options->context, job->device_name.text);
    if (!job->device)
        return STATUS_OK;
    job->queue = queue_new(job->device, job->account);
    job->side = queue_new(job->device, job->account);
    return job->queue && job->side ? STATUS_OK : FAIL_MEMORY(error);
}

static status read_stored(struct job *job, struct error *error) {
    msgpack_unpacked summary;
    size_t offset = 0;
    msgpack_unpacked_init(&summary);
    status result = msgpack_unpack_next(&summary, job->row.summary.bytes, job->row.summary.size, &offset) > 0
                        ? summary_read(job, &summary.data, error)
                        : FAIL(error, DATA_LOSS, "its summary is damaged");
    msgpack_unpacked_destroy(&summary);
    text_free(&job->row.summary);
    return result == STATUS_OK ? equip(job, error) : result;
}

static status take_stored(void *trainer, struct job_row *row, struct error *error) {
    struct job *job = job_new(trainer, row);
    if (!job)
        return FAIL_MEMORY(error);
    if (read_stored(job, error) != STATUS_OK) {
        error_prefix(error, "job %s of %s", job->row.name.text, job->row.user.text);
        job_destroy(job);
        return error->code;
    }
    list_append(&job->trainer->jobs, &job->link);
    return STATUS_OK;
}

// Metrics that were logged past a job's checkpoint are of steps that it will take again.
static status restart(struct job *job, struct error *error) {
    struct catalog_change change = {job->row.id, .drop_metrics_from = job->saved.records + 1};
    if (catalog_write(job->trainer->catalog, &change, error) != STATUS_OK)
        job->storage->drop_metrics_from = change.drop_metrics_from;
    if (job_is_stopped(job))
        return STATUS_OK;
    job->state = job->run.active ? JOB_QUEUED : JOB_PAUSED;
    if (job->run.active)
        log_info("job %s of %s resumes at step %" PRId64, job->row.name.text, job->row.user.text,
                 job->now.step);
    job_stir(job);
    return STATUS_OK;
}

status trainer_open(const struct trainer_options *options, struct trainer *trainer, struct error *error) {
    *trainer = (struct trainer){*options};
    list_init(&trainer->jobs);
    list_init(&trainer->stirred);
    TRY(catalog_open(options->state_folder, &trainer->catalog, error));
    TRY(catalog_read_jobs(trainer->catalog, take_stored, trainer, error));
    LIST_EACH (at, &trainer->jobs)
        TRY(restart(CONTAINER_OF(at, struct job, link), error));
    return STATUS_OK;
}

void trainer_close(struct trainer *trainer) {
    LIST_EACH (at, &trainer->jobs)
        job_destroy(CONTAINER_OF(at, struct job, link));
    map_free(&trainer->by_id);
    if (trainer->catalog)
        catalog_close(trainer->catalog);
}

// It is most likely at the same place.
static const struct weight *find_weight(const struct model *model, const char *name, int place) {
    for (int i = 0; i < model->weight_count; i++) {
        const struct weight *weight = &model->weights[(place + i) % model->weight_count];
        if (strcmp(weight->name, name) == 0)
            return weight;
    }
    return NULL;
}

static status check_same_tensors(const struct model *stored, const struct model *given, struct error *error) {
    for (int w = 0; w < given->weight_count; w++) {
        const struct weight *got = &given->weights[w], *has = find_weight(stored, got->name, w);
        if (!has)
            return FAIL(error, FAILED_PRECONDITION, "it has no tensor %s", got->name);
        if (!type_equal(&has->type, &got->type) || has->buffer != got->buffer)
            return FAIL(error, FAILED_PRECONDITION, "its %s is a %s of %s, and this one's a %s of %s",
                        has->name, has->buffer ? "buffer" : "parameter", type_text(&has->type).text,
                        got->buffer ? "buffer" : "parameter", type_text(&got->type).text);
    }
    if (stored->weight_count != given->weight_count)
        return FAIL(error, FAILED_PRECONDITION, "it has %d tensors, and this one %d", stored->weight_count,
                    given->weight_count);
    return model_check_whole(stored, error);
}

static status resume_existing(struct creation *creation, const struct model *given, struct error *error) {
    struct job *job = creation->job;
    if (job_is_stopping(job))
        return STATUS_LATER;
    TRY(job_require(job, NEED_MODEL, error));
    if (check_same_tensors(job->model, given, error) != STATUS_OK)
        return error_prefix(error, "cannot resume job %s", job->row.name.text);
    creation->resumed = true;
    return STATUS_OK;
}

static int count_jobs(const struct trainer *trainer, const struct name *user) {
    int count = 0;
    LIST_EACH (at, &trainer->jobs)
        count += strcmp(CONTAINER_OF(at, struct job, link)->row.user.text, user->text) == 0;
    return count;
}

// Ids are random, so that a graph which reads a deleted job's weights never meets another job's.
static status add_job(struct trainer *trainer, struct creation *creation, struct name name,
                      struct model **model, struct error *error) {
    struct job *replaced = creation->job;
    struct job_row row = {.user = *creation->user, .name = name};
    if (!replaced && count_jobs(trainer, creation->user) >= LIMIT_JOBS)
        return FAIL(error, LIMIT_EXCEEDED, "you have the limit of %d jobs: delete some", LIMIT_JOBS);
    if (getrandom(&row.id, sizeof row.id, 0) < 0)
        return FAIL(error, UNAVAILABLE, "the system gives no random number");
    row.id = (row.id & INT64_MAX) | 1;
    while (!row.name.text[0] || (!name.text[0] && trainer_find(trainer, creation->user, row.name.text)))
        snprintf(row.name.text, sizeof row.name.text, "job-%" PRId64, ++trainer->named);

    struct job *job = job_new(trainer, &row);
    if (!job)
        return FAIL_MEMORY(error);
    snprintf(job->device_name.text, sizeof job->device_name.text, "%s", creation->device_name);
    if (equip(job, error) != STATUS_OK || (replaced && job_delete(replaced, error) != STATUS_OK)) {
        job_destroy(job);
        return error->code;
    }
    job->model = *model;
    *model = NULL;
    job->loaded = true;
    job->state = JOB_RUNNING;
    job->temporary = !name.text[0];
    job->now.changes = 1;
    list_append(&trainer->jobs, &job->link);
    creation->job = job;
    return STATUS_OK;
}

static status create(struct trainer *trainer, struct creation *creation, struct model **model,
                     struct error *error) {
    const msgpack_object *options = message_find(creation->request, "options"),
                         *if_exists = message_find(options, "if_exists");
    bool resume = message_is_text(if_exists, "resume"), replace = message_is_text(if_exists, "replace");
    struct name name = {0};
    struct objective *objective;
    TRY(model_new(creation->request, creation->initial, model, error));
    TRY(model_add_objective(*model, &MAIN_OBJECTIVE, message_find(creation->request, "optimizer"), &objective,
                            error));
    TRY(OPTIONAL_FIELD(name, options, "name", &name, error));
    if (if_exists && !resume && !replace && !message_is_text(if_exists, "error"))
        return FAIL(error, INVALID_ARGUMENT, "if_exists: expected \"error\", \"resume\" or \"replace\"");

    creation->job = trainer_find(trainer, creation->user, name.text);
    if (creation->job && resume)
        return resume_existing(creation, *model, error);
    if (creation->job && !replace)
        return FAIL(error, ALREADY_EXISTS,
                    "you have a job named \"%s\": delete it, or set if_exists to \"resume\" or \"replace\"",
                    name.text);
    TRY(check_state_fits(
        *model, trainer->options.find_device(trainer->options.context, creation->device_name), error));
    return add_job(trainer, creation, name, model, error);
}

status trainer_create(struct trainer *trainer, struct creation *creation, struct error *error) {
    struct model *model = NULL;
    status result = create(trainer, creation, &model, error);
    model_free(model);
    return result;
}
