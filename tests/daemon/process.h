// The real tensord as a child process, with any flags, watched through its log.
//
// Each test runs in a fresh folder, which is also its HOME and XDG_RUNTIME_DIR, so no default reaches outside
// it.
#pragma once

#include "protocol/address.h"
#include "wire.h"

#include <jansson.h>

struct process {
    pid_t pid;
    int output; // Its standard output and standard error.
    char log[16 * KIB];
};

// A fixture's two halves.
void scratch_enter(void);
void scratch_leave(void);

void save_text(const char *path, const char *format, ...) PRINTF_LIKE(2, 3);

// The flags end with NULL. A `file_limit` that is not 0 is the hard limit on open files.
void process_spawn(struct process *process, int file_limit, const char *const *flags);
#define SPAWN(process, ...) process_spawn(process, 0, (const char *[]){__VA_ARGS__, NULL})

// Waits for the words to be logged, and returns what follows them on their line.
struct address_text process_await(struct process *process, const char *words);

// Waits for the exit, and checks its status and that the words were logged.
void process_expect_exit(struct process *process, int exit_status, const char *words);

// Sends SIGTERM, and expects a clean exit. Under the sanitizers, that means no leak.
void process_stop(struct process *process);

int64_t process_resident_bytes(const struct process *process);

// --- A fixture for tests of requests: a daemon on cpu:0, and a neighbour who is served before and after. ---

#define SOCKET "unix:socket"

extern struct process tensord;
extern struct wire neighbour;

void neighbourhood_set_up(void);
void neighbourhood_tear_down(void);

// Uploads, adds and reads, on handles above 1000000 that it frees.
void expect_served(struct wire *wire);

json_t *fetch_stats(struct wire *wire);

// Waits until the daemon has that many connections, and its devices that many bytes in use.
void await_usage(struct wire *wire, int connections, int64_t bytes);
