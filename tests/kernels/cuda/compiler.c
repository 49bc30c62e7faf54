// Generates and compiles kernels without a GPU. Compiling also proves the size of their arguments.
#include "kernels/cuda/compile/compiler.h"
#include "support/injection.h"

#include "base/sizes.h"
#include "graph/plan/convolution.h"
#include "graph/plan/quantized_matmul.h"
#include "kernels/cuda/generate/grid.h"
#include "kernels/cuda/generate/texts.h"
#include "kernels/cuda/generate/variation.h"
#include "kernels/cuda/rules.h"
#include "support/generator.h"
#include "support/ordering.h"
#include "support/scatters.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

enum { MULTIPROCESSORS = 132, HOPPER = 90, AMPERE = 80, TURING = 75 };

static const struct gpu gpu = {HOPPER, MULTIPROCESSORS, 2e9, 3e12, 2, 227 * KIB};

static struct trial *begin(int seed) {
    static struct gpu_rules rules;
    static struct rig rig = {.description.rules = &rules.rules};
    rules = gpu_rules_for(gpu);
    return trial_begin(&rig, (uint64_t)seed, "seed %d", seed);
}

// Of the trial's latest launch.
static struct grids generate(const struct trial *trial) {
    const struct launch *launch = &trial->launches[trial->plan.launch_count - 1];
    struct grids grids = {0};
    MUST(launch->kind == LAUNCH_BUILTIN ? generator_of(launch->builtin)->generate(launch, &grids, &error)
                                        : fused_generate(launch, &gpu, &grids, &error));
    return grids;
}

// Every third trial is compiled for a stack.
static void compile_through(struct disk_cache *cache, struct trial *trial, int architecture) {
    static int trials;
    bool stacked = trials++ % 3 == 1;
    struct grids grids = generate(trial);
    ck_assert_int_gt(grids.count, 0);
    for (int i = 0; stacked && i < grids.count; i++)
        MUST(grid_stack(&grids.items[i], BACKEND_STACK_MAX, &error));
    for (int i = 0; i < grids.count; i++) {
        bool repeated = false;
        for (int earlier = 0; earlier < i; earlier++)
            repeated |= strcmp(grids.items[earlier].source.bytes, grids.items[i].source.bytes) == 0;
        if (repeated)
            continue;
        struct text cubin = {0};
        MUST(compile_source(grids.items[i].source.bytes, architecture, cache, &cubin, &error));
        ck_assert_mem_eq(cubin.bytes, "\177ELF", 4);
        text_free(&cubin);
    }
    grids_free(&grids);
    trial_free(trial);
}

// No sanitizer sees into NVRTC, so the builds of one run of scripts/test share what it makes of each text.
static void compile_and_free(struct trial *trial, int architecture) {
    const char *folder = getenv("TENSORD_TEST_KERNELS");
    struct disk_cache *cache = NULL;
    if (folder)
        MUST(disk_cache_open(folder, GIB, &cache, &error));
    compile_through(cache, trial, architecture);
    if (cache)
        disk_cache_close(cache);
}

START_TEST(random_kernels_compile) {
    for (int seed = 0; seed < 16; seed++) {
        struct trial *trial = begin(seed);
        struct builder *kernels[] = {generate_kernel(trial, 300000, seed % 2), NULL};
        kernels[1] = generate_kernel(trial, 3000, seed % 2);
        launch_kernels(kernels, COUNT_OF(kernels), seed % 3 == 0);
        compile_and_free(trial, seed % 4 ? HOPPER : TURING);
    }
}
END_TEST

enum { OPS_PER_KERNEL = KERNEL_ACCESSES_MAX - DTYPE_COUNT - 1 };

static void add_ops_and_casts(struct builder *builder, enum dtype dtype, int first) {
    int value = emit_load(builder, whole_access(builder, trial_output(builder->trial, dtype, 1)));
    int condition = BINARY_OP(builder, lt, value, value);
    for (int op = first; op < MIN(first + OPS_PER_KERNEL, POINTWISE_COUNT); op++) {
        const struct pointwise_entry *entry = &pointwise_entries[op];
        if (dtype_is_floating(dtype) ? entry->typing == TYPING_INTEGRAL || entry->typing == TYPING_LOGICAL
                                     : typing_is_floating(entry->typing))
            continue;
        store_whole(builder, emit_pointwise(builder, (enum pointwise)op,
                                            entry->typing == TYPING_SELECT ? condition : value,
                                            entry->arity > 1 ? value : NO_OPERAND,
                                            entry->arity > 2 ? value : NO_OPERAND));
    }
    for (enum dtype to = 0; to < DTYPE_COUNT; to++)
        store_whole(builder, emit_cast(builder, value, to));
}

