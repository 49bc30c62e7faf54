// Starts and stops profiles, and fetches their reports.
#include "file.h"
#include "object.h"
#include "options.h"
#include "reply.h"
#include "request.h"

struct td_profile {
    struct object object;
};

static td_status ask_to_start(td_client *td, const td_profile_options *options, uint64_t handle) {
    struct text *out = request_begin(td, options->user ? "user_profile" : "profile", 5);
    WRITE_FIELD(handle, out, "out", handle);
    WRITE_FIELD(optional_string, out, "user", options->user);
    WRITE_FIELD(optional_string, out, "name", options->job);
    WRITE_FIELD(optional_integer, out, "steps", options->steps);
    write_string(out, "seconds");
    if (options->seconds == 0)
        write_nil(out);
    else
        write_real(out, options->seconds);
    return request_ask(td);
}

td_status td_profile_start(td_client *td, const td_profile_options *options, td_profile **profile) {
    *profile = NULL;
    td_profile_options ours = TD_PROFILE_OPTIONS_INIT;
    TD_TRY(OPTIONS_READ(td, td_profile_options, &ours, options));
    TD_TRY(td_sync(td));
    td_profile *made = object_new(td, sizeof *made, 0);
    if (!made)
        return REFUSE_MEMORY(td);
    uint64_t handle = new_handles(td, 1);
    td_status code = ask_to_start(td, &ours, handle);
    if (code != TD_OK) {
        object_free(&made->object);
        return code;
    }
    made->object.handle = handle;
    *profile = made;
    return TD_OK;
}

static struct text *profile_request(const td_profile *profile, const char *verb, size_t field_count) {
    struct text *out = request_begin(profile->object.td, verb, 1 + field_count);
    WRITE_FIELD(handle, out, "profile", profile->object.handle);
    return out;
}

td_status td_profile_poll(td_profile *profile, bool *done) {
    td_client *td = profile->object.td;
    bool recording = false, idle = false;
    profile_request(profile, "profile_status", 0);
    TD_TRY(request_ask(td));
    TD_TRY(REPLY_FIELD(bool, td, "recording", &recording));
    TD_TRY(REPLY_FIELD(bool, td, "idle", &idle));
    *done = !recording || idle;
    return TD_OK;
}

td_status td_profile_stop(td_profile *profile) {
    td_client *td = profile->object.td;
    td_status synced = td_sync(td);
    struct error error = td->error;
    profile_request(profile, "profile_stop", 0);
    TD_TRY(request_ask(td));
    td->error = error;
    return synced;
}

struct report {
    td_profile *profile;
    const char *format;
};

static td_status ask_for_report(td_client *td, const void *subject, uint64_t file) {
    const struct report *report = subject;
    struct text *out = profile_request(report->profile, "profile_report", 2);
    WRITE_FIELD(handle, out, "out", file);
    WRITE_FIELD(string, out, "format", report->format);
    return request_ask(td);
}

td_status td_profile_report(td_profile *profile, td_profile_format format, td_bytes_visitor *visit,
                            void *context) {
    static const char *const formats[] = {"table", "json", "trace"};
    td_client *td = profile->object.td;
    if ((unsigned)format > TD_PROFILE_TRACE)
        return REFUSE(td, INVALID_ARGUMENT, "the format is %d, expected a td_profile_format", (int)format);
    struct report report = {profile, formats[format]};
    return file_visit(td, (struct export){ask_for_report, &report}, visit, context);
}

// One that is recording slows its subject, so its free does not wait in the buffer.
void td_profile_free(td_profile *profile) {
    if (!profile)
        return;
    td_client *td = profile->object.td;
    struct error error = td->error;
    object_free(&profile->object);
    td_flush(td);
    td->error = error;
}
