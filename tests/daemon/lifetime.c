// Starting, refusing to start, and stopping.
#include "base/memory.h"
#include "process.h"
#include "support/test.h"

#include <fcntl.h>
#include <signal.h>
#include <sqlite3.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define CPU "--device", "cpu:0", "--cpu-threads", "1"
#define START(process, ...) (SPAWN(process, CPU, __VA_ARGS__), process_await(process, "tensord: ready"))
#define EXPECT_REFUSAL(exit_status, words, ...) \
    (SPAWN(&refused, CPU, __VA_ARGS__), process_expect_exit(&refused, exit_status, words))

static struct process refused;

// -1 if nothing is there.
static int mode_of(const char *path) {
    struct stat file;
    return lstat(path, &file) == 0 ? (int)(file.st_mode & ALLPERMS) : -1;
}

static void make_folder(const char *path, mode_t mode) {
    ck_assert(mkdir(path, mode) == 0 && chmod(path, mode) == 0);
}

static void expect_served_at(const char *address) {
    struct wire wire = wire_greet(address);
    expect_served(&wire);
    wire_close(&wire);
}

START_TEST(help_version_and_mistakes_touch_nothing) {
    EXPECT_REFUSAL(0, "--memory-limit SIZE", "--help");
    EXPECT_REFUSAL(0, "tensord " TENSORD_VERSION "\n", "--version");
    EXPECT_REFUSAL(2, "unknown flag \"--loud\"", "--loud");
    EXPECT_REFUSAL(2, "loopback only", "--listen", "tcp://0.0.0.0:0");
    EXPECT_REFUSAL(2, "loopback only", "--listen", "tcp://0.0.0.0:0");
    ck_assert(mode_of(".local") < 0 && mode_of("tensord") < 0);
}
END_TEST

START_TEST(a_wrong_device_is_named) {
    EXPECT_REFUSAL(2, "abacus:0", "--device", "abacus:0");
    EXPECT_REFUSAL(2, "cpu:0", "--device", "cpu:0");
}
END_TEST

START_TEST(the_defaults_are_private) {
    START(&tensord, NULL);
    ck_assert_int_eq(mode_of("tensord"), 0700);
    ck_assert_int_eq(mode_of(".local/state/tensord"), 0700);
    ck_assert_int_eq(mode_of(".local/state/tensord/cache"), 0700);
    ck_assert_ptr_null(strstr(tensord.log, "http"));
    expect_served_at("unix:tensord/tensord.sock");
    process_stop(&tensord);
    ck_assert_int_eq(mode_of("tensord/tensord.sock"), -1);
}
END_TEST

START_TEST(the_default_socket_needs_a_private_folder) {
    make_folder("tensord", 0755);
    EXPECT_REFUSAL(1, "is not private", NULL);
    ck_assert(chmod("tensord", 0700) == 0 && rename("tensord", "elsewhere") == 0);
    ck_assert_int_eq(symlink("elsewhere", "tensord"), 0);
    EXPECT_REFUSAL(1, "symbolic link", NULL);

    ck_assert(unlink("tensord") == 0 && rename("elsewhere", "tensord") == 0);
    if (chown("tensord", geteuid() + 1, (gid_t)-1) == 0) { // Only root can give a folder away.
        EXPECT_REFUSAL(1, "belongs to user", NULL);
        EXPECT_REFUSAL(1, "belongs to user", "--listen", SOCKET, "--state-dir", "tensord");
    }
}
END_TEST

START_TEST(the_state_folder_is_made_private_and_has_one_daemon) {
    make_folder("shared", 01777);
    EXPECT_REFUSAL(1, "shared folder", "--state-dir", "shared");
    ck_assert_int_eq(mode_of("shared"), 01777);
    close(creat("file", 0600));
    EXPECT_REFUSAL(1, "file is not a folder", "--state-dir", "file");

    make_folder("state", 0755);
    START(&tensord, "--state-dir", "state", "--listen", SOCKET, "--cache-dir", "a/b/", "--no-optimize");
    ck_assert(mode_of("state") == 0700 && mode_of("a/b") == 0700 && mode_of("state/cache") < 0);
    EXPECT_REFUSAL(1, "another tensord has locked the state folder", "--state-dir", "./state/", "--listen",
                   SOCKET);
    expect_served_at(SOCKET);
    process_stop(&tensord);
}
END_TEST

