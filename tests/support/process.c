// Runs the project's programs from a test. A failure here exits, which fails a test and a fixture alike.
#include "support/process.h"

#include "base/memory.h"

#include <err.h>
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { EXIT_NOT_RUN = 127, WORDS_MAX = 32 };

struct path built_path(const char *name) {
    struct path path = {0};
    if (readlink("/proc/self/exe", path.text, sizeof path.text - NAME_MAX - 1) < 0)
        err(EXIT_FAILURE, "cannot find the test's executable");
    snprintf(basename(path.text), NAME_MAX, "%s", name);
    return path;
}

pid_t process_start(const char *const *words, int output) {
    pid_t process = fork();
    if (process < 0)
        err(EXIT_FAILURE, "cannot start %s", words[0]);
    if (process > 0)
        return process;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    execv(words[0], (char *const *)words);
    warn("cannot run %s", words[0]);
    _exit(EXIT_NOT_RUN);
}

int process_wait(pid_t process) {
    int result;
    if (waitpid(process, &result, 0) < 0)
        err(EXIT_FAILURE, "cannot wait for process %d", process);
    return WIFEXITED(result) ? WEXITSTATUS(result) : 128 + WTERMSIG(result);
}

void process_read_output(int descriptor, struct text *output) {
    char bytes[4096];
    text_append(output, "", 0);
    for (ssize_t size; (size = read(descriptor, bytes, sizeof bytes)) > 0;)
        text_append(output, bytes, (size_t)size);
}

int process_run(const char *name, const char *const *arguments, struct text *output) {
    struct path path = built_path(name);
    const char *words[WORDS_MAX] = {path.text};
    for (int i = 0; arguments && arguments[i] && i + 2 < WORDS_MAX; i++)
        words[i + 1] = arguments[i];
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        err(EXIT_FAILURE, "cannot make a pipe");
    pid_t process = process_start(words, ends[1]);
    close(ends[1]);
    *output = (struct text){0};
    process_read_output(ends[0], output);
    close(ends[0]);
    return process_wait(process);
}

struct folder folder_create(void) {
    struct folder folder = {"/tmp/tensord-test.XXXXXX"};
    if (!mkdtemp(folder.path))
        err(EXIT_FAILURE, "cannot make a folder in /tmp");
    return folder;
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place) {
    (void)about, (void)kind, (void)place;
    return remove(path);
}

void folder_remove(const struct folder *folder) {
    if (nftw(folder->path, remove_entry, 8, FTW_DEPTH | FTW_PHYS) != 0)
        err(EXIT_FAILURE, "cannot remove %s", folder->path);
}
