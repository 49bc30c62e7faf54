// A catalog in the test's folder, and short ways to fill and read it.
#pragma once

#include "training/folder.h"
#include "training/store/catalog.h"

extern struct catalog *catalog;

void catalog_reopen(void);

// A job of alice's whose summary is its name, with the checkpoints from `first` to `last`.
status write_job(int64_t id, const char *name, int64_t first, int64_t last);

// Rows from number `first` to `last`, whose values are `bytes` times the low byte of the number.
status write_metrics(int64_t job, int64_t first, int64_t last, int bytes);

// Gives the checkpoint an empty file.
void touch_checkpoint(int64_t job, int64_t number);
bool checkpoint_exists(int64_t job, int64_t number);

// Such as "1 alice/a:2,3; 2 alice/b:; ". Valid until the next call.
const char *list_jobs(void);

// Checks that they are numbered from 1, with the values of write_metrics.
int64_t count_metrics(int64_t job);