START_TEST(an_address_that_is_taken_is_left_alone) {
    START(&tensord, "--state-dir", "first", "--listen", SOCKET, "--listen", "tcp://127.0.0.1:0");
    struct address_text tcp;
    snprintf(tcp.text, sizeof tcp.text, "tcp:%.64s", process_await(&tensord, "listening on tcp:").text);
    EXPECT_REFUSAL(1, "another process is listening there", "--listen", "unix:other", "--listen", SOCKET);
    EXPECT_REFUSAL(1, "already in use", "--listen", tcp.text);
    EXPECT_REFUSAL(1, "stats: cannot listen", "--listen", "unix:other", "--stats",
                   tcp.text + strlen("tcp://"));
    ck_assert_int_eq(mode_of("other"), -1);

    close(creat("file", 0600));
    EXPECT_REFUSAL(1, "not a socket", "--listen", "unix:file");
    EXPECT_REFUSAL(1, "cannot listen on unix:missing/socket", "--listen", "unix:missing/socket");
    ck_assert_int_eq(mode_of("file"), 0600);
    expect_served_at(SOCKET);
    struct wire admin = wire_greet(SOCKET), remote = wire_greet_as(tcp.text, &admin, "remote");
    expect_served(&remote);
    wire_close(&remote);
    wire_close(&admin);
    process_stop(&tensord);
}
END_TEST

START_TEST(a_killed_daemon_is_replaced) {
    START(&tensord, "--listen", SOCKET);
    kill(tensord.pid, SIGKILL);
    ck_assert_int_eq(waitpid(tensord.pid, NULL, 0), tensord.pid);
    close(tensord.output);
    ck_assert_int_ge(mode_of("socket"), 0);
    START(&tensord, "--listen", SOCKET);
    expect_served_at(SOCKET);
    process_stop(&tensord);
}
END_TEST

// ThreadSanitizer also sees to it that the removal does not use the catalog while the start still does.
// GCC's may lose a signal that comes as the loop first waits, so each daemon serves a client before its stop.
START_TEST(a_start_removes_a_version_that_a_crash_has_left) {
    START(&tensord, "--listen", SOCKET, "--state-dir", "state");
    expect_served_at(SOCKET);
    process_stop(&tensord);
    sqlite3 *catalog;
    ck_assert_int_eq(sqlite3_open("state/catalog.db", &catalog), SQLITE_OK);
    const char *row = "INSERT INTO named_versions VALUES (7, 'alice', 'set', 1, x'90')";
    ck_assert_int_eq(sqlite3_exec(catalog, row, NULL, NULL, NULL), SQLITE_OK);
    sqlite3_close(catalog);
    save_text("state/named/7.safetensors", "old");
    START(&tensord, "--listen", SOCKET, "--state-dir", "state");
    expect_served_at(SOCKET);
    process_stop(&tensord);
    ck_assert_int_eq(mode_of("state/named/7.safetensors"), -1);
}
END_TEST

START_TEST(a_stopping_daemon_spares_its_successors_socket) {
    struct process successor;
    START(&tensord, "--listen", SOCKET, "--state-dir", "first");
    ck_assert_int_eq(unlink("socket"), 0);
    START(&successor, "--listen", SOCKET);
    process_stop(&tensord);
    expect_served_at(SOCKET);
    process_stop(&successor);
}
END_TEST

START_TEST(a_signal_says_goodbye_to_everyone) {
    static char zeros[4 * MIB];
    START(&tensord, "--listen", SOCKET, "--drain-timeout", "0");
    struct wire silent = wire_connect(SOCKET), idle = wire_greet(SOCKET), busy = wire_greet(SOCKET),
                deaf = wire_greet(SOCKET);
    const char *upload = "{'do': 'upload', 'out': '#0', 'dtype': 'float32', 'shape': [1024, 1024]}";
    wire_queue_with(&deaf, zeros, sizeof zeros, "%s", upload);
    for (int i = 0; i < 8; i++)
        wire_queue(&deaf, "{'do': 'read', 'tensor': '#0'}");
    wire_flush(&deaf);

    // This is far more work than the test has time for, so the daemon has to drop it.
    wire_queue_with(&busy, zeros, sizeof zeros, "%s", upload);
    for (int i = 0; i < 5000; i++) {
        wire_queue(&busy, "{'do': 'op', 'op': 'matmul', 'args': ['#%d', '#%d'], 'out': ['#%d']}", i, i,
                   i + 1);
        wire_queue(&busy, "{'do': 'free', 'handles': ['#%d']}", i);
    }
    wire_queue(&busy, "{'do': 'read', 'tensor': '#5000'}");
    wire_flush(&busy);
    expect_served(&idle);

    kill(tensord.pid, _i ? SIGINT : SIGTERM);
    struct wire *told[] = {&silent, &idle, &busy};
    for (int i = 0; i < COUNT_OF(told); i++) {
        expect_goodbye(told[i], STATUS_UNAVAILABLE, "shutting down");
        wire_close(told[i]);
    }
    ck_assert_int_eq(mode_of("socket"), -1);
    kill(tensord.pid, SIGTERM);
    process_expect_exit(&tensord, 0, _i ? "stopping on SIGINT" : "stopping on SIGTERM");
    wire_close(&deaf);
}
END_TEST

