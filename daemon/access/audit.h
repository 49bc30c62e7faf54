// The audit log: a line of JSON for each admin's action and each refusal (docs/security.md).
#pragma once

#include "base/text.h"
#include "training/store/disk.h"
#include "training/store/errands.h"

#include <jansson.h>

enum { AUDIT_VERSION = 1, AUDIT_OLD_FILES = 7, AUDIT_BURST = 30 };

// Anyone can cause the last two, so each has a ration. Otherwise a flood could push the first off the disk.
enum audit_kind { AUDIT_ACTION, AUDIT_UNAUTHENTICATED, AUDIT_DENIED, AUDIT_KINDS };

struct audit {
    struct errands *errands;
    struct disk_path path;
    int64_t file_bytes; // At which a file is put aside.
    struct text waiting, writing;
    struct errand errand;
    struct {
        double spent_until;
        int64_t omitted;
    } rations[AUDIT_KINDS];
};

void audit_init(struct audit *audit, const char *state_folder, struct errands *errands);

// Adds the version, the time and the outcome to the objects `who` and `target`, which it takes over and which
// may be NULL. So may `error`, for a success.
void audit_record(struct audit *audit, json_t *who, const char *action, json_t *target,
                  const struct error *error);

// Says how many lines were left out, if there is a ration for that or if these are the last.
void audit_tick(struct audit *audit, bool last);
