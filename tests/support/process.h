// Runs the project's programs from a test.
#pragma once

#include "base/text.h"

#include <limits.h>
#include <sys/types.h>

// WORDS("status", "--json") is a list that ends with NULL.
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

struct path {
    char text[PATH_MAX];
};

// A file in the folder of the test's own executable. Use as built_path("tensord").text within one expression.
struct path built_path(const char *name);

// Starts words[0], with both its outputs going to the descriptor. It is killed if the test dies.
pid_t process_start(const char *const *words, int output);

// Its exit status, or 128 and the signal.
int process_wait(pid_t process);

// Appends all that is left to read, after which the text is not NULL.
void process_read_output(int descriptor, struct text *output);

// Runs a built program to its end, and returns its exit status. The caller frees the output.
int process_run(const char *name, const char *const *arguments, struct text *output);

// A new folder under /tmp, whose path is short enough to hold a socket.
struct folder {
    char path[32];
};

struct folder folder_create(void);
void folder_remove(const struct folder *folder);
