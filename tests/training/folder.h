// A state folder for one test, and ways to look at it and to damage it.
#pragma once

#include "support/process.h"
#include "support/test.h"
#include "training/store/disk.h"

extern struct folder folder;
extern struct error error;

#define MUST(call) ck_assert_msg((call) == STATUS_OK, "%s: %s", #call, error.message)
#define MUST_FAIL(call, code, words)                                                      \
    do {                                                                                  \
        ck_assert_str_eq(status_name(call), status_name(STATUS_##code));                  \
        ck_assert_msg(strstr(error.message, words), "the message is: %s", error.message); \
    } while (0)

// A fixture.
void state_make(void);
void state_remove(void);

// Of the folder with this name in the state folder.
int count_files(const char *name);

// -1 if there is no such file.
int64_t file_size(const char *path);
void flip_bit(const char *path, int64_t offset);

// For the whole process; -1 lifts the limit.
void limit_file_size(int64_t bytes);
