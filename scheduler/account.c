// Who is charged for memory and device time.
#include "scheduler/account.h"

#include "base/memory.h"

#include <math.h>

struct account *account_new(struct account *parent) {
    struct account *account =
        memory_zeroed(1, sizeof *account + (parent ? 0 : DEVICES_MAX * sizeof(struct share)));
    if (!account)
        return NULL;
    account->references = 1;
    account->weight = 1;
    for (int resource = 0; resource < RESOURCE_COUNT; resource++)
        account->quotas[resource] = QUOTA_UNLIMITED;
    account->parent = parent ? account_keep(parent) : NULL;
    return account;
}

struct account *account_keep(struct account *account) {
    reference_take(&account->references);
    return account;
}

void account_release(struct account *account) {
    while (account && reference_drop(&account->references)) {
        struct account *parent = account->parent;
        memory_free(account);
        account = parent;
    }
}

void account_charge_bytes(struct account *account, int device, int64_t bytes) {
    for (; account; account = account->parent)
        account->bytes[device] += bytes;
}

void account_charge_seconds(struct account *account, double seconds) {
    for (; account; account = account->parent)
        account->nanoseconds += llround(seconds * 1e9);
}

int64_t account_bytes(const struct account *account) {
    int64_t bytes = 0;
    for (int device = 0; device < DEVICES_MAX; device++)
        bytes += account->bytes[device];
    return bytes;
}

double account_seconds(const struct account *account) {
    return (double)account->nanoseconds * 1e-9;
}

struct account *account_user(struct account *account) {
    while (account->parent)
        account = account->parent;
    return account;
}
