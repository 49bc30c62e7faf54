// What a daemon leaves for the next one about how it ended. The file has its room from the start and is never
// synced, so it can be written on a full disk or in a signal handler, and outlasts anything but the machine.
// A process has one.
#pragma once

#include "base/error.h"

#include <stdint.h>

enum { SIGHTINGS_MAX = 128 };

// A job that was in flight when its device failed.
struct sighting {
    int64_t job;
    int64_t step;    // All its steps in flight were before this one.
    int64_t crashes; // That counted against it until then.
};

struct crash_note {
    int64_t version;
    int64_t crashed;     // Or the kernel has killed it for lack of memory.
    int64_t oom_kills;   // The machine's count when it started.
    int64_t on_trial;    // The job whose run was the only one, if any.
    int64_t device_lost; // The rest is filled in.
    int64_t sighting_count;
    struct sighting sightings[SIGHTINGS_MAX];
    char cause[ERROR_MESSAGE_BYTES];
};

// Gives the previous daemon's, which is all zeros if that was stopped or killed by someone. Without a file,
// the daemon works on and counts no crashes.
void crash_note_open(const char *state_folder, struct crash_note *previous);

// Once the previous one has been acted on.
void crash_note_begin(void);
void crash_note_close(void);

void crash_note_trial(int64_t job);
void crash_note_loss(struct crash_note *note);

// For any thread, and for a signal handler.
void crash_note_crash(void);
