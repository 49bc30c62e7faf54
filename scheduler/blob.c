// Shared bytes in host memory, which count against their user for as long as they exist.
#include "scheduler/blob.h"

#include "scheduler/account.h"

struct blob *blob_new(int64_t size) {
    struct blob *blob = memory_allocate(sizeof *blob + (size_t)size);
    if (blob)
        *blob = (struct blob){1, .size = size};
    return blob;
}

static void assign(struct blob *blob, struct account *account) {
    blob->user = account ? account_keep(account_user(account)) : NULL;
}

struct blob *blob_in_transit(struct account *account, int64_t size) {
    struct blob *blob = blob_new(size);
    if (blob) {
        assign(blob, account);
        blob->in_transit = true;
        quota_count_in_transit(account, size);
    }
    return blob;
}

status blob_take(struct account *account, int64_t size, struct blob **blob, struct error *error) {
    *blob = NULL;
    TRY(quota_take(account, RESOURCE_HOST_MEMORY, size, error));
    *blob = blob_new(size);
    if (!*blob) {
        quota_give(account, RESOURCE_HOST_MEMORY, size);
        return FAIL_MEMORY(error);
    }
    assign(*blob, account);
    return STATUS_OK;
}

void blob_settle(struct blob *blob, struct account *account) {
    if (!blob || (blob->user && !blob->in_transit))
        return;
    if (blob->user)
        quota_count_in_transit(blob->user, -blob->size);
    else
        assign(blob, account);
    blob->in_transit = false;
    quota_count(blob->user, RESOURCE_HOST_MEMORY, blob->size);
}

struct blob *blob_keep(struct blob *blob) {
    if (blob)
        reference_take(&blob->references);
    return blob;
}

void blob_release(struct blob *blob) {
    if (!blob || !reference_drop(&blob->references))
        return;
    if (blob->in_transit)
        quota_count_in_transit(blob->user, -blob->size);
    else
        quota_give(blob->user, RESOURCE_HOST_MEMORY, blob->size);
    account_release(blob->user);
    memory_free(blob);
}
