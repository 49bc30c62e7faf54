// The requests for datasets and files, to a real daemon.
#include "process.h"

#include "base/memory.h"
#include "support/test.h"
#include "training/store/digest.h"

#include <glob.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BYTES = 6 * MIB, HALF = BYTES / 2 };

#define COLUMNS "[{'dtype':'uint8','shape':[1024,6140]},{'dtype':'int32','shape':[1024]}]"

static char bytes[BYTES];
static struct digest digest;
static struct process daemon_process;
static struct wire wire;

static void start(void) {
    SPAWN(&daemon_process, "--device", "cpu:0", "--state-dir", "state", "--listen", SOCKET, "--listen",
          "tcp://127.0.0.1:0");
    process_await(&daemon_process, "ready");
    wire = wire_greet(SOCKET);
}

static void stop(void) {
    wire_close(&wire);
    process_stop(&daemon_process);
}

static void set_up(void) {
    struct error error;
    for (int i = 0; i < BYTES; i += 1001)
        bytes[i] = (char)i;
    ck_assert_int_eq(digest_of(bytes, BYTES, &digest, &error), STATUS_OK);
    start();
}

static size_t count_files(const char *pattern) {
    glob_t found;
    size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    globfree(&found);
    return count;
}

static void await_no_files(void) {
    while (count_files("state/datasets/*"))
        usleep(1000);
}

static bool is_held(struct wire *client, int handle, const char *columns) {
    expect_reply(client, wire_queue(client, "{'do':'dataset','out':'#%d','columns':%s,'digest':'%s'}", handle,
                                    columns, digest.text));
    return message_find(&client->body, "held")->via.boolean;
}

static void write_half(struct wire *client, int handle, int half) {
    wire_queue_with(client, bytes + half * HALF, HALF, "{'do':'dataset_write','dataset':'#%d'}", handle);
}

static int64_t finish(struct wire *client, int handle) {
    return wire_queue(client, "{'do':'dataset_finish','dataset':'#%d'}", handle);
}

static void sync_cleanly(struct wire *client) {
    expect_reply(client, wire_queue(client, "{'do':'sync'}"));
}

static void upload(int handle) {
    ck_assert(!is_held(&wire, handle, COLUMNS));
    write_half(&wire, handle, 0);
    write_half(&wire, handle, 1);
    expect_reply(&wire, finish(&wire, handle));
}

START_TEST(the_same_upload_is_skipped_also_after_a_restart) {
    upload(1);
    ck_assert(is_held(&wire, 2, COLUMNS));
    ck_assert_int_eq(message_find(&wire.body, "columns")->via.array.size, 2);
    expect_reply(&wire, finish(&wire, 2));
    stop();
    start();
    ck_assert(is_held(&wire, 1, COLUMNS));
}

START_TEST(other_types_or_another_user_make_another_dataset) {
    upload(1);
    ck_assert(!is_held(&wire, 2, "[{'dtype':'int8','shape':[1024,6140]},{'dtype':'int32','shape':[1024]}]"));
    struct text address = {0};
    text_print(&address, "tcp://%s", process_await(&daemon_process, "listening on tcp://").text);
    struct wire stranger = wire_greet_as(address.bytes, &wire, "stranger");
    ck_assert(!is_held(&stranger, 1, COLUMNS));
    wire_close(&stranger);
    text_free(&address);
}

START_TEST(two_clients_upload_the_same_at_once) {
    struct wire other = wire_greet(SOCKET);
    ck_assert(!is_held(&wire, 1, COLUMNS) && !is_held(&other, 1, COLUMNS));
    for (int half = 0; half < 2; half++) {
        write_half(&wire, 1, half);
        write_half(&other, 1, half);
    }
    int64_t ours = finish(&wire, 1), theirs = finish(&other, 1);
    wire_flush(&wire);
    expect_reply(&other, theirs);
    expect_reply(&wire, ours);
    ck_assert(is_held(&other, 2, COLUMNS) && count_files("state/datasets/*") == 1);
    wire_close(&other);
}

START_TEST(an_unfinished_upload_leaves_no_file) {
    enum { FREE, HANG_UP, TERMINATE, KILL };
    for (int end = FREE; end <= KILL; end++) {
        ck_assert(!is_held(&wire, 1, COLUMNS) && count_files("state/datasets/*") == 1);
        write_half(&wire, 1, 0);
        if (end == FREE)
            wire_queue(&wire, "{'do':'free','handles':['#1']}");
        wire_flush(&wire);
        if (end == TERMINATE) {
            process_stop(&daemon_process);
            ck_assert_int_eq(count_files("state/datasets/*"), 0);
        } else if (end == KILL) {
            kill(daemon_process.pid, SIGKILL);
            waitpid(daemon_process.pid, NULL, 0);
        }
        if (end != FREE)
            wire_close(&wire);
        if (end == HANG_UP)
            wire = wire_greet(SOCKET);
        else if (end != FREE)
            start();
        await_no_files();
    }
}

