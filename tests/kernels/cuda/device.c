// What the suite for all backends does not reach on a GPU: the schedules for large sizes, and the bounds on
// arguments, modules, graphs and staging buffers.
#include "support/generator.h"

#include <pthread.h>
#include <string.h>

static struct builder *sums(struct trial *trial, enum dtype dtype, int64_t rows, int64_t length,
                            bool contiguous) {
    struct builder *builder = builder_begin(trial, 1, SHAPE(rows, length));
    int input = trial_whole_numbers(trial, dtype, rows * length, -3, 3);
    int value = emit_load(builder, contiguous ? ACCESS(input, 0, length, 1) : ACCESS(input, 0, 1, rows));
    int total = emit_reduce(builder, REDUCTION_SUM, value);
    store_rows(builder, total);
    if (length % 3 == 0 && builder_may_revisit(builder, contiguous))
        store_whole(builder, BINARY_OP(builder, minus, value, total));
    return builder;
}

START_TEST(large_sizes) {
    static const int64_t shapes[][2] = {{220000, 10}, {18000, 120}, {2900, 768},
                                        {300, 8190},  {101, 21003}, {8, 280000}};
    struct rig rig = rig_open(0);
    for (int i = 0; i < 2 * COUNT_OF(shapes); i++) {
        struct trial *trial = trial_begin(&rig, 1, "large sums, case %d", i);
        launch_kernel(
            sums(trial, i % 3 ? DTYPE_FLOAT32 : DTYPE_FLOAT64, shapes[i / 2][0], shapes[i / 2][1], i % 2));
        trial_finish(trial);
    }
    for (int64_t count = 4400000; count <= 4400002; count++) {
        struct trial *trial = trial_begin(&rig, 2, "%d elements", (int)count);
        struct builder *builder = builder_begin(trial, 1, SHAPE(count));
        struct access access =
            whole_access(builder, trial_whole_numbers(trial, DTYPE_BFLOAT16, count, -9, 9));
        emit_store(builder, access, UNARY_OP(builder, neg, emit_load(builder, access)));
        launch_kernel(builder);
        trial_finish(trial);
    }
    rig_close(&rig);
}
END_TEST

START_TEST(more_random_kernels) {
    struct rig rig = rig_open(0);
    for (int seed = 1000; seed < 1012; seed++) {
        struct trial *trial = trial_begin(&rig, (uint64_t)seed, "random kernels of seed %d", seed);
        for (int i = 0; i < 10; i++)
            launch_kernel(generate_kernel(trial, i ? 8000 : 400000, true));
        trial_finish(trial);
    }
    rig_close(&rig);
}
END_TEST

// The reference would take minutes, but the sum of 0 to count - 1 is known.
START_TEST(more_elements_than_int32_counts) {
    const int64_t sizes[] = {3, 50021, 30011}, count = sizes[1] * sizes[2];
    struct rig rig = rig_open(0);
    struct trial *trial = trial_begin(&rig, 3, "positions");
    struct builder *builder = builder_begin(trial, 1, SHAPE(sizes[0], sizes[1], sizes[2]));
    int position = emit_position(builder, whole_access(builder, NO_BUFFER));
    const struct trial_buffer *totals = store_rows(builder, emit_reduce(builder, REDUCTION_SUM, position));
    launch_kernel(builder);
    trial_compile(trial);
    char *image = trial_run(trial, 3);
    for (int64_t row = 0; row < sizes[0]; row++)
        ck_assert_int_eq(element_read(image + totals->position, DTYPE_INT64, row).integer,
                         row * count * count + count * (count - 1) / 2);
    memory_free(image);
    trial_free(trial);
    rig_close(&rig);
}
END_TEST

START_TEST(more_arguments_than_one_grid_takes) {
    struct rig rig = rig_open(0);
    struct trial *trial = trial_begin(&rig, 4, "many arguments");
    struct builder *builders[64];
    for (int i = 0; i < COUNT_OF(builders); i++) {
        struct builder *builder = builders[i] = builder_begin(trial, 2, SHAPE(3 + i, 7));
        int sum = emit_integer(builder, DTYPE_INT64, i);
        for (int n = 2; n < KERNEL_ACCESSES_MAX; n++)
            sum = BINARY_OP(builder, plus, sum,
                            emit_position(builder, ACCESS(NO_BUFFER, n, (int64_t)n << 33, n + i)));
        store_whole(builder, sum);
    }
    launch_kernels(builders, COUNT_OF(builders), false);
    trial_finish(trial);
    rig_close(&rig);
}
END_TEST

