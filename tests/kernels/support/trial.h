// A plan built by hand, with its data. It is run on a device and by the reference, and the two compared.
//
// All of a trial's memory is one image, with guard bytes around every buffer. Any failure ends the test.
#pragma once

#include "base/memory.h"
#include "support/reference.h"
#include "support/test.h"

#define MUST(call)                                                          \
    do {                                                                    \
        struct error error;                                                 \
        ck_assert_msg((call) == STATUS_OK, "%s: %s", #call, error.message); \
    } while (0)

enum { TRIAL_BUFFERS_MAX = 512, TRIAL_LAUNCHES_MAX = 128, TRIAL_SCALARS_MAX = 256 };

struct rig {
    const struct backend *backend;
    struct backend_device *device;
    struct backend_description description;
};

// Opens test_device().
struct rig rig_open(int threads);
void rig_close(struct rig *rig);
void rig_wait(const struct rig *rig, int stream);
void rig_upload(const struct rig *rig, int stream, char *address, const char *host, int64_t size);
void rig_download(const struct rig *rig, int stream, char *host, const char *address, int64_t size);

struct trial_buffer {
    enum dtype dtype;
    int64_t count;
    void *data; // What it holds before the run.
    // An element may be off by relative * |expected| + absolute. NaN must meet NaN.
    double relative, absolute;
    bool signed_zeros;
    int64_t position; // In the image.
};

struct trial {
    const struct rig *rig;
    char name[160];
    uint64_t random;
    struct plan plan;
    struct trial_buffer data[TRIAL_BUFFERS_MAX];
    struct buffer buffers[TRIAL_BUFFERS_MAX];
    struct launch launches[TRIAL_LAUNCHES_MAX];
    union scalar scalars[TRIAL_SCALARS_MAX];
    struct error_record record; // As the latest run left it.

    // From trial_compile on.
    struct executable *executable;
    struct instance *instance;
    int stream;
    void *segment;
    int64_t image_bytes, slot_positions[SLOT_FIRST_INPUT + TRIAL_BUFFERS_MAX];
};

struct trial *trial_begin(const struct rig *rig, uint64_t seed, const char *format, ...) PRINTF_LIKE(3, 4);
void trial_free(struct trial *trial);

// From 0 to bound - 1.
int64_t trial_random(struct trial *trial, int64_t bound);

// Each adds a buffer. Arithmetic on small whole numbers is exact, in whatever order it is done.
int trial_output(struct trial *trial, enum dtype dtype, int64_t count);

// The same, as a one-dimensional operand or result of a builtin.
struct layout trial_layout(struct trial *trial, enum dtype dtype, int64_t elements);
int trial_whole_numbers(struct trial *trial, enum dtype dtype, int64_t count, int64_t lowest,
                        int64_t highest);
int trial_reals(struct trial *trial, enum dtype dtype, int64_t count, double lowest, double highest);

// Fills in the launch's workspace, buffers and pieces.
void trial_launch(struct trial *trial, struct launch launch);

void trial_compile(struct trial *trial);
// Runs from the initial data, each launch in up to `pieces` pieces. The caller frees the image.
char *trial_run(struct trial *trial, int pieces);
void trial_compare(struct trial *trial, int pieces);
// Compiles, compares whole and in pieces, and frees the trial.
void trial_finish(struct trial *trial);
