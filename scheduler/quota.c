// Counts what users hold, and refuses what is past their quotas.
#include "scheduler/quota.h"

#include "base/text.h"
#include "scheduler/account.h"

#include <inttypes.h>

static const struct {
    const char *what;
    bool bytes;
} resources[RESOURCE_COUNT] = {
#define X(id, key, what, bytes) {what, bytes},
    RESOURCE_TABLE(X)
#undef X
};

static status refuse(enum resource resource, int64_t amount, int64_t held, int64_t quota,
                     struct error *error) {
    if (resources[resource].bytes)
        return FAIL(error, QUOTA_EXCEEDED, "%s more %s is needed, and you hold %s of your quota of %s",
                    size_text(amount).text, resources[resource].what, size_text(held).text,
                    size_text(quota).text);
    return FAIL(error, QUOTA_EXCEEDED, "your quota of %s is %" PRId64 ", and you have %" PRId64,
                resources[resource].what, quota, held);
}

status quota_take(struct account *account, enum resource resource, int64_t amount, struct error *error) {
    struct account *user = account_user(account);
    int64_t quota = user->quotas[resource], held = user->held[resource];
    do {
        if (amount > 0 && amount > quota - held)
            return refuse(resource, amount, held, quota, error);
    } while (!atomic_compare_exchange_weak(&user->held[resource], &held, held + amount));
    return STATUS_OK;
}

void quota_give(struct account *account, enum resource resource, int64_t amount) {
    account_user(account)->held[resource] -= amount;
}
