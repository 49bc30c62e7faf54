// Feeders on a real device, with this thread as the loop.
#include "training/data/feeder.h"

#include "graph/primitives.h"
#include "scheduler/device.h"
#include "training/samples.h"

#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

enum { SAMPLES = 1003, WIDTH = 250, BATCH = 50, MEMORY_LIMIT = 32 * MIB };

static const int64_t SEED = INT64_MAX - 5; // The shuffle's key wraps around.

static struct device *device;
static struct account *user;
static sem_t ended;

static void notify(void *unused) {
    (void)unused;
    sem_post(&ended);
}

static void turn(void) {
    sem_wait(&ended);
    device_collect(device);
    errands_collect(&errands);
}

static void drain(void) {
    while (device->outstanding || errands.outstanding)
        turn();
}

static void set_up(void) {
    struct device_options options = {.backend_options = {folder.path, 1},
                                     .memory_limit = MEMORY_LIMIT,
                                     .optimize = true,
                                     .notify = notify};
    sem_init(&ended, 0, 0);
    MUST(backend_find(strncmp(test_device(), "cpu", 3) == 0 ? "cpu" : "cuda", &options.backend, &error));
    MUST(device_open(&options, &device, &error));
    MUST(executor_start(&device->executor, &error));
    MUST(errands_start(&errands, notify, NULL, &error));
    user = account_new(NULL);
    datasets_reopen();
}

static void tear_down(void) {
    drain();
    errands_stop(&errands);
    datasets_end();
    device_close(device);
    ck_assert_int_eq(account_bytes(user), 0);
    account_release(user);
}

// What a job does with a feeder.
struct consumer {
    struct dataset *dataset;
    struct feeder *feeder;
    struct queue *queue;
    bool ready;
    struct consumer *closes; // When this one is ready.
};

static void consumer_close(struct consumer *consumer) {
    feeder_close(consumer->feeder);
    queue_close(consumer->queue);
    *consumer = (struct consumer){0};
}

static void on_ready(void *context) {
    struct consumer *consumer = context;
    ck_assert_ptr_nonnull(consumer->feeder);
    consumer->ready = true;
    if (consumer->closes) {
        consumer_close(consumer->closes);
        consumer_close(consumer);
    }
}

static void consumer_open(struct consumer *consumer, struct dataset *dataset, bool shuffle, int64_t room) {
    struct feeder_options options = {dataset, device, user, BATCH, shuffle, SEED, room, on_ready, consumer};
    *consumer = (struct consumer){dataset, .queue = queue_new(device, user)};
    MUST(feeder_open(&options, &consumer->feeder, &error));
}

static status await_supply(struct consumer *consumer, int64_t epoch, int64_t first, int64_t *count) {
    for (;;) {
        consumer->ready = false;
        TRY(feeder_supply(consumer->feeder, consumer->queue, epoch, first, count, &error));
        ck_assert(!consumer->ready);
        if (*count)
            return STATUS_OK;
        while (!consumer->ready)
            turn();
    }
}

static void expect_success(struct work *work) {
    ck_assert_msg(!work->failure, "%s", work->failure ? work->failure->error.message : "");
}

// Submits work that puts a batch's columns in their places in `to`, and does not wait for it.
static void draw(struct consumer *consumer, int64_t epoch, int64_t first, int64_t size, struct blob *to) {
    struct graph graph;
    struct value *batch[COLUMNS], *numbers[3];
    struct routine *routine;
    device_graph_init(device, &graph);
    for (int i = 0; i < 3; i++)
        numbers[i] = graph_input(&graph, &(struct type){DTYPE_INT64}, false);
    feeder_build_batch(consumer->feeder, &graph, numbers[0], numbers[1], numbers[2], size, batch);
    MUST(graph_status(&graph, &error));
    MUST(routine_once(device, NULL, &graph, (struct values){COLUMNS, batch}, &routine, &error));
    graph_free(&graph);
    struct work *run = work_run(routine, 1), *downloads[COLUMNS];
    routine_release(routine);
    for (int i = 0; i < 3; i++) {
        struct tensor *number = tensor_new(device, &(struct type){DTYPE_INT64}, user);
        work_submit(consumer->queue, work_upload(number, 0, &(int64_t[]){SEED, epoch, first}[i], 8, 1));
        work_bind(run, i, number, 0);
        tensor_release(number);
    }
    for (int64_t c = 0, start = 0; c < COLUMNS; start += type_bytes(&consumer->dataset->columns[c++])) {
        struct type type = dataset_batch_type(consumer->dataset, (int)c, size);
        struct tensor *result = tensor_new(device, &type, user);
        work_bind(run, 3 + (int)c, feeder_columns(consumer->feeder)[c], 0);
        work_bind(run, 3 + COLUMNS + (int)c, result, 0);
        struct piece piece = {to, start + type_bytes(&type) / size * first};
        downloads[c] = work_download_to((struct operand){result}, piece, type_bytes(&type), 1);
        downloads[c]->done = expect_success;
        tensor_release(result);
    }
    work_submit(consumer->queue, run);
    for (int c = 0; c < COLUMNS; c++)
        work_submit(consumer->queue, downloads[c]);
}

