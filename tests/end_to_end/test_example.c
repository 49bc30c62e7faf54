// The Fashion-MNIST example on small data of the test's own, whole and damaged.
#include "array.h"

#include <endian.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

enum { SAMPLES = 300, SIDE = 28, CLASSES = 10 };

static struct folder folder;

static struct path data_path(const char *part, const char *rest) {
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/%s-%s-ubyte.gz", folder.path, part, rest);
    return path;
}

// `count` is what the header says, whatever follows it.
static void write_idx(struct path path, uint32_t rank, uint32_t count, const uint8_t *bytes, size_t size) {
    uint32_t words[] = {htobe32(0x800 + rank), htobe32(count), htobe32(SIDE), htobe32(SIDE)};
    gzFile file = gzopen(path.text, "wb1");
    ck_assert_uint_eq(gzfwrite(words, sizeof *words, 1 + rank, file), 1 + rank);
    ck_assert_uint_eq(gzfwrite(bytes, 1, size, file), size);
    ck_assert_int_eq(gzclose(file), Z_OK);
}

// An image is noise, with two bright rows at a height that gives its class away.
static void write_part(const char *part) {
    static uint8_t images[SAMPLES][SIDE][SIDE], labels[SAMPLES];
    for (int i = 0; i < SAMPLES; i++) {
        labels[i] = (uint8_t)draw_below(CLASSES);
        for (int row = 0; row < SIDE; row++)
            for (int column = 0; column < SIDE; column++)
                images[i][row][column] = (uint8_t)(row / 2 == labels[i] ? 255 : draw_below(30));
    }
    write_idx(data_path(part, "images-idx3"), 3, SAMPLES, (uint8_t *)images, sizeof images);
    write_idx(data_path(part, "labels-idx1"), 1, SAMPLES, labels, sizeof labels);
}

static void write_data(void) {
    folder = folder_create();
    write_part("train");
    write_part("t10k");
    setenv("TENSORD_ADDRESS", shared_daemon.address, 1);
}

static void remove_data(void) {
    folder_remove(&folder);
}

static void expect_run(const char *const *arguments, int exit_status, const char *const *phrases) {
    struct text output;
    int got = process_run("fashion_mnist", arguments, &output);
    ck_assert_msg(got == exit_status, "exit status %d, after: %.1000s", got, output.bytes);
    for (; *phrases; phrases++)
        ck_assert_msg(strstr(output.bytes, *phrases), "no \"%s\" in: %.1000s", *phrases, output.bytes);
    ck_assert_ptr_null(strpbrk(output.bytes, "\r\033"));
    text_free(&output);
}

START_TEST(it_learns_and_reports) {
    expect_run(
        WORDS("--data", folder.path, "--name", "small", "--seed", "3", "--epochs", "3", "--device",
              test_device(), "--min-accuracy", "95"),
        0, WORDS("small: epoch 1/3 loss ", "small: epoch 3/3 loss ", "small: test accuracy ", "device time"));
}

START_TEST(too_low_an_accuracy_fails) {
    write_idx(data_path("t10k", "labels-idx1"), 1, SAMPLES, scratch(SAMPLES), SAMPLES);
    expect_run(WORDS("--data", folder.path, "--epochs", "1", "--min-accuracy", "90"), 1, WORDS("below 90%"));
}

static void expect_refusal(const char *phrase) {
    expect_run(WORDS("--data", folder.path), 1, WORDS(phrase));
}

START_TEST(damaged_data_gets_a_clear_message) {
    struct path labels = data_path("train", "labels-idx1"), images = data_path("train", "images-idx3");
    uint8_t *bytes = memset(scratch(SAMPLES), CLASSES, SAMPLES);
    write_idx(labels, 1, SAMPLES, bytes, SAMPLES);
    expect_refusal("target 10 is out of range");
    write_idx(labels, 1, SAMPLES - 1, bytes, SAMPLES - 1);
    expect_refusal("300 train images but 299 labels");
    write_idx(labels, 1, SAMPLES, bytes, SAMPLES - 1);
    expect_refusal("train-labels-idx1-ubyte.gz: it is too short");
    write_idx(labels, 1, SAMPLES - 1, bytes, SAMPLES);
    expect_refusal("train-labels-idx1-ubyte.gz: it is too long");
    write_idx(labels, 2, SAMPLES, bytes, SAMPLES);
    expect_refusal("train-labels-idx1-ubyte.gz is not an IDX file");
    write_idx(labels, 1, UINT32_MAX, bytes, SAMPLES);
    expect_refusal("train-labels-idx1-ubyte.gz is not an IDX file");

    struct stat about;
    ck_assert_int_eq(stat(images.text, &about), 0);
    int file = open(images.text, O_WRONLY | O_CLOEXEC);
    ck_assert_int_eq(pwrite(file, "\0\0\0\0", 4, about.st_size - 8), 4); // Over the checksum.
    close(file);
    expect_refusal("train-images-idx3-ubyte.gz: incorrect data check");
    ck_assert_int_eq(truncate(images.text, about.st_size / 2), 0);
    expect_refusal("train-images-idx3-ubyte.gz: unexpected end of file");
    ck_assert_int_eq(unlink(images.text), 0);
    expect_refusal("train-images-idx3-ubyte.gz: No such file");
}

START_TEST(a_wrong_command_line_gets_a_clear_message) {
    expect_run(WORDS("--help"), 0, WORDS("--min-accuracy"));
    expect_run(WORDS("--epochs", "0"), 2, WORDS("--epochs: expected a number from 1"));
    expect_run(WORDS("--seed", "1.5"), 2, WORDS("--seed: expected a whole number"));
    expect_run(WORDS("--speed"), 2, WORDS("--speed", "Usage"));
    expect_run(WORDS("--data", folder.path, "--device", "tpu:0"), 1, WORDS("tpu:0"));
}

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, write_data, remove_data);
    tcase_add_test(tests, it_learns_and_reports);
    tcase_add_test(tests, too_low_an_accuracy_fails);
    tcase_add_test(tests, damaged_data_gets_a_clear_message);
    tcase_add_test(tests, a_wrong_command_line_gets_a_clear_message);
    add_harness(tests, NULL);
}
