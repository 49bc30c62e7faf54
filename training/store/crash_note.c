// Reads and writes the note on how a daemon ended.
#include "training/store/crash_note.h"

#include "base/log.h"
#include "training/store/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { VERSION = 1 };

static _Atomic int descriptor = -1;

// SIGKILL does not say who sent it. If this count has not risen, it was not the kernel.
static int64_t count_oom_kills(void) {
    static const char key[] = "oom_kill ";
    int64_t count = 0;
    FILE *file = fopen("/proc/vmstat", "re");
    if (!file)
        return 0;
    for (char line[128]; fgets(line, sizeof line, file);)
        if (strncmp(line, key, strlen(key)) == 0)
            count = strtoll(line + strlen(key), NULL, 10);
    fclose(file);
    return count;
}

static bool put(size_t offset, const void *bytes, size_t size) {
    return pwrite(descriptor, bytes, size, (off_t)offset) == (ssize_t)size;
}

void crash_note_open(const char *state_folder, struct crash_note *previous) {
    descriptor =
        open(path_join(state_folder, "crash-note").text, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (pread(descriptor, previous, sizeof *previous, 0) != sizeof *previous ||
        previous->version != VERSION || (uint64_t)previous->sighting_count > SIGHTINGS_MAX) {
        *previous = (struct crash_note){0};
        return;
    }
    previous->cause[sizeof previous->cause - 1] = '\0';
    if (previous->device_lost)
        return;
    bool starved = !previous->crashed && count_oom_kills() > previous->oom_kills;
    previous->crashed |= starved;
    snprintf(previous->cause, sizeof previous->cause, "%s",
             starved ? "the daemon was killed when the host ran out of memory" : "the daemon crashed");
}

void crash_note_begin(void) {
    struct crash_note note = {VERSION, .oom_kills = count_oom_kills()};
    if (!put(0, &note, sizeof note))
        log_warning("crashes will not be counted: cannot write crash-note in the state folder: %s",
                    strerror(errno));
}

void crash_note_close(void) {
    int closing = descriptor;
    if (closing < 0)
        return;
    put(offsetof(struct crash_note, version), &(int64_t){0}, sizeof(int64_t));
    descriptor = -1;
    close(closing);
}

void crash_note_trial(int64_t job) {
    put(offsetof(struct crash_note, on_trial), &job, sizeof job);
}

void crash_note_loss(struct crash_note *note) {
    note->version = VERSION;
    note->crashed = note->device_lost = true;
    put(0, note, sizeof *note);
}

void crash_note_crash(void) {
    put(offsetof(struct crash_note, crashed), &(int64_t){true}, sizeof(int64_t));
}