START_TEST(every_formula_and_cast_compiles) {
    static const enum dtype dtypes[] = {DTYPE_INT32, DTYPE_INT64, DTYPE_FLOAT32, DTYPE_FLOAT64};
    for (int i = 0; i < COUNT_OF(dtypes); i++)
        for (int first = 0; first < POINTWISE_COUNT; first += OPS_PER_KERNEL) {
            struct trial *trial = begin(0);
            struct builder *builder = builder_begin(trial, 1, SHAPE(1));
            add_ops_and_casts(builder, dtypes[i], first);
            launch_kernel(builder);
            compile_and_free(trial, HOPPER);
        }
}
END_TEST

START_TEST(the_stamp_and_the_trial_kernel_compile) {
    struct text cubin = {0};
    MUST(compile_source(_i ? trial_text : stamp_text, TURING, NULL, &cubin, &error));
    ck_assert_mem_eq(cubin.bytes, "\177ELF", 4);
    text_free(&cubin);
}
END_TEST

START_TEST(a_long_row_is_staged_if_it_fits) {
    static const int64_t lengths[] = {20000, 20001, 100000};
    struct trial *trial = begin(0);
    struct builder *builder = builder_begin(trial, 1, SHAPE(200, lengths[_i]));
    struct access access = ACCESS(trial_output(trial, DTYPE_FLOAT32, 1), 0, round_up(lengths[_i], 4), 1);
    int value = emit_load(builder, access);
    access.buffer = trial_output(trial, DTYPE_FLOAT32, 1);
    emit_store(builder, access,
               BINARY_OP(builder, minus, value, emit_reduce(builder, REDUCTION_MAXIMUM, value)));
    launch_kernel(builder);
    struct grids grids = generate(trial);
    ck_assert_int_eq(grids.items[0].shared_bytes > 4 * lengths[_i], 4 * lengths[_i] < gpu.shared_bytes);
    grids_free(&grids);
    compile_and_free(trial, _i ? HOPPER : TURING);
}
END_TEST

START_TEST(every_variation_is_another_kernel) {
    struct trial *trial = begin(0);
    struct builder *builder = builder_begin(trial, 1, SHAPE(200, 20000));
    int value = emit_load(builder, whole_access(builder, trial_output(trial, DTYPE_FLOAT32, 1)));
    emit_store(builder, whole_access(builder, trial_output(trial, DTYPE_FLOAT32, 1)),
               BINARY_OP(builder, minus, value, emit_reduce(builder, REDUCTION_SUM, value)));
    launch_kernel(builder);
    ck_assert(variations_suit(&trial->launches[0].fused));
    struct grids grids = {0};
    for (int variant = 0; variant < VARIATION_COUNT; variant++) {
        MUST(fused_generate_variant(trial->launches, &gpu, variant, &grids, &error));
        const char *source = grids.items[variant].source.bytes;
        for (int earlier = 0; earlier < variant; earlier++)
            ck_assert(strcmp(source, grids.items[earlier].source.bytes) != 0);
        struct text cubin = {0};
        if (variant == 1 || variations[variant].unrolling > 0)
            MUST(compile_source(source, HOPPER, NULL, &cubin, &error));
        text_free(&cubin);
    }
    grids_free(&grids);
    trial_free(trial);
}
END_TEST

START_TEST(an_index_from_memory_rules_out_variations) {
    struct instruction instructions[] = {
        {INSTRUCTION_POSITION, DTYPE_INT64, .operands = {NO_OPERAND, NO_OPERAND, NO_OPERAND}},
        {INSTRUCTION_CAST, DTYPE_INT64, .operands = {0, NO_OPERAND, NO_OPERAND}},
        {INSTRUCTION_LOAD, DTYPE_FLOAT32, .operands = {1, NO_OPERAND, NO_OPERAND}},
        {INSTRUCTION_REDUCE, DTYPE_FLOAT32, .operands = {2, NO_OPERAND, NO_OPERAND}},
    };
    struct kernel kernel = {.instruction_count = COUNT_OF(instructions), .instructions = instructions};
    ck_assert(variations_suit(&(struct fused_launch){1, &kernel}));
    instructions[0].kind = INSTRUCTION_LOAD;
    ck_assert(!variations_suit(&(struct fused_launch){1, &kernel}));
}
END_TEST

