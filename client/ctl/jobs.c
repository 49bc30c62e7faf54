// tensorctl's commands that list jobs and act on one.
#include "command.h"
#include "table.h"

#include <stdlib.h>

static const struct column columns[TABLE_COLUMNS_MAX] = {
    {"JOB", "name", FORMAT_TEXT},
    {"DEVICE", "devices", FORMAT_TEXT},
    {"STATE", "state", FORMAT_TEXT},
    {"STEP", "step", FORMAT_COUNT},
    {"OF", "last_step", FORMAT_COUNT},
    {"EPOCH", "epoch", FORMAT_COUNT},
    {"LOSS", "loss", FORMAT_REAL},
    {"VALIDATION", "validation_loss", FORMAT_REAL},
    {"DEVICE TIME", "device_seconds", FORMAT_SECONDS},
};

static json_t *job_as_json(const td_progress *job) {
    json_t *cause = job->cause ? json_pack("{s:s, s:s}", "code", td_status_name(job->cause), "message",
                                           job->cause_message)
                               : NULL;
    json_t *devices = json_array();
    for (const char *const *name = job->devices; *name; name++)
        json_array_append_new(devices, json_string(*name));
    return json_pack("{s:s, s:s, s:o, s:I, s:s, s:I, s:I, s:I, s:o, s:o, s:f, s:o?}", "name", job->name,
                     "device", job->device, "devices", devices, "ranks", (json_int_t)job->ranks, "state",
                     td_job_state_name(job->state), "step", (json_int_t)job->step, "last_step",
                     (json_int_t)job->last_step, "epoch", (json_int_t)job->epoch, "metrics",
                     metrics_as_json(job->metrics), "validation", metrics_as_json(job->validation),
                     "device_seconds", job->device_seconds, "cause", cause);
}

static td_status add_job(const td_progress *job, void *jobs) {
    return json_array_append_new(jobs, job_as_json(job)) == 0 ? TD_OK : TD_OUT_OF_MEMORY;
}

// A cause is longer than a cell, so each has a line under the table.
static void print_jobs(json_t *jobs) {
    size_t index;
    json_t *job;
    json_array_foreach(jobs, index, job) {
        json_object_set(job, "loss", json_object_get(json_object_get(job, "metrics"), "loss"));
        json_object_set(job, "validation_loss", json_object_get(json_object_get(job, "validation"), "loss"));
        if (json_integer_value(json_object_get(job, "last_step")) == 0)
            json_object_del(job, "last_step");
    }
    table_print(columns, jobs);
    json_array_foreach(jobs, index, job) {
        const json_t *message = json_object_get(json_object_get(job, "cause"), "message");
        if (message)
            printf("%s: %s\n", cell_of_value(json_object_get(job, "name"), FORMAT_TEXT).text,
                   cell_of_value(message, FORMAT_TEXT).text);
    }
}

int command_jobs(struct invocation *invocation) {
    json_t *jobs = json_array();
    td_status code = invocation->given[OPTION_USER]
                         ? td_user_job_list(invocation->td, invocation->given[OPTION_USER], add_job, jobs)
                         : td_job_list(invocation->td, add_job, jobs);
    if (code == TD_OK && invocation->given[OPTION_JSON])
        print_json(jobs);
    else if (code == TD_OK)
        print_jobs(jobs);
    json_decref(jobs);
    return command_result(invocation, code);
}

typedef td_status own_change(td_job *job, td_progress *progress);
typedef td_status admin_change(td_client *td, const char *user, const char *name, td_progress *progress);

static void report_state(const struct invocation *invocation, const td_progress *progress) {
    json_t *job = job_as_json(progress);
    if (invocation->given[OPTION_JSON])
        print_json(job);
    else
        printf("%s: %s at step %lld%s\n", cell_of("%s", progress->name).text,
               td_job_state_name(progress->state), (long long)progress->step,
               progress->cause ? cell_of(": %s", progress->cause_message).text : "");
    json_decref(job);
}

static int stop_job(const struct invocation *invocation, own_change *own, admin_change *others) {
    td_progress progress = TD_PROGRESS_INIT;
    const char *user = invocation->given[OPTION_USER];
    td_status code = user ? others(invocation->td, user, invocation->operands[0], &progress)
                          : own(invocation->job, &progress);
    if (code == TD_OK)
        report_state(invocation, &progress);
    return command_result(invocation, code);
}

int command_pause(struct invocation *invocation) {
    return stop_job(invocation, td_job_pause, td_user_job_pause);
}

int command_cancel(struct invocation *invocation) {
    return stop_job(invocation, td_job_cancel, td_user_job_cancel);
}

int command_resume(struct invocation *invocation) {
    td_progress progress = TD_PROGRESS_INIT;
    td_status code = td_job_resume(invocation->job, &progress);
    if (code != TD_OK)
        return command_result(invocation, code);
    report_state(invocation, &progress);
    return progress.state == TD_JOB_PAUSED || progress.state == TD_JOB_FAILED ? EXIT_FAILURE : EXIT_SUCCESS;
}

status export_read_options(struct invocation *invocation, struct error *error) {
    bool best = invocation->given[OPTION_BEST], step = invocation->given[OPTION_STEP];
    if (best && step)
        return FAIL(error, INVALID_ARGUMENT, "expected only one of --best and --step");
    if (invocation->given[OPTION_WHOLE] && invocation->given[OPTION_ADAPTERS])
        return FAIL(error, INVALID_ARGUMENT, "expected only one of --whole and --adapters");
    td_export_options *options = &invocation->export;
    *options = (td_export_options)TD_EXPORT_OPTIONS_INIT;
    options->whole = invocation->given[OPTION_WHOLE];
    options->adapters = invocation->given[OPTION_ADAPTERS];
    options->source = step ? TD_EXPORT_STEP : best ? TD_EXPORT_BEST : TD_EXPORT_PRESENT;
    return option_whole(invocation, OPTION_STEP, 0, INT64_MAX, "a step's number", &options->step, error);
}

int command_download(struct invocation *invocation) {
    return command_result(invocation,
                          td_job_download(invocation->job, invocation->operands[1], &invocation->export));
}

int command_delete(struct invocation *invocation) {
    const char *user = invocation->given[OPTION_USER];
    return command_result(invocation, user ? td_user_job_delete(invocation->td, user, invocation->operands[0])
                                           : td_job_delete(invocation->job));
}