// Each `pattern` gives another source.
static void launch_chain(struct trial *trial, int pattern) {
    struct builder *builder = builder_begin(trial, 1, SHAPE(5));
    int first = emit_load(builder, whole_access(builder, trial_whole_numbers(trial, DTYPE_INT32, 5, 1, 9)));
    int value = first;
    for (; pattern > 0; pattern /= 2)
        value =
            emit_pointwise(builder, pattern % 2 ? POINTWISE_plus : POINTWISE_mul, value, first, NO_OPERAND);
    store_whole(builder, value);
    launch_kernel(builder);
}

struct compilation {
    pthread_t thread;
    const struct trial *trial;
    status result;
};

static void *compile_and_discard(void *argument) {
    struct compilation *compilation = argument;
    const struct rig *rig = compilation->trial->rig;
    struct executable *executable;
    struct error error;
    compilation->result = rig->backend->compile(rig->device, &compilation->trial->plan, &executable, &error);
    if (compilation->result == STATUS_OK)
        rig->backend->discard_executable(rig->device, executable);
    return NULL;
}

static void launch_product(struct trial *trial, struct matmul_launch matmul) {
    matmul.left.leading = matmul.left.transposed ? matmul.m : matmul.k;
    matmul.right.leading = matmul.right.transposed ? matmul.k : matmul.n;
    matmul.left.batch_stride = matmul.m * matmul.k;
    matmul.left.buffer = trial_whole_numbers(trial, matmul.dtype, matmul.batch * matmul.m * matmul.k, -2, 2);
    matmul.right.buffer = trial_whole_numbers(trial, matmul.dtype, matmul.k * matmul.n, -2, 2);
    matmul.result = trial_output(trial, matmul.dtype, matmul.batch * matmul.m * matmul.n);
    trial_launch(trial, (struct launch){LAUNCH_MATMUL, .matmul = matmul});
}

static void instantiate(struct trial *trial) {
    static const bool moving[COUNT_OF(trial->slot_positions)];
    MUST(trial->rig->backend->instantiate(trial->rig->device, trial->executable, moving, &trial->instance,
                                          &error));
}

// Other threads load more modules than are kept, two at a time the same ones. Meanwhile this one captures
// more graphs than are kept.
START_TEST(compiling_beside_capturing) {
    enum { THREADS = 12, CHAINS = 90, LAUNCHES = 24 };
    struct rig rig = rig_open(0);
    struct trial *running = trial_begin(&rig, 5, "captured"), *compiled[THREADS / 2];
    for (int i = 0; i < LAUNCHES - 1; i++)
        launch_chain(running, i);
    launch_product(running, (struct matmul_launch){DTYPE_FLOAT32, 1, 32, 10, 512});
    trial_compile(running);
    instantiate(running);
    for (int i = 0; i < COUNT_OF(compiled); i++) {
        compiled[i] = trial_begin(&rig, 6, "compiled");
        launch_product(compiled[i], (struct matmul_launch){DTYPE_BFLOAT16, 1, 8 << i, 64, 64});
        for (int n = 0; n < CHAINS; n++)
            launch_chain(compiled[i], i * CHAINS + n);
    }
    struct compilation compilations[THREADS];
    for (int i = 0; i < THREADS; i++) {
        compilations[i].trial = compiled[i / 2];
        ck_assert_int_eq(pthread_create(&compilations[i].thread, NULL, compile_and_discard, &compilations[i]),
                         0);
    }
    for (int joined = 0, round = 0; joined < THREADS || round < 4 * LAUNCHES; round++) {
        running->plan.launch_count = LAUNCHES - round % LAUNCHES;
        trial_compare(running, 1);
        if (joined < THREADS && pthread_tryjoin_np(compilations[joined].thread, NULL) == 0)
            ck_assert_int_eq(compilations[joined++].result, STATUS_OK);
    }
    for (int i = 0; i < COUNT_OF(compiled); i++)
        trial_free(compiled[i]);
    trial_free(running);
    rig_close(&rig);
}
END_TEST

