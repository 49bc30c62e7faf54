// Uploads beside earlier work, and transfers of pinned memory.
#include "fake.h"

#include "scheduler/mapping.h"

#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

static char untouched[65 * MIB]; // The fake device copies nothing.

static void note_end(struct work *work) {
    *(struct outcome *)work->context =
        (struct outcome){true, work->failure ? work->failure->error.code : STATUS_OK, fake.now};
}

static struct work *upload_from(struct queue *queue, char *bytes, int64_t size) {
    struct tensor *tensor = tensor_of_bytes(fake.device, size, queue->account);
    struct work *work = work_transfer_in_place(WORK_UPLOAD, (struct operand){tensor}, bytes, size, 1);
    tensor_release(tensor);
    return work;
}

static void upload_beside(struct queue *queue, int64_t size, struct outcome *outcome) {
    struct work *work = upload_from(queue, untouched, size);
    struct error error;
    work->done = note_end;
    work->context = outcome;
    ck_assert_int_eq(overlap_submit(overlap_begin(queue, size), work, true, &error), STATUS_OK);
}

START_TEST(each_batch_goes_up_during_the_step_before_and_no_sooner) {
    enum { STEPS = 12 };
    fake_open(5, 64 * (int64_t)GIB, false);
    struct queue *queue = queue_of_new_user();
    struct outcome uploads[STEPS] = {0}, steps[STEPS] = {0};
    for (int i = 0; i < STEPS; i++) {
        if (i > 0)
            upload_beside(queue, 8 * MIB, &uploads[i]);
        submit_taking(queue, 20e-3, &steps[i], NULL);
    }
    fake_drain();
    for (int i = 1; i < STEPS; i++)
        ck_assert(uploads[i].code == STATUS_OK && uploads[i].when < steps[i - 1].when - 10e-3);
    ck_assert(uploads[STEPS - 1].when > steps[0].when);
    ck_assert_double_gt(fake.longest_run, 19e-3); // Its own uploads are no company to cut slices for.
    queue_close(queue);
    fake_close();
}
END_TEST

START_TEST(an_upload_that_does_not_fit_yet_waits_for_the_work_in_front) {
    fake_open(5, 64 * MIB, false);
    struct queue *queue = queue_of_new_user();
    struct outcome step = {0}, upload = {0};
    submit_taking(queue, 40.0 * MIB / plain_rules.bytes_per_second, &step, NULL);
    upload_beside(queue, 40 * MIB, &upload);
    fake_drain();
    ck_assert(step.code == STATUS_OK && upload.code == STATUS_OK && upload.when >= step.when);
    queue_close(queue);
    fake_close();
}
END_TEST

START_TEST(the_queue_reports_the_failure_of_an_upload_beside_it) {
    fake_open(5, 64 * MIB, false);
    struct queue *queue = queue_of_new_user();
    struct outcome upload = {0};
    submit_taking(queue, 1e-6, NULL, NULL);
    upload_beside(queue, 65 * MIB, &upload);
    fake_drain();
    ck_assert(queue->failure && queue->failure->error.code == STATUS_OUT_OF_MEMORY);
    queue_close(queue);
    fake_close();
}
END_TEST

START_TEST(an_upload_beside_a_queue_is_dropped_with_it) {
    void (*const drops[])(struct queue *) = {queue_cancel, queue_cancel_onwards, queue_close};
    fake_open(5, 64 * (int64_t)GIB, false);
    struct queue *queue = queue_of_new_user();
    struct outcome upload = {0};
    flood(queue, 1e-3);
    submit_taking(queue, 1e-3, NULL, NULL);
    upload_beside(queue, MIB, &upload);
    fake_advance(10e-3);
    drops[_i](queue);
    fake_drain();
    ck_assert_int_eq(upload.code, STATUS_CANCELLED);
    if (drops[_i] != queue_close)
        queue_close(queue);
    fake_close();
}
END_TEST

enum { PINS_ALLOWED = 2 };
static struct { const char *start, *end; } pins[PINS_ALLOWED];
static _Atomic int pin_count;
static int64_t pinned_bytes_moved;

