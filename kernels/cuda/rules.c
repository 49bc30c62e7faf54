// What the planner is told about a GPU.
#include "kernels/cuda/rules.h"

#include "kernels/cuda/generate/grid.h"

enum {
    KERNELS_PER_LAUNCH = 64,
    PIECE_BLOCKS = 4, // For each multiprocessor: a smaller piece takes no less time.
    MATMUL_COUNTER_BYTES = 16 * KIB,
    MATMUL_SPLIT_DEPTH = 64, // The least part of k that is worth a split.
    MATMUL_SPLIT_FROM = 1024,
};

static int multiprocessors_of(const struct plan_rules *rules) {
    return CONTAINER_OF(rules, const struct gpu_rules, rules)->gpu.multiprocessors;
}

// One block walks such a row, so it must be short, or there must be rows for every multiprocessor.
static bool may_revisit_rows(const struct plan_rules *rules, int64_t rows, int64_t row_length,
                             bool contiguous_rows) {
    int rows_per_block = contiguous_rows ? 1 : 16;
    return row_length <= 32 * KIB / rows_per_block || rows / rows_per_block >= multiprocessors_of(rules) / 2;
}

// cuBLASLt uses a workspace to split k, when the result has too few tiles to fill the GPU. For a short k
// that saves a few microseconds on an idle GPU, but the extra kernel and traffic slow a shared one down.
static int64_t matmul_workspace_bytes(const struct matmul_launch *matmul) {
    double partial_bytes = (double)matmul->batch * (double)matmul->m * (double)matmul->n *
                           dtype_size(dtype_widened(matmul->dtype));
    if (matmul->k < MATMUL_SPLIT_FROM || 2 * partial_bytes > MATMUL_WORKSPACE_MAX)
        return 0;
    return MIN(matmul->k / MATMUL_SPLIT_DEPTH * (int64_t)partial_bytes + MATMUL_COUNTER_BYTES,
               MATMUL_WORKSPACE_MAX);
}

static bool offers(const struct plan_rules *rules, const struct builtin_launch *launch) {
    (void)rules;
    const struct builtin_generator *generator = generator_of(launch);
    return generator && (generator->offers ? generator->offers(launch) : builtin_is_contiguous(launch));
}

static int64_t workspace_bytes(const struct plan_rules *rules, const struct launch *launch) {
    if (launch->kind == LAUNCH_FUSED)
        return fused_workspace_bytes(&launch->fused, multiprocessors_of(rules));
    if (launch->kind == LAUNCH_MATMUL)
        return matmul_workspace_bytes(&launch->matmul);
    return generator_of(launch->builtin)->workspace_bytes(launch->builtin);
}

static int32_t most_pieces(const struct plan_rules *rules, const struct launch *launch) {
    int64_t pieces, piece_blocks = (int64_t)multiprocessors_of(rules) * PIECE_BLOCKS;
    if (launch->kind == LAUNCH_FUSED)
        pieces = fused_blocks(&launch->fused, multiprocessors_of(rules)) / piece_blocks;
    else if (launch->kind == LAUNCH_MATMUL)
        pieces = launch->matmul.batch * divide_up(launch->matmul.m, MATMUL_BAND_ROWS);
    else
        pieces = generator_of(launch->builtin)->blocks(launch->builtin) / piece_blocks;
    return (int32_t)MAX(1, MIN(pieces, INT32_MAX));
}

struct gpu_rules gpu_rules_for(struct gpu gpu) {
    // Multiply-adds in a multiprocessor's cycle. The data-centre chips, x.0, have the wider matrix units.
    int plain = gpu.architecture <= 80 ? 64 : 128;
    int matrix = gpu.architecture % 10 ? 512 : gpu.architecture == 80 ? 1024 : 2048;
    double flops = 0.7 * 2 * gpu.multiprocessors * gpu.cycles_per_second; // What a good kernel reaches.
    struct plan_rules rules = {
        .flops_per_second = {[DTYPE_FLOAT16] = flops * matrix,
                             [DTYPE_BFLOAT16] = flops * matrix,
                             [DTYPE_FLOAT32] = flops * plain,
                             [DTYPE_FLOAT64] = flops * plain / gpu.float32_per_float64},
        .bytes_per_second = 0.85 * gpu.bytes_per_second,
        .seconds_per_launch = 2e-6,
        .most_kernels_per_launch = KERNELS_PER_LAUNCH,
        .may_revisit_rows = may_revisit_rows,
        .offers = offers,
        .workspace_bytes = workspace_bytes,
        .most_pieces = most_pieces,
    };
    return (struct gpu_rules){.rules = rules, .gpu = gpu};
}
