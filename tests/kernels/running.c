// What surrounds the arithmetic: memory, marks, checks, guards, launches of many kernels, and instances.
#include "kernels.h"

#include <string.h>

static void try_transfers(const struct rig *rig, int stream) {
    enum { SIZE = 5 * MIB + 3, ZEROED_FROM = 7, ZEROED = SIZE - 20 };
    char *sent = memory_allocate(SIZE), *received = memory_allocate(SIZE);
    for (int i = 0; i < SIZE; i++)
        sent[i] = (char)(1 + i % 127);
    void *segment;
    MUST(rig->backend->allocate(rig->device, 6 * MIB, &segment, &error));
    ck_assert_uint_eq((uintptr_t)segment % BUFFER_ALIGNMENT, 0);

    char *address = (char *)segment + 1;
    rig_upload(rig, stream, address, sent, SIZE);
    MUST(rig->backend->zero(rig->device, stream, address + ZEROED_FROM, ZEROED, &error));
    rig_download(rig, stream, received, address, SIZE);
    memset(sent + ZEROED_FROM, 0, ZEROED);
    ck_assert(memcmp(sent, received, SIZE) == 0);
    rig->backend->release(rig->device, segment, 6 * MIB);
    memory_free(sent);
    memory_free(received);
}

static void try_marks(const struct rig *rig) {
    for (int i = 0; i < BACKEND_MARKS_MAX; i++)
        MUST(rig->backend->mark(rig->device, 0, &error));
    int total = 0, finished;
    for (; total < BACKEND_MARKS_MAX; total += finished)
        MUST(rig->backend->poll(rig->device, 0, &finished, &error));
    MUST(rig->backend->poll(rig->device, 0, &finished, &error));
    ck_assert_int_eq(total + finished, BACKEND_MARKS_MAX);
}

START_TEST(memory_and_marks) {
    struct rig rig = rig_open(3);
    int count;
    MUST(rig.backend->count(&count, &error));
    ck_assert_int_ge(count, 1);
    ck_assert_str_ne(rig.description.model, "");
    ck_assert_int_gt(rig.description.memory_bytes, 0);
    void *segment;
    struct error error;
    ck_assert_int_eq(rig.backend->allocate(rig.device, (int64_t)1 << 50, &segment, &error),
                     STATUS_OUT_OF_MEMORY);
    const struct backend *unknown;
    ck_assert_int_eq(backend_find("abacus", &unknown, &error), STATUS_INVALID_ARGUMENT);

    try_transfers(&rig, 0);
    try_transfers(&rig, rig.description.streams - 1);
    try_marks(&rig);
    rig_close(&rig);
}
END_TEST

static struct builder *increment(struct trial *trial, int buffer) {
    struct builder *builder = builder_begin(trial, 1, SHAPE(trial->data[buffer].count));
    int value = emit_load(builder, whole_access(builder, buffer));
    emit_store(builder, whole_access(builder, buffer),
               BINARY_OP(builder, plus, value, emit_real(builder, DTYPE_FLOAT32, 1)));
    return builder;
}

// One launch checks labels and their sum, a guarded one follows, and then one that is not guarded.
static void try_checks_and_guards(const struct rig *rig) {
    enum { COUNT = 70001, CLASSES = 10, LABEL_CHECK = ERROR_RECORD_ENTRIES + 5, SUM_CHECK = 2 };
    struct trial *trial = trial_begin(rig, 1, "checks and guards");
    int labels = trial_whole_numbers(trial, DTYPE_INT64, COUNT, 0, CLASSES - 1);
    struct builder *builder = builder_begin(trial, 1, SHAPE(1, COUNT));
    int label = emit_load(builder, whole_access(builder, labels)),
        zero = emit_integer(builder, DTYPE_INT64, 0);
    int valid = emit_check(builder, LABEL_CHECK,
                           BINARY_OP(builder, lt, label, emit_integer(builder, DTYPE_INT64, CLASSES)), label);
    int sum =
        emit_reduce(builder, REDUCTION_SUM, emit_pointwise(builder, POINTWISE_where, valid, label, zero));
    emit_check(builder, SUM_CHECK, BINARY_OP(builder, ge, sum, zero), NO_OPERAND);
    launch_kernel(builder);
    builder = increment(trial, trial_whole_numbers(trial, DTYPE_FLOAT32, COUNT, 0, 9));
    launch_kernels(&builder, 1, true);
    launch_kernel(increment(trial, trial_whole_numbers(trial, DTYPE_FLOAT32, COUNT, 0, 9)));
    trial_compile(trial);

    trial_compare(trial, 1);
    ck_assert_uint_eq(trial->record.failed, 0);
    int64_t *data = trial->data[labels].data;
    data[5] = data[COUNT - 1] = 4242;
    trial_compare(trial, 3);
    ck_assert_uint_eq(trial->record.failed, 1);
    ck_assert_uint_eq(trial->record.entries[5].check, LABEL_CHECK + 1);
    ck_assert_int_eq(trial->record.entries[5].value, 4242);
    data[5] = -1000000;
    trial_compare(trial, 1);
    ck_assert_uint_eq(trial->record.entries[SUM_CHECK].check, SUM_CHECK + 1);
    trial_free(trial);
}