START_TEST(a_buffer_with_two_dtypes_rules_out_variations) {
    struct instruction instructions[] = {
        {INSTRUCTION_LOAD, DTYPE_INT32, .operands = {NO_OPERAND, NO_OPERAND, NO_OPERAND}, .access = 0},
        {INSTRUCTION_LOAD, DTYPE_FLOAT32, .operands = {NO_OPERAND, NO_OPERAND, NO_OPERAND}, .access = 1},
        {INSTRUCTION_REDUCE, DTYPE_FLOAT32, .operands = {1, NO_OPERAND, NO_OPERAND}},
    };
    struct access accesses[] = {{.buffer = 0}, {.buffer = 1}};
    struct kernel kernel = {
        .instruction_count = COUNT_OF(instructions), .instructions = instructions, .accesses = accesses};
    ck_assert(variations_suit(&(struct fused_launch){1, &kernel}));
    accesses[1].buffer = 0;
    ck_assert(!variations_suit(&(struct fused_launch){1, &kernel}));
}
END_TEST

START_TEST(compaction_compiles) {
    struct trial *trial = begin(0);
    struct builtin_launch compact = {
        {BUILTIN_COMPACT, 1, 1}, {trial_layout(trial, DTYPE_BOOL, 9)}, {trial_layout(trial, DTYPE_INT64, 2)}};
    trial_launch(trial, (struct launch){LAUNCH_BUILTIN, .builtin = &compact});
    compile_and_free(trial, TURING);
}
END_TEST

START_TEST(qr_compiles) {
    static const enum dtype dtypes[] = {DTYPE_FLOAT32, DTYPE_FLOAT64};
    for (int i = 0; i < COUNT_OF(dtypes); i++) {
        struct trial *trial = begin(i);
        struct layout matrices = layout_of(&(struct type){dtypes[i], SHAPE(2, 3, 4)});
        matrices.buffer = trial_output(trial, dtypes[i], layout_elements(&matrices));
        struct builtin_launch qr = {{BUILTIN_QR, 1, 1, .in_place = true}, {matrices}, {matrices}};
        trial_launch(trial, (struct launch){LAUNCH_BUILTIN, .builtin = &qr});
        compile_and_free(trial, TURING);
    }
}
END_TEST

START_TEST(direct_convolutions_compile) {
    for (int role = CONVOLUTION_WEIGHT; role <= CONVOLUTION_RESPONSE; role++) {
        struct trial *trial = begin(role);
        enum dtype dtype = role == CONVOLUTION_WEIGHT ? DTYPE_BFLOAT16 : DTYPE_FLOAT32;
        struct convolution convolution = {
            role, true, false, 1, 1, 16, 1, {slide_over_each(1), slide_over_each(1), {5, 3, 1, 1, 1, 5}}};
        struct builtin_launch launch = {{BUILTIN_DIRECT_CONVOLUTION, 2, 1}};
        memcpy(launch.builtin.attributes, &convolution, sizeof convolution);
        struct layout weight = trial_layout(trial, dtype, 48), response = trial_layout(trial, dtype, 80);
        launch.operands[0] = trial_layout(trial, dtype, 5);
        launch.operands[1] = role == CONVOLUTION_WEIGHT ? response : weight;
        launch.results[0] = role == CONVOLUTION_WEIGHT ? weight : response;
        trial_launch(trial, (struct launch){LAUNCH_BUILTIN, .builtin = &launch});
        compile_and_free(trial, TURING);
    }
}
END_TEST