START_TEST(products_in_graphs_and_in_pieces) {
    static const struct {
        int batch, m, n, k;
        enum dtype dtype;
        bool left_transposed, right_transposed;
    } products[] = {
        {1, 128, 512, 784, DTYPE_FLOAT32, .right_transposed = true},
        {1, 128, 10, 512, DTYPE_FLOAT32, .right_transposed = true},
        {1, 512, 784, 128, DTYPE_FLOAT32, .left_transposed = true},
        {3, 601, 24, 300, DTYPE_FLOAT32, .left_transposed = true},
        {70001, 2, 3, 4, DTYPE_FLOAT32},
        {2, 1025, 1, 700, DTYPE_FLOAT32},
        {3, 1032, 128, 64, DTYPE_BFLOAT16, .left_transposed = true},
        {1, 520, 16, 4096, DTYPE_BFLOAT16, .right_transposed = true},
        {7, 257, 64, 64, DTYPE_FLOAT16},
        {2, 700, 32, 512, DTYPE_FLOAT64},
        {1, 600, 40, 2048, DTYPE_FLOAT32},
        // These are several waves each.
        {101, 601, 8, 4, DTYPE_FLOAT32, .left_transposed = true},
        {1, 40008, 16, 16, DTYPE_BFLOAT16, .left_transposed = true},
        {1, 3000, 4104, 8, DTYPE_BFLOAT16, .right_transposed = true},
        {150, 257, 8, 8, DTYPE_FLOAT16},
    };
    struct rig rig = rig_open(0);
    for (int i = 0; i < COUNT_OF(products); i++) {
        struct trial *trial = trial_begin(&rig, 7, "product %d", i);
        launch_product(trial, (struct matmul_launch){products[i].dtype,
                                                     products[i].batch,
                                                     products[i].m,
                                                     products[i].n,
                                                     products[i].k,
                                                     {.transposed = products[i].left_transposed},
                                                     {.transposed = products[i].right_transposed}});
        trial_compile(trial);
        instantiate(trial);
        trial_compare(trial, 1);
        trial_compare(trial, 2 + i % 4);
        trial_free(trial);
    }
    rig_close(&rig);
}
END_TEST

START_TEST(every_mark_may_hold_transfers) {
    enum { STREAMS = 2, COUNT = STREAMS * BACKEND_MARKS_MAX };
    struct rig rig = rig_open(0);
    int64_t sent[COUNT], received[COUNT] = {0};
    void *segment;
    MUST(rig.backend->allocate(rig.device, sizeof sent, &segment, &error));
    for (int i = 0; i < COUNT; i++) {
        int64_t *address = (int64_t *)segment + i % STREAMS;
        sent[i] = 1000 + i;
        MUST(rig.backend->upload(rig.device, i % STREAMS, address, &sent[i], sizeof *sent, &error));
        MUST(rig.backend->download(rig.device, i % STREAMS, &received[i], address, sizeof *sent, &error));
        MUST(rig.backend->mark(rig.device, i % STREAMS, &error));
    }
    for (int total = 0, finished, turn = 0; total < COUNT; total += finished)
        MUST(rig.backend->poll(rig.device, turn++ % STREAMS, &finished, &error));
    ck_assert_mem_eq(sent, received, sizeof sent);
    rig.backend->release(rig.device, segment, sizeof sent);
    rig_close(&rig);
}
END_TEST

void add_tests(TCase *tests) {
    if (strncmp(test_device(), "cuda", 4) != 0)
        return;
    tcase_add_test(tests, large_sizes);
    tcase_add_test(tests, more_random_kernels);
    tcase_add_test(tests, more_elements_than_int32_counts);
    tcase_add_test(tests, more_arguments_than_one_grid_takes);
    tcase_add_test(tests, compiling_beside_capturing);
    tcase_add_test(tests, products_in_graphs_and_in_pieces);
    tcase_add_test(tests, every_mark_may_hold_transfers);
}
