// Datasets in the test's folder, whose every byte is known.
#pragma once

#include "training/data/dataset.h"
#include "training/folder.h"

enum { COLUMNS = 3 };

extern struct datasets *datasets;
extern struct errands errands;

// Alice has one account, and everybody else another. Reopening lifts their quotas.
extern const struct account_finder example_accounts;
struct account *example_account(const char *user);

// A fixture, within that of the folder.
void datasets_reopen(void);
void datasets_end(void);

// The columns are each sample's number as an int64, `width` bytes, and no bytes.
struct example {
    int64_t samples, width;
    const char *user; // NULL is alice.
};

char example_byte(int64_t sample, int64_t place);

// As a client's upload does. `held` may be NULL.
status example_upload(struct example example, struct dataset **dataset, bool *held);
struct dataset *example_dataset(struct example example);

struct disk_path dataset_path(const struct dataset *dataset);