// The epoch's samples from `first` on, laid out as the dataset is. The caller drains before reading them.
static struct blob *draw_epoch(struct consumer *consumer, int64_t epoch, int64_t first) {
    struct blob *drawn = blob_new(consumer->dataset->bytes);
    memset(drawn->bytes, 0, (size_t)drawn->size);
    for (int64_t count = 0; first < consumer->dataset->samples; first += BATCH, count -= BATCH) {
        int64_t size = MIN(BATCH, consumer->dataset->samples - first);
        if (count <= 0)
            MUST(await_supply(consumer, epoch, first, &count));
        ck_assert_int_ge(count, size);
        draw(consumer, epoch, first, size, drawn);
    }
    return drawn;
}

// Checks that each sample is there once and whole, and returns how many are in their own place.
static int64_t check_epoch(const struct blob *drawn, int64_t samples, int64_t width) {
    bool *seen = NEW_ARRAY(bool, samples), whole = true;
    int64_t unmoved = 0;
    for (int64_t i = 0, sample; i < samples; i++) {
        memcpy(&sample, drawn->bytes + i * 8, 8);
        ck_assert(sample >= 0 && sample < samples && !seen[sample]);
        seen[sample] = true;
        unmoved += sample == i;
        for (int64_t place = 0; place < width; place++)
            whole &= drawn->bytes[samples * 8 + i * width + place] == example_byte(sample, place);
    }
    ck_assert(whole);
    memory_free(seen);
    return unmoved;
}

static void expect_same(struct blob *a, struct blob *b) {
    drain();
    ck_assert(memcmp(a->bytes, b->bytes, (size_t)a->size) == 0);
    blob_release(a);
    blob_release(b);
}

START_TEST(streamed_batches_are_those_of_a_resident_copy) {
    struct dataset *dataset = example_dataset((struct example){SAMPLES, WIDTH});
    for (int shuffle = 0; shuffle < 2; shuffle++) {
        struct consumer streamed, resident;
        struct blob *epochs[2];
        consumer_open(&streamed, dataset, shuffle, -1);
        consumer_open(&resident, dataset, shuffle, dataset->bytes);
        ck_assert_int_eq(feeder_bytes_wanted(resident.feeder), dataset->bytes);
        ck_assert_int_eq(feeder_bytes_wanted(streamed.feeder), 250 * (8 + WIDTH));
        for (int epoch = 0; epoch < 2; epoch++)
            epochs[epoch] = draw_epoch(&streamed, epoch, 0);
        drain();
        ck_assert(feeder_bytes_wanted(streamed.feeder) == 0 && account_bytes(user) < dataset->bytes / 2);
        ck_assert_int_eq(memcmp(epochs[0]->bytes, epochs[1]->bytes, SAMPLES * 8) != 0, shuffle);
        for (int epoch = 0; epoch < 2; epoch++) {
            int64_t unmoved = check_epoch(epochs[epoch], SAMPLES, WIDTH);
            ck_assert(shuffle ? unmoved < 10 : unmoved == SAMPLES);
            expect_same(epochs[epoch], draw_epoch(&resident, epoch, 0));
        }
        expect_same(draw_epoch(&streamed, 9, 7 * BATCH), draw_epoch(&resident, 9, 7 * BATCH));
        consumer_close(&streamed);
        consumer_close(&resident);
    }
    dataset_release(dataset);
}

START_TEST(a_window_follows_its_consumer_to_another_queue) {
    struct dataset *dataset = example_dataset((struct example){SAMPLES, WIDTH});
    struct consumer consumer;
    consumer_open(&consumer, dataset, true, 0);
    struct blob *before = draw_epoch(&consumer, 0, 15 * BATCH);
    struct queue *old = consumer.queue;
    consumer.queue = queue_new(device, user);
    expect_same(before, draw_epoch(&consumer, 0, 15 * BATCH));
    queue_close(old);
    consumer_close(&consumer);
    dataset_release(dataset);
}

