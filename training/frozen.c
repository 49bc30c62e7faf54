// The versions of named sets that a job refers to. It keeps one of each set, until it is deleted.
#include "training/internal.h"

#include "protocol/writer.h"
#include "scheduler/device.h"

static void wake(void *job) {
    job_stir(job);
}

static status add_mount(struct job *job, struct named_version *version, bool granted, struct error *error) {
    struct account *user = account_user(job->account);
    struct mount *mount =
        ARRAY_RESERVE(&job->mounts, job->mounts.count + 1) ? mount_version(version, user, job->device) : NULL;
    if (!mount)
        return FAIL_MEMORY(error);
    if (version_hold(version, user, granted, error) != STATUS_OK) {
        mount_release(mount);
        return error_prefix(error, "a job keeps its version of %s", set_text(&version->set).text);
    }
    mount->wake = wake;
    mount->context = job;
    job->mounts.items[job->mounts.count++] = mount;
    return STATUS_OK;
}

status job_capture_named(struct job *job, const struct tensor *tensor, struct capture *capture,
                         struct error *error) {
    const struct mount *source = view_mount(tensor);
    struct named_version *kept = NULL;
    for (int m = 0; m < job->mounts.count; m++)
        if (set_name_equal(&job->mounts.items[m]->set, &source->set))
            kept = job->mounts.items[m]->version;
    if (!kept)
        TRY(mount_check(source, error));
    struct named_version *version = kept ? kept : source->version;
    *capture = (struct capture){.version = version->id};
    TRY(view_find(tensor, version, &capture->weight, error));
    return kept ? STATUS_OK : add_mount(job, version, false, error);
}

status job_find_mount(const struct job *job, const struct capture *capture, struct mount **mount,
                      struct error *error) {
    for (int m = 0; m < job->mounts.count; m++) {
        *mount = job->mounts.items[m];
        if ((*mount)->version->id == capture->version && capture->weight >= 0 &&
            capture->weight < (*mount)->version->entries.count)
            return STATUS_OK;
    }
    return FAIL(error, DATA_LOSS, "job %s has lost its version of a named set", job->row.name.text);
}

status job_require_named(struct job *job, const struct capture *capture, struct error *error) {
    struct mount *mount;
    TRY(job_find_mount(job, capture, &mount, error));
    mount->held = true;
    return mount_require(mount, error);
}

struct operand job_named_operand(const struct job *job, const struct capture *capture) {
    struct mount *const *mount = job->mounts.items;
    while ((*mount)->version->id != capture->version)
        mount++;
    return mount_operand(*mount, capture->weight);
}

status job_frozen_tensor(struct job *job, const struct frozen *frozen, struct tensor **tensor,
                         struct error *error) {
    struct mount *mount;
    TRY(job_check_device(job, error));
    TRY(job_find_mount(job, &frozen->capture, &mount, error));
    return mount_view(mount, mount->version->entries.items[frozen->capture.weight].name, NULL, tensor, error);
}

void job_rest_mounts(struct job *job) {
    for (int m = 0; m < job->mounts.count; m++)
        mount_rest(job->mounts.items[m]);
}

void job_drop_mounts(struct job *job, int kept) {
    while (job->mounts.count > kept) {
        struct mount *mount = job->mounts.items[--job->mounts.count];
        mount->wake = NULL;
        mount_rest(mount);
        version_let_go(mount->version, mount->user);
        mount_release(mount);
    }
    if (!kept)
        ARRAY_FREE(&job->mounts);
}

void job_write_mounts(const struct job *job, struct text *out) {
    write_array(out, (size_t)job->mounts.count);
    for (int m = 0; m < job->mounts.count; m++)
        write_integer(out, job->mounts.items[m]->version->id);
}

// A version that is gone is noticed when a step needs it.
status job_read_mounts(struct job *job, const msgpack_object *list, struct error *error) {
    msgpack_object_array ids = {0};
    if (list)
        TRY(read_array(list, "named", &ids, error));
    for (uint32_t i = 0; i < ids.size; i++) {
        int64_t id;
        TRY(read_integer(&ids.ptr[i], "named", &id, error));
        struct named_version *version = map_get(&job->trainer->named.versions, (uint64_t)id);
        if (version)
            TRY(add_mount(job, version, true, error));
    }
    return STATUS_OK;
}
