// The copies of versions on the devices, and what users are charged for them.
#include "training/named/internal.h"

#include "scheduler/device.h"

static int64_t claim_bytes(const struct claim *claim) {
    return claim->copy->version->copy_bytes;
}

static void set_charged(struct claim *claim, bool charged) {
    int64_t bytes = (charged - claim->charged) * claim_bytes(claim);
    account_charge_bytes(claim->tensor->owner, claim->tensor->device->number, bytes);
    if (claim->tensor->device->pool.is_host_memory)
        quota_count(claim->tensor->owner, RESOURCE_HOST_MEMORY, bytes);
    claim->charged = charged;
}

static void claim_free(struct claim *claim) {
    set_charged(claim, false);
    claim->tensor->block = NULL; // It is the slab's.
    tensor_release(claim->tensor);
    list_remove(&claim->link);
    memory_free(claim);
}

void copy_detach(struct named_copy *copy) {
    struct named_copy **place = &copy->version->copies[copy->slab->device->number];
    if (*place == copy)
        *place = NULL;
}

static void copy_free(struct named_copy *copy) {
    copy_detach(copy);
    tensor_release(copy->slab);
    version_release(copy->version);
    failure_release(copy->failure);
    list_remove(&copy->link);
    memory_free(copy);
}

static void sweep_claims(struct named_copy *copy) {
    LIST_EACH (at, &copy->claims) {
        struct claim *claim = CONTAINER_OF(at, struct claim, link);
        if (list_is_empty(&claim->mounts) && claim->tensor->references == 1)
            claim_free(claim);
    }
}

bool copy_is_wanted(const struct named_copy *copy) {
    return copy->awaited || !list_is_empty(&copy->claims);
}

static void sweep_copies(struct named_store *store) {
    LIST_EACH (at, &store->copies) {
        struct named_copy *copy = CONTAINER_OF(at, struct named_copy, link);
        sweep_claims(copy);
        if (!copy->loading && !copy_is_wanted(copy))
            copy_free(copy);
    }
}

void named_sweep(struct named_store *store) {
    views_collect(store);
    sweep_copies(store);
}

status copy_find(struct named_version *version, struct device *device, struct named_copy **found,
                 struct error *error) {
    *found = version->copies[device->number];
    if (*found)
        return STATUS_OK;
    struct named_copy *copy = NEW(struct named_copy);
    struct tensor *slab = copy ? tensor_of_bytes(device, version->copy_bytes, version->store->account) : NULL;
    if (!slab) {
        memory_free(copy);
        return FAIL_MEMORY(error);
    }
    *copy = (struct named_copy){.version = version_keep(version), slab, .loading = true};
    list_init(&copy->claims);
    list_append(&version->store->copies, &copy->link);
    status result = loading_begin(copy, error);
    if (result == STATUS_OK)
        *found = version->copies[device->number] = copy;
    else
        copy_free(copy);
    return result;
}

// It counts as awaited meanwhile, since those that it wakes may sweep.
void copy_loaded(struct named_copy *copy, struct failure *failure) {
    struct named_store *store = copy->version->store;
    copy->loading = false;
    copy->failure = failure_keep(failure);
    if (!failure)
        LIST_EACH (at, &copy->claims)
            CONTAINER_OF(at, struct claim, link)->tensor->block = copy->slab->block;
    copy->awaited++;
    mounts_note_loaded(copy);
    changes_advance(store);
    copy->awaited--;
    if (failure)
        named_sweep(store);
}

static struct claim *find_claim(const struct named_copy *copy, const struct account *user) {
    if (copy)
        LIST_EACH (at, &copy->claims)
            if (CONTAINER_OF(at, struct claim, link)->tensor->owner == user)
                return CONTAINER_OF(at, struct claim, link);
    return NULL;
}

bool claim_could_move(const struct mount *mount, const struct named_version *version) {
    int64_t growth = version->copy_bytes - (mount->claim ? claim_bytes(mount->claim) : 0);
    return growth <= 0 || growth <= memory_pool_quota_room(&mount->device->pool, mount->user);
}

static status add_claim(struct named_copy *copy, struct account *user, struct claim **claim,
                        struct error *error) {
    *claim = NEW(struct claim);
    struct tensor *tensor = *claim ? tensor_new(copy->slab->device, &copy->slab->type, user) : NULL;
    if (!tensor) {
        memory_free(*claim);
        return FAIL_MEMORY(error);
    }
    tensor->block = copy->loading ? NULL : copy->slab->block;
    **claim = (struct claim){.copy = copy, tensor};
    list_init(&(*claim)->mounts);
    list_append(&copy->claims, &(*claim)->link);
    return STATUS_OK;
}

status claim_take(struct named_version *version, struct device *device, struct account *user,
                  struct claim **claim, struct error *error) {
    struct named_copy *copy = version->copies[device->number];
    *claim = find_claim(copy, user);
    if (*claim && (*claim)->charged)
        return STATUS_OK;
    if (!copy || version->copy_bytes > memory_pool_quota_room(&device->pool, user))
        sweep_copies(version->store);
    if (memory_pool_check_quota(&device->pool, user, version->copy_bytes, error) != STATUS_OK)
        return error_prefix(error, "%s", set_text(&version->set).text);
    TRY(copy_find(version, device, &copy, error));
    *claim = find_claim(copy, user);
    if (!*claim)
        TRY(add_claim(copy, user, claim, error));
    set_charged(*claim, true);
    return STATUS_OK;
}

// One at a time for each set, or a reader could pin every version for free by keeping work queued.
void claim_excuse(struct claim *claim) {
    const struct named_version *version = claim->copy->version;
    LIST_EACH (at, &version->store->copies) {
        const struct named_copy *copy = CONTAINER_OF(at, struct named_copy, link);
        const struct claim *other = find_claim(copy, claim->tensor->owner);
        if (other && !other->charged && other->tensor->references > 1 &&
            copy->slab->device == claim->tensor->device && set_name_equal(&copy->version->set, &version->set))
            return;
    }
    set_charged(claim, false);
}

int64_t named_overlap(const struct named_store *store, const struct account *user) {
    int64_t overlap = 0;
    LIST_EACH (each, &store->copies) {
        const struct named_copy *copy = CONTAINER_OF(each, struct named_copy, link);
        const struct claim *claim = find_claim(copy, user);
        if (!claim || !claim->charged)
            continue;
        int others = 0;
        LIST_EACH (at, &copy->claims)
            others += at != &claim->link && CONTAINER_OF(at, struct claim, link)->charged;
        overlap += claim_bytes(claim) - claim_bytes(claim) / (1 + others);
    }
    return overlap;
}
