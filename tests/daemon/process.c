// The real tensord as a child process.
#include "process.h"

#include "base/clock.h"
#include "support/process.h"
#include "support/test.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { FLAGS_MAX = 24, LOW_SOFT_FILE_LIMIT = 64, PATIENCE_SECONDS = 60 };

static struct folder scratch;

void scratch_enter(void) {
    scratch = folder_create();
    ck_assert_int_eq(chdir(scratch.path), 0);
    setenv("HOME", scratch.path, 1);
    setenv("XDG_RUNTIME_DIR", scratch.path, 1);
    unsetenv("XDG_STATE_HOME");
}

void scratch_leave(void) {
    folder_remove(&scratch);
}

void save_text(const char *path, const char *format, ...) {
    FILE *file = fopen(path, "w");
    ck_assert_ptr_nonnull(file);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(file, format, arguments);
    va_end(arguments);
    ck_assert_int_eq(fclose(file), 0);
}

void process_spawn(struct process *process, int file_limit, const char *const *flags) {
    struct path program = built_path("tensord");
    const char *arguments[FLAGS_MAX] = {program.text};
    for (int i = 0; flags[i]; i++)
        arguments[i + 1] = flags[i];

    // The soft limit is always low, so that tests with many clients show that the daemon raises it.
    struct rlimit files;
    int ends[2];
    ck_assert(getrlimit(RLIMIT_NOFILE, &files) == 0 && pipe2(ends, O_CLOEXEC) == 0);
    files = (struct rlimit){LOW_SOFT_FILE_LIMIT, file_limit ? (rlim_t)file_limit : files.rlim_max};
    *process = (struct process){.pid = fork(), .output = ends[0]};
    if (process->pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(ends[1], STDOUT_FILENO);
        dup2(ends[1], STDERR_FILENO);
        setrlimit(RLIMIT_NOFILE, &files);
        execv(program.text, (char **)arguments);
        _exit(127);
    }
    ck_assert_int_gt(process->pid, 0);
    close(ends[1]);
}

static bool read_more(struct process *process) {
    size_t used = strlen(process->log);
    return read(process->output, process->log + used, sizeof process->log - 1 - used) > 0;
}

struct address_text process_await(struct process *process, const char *words) {
    const char *found;
    while (!(found = strstr(process->log, words)) || !strchr(found, '\n'))
        ck_assert_msg(read_more(process), "the daemon ended without \"%s\": %.3000s", words, process->log);
    struct address_text rest;
    found += strlen(words);
    snprintf(rest.text, sizeof rest.text, "%.*s", (int)strcspn(found, "\n"), found);
    return rest;
}

void process_expect_exit(struct process *process, int exit_status, const char *words) {
    while (read_more(process))
        continue;
    close(process->output);
    int how;
    ck_assert_int_eq(waitpid(process->pid, &how, 0), process->pid);
    ck_assert_msg(WIFEXITED(how) && WEXITSTATUS(how) == exit_status,
                  "expected exit %d, got wait status %#x: %.3000s", exit_status, how, process->log);
    expect_words(process->log, words);
}

void process_stop(struct process *process) {
    kill(process->pid, SIGTERM);
    process_expect_exit(process, 0, "stopping on SIGTERM");
}

int64_t process_resident_bytes(const struct process *process) {
    char path[64], sizes[256] = {0}, *resident;
    snprintf(path, sizeof path, "/proc/%d/statm", process->pid);
    int file = open(path, O_RDONLY);
    ck_assert_int_gt(read(file, sizes, sizeof sizes - 1), 0);
    close(file);
    ck_assert_int_gt(strtoll(sizes, &resident, 10), 0);
    return strtoll(resident, NULL, 10) * getpagesize();
}

// --- The fixture for tests of requests. ---

struct process tensord;
struct wire neighbour;

void neighbourhood_set_up(void) {
    scratch_enter();
    SPAWN(&tensord, "--device", "cpu:0", "--cpu-threads", "2", "--memory-limit", "256MiB", "--listen", SOCKET,
          "--listen", "tcp://127.0.0.1:0", "--stats", "127.0.0.1:0");
    process_await(&tensord, "tensord: ready");
    neighbour = wire_greet(SOCKET);
    expect_served(&neighbour);
}

void neighbourhood_tear_down(void) {
    expect_served(&neighbour);
    await_usage(&neighbour, 1, 0);
    wire_close(&neighbour);
    process_stop(&tensord);
    scratch_leave();
}

void expect_served(struct wire *wire) {
    static const float numbers[] = {1, 2, 3}, doubled[] = {2, 4, 6};
    wire_queue_with(wire, numbers, sizeof numbers,
                    "{'do': 'upload', 'out': '#1000001', 'dtype': 'float32', 'shape': [3]}");
    wire_queue(wire, "{'do': 'op', 'op': 'add', 'args': ['#1000001', '#1000001'], 'out': ['#1000002']}");
    int64_t read = wire_queue(wire, "{'do': 'read', 'tensor': '#1000002'}");
    wire_queue(wire, "{'do': 'free', 'handles': ['#1000001', '#1000002']}");
    expect_reply(wire, read);
    ck_assert_uint_eq(wire->payload_size, sizeof doubled);
    ck_assert(memcmp(wire->payload, (const char *)doubled, sizeof doubled) == 0);
}

json_t *fetch_stats(struct wire *wire) {
    expect_reply(wire, wire_queue(wire, "{'do': 'stats'}"));
    json_t *stats = json_loadb(wire->payload, wire->payload_size, 0, NULL);
    ck_assert_ptr_nonnull(stats);
    return stats;
}

static int64_t total(const json_t *stats, const char *list, const char *key) {
    const json_t *rows = json_object_get(stats, list);
    int64_t sum = 0;
    for (size_t i = 0; i < json_array_size(rows); i++)
        sum += json_integer_value(json_object_get(json_array_get(rows, i), key));
    return sum;
}

void await_usage(struct wire *wire, int connections, int64_t bytes) {
    for (double deadline = clock_seconds() + PATIENCE_SECONDS;; usleep(5000)) {
        json_t *stats = fetch_stats(wire);
        int64_t connected = total(stats, "users", "connections");
        int64_t used = total(stats, "devices", "memory_used_bytes");
        json_decref(stats);
        if (connected == connections && used == bytes)
            return;
        ck_assert_msg(clock_seconds() < deadline, "%ld connections and %ld bytes remain", connected, used);
    }
}