START_TEST(running_out_of_descriptors_is_survived) {
    enum { FILES = 64 };
    process_spawn(&tensord, FILES, (const char *[]){CPU, "--listen", SOCKET, NULL});
    process_await(&tensord, "tensord: ready");
    struct wire first = wire_greet(SOCKET), crowd[2 * FILES];

    // While the daemon is paused the whole crowd gathers, so that it arrives faster than it can be turned
    // away.
    kill(tensord.pid, SIGSTOP);
    ck_assert_int_eq(waitpid(tensord.pid, NULL, WUNTRACED), tensord.pid);
    for (int i = 0; i < COUNT_OF(crowd); i++) {
        crowd[i] = wire_connect(SOCKET);
        wire_queue(&crowd[i], "{'do': 'hello', 'version': 1}");
        wire_flush(&crowd[i]);
    }
    kill(tensord.pid, SIGCONT);
    expect_served(&first);
    for (int i = 0; i < COUNT_OF(crowd); i++)
        if (i < FILES / 2 - 1)
            expect_reply(&crowd[i], 0);
        else
            expect_goodbye(&crowd[i], STATUS_LIMIT_EXCEEDED, "open files");

    for (int i = 0; i < COUNT_OF(crowd); i++)
        wire_close(&crowd[i]);
    await_usage(&first, 1, 0);

    // As if files had taken the rest.
    ck_assert_int_eq(prlimit(tensord.pid, RLIMIT_NOFILE, &(struct rlimit){FILES / 8, FILES}, NULL), 0);
    struct wire patient = wire_connect(SOCKET);
    process_await(&tensord, "have to wait: Too many open files");
    ck_assert_int_eq(prlimit(tensord.pid, RLIMIT_NOFILE, &(struct rlimit){FILES, FILES}, NULL), 0);
    expect_reply(&patient, wire_queue(&patient, "{'do': 'hello', 'version': 1}"));
    wire_close(&patient);
    expect_served(&first);
    expect_served_at(SOCKET);
    wire_close(&first);
    process_stop(&tensord);
}
END_TEST

START_TEST(clients_get_all_open_files_but_the_spare_ones) {
    enum { FILES = 520, SPARE_DESCRIPTORS = 256 };
    process_spawn(&tensord, FILES, (const char *[]){CPU, "--listen", SOCKET, NULL});
    process_await(&tensord, "tensord: ready");
    struct wire crowd[FILES - SPARE_DESCRIPTORS];
    for (int i = 0; i < COUNT_OF(crowd); i++)
        crowd[i] = wire_greet(SOCKET);
    struct wire late = wire_connect(SOCKET);
    expect_goodbye(&late, STATUS_LIMIT_EXCEEDED, "all the 264 connections");
    wire_close(&late);
    for (int i = 0; i < COUNT_OF(crowd); i++)
        wire_close(&crowd[i]);
    process_stop(&tensord);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, scratch_enter, scratch_leave);
    tcase_add_test(tests, help_version_and_mistakes_touch_nothing);
    tcase_add_test(tests, a_wrong_device_is_named);
    tcase_add_test(tests, the_defaults_are_private);
    tcase_add_test(tests, the_default_socket_needs_a_private_folder);
    tcase_add_test(tests, the_state_folder_is_made_private_and_has_one_daemon);
    tcase_add_test(tests, an_address_that_is_taken_is_left_alone);
    tcase_add_test(tests, a_killed_daemon_is_replaced);
    tcase_add_test(tests, a_start_removes_a_version_that_a_crash_has_left);
    tcase_add_test(tests, a_stopping_daemon_spares_its_successors_socket);
    tcase_add_loop_test(tests, a_signal_says_goodbye_to_everyone, 0, 2);
    tcase_add_test(tests, running_out_of_descriptors_is_survived);
    tcase_add_test(tests, clients_get_all_open_files_but_the_spare_ones);
}