// Two of them are long sums, which may each need a part of the workspace.
static void try_many_kernels(const struct rig *rig) {
    struct trial *trial = trial_begin(rig, 2, "many kernels");
    struct builder *builders[24];
    for (int i = 0; i < COUNT_OF(builders); i++) {
        if (i % 12 != 5) {
            builders[i] =
                increment(trial, trial_whole_numbers(trial, DTYPE_FLOAT32, 1 + 5 * i * i * i, 0, 9));
            continue;
        }
        struct builder *builder = builders[i] = builder_begin(trial, 1, SHAPE(2, 150000 + i));
        int input = trial_whole_numbers(trial, DTYPE_FLOAT32, 2 * (150000 + i), 0, 9);
        store_rows(builder,
                   emit_reduce(builder, REDUCTION_SUM, emit_load(builder, whole_access(builder, input))));
    }
    launch_kernels(builders, COUNT_OF(builders), false);
    trial_finish(trial);
}

static void swap_slots(struct trial *trial, int first, int second) {
    const struct buffer *buffers[] = {&trial->buffers[first], &trial->buffers[second]};
    int64_t *positions = trial->slot_positions, position = positions[buffers[0]->slot] + buffers[0]->offset;
    positions[buffers[0]->slot] = positions[buffers[1]->slot] + buffers[1]->offset - buffers[0]->offset;
    positions[buffers[1]->slot] = position - buffers[1]->offset;
}

// result = relu(input times weights). The input and the result move at every run, the weights once.
static void try_instance(const struct rig *rig) {
    enum { SIDE = 32, INPUT = 0, WEIGHTS = 2, PRODUCT = 4, RESULT = 5, BUFFERS = 7 };
    struct trial *trial = trial_begin(rig, 3, "an instance");
    for (int i = 0; i < BUFFERS; i++)
        trial_whole_numbers(trial, DTYPE_FLOAT32, SIDE * SIDE, -3, 3);
    struct matmul_launch matmul = {
        DTYPE_FLOAT32, 1, SIDE, SIDE, SIDE, {INPUT, .leading = SIDE}, {WEIGHTS, .leading = SIDE}, PRODUCT};
    trial_launch(trial, (struct launch){LAUNCH_MATMUL, .matmul = matmul});
    struct builder *builder = builder_begin(trial, 1, SHAPE(SIDE * SIDE));
    emit_store(builder, whole_access(builder, RESULT),
               UNARY_OP(builder, relu, emit_load(builder, whole_access(builder, PRODUCT))));
    launch_kernel(builder);
    launch_kernel(increment(trial, WEIGHTS));
    trial_compile(trial);

    bool moving[SLOT_FIRST_INPUT + BUFFERS] = {[SLOT_FIRST_INPUT + INPUT] = true,
                                               [SLOT_FIRST_INPUT + RESULT] = true};
    MUST(rig->backend->instantiate(rig->device, trial->executable, moving, &trial->instance, &error));
    for (int run = 0; run < 12; run++) {
        swap_slots(trial, INPUT, INPUT + 1);
        swap_slots(trial, RESULT, RESULT + 1);
        if (run == 5)
            swap_slots(trial, WEIGHTS, WEIGHTS + 1);
        trial->stream = run < 10 ? 0 : rig->description.streams - 1;
        trial_compare(trial, run == 8 ? 2 : 1);
    }
    trial_free(trial);
}

START_TEST(guards_groups_and_instances) {
    struct rig rig = rig_open(3);
    try_checks_and_guards(&rig);
    try_many_kernels(&rig);
    try_instance(&rig);
    rig_close(&rig);
}
END_TEST

void add_running_tests(TCase *tests) {
    tcase_add_test(tests, memory_and_marks);
    tcase_add_test(tests, guards_groups_and_instances);
}