static status pin(struct backend_device *device, void *host, int64_t size, struct error *error) {
    (void)device;
    if (pin_count == PINS_ALLOWED)
        return FAIL(error, OUT_OF_MEMORY, "no more can be pinned");
    pins[pin_count].start = host;
    pins[pin_count++].end = (char *)host + size;
    return STATUS_OK;
}

static void unpin(struct backend_device *device, void *host) {
    (void)device;
    pin_count -= host == pins[0].start || host == pins[1].start;
}

static status upload_pinned(struct backend_device *device, int stream, void *address, const void *host,
                            int64_t size, struct error *error) {
    (void)device, (void)stream, (void)address, (void)error;
    const char *start = host;
    int within = start >= pins[1].start;
    ck_assert(start >= pins[within].start && start + size <= pins[within].end && size <= 2 * MIB);
    pinned_bytes_moved += size;
    return STATUS_OK;
}

START_TEST(a_slice_stays_within_one_pin_and_the_rest_is_staged) {
    enum { BYTES = 11 * MIB, SKIPPED = 1001 };
    fake_open(5, 64 * MIB, false);
    struct backend pinning = *fake.device->backend;
    pinning.pin = pin;
    pinning.unpin = unpin;
    pinning.upload_pinned = upload_pinned;
    fake.device->backend = &pinning;
    struct queue *queue = queue_of_new_user();
    struct mapping *mapping;
    struct error error;
    int descriptor = memfd_create("test", 0);
    ck_assert_int_eq(ftruncate(descriptor, BYTES), 0);
    ck_assert_int_eq(mapping_open(descriptor, BYTES, queue->account, fake.device, &mapping, &error),
                     STATUS_OK);
    close(descriptor);
    mapping_pin(mapping, fake.device);
    while (mapping->references > 1)
        sched_yield();

    struct work *work = upload_from(queue, mapping->bytes + SKIPPED, BYTES - SKIPPED);
    work->mapping = mapping;
    work_submit(queue, work);
    fake_drain();
    ck_assert_ptr_null(queue->failure);
    ck_assert_int_eq(pinned_bytes_moved, pins[1].end - pins[0].start - SKIPPED);
    mapping_close(mapping);
    ck_assert_int_eq(queue->account->held[RESOURCE_HOST_MEMORY], 0);
    queue_close(queue);
    fake_close();
    ck_assert_int_eq(pin_count, 0);
}
END_TEST

START_TEST(a_result_reaches_shared_memory_only_after_its_checks) {
    fake_open(5, 64 * (int64_t)GIB, false);
    struct queue *queue = queue_of_new_user();
    struct routine *routine = routine_taking(1e-3, CHECKS);
    struct tensor *input = input_for(queue);
    struct work *checked = work_on(routine, input, NULL);
    char seen[sizeof(struct error_record)] = {0};
    struct work *download = work_transfer_in_place(WORK_DOWNLOAD, checked->operands[1], seen, sizeof seen, 3);
    download->mapping = &(struct mapping){seen, sizeof seen};
    fake.bad_index = true;
    work_submit(queue, checked);
    work_submit(queue, download);
    fake_advance(0.5e-3);
    ck_assert(!download->begun);
    fake_drain();
    ck_assert(queue->failure && queue->failure->error.code == STATUS_INVALID_ARGUMENT);
    tensor_release(input);
    routine_release(routine);
    queue_close(queue);
    fake_close();
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_result_reaches_shared_memory_only_after_its_checks);
    tcase_add_test(tests, each_batch_goes_up_during_the_step_before_and_no_sooner);
    tcase_add_test(tests, an_upload_that_does_not_fit_yet_waits_for_the_work_in_front);
    tcase_add_test(tests, the_queue_reports_the_failure_of_an_upload_beside_it);
    tcase_add_loop_test(tests, an_upload_beside_a_queue_is_dropped_with_it, 0, 3);
    tcase_add_test(tests, a_slice_stays_within_one_pin_and_the_rest_is_staged);
}