START_TEST(quantized_matmuls_compile) {
    static const struct {
        enum dtype dtype;
        struct quantized_matmul matmul;
    } cases[] = {
        {DTYPE_BFLOAT16, {1, 32, 64, .right = {VALUES_INT4, DTYPE_FLOAT16, true, 32, 1, 16}}},
        {DTYPE_FLOAT32, {9, 32, 64, .right = {VALUES_UINT8, DTYPE_FLOAT32, false, 64, 1, 16, 32}}},
        {DTYPE_FLOAT16, {9, 32, 64, .right = {VALUES_INT8, DTYPE_BFLOAT16, true, 64, 32, 16}}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        struct trial *trial = begin(i);
        struct layout any = trial_layout(trial, cases[i].dtype, 1);
        struct builtin_launch launch = {{BUILTIN_QUANTIZED_MATMUL, 3, 1}, {any, any, any}, {any}};
        memcpy(launch.builtin.attributes, &cases[i].matmul, sizeof cases[i].matmul);
        trial_launch(trial, (struct launch){LAUNCH_BUILTIN, .builtin = &launch});
        compile_and_free(trial, i ? AMPERE : HOPPER);

        struct gpu_rules older = gpu_rules_for((struct gpu){TURING, 1, 1e9, 1e9, 1});
        ck_assert(!older.rules.offers(&older.rules, &launch));
    }
}
END_TEST

START_TEST(ordering_compiles) {
    static const enum dtype dtypes[] = {DTYPE_FLOAT32, DTYPE_INT64, DTYPE_FLOAT64, DTYPE_INT32};
    static const int64_t lengths[] = {10, 1000, 20000, 20000};
    for (int i = 0; i < COUNT_OF(dtypes); i++) {
        struct trial *trial = begin(i);
        launch_scan(trial, (enum reduction)i, &(struct type){dtypes[i], SHAPE(1, 2000, 1 + i / 2)});
        compile_and_free(trial, TURING);
        trial = begin(i);
        launch_sort_in_range(trial, &(struct type){dtypes[i], SHAPE(2, lengths[i])}, i != 2, 0);
        compile_and_free(trial, TURING);
        trial = begin(i);
        ck_assert(
            launch_selection(trial, &(struct type){dtypes[i], SHAPE(2, i == 2 ? 20000 : 500)}, true, 5));
        compile_and_free(trial, TURING);
    }
}
END_TEST

START_TEST(scatters_compile) {
    static const enum dtype dtypes[] = {DTYPE_INT32, DTYPE_INT64, DTYPE_FLOAT32, DTYPE_FLOAT64};
    for (int i = 0; i < COUNT_OF(dtypes); i++)
        for (int mode = 0; mode < SCATTER_MODE_COUNT; mode++) {
            struct trial *trial = begin(0);
            launch_scatter(trial, mode, dtypes[i], (struct scatter_case){2, 3, 4, 5, i & 1, i & 2, mode & 1});
            compile_and_free(trial, (i + mode) % 2 ? HOPPER : TURING);
        }
}
END_TEST

// Nothing here runs, so a buffer of one element stands for any.
static struct builder *checked_scaling(struct trial *trial, int rows, int columns) {
    struct builder *builder = builder_begin(trial, 2, SHAPE(rows, columns));
    int buffer = trial_output(trial, DTYPE_FLOAT32, 1);
    struct access access = ACCESS(buffer, 4 * rows, columns + 8, 1);
    int value = BINARY_OP(builder, mul, emit_load(builder, access), emit_real(builder, DTYPE_FLOAT32, rows));
    emit_check(builder, columns, UNARY_OP(builder, isfinite, value), NO_OPERAND);
    emit_store(builder, access, value);
    return builder;
}

START_TEST(sizes_and_scalars_stay_out_of_the_source) {
    struct trial *trial = begin(0);
    launch_kernel(checked_scaling(trial, 128, 512));
    struct grids first = generate(trial);
    launch_kernel(checked_scaling(trial, 77, 20));
    struct grids second = generate(trial);
    ck_assert_str_eq(first.items[0].source.bytes, second.items[0].source.bytes);
    ck_assert_int_ne(first.items[0].blocks, second.items[0].blocks);
    grids_free(&first);
    grids_free(&second);
    trial_free(trial);
}
END_TEST

START_TEST(equal_bodies_are_shared_in_one_grid) {
    struct trial *trial = begin(0);
    struct builder *builders[60];
    for (int i = 0; i < COUNT_OF(builders); i++)
        builders[i] = checked_scaling(trial, 2 + i, i % 2 ? 4 * i : 3);
    launch_kernels(builders, COUNT_OF(builders), true);
    struct grids grids = generate(trial);
    int bodies = 0;
    for (const char *at = grids.items[0].source.bytes; (at = strstr(at, "namespace")); at++)
        bodies++;
    ck_assert_int_eq(grids.count, 1);
    ck_assert_int_eq(bodies, 2);
    grids_free(&grids);
    compile_and_free(trial, HOPPER);
}
END_TEST

START_TEST(too_many_blocks_are_refused) {
    struct trial *trial = begin(0);
    launch_kernel(checked_scaling(trial, 1 << 25, 1 << 25));
    struct grids grids = {0};
    struct error error;
    ck_assert_int_eq(fused_generate(&trial->launches[0], &gpu, &grids, &error), STATUS_LIMIT_EXCEEDED);
    grids_free(&grids);
    trial_free(trial);
}
END_TEST

START_TEST(any_allocation_may_fail) {
    struct trial *trial = begin(0);
    struct builder *builders[] = {checked_scaling(trial, 3, 4), builder_begin(trial, 1, SHAPE(2, 1000000))};
    int position = emit_position(builders[1], ACCESS(NO_BUFFER, 0, 7, 1));
    store_rows(builders[1], emit_reduce(builders[1], REDUCTION_SUM, position));
    launch_kernels(builders, COUNT_OF(builders), false);
    for (int64_t n = 1, left = 0; left == 0; n++) {
        struct grids grids = {0};
        struct error error;
        memory_fail_after(n);
        status result = fused_generate(&trial->launches[0], &gpu, &grids, &error);
        left = memory_fail_after(0);
        ck_assert_int_eq(result, left ? STATUS_OK : STATUS_OUT_OF_MEMORY);
        grids_free(&grids);
    }
    compile_through(NULL, trial, HOPPER); // So that every build calls NVRTC.
}
END_TEST

START_TEST(a_compiler_error_is_reported) {
    struct text cubin = {0};
    struct error error;
    ck_assert_int_eq(compile_source("mistake value;", HOPPER, NULL, &cubin, &error), STATUS_INTERNAL);
    ck_assert_ptr_nonnull(strstr(error.message, "mistake"));
    text_free(&cubin);
}
END_TEST

// NVRTC would leave another mask behind, had it taken the signal even for a moment.
START_TEST(once_started_the_compiler_leaves_signals_alone) {
    struct sigaction action = {.sa_handler = SIG_DFL};
    sigfillset(&action.sa_mask);
    sigaction(SIGTERM, &action, NULL);
    struct text cubin = {0};
    MUST(compiler_start(HOPPER, &error));
    MUST(compile_source("__global__ void nothing() {}", HOPPER, NULL, &cubin, &error));
    text_free(&cubin);
    sigaction(SIGTERM, NULL, &action);
    ck_assert(sigismember(&action.sa_mask, SIGINT));
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, random_kernels_compile);
    tcase_add_test(tests, every_formula_and_cast_compiles);
    tcase_add_loop_test(tests, a_long_row_is_staged_if_it_fits, 0, 3);
    tcase_add_test(tests, compaction_compiles);
    tcase_add_test(tests, qr_compiles);
    tcase_add_test(tests, direct_convolutions_compile);
    tcase_add_test(tests, quantized_matmuls_compile);
    tcase_add_test(tests, ordering_compiles);
    tcase_add_test(tests, scatters_compile);
    tcase_add_loop_test(tests, the_stamp_and_the_trial_kernel_compile, 0, 2);
    tcase_add_test(tests, every_variation_is_another_kernel);
    tcase_add_test(tests, an_index_from_memory_rules_out_variations);
    tcase_add_test(tests, a_buffer_with_two_dtypes_rules_out_variations);
    tcase_add_test(tests, sizes_and_scalars_stay_out_of_the_source);
    tcase_add_test(tests, equal_bodies_are_shared_in_one_grid);
    tcase_add_test(tests, too_many_blocks_are_refused);
    tcase_add_test(tests, any_allocation_may_fail);
    tcase_add_test(tests, a_compiler_error_is_reported);
    tcase_add_test(tests, once_started_the_compiler_leaves_signals_alone);
}