START_TEST(finishing_tells_of_wrong_bytes_once) {
    static const struct {
        const char *halves, *words;
    } cases[] = {{"0", "got 3145728 bytes"}, {"0101", "got 9437184 bytes"}, {"10", "have the digest"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        ck_assert(!is_held(&wire, i, COLUMNS));
        for (const char *half = cases[i].halves; *half; half++)
            write_half(&wire, i, *half - '0');
        expect_error(&wire, finish(&wire, i), STATUS_INVALID_ARGUMENT, cases[i].words);
        sync_cleanly(&wire);
        await_no_files();
    }
}

START_TEST(a_full_disk_fails_only_the_upload) {
    ck_assert_int_eq(prlimit(daemon_process.pid, RLIMIT_FSIZE, &(struct rlimit){MIB, MIB}, NULL), 0);
    ck_assert(!is_held(&wire, 1, COLUMNS));
    write_half(&wire, 1, 0);
    write_half(&wire, 1, 1);
    expect_error(&wire, finish(&wire, 1), STATUS_DISK_FULL, "cannot write");
    expect_served(&wire);
    await_no_files();
}

START_TEST(a_bad_dataset_makes_no_handle) {
    static const struct {
        const char *keys;
        status code;
        const char *words;
    } cases[] = {
        {"'other':1", STATUS_INVALID_ARGUMENT, "either columns or tensors"},
        {"'columns':[],'tensors':[]", STATUS_INVALID_ARGUMENT, "either columns or tensors"},
        {"'columns':[]", STATUS_INVALID_ARGUMENT, "no columns"},
        {"'tensors':[]", STATUS_INVALID_ARGUMENT, "no columns"},
        {"'tensors':['#9']", STATUS_INVALID_ARGUMENT, "handle 9 is unknown"},
        {"'columns':[1]", STATUS_INVALID_ARGUMENT, "column 0: dtype"},
        {"'columns':[{'dtype':'bool','shape':[]}]", STATUS_INVALID_ARGUMENT, "at least one sample"},
        {"'columns':[{'dtype':'bool','shape':[0]}]", STATUS_INVALID_ARGUMENT, "at least one sample"},
        {"'columns':[{'dtype':'bool','shape':[2]},{'dtype':'bool','shape':[3]}]", STATUS_INVALID_ARGUMENT,
         "as many samples"},
        {"'columns':[{'dtype':'float64','shape':[17592186044416]}]", STATUS_DISK_FULL, "needs 128.0 TiB"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_error(
            &wire,
            wire_queue(&wire, "{'do':'dataset','out':'#1','digest':'%s',%s}", digest.text, cases[i].keys),
            cases[i].code, cases[i].words);
    expect_error(&wire,
                 wire_queue(&wire, "{'do':'dataset','out':'#1','digest':'../x','columns':" COLUMNS "}"),
                 STATUS_INVALID_ARGUMENT, "hex digits");
    struct text many = {0};
    for (int c = 0; c <= LIMIT_DATASET_COLUMNS; c++)
        text_print(&many, "%s{}", c ? "," : "");
    expect_error(&wire, wire_queue(&wire, "{'do':'dataset','out':'#1','columns':[%s]}", many.bytes),
                 STATUS_LIMIT_EXCEEDED, "257 columns");
    text_free(&many);
    ck_assert(!is_held(&wire, 1, COLUMNS));
}

START_TEST(tensors_make_the_dataset_of_their_bytes) {
    wire_queue_with(&wire, bytes, HALF, "{'do':'upload','out':'#1','dtype':'uint8','shape':[1024,6140]}");
    wire_queue_with(&wire, bytes + HALF, HALF - 4096, "{'do':'more'}");
    wire_queue_with(&wire, bytes + BYTES - 4096, 4096,
                    "{'do':'upload','out':'#2','dtype':'int32','shape':[1024]}");
    wire_queue(&wire, "{'do':'op','op':'add','args':['#2',0],'out':['#3']}");
    expect_reply(&wire, wire_queue(&wire, "{'do':'dataset','out':'#4','tensors':['#1','#3']}"));
    ck_assert(message_find(&wire.body, "held")->via.boolean);
    ck_assert(is_held(&wire, 5, COLUMNS));

    wire_queue_with(&wire, &(int64_t){5000}, 8, "{'do':'upload','out':'#6','dtype':'int64','shape':[1]}");
    wire_queue(&wire, "{'do':'op','op':'index_select','args':['#2',0,'#6'],'out':['#7']}");
    expect_error(&wire, wire_queue(&wire, "{'do':'dataset','out':'#8','tensors':['#7']}"),
                 STATUS_INVALID_ARGUMENT, "5000");
    ck_assert(is_held(&wire, 8, COLUMNS));
}

static int64_t read_file(int64_t offset, int64_t size) {
    return wire_queue(&wire, "{'do':'file_read','file':'#1','offset':%lld,'size':%lld}", (long long)offset,
                      (long long)size);
}

START_TEST(a_file_gives_back_its_bytes) {
    wire_queue(&wire, "{'do':'file','out':'#1','size':%d}", BYTES);
    wire_queue_with(&wire, bytes, HALF, "{'do':'file_write','file':'#1'}");
    expect_error(&wire, read_file(0, 1), STATUS_FAILED_PRECONDITION, "only 3145728 of its 6291456");
    wire_queue_with(&wire, bytes + HALF, HALF, "{'do':'file_write','file':'#1'}");
    expect_reply(&wire, read_file(HALF - 5000, 10000));
    ck_assert(wire.payload_size == 10000 && memcmp(wire.payload, bytes + HALF - 5000, 10000) == 0);
    expect_reply(&wire, read_file(BYTES, 0));
    expect_error(&wire, read_file(BYTES, 1), STATUS_INVALID_ARGUMENT, "there are no 1 bytes");
    expect_error(&wire, read_file(-1, 1), STATUS_INVALID_ARGUMENT, "there are no");
    expect_error(&wire, read_file(INT64_MAX, INT64_MAX), STATUS_INVALID_ARGUMENT, "there are no");
    expect_error(&wire, read_file(0, BYTES), STATUS_LIMIT_EXCEEDED, "payload's limit");

    wire_queue_with(&wire, bytes, 1, "{'do':'file_write','file':'#1'}");
    expect_error(&wire, read_file(0, 1), STATUS_INVALID_ARGUMENT, "got 6291457 bytes");
    expect_error(&wire, wire_queue(&wire, "{'do':'sync'}"), STATUS_INVALID_ARGUMENT, "got 6291457 bytes");
    wire_queue(&wire, "{'do':'file','out':'#2','size':274877906945}");
    expect_error(&wire, wire_queue(&wire, "{'do':'sync'}"), STATUS_LIMIT_EXCEEDED, "256 GiB");
    wire_queue(&wire, "{'do':'file','out':'#3','size':-1}");
    expect_error(&wire, wire_queue(&wire, "{'do':'sync'}"), STATUS_INVALID_ARGUMENT, "at least 0");
}

START_TEST(neither_is_a_tensor) {
    ck_assert(!is_held(&wire, 1, COLUMNS));
    wire_queue(&wire, "{'do':'file','out':'#2','size':0}");
    for (int handle = 1; handle <= 2; handle++) {
        wire_queue(&wire, "{'do':'op','op':'neg','args':['#%d'],'out':['#1%d']}", handle, handle);
        expect_error(&wire, wire_queue(&wire, "{'do':'sync'}"), STATUS_INVALID_ARGUMENT, "expected a tensor");
        expect_error(&wire, wire_queue(&wire, "{'do':'describe','tensor':'#%d'}", handle),
                     STATUS_INVALID_ARGUMENT, "expected a tensor");
    }
}

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, scratch_enter, scratch_leave);
    tcase_add_checked_fixture(tests, set_up, stop);
    tcase_add_test(tests, the_same_upload_is_skipped_also_after_a_restart);
    tcase_add_test(tests, other_types_or_another_user_make_another_dataset);
    tcase_add_test(tests, two_clients_upload_the_same_at_once);
    tcase_add_test(tests, an_unfinished_upload_leaves_no_file);
    tcase_add_test(tests, finishing_tells_of_wrong_bytes_once);
    tcase_add_test(tests, a_full_disk_fails_only_the_upload);
    tcase_add_test(tests, a_bad_dataset_makes_no_handle);
    tcase_add_test(tests, tensors_make_the_dataset_of_their_bytes);
    tcase_add_test(tests, a_file_gives_back_its_bytes);
    tcase_add_test(tests, neither_is_a_tensor);
}