START_TEST(feeders_share_one_copy_until_the_last_closes) {
    struct dataset *dataset = example_dataset((struct example){101, 90001});
    struct consumer first, second;
    int64_t count;
    consumer_open(&first, dataset, false, INT64_MAX);
    ck_assert(device->outstanding == 0 && account_bytes(user) == 0);
    MUST(await_supply(&first, 0, 0, &count));
    int64_t used = account_bytes(user);
    ck_assert(count == INT64_MAX && used >= dataset->bytes);

    consumer_open(&second, dataset, true, 0);
    ck_assert_int_eq(feeder_bytes_wanted(second.feeder), 0);
    consumer_close(&first);
    struct blob *drawn = draw_epoch(&second, 0, 0);
    drain();
    check_epoch(drawn, 101, 90001);
    blob_release(drawn);
    ck_assert_int_eq(account_bytes(user), used);
    consumer_close(&second);
    ck_assert_int_eq(account_bytes(user), 0);
    dataset_release(dataset);
}

START_TEST(a_feeder_may_be_closed_at_any_moment) {
    struct dataset *dataset = example_dataset((struct example){SAMPLES, WIDTH});
    for (int i = 0; i < 16; i++) {
        struct consumer consumer;
        int64_t count;
        consumer_open(&consumer, dataset, true, i % 2 ? INT64_MAX : 0);
        for (int turns = i / 2; turns > 0; turns--) {
            MUST(feeder_supply(consumer.feeder, consumer.queue, 0, 0, &count, &error));
            if (device->outstanding || errands.outstanding)
                turn();
        }
        consumer_close(&consumer);
        drain();
        ck_assert_int_eq(account_bytes(user), 0);
    }
    dataset_release(dataset);
    ck_assert(datasets_give_up_one(datasets));
}

START_TEST(ready_may_close_every_feeder) {
    struct dataset *dataset = example_dataset((struct example){SAMPLES, WIDTH});
    for (int resident = 0; resident < 2; resident++) {
        struct consumer consumers[2];
        int64_t count;
        for (int i = 0; i < 2; i++) {
            consumer_open(&consumers[i], dataset, true, resident * dataset->bytes);
            consumers[i].closes = &consumers[!i];
            MUST(feeder_supply(consumers[i].feeder, consumers[i].queue, 0, 0, &count, &error));
        }
        drain();
        ck_assert(!consumers[0].feeder && !consumers[1].feeder && account_bytes(user) == 0);
    }
    dataset_release(dataset);
}

START_TEST(a_full_device_is_reported_and_can_be_tried_again) {
    struct dataset *dataset = example_dataset((struct example){SAMPLES, WIDTH});
    for (int resident = 0; resident < 2; resident++) {
        struct consumer refused, later;
        struct tensor *hog = tensor_of_bytes(device, MEMORY_LIMIT, user);
        int64_t count;
        consumer_open(&refused, dataset, true, resident * dataset->bytes);
        work_submit(refused.queue, work_zero(hog, 1));
        drain();
        MUST_FAIL(await_supply(&refused, 0, 0, &count), OUT_OF_MEMORY, "memory");
        tensor_release(hog);
        consumer_open(&later, dataset, true, resident * dataset->bytes);
        MUST(await_supply(&later, 0, 0, &count));
        consumer_close(&refused);
        consumer_close(&later);
        drain();
    }
    dataset_release(dataset);
}

START_TEST(a_damaged_file_is_data_loss_until_it_is_uploaded_again) {
    struct example example = {SAMPLES, WIDTH};
    struct dataset *dataset = example_dataset(example);
    struct disk_path path = dataset_path(dataset);
    for (int i = 0; i < 8; i++) {
        struct consumer consumer;
        int64_t count;
        if (i / 2 < 2)
            flip_bit(path.text, i / 2 ? 20 : dataset->bytes / 2);
        else
            ck_assert_int_eq(i / 2 == 2 ? truncate(path.text, dataset->bytes) : unlink(path.text), 0);
        consumer_open(&consumer, dataset, true, i % 2 * dataset->bytes);
        MUST_FAIL(await_supply(&consumer, 0, 0, &count), DATA_LOSS, "must be uploaded again");
        consumer_close(&consumer);

        ck_assert_ptr_eq(example_dataset(example), dataset);
        dataset_release(dataset);
        consumer_open(&consumer, dataset, true, i % 2 * dataset->bytes);
        MUST(await_supply(&consumer, 0, 0, &count));
        consumer_close(&consumer);
        drain();
    }
    dataset_release(dataset);
}

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, state_make, state_remove);
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, streamed_batches_are_those_of_a_resident_copy);
    tcase_add_test(tests, a_window_follows_its_consumer_to_another_queue);
    tcase_add_test(tests, feeders_share_one_copy_until_the_last_closes);
    tcase_add_test(tests, a_feeder_may_be_closed_at_any_moment);
    tcase_add_test(tests, ready_may_close_every_feeder);
    tcase_add_test(tests, a_full_device_is_reported_and_can_be_tried_again);
    tcase_add_test(tests, a_damaged_file_is_data_loss_until_it_is_uploaded_again);
}
