// Prepares and runs matmuls, whole or in pieces.
#include "kernels/cuda/matmul.h"

#include "kernels/cuda/capture.h"
#include "kernels/cuda/matmul_choice.h"
#include "kernels/cuda/matmul_layout.h"
#include "kernels/cuda/rules.h"

// One product or a batch of them: a whole launch, or some of it.
struct call {
    const struct blas *blas;
    const cublasLtMatmulAlgo_t *algorithm;
    struct matmul_launch matmul;
    void *operands[OPERAND_COUNT], *workspace;
    size_t workspace_bytes;
};

status blas_open(struct blas *blas, int multiprocessors, struct error *error) {
    blas->multiprocessors = multiprocessors;
    TRY(BLAS(error, cublasLtCreate(&blas->handle)));
    return DRIVER(error, cuMemAlloc(&blas->stand_in, MIB));
}

void blas_close(struct blas *blas) {
    if (blas->handle)
        cublasLtDestroy(blas->handle);
    if (blas->stand_in)
        cuMemFree(blas->stand_in);
}

static status issue(const void *argument, CUstream stream, struct error *error) {
    static const float floats[] = {0, 1};
    static const double doubles[] = {0, 1};
    const struct call *call = argument;
    bool wide = call->matmul.dtype == DTYPE_FLOAT64;
    const void *zero = wide ? (const void *)&doubles[0] : &floats[0];
    const void *one = wide ? (const void *)&doubles[1] : &floats[1];
    struct descriptors descriptors;
    TRY(matmul_describe(&call->matmul, &descriptors, error));
    cublasLtMatrixLayout_t layouts = descriptors.layouts;
    return BLAS(error, cublasLtMatmul(call->blas->handle, &descriptors.operation, one, call->operands[RIGHT],
                                      &layouts[RIGHT], call->operands[LEFT], &layouts[LEFT], zero,
                                      call->operands[RESULT], &layouts[RESULT], call->operands[RESULT],
                                      &layouts[RESULT], call->algorithm, call->workspace,
                                      call->workspace_bytes, stream));
}

static size_t workspace_bytes_of(const struct plan *plan, const struct launch *launch) {
    return launch->workspace < 0 ? 0 : (size_t)plan->buffers[launch->workspace].size;
}

// cuBLASLt loads a kernel at its first use, which can take many milliseconds. A captured call that is
// never run does that here, and not later on the executor.
status matmul_prepare(const struct blas *blas, const struct plan *plan, const struct launch *launch,
                      cublasLtMatmulAlgo_t *algorithm, struct error *error) {
    char *stand_in = (char *)blas->stand_in; // NOLINT(performance-no-int-to-ptr)
    struct call call = {.blas = blas,
                        .algorithm = algorithm,
                        .matmul = launch->matmul,
                        .workspace = stand_in,
                        .workspace_bytes = workspace_bytes_of(plan, launch)};
    for (int operand = 0; operand < OPERAND_COUNT; operand++)
        call.operands[operand] = stand_in + alignment_of(&launch->matmul, operand);
    TRY(matmul_choose(blas, &launch->matmul, call.workspace_bytes, algorithm, error));

    CUstream stream;
    TRY(DRIVER(error, cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING)));
    status result = capture(stream, issue, &call, NULL, error);
    cuStreamDestroy(stream);
    return result;
}

static char *address_of(const struct plan *plan, void *const *slots, int32_t buffer) {
    return (char *)slots[plan->buffers[buffer].slot] + plan->buffers[buffer].offset;
}

static void aim(struct call *call, const struct plan *plan, const struct matmul_launch *matmul,
                void *const *slots, int64_t batch, int64_t row) {
    for (int operand = 0; operand < OPERAND_COUNT; operand++) {
        struct matrix matrix = operand_of(matmul, operand);
        int64_t row_stride = operand == RIGHT ? 0 : matrix.transposed ? 1 : matrix.leading;
        int64_t offset = matrix.offset + batch * matrix.batch_stride + row * row_stride;
        call->operands[operand] = address_of(plan, slots, matrix.buffer) + offset * dtype_size(matmul->dtype);
    }
}

// A piece is a range of the bands of all matrices: at most the end of one, whole ones, and the start of one.
status matmul_run(const struct blas *blas, const struct plan *plan, const struct launch *launch,
                  const cublasLtMatmulAlgo_t *algorithm, void *const *slots, int32_t piece, int32_t pieces,
                  CUstream stream, struct error *error) {
    const struct matmul_launch *matmul = &launch->matmul;
    struct call call = {.blas = blas,
                        .algorithm = algorithm,
                        .matmul = *matmul,
                        .workspace =
                            launch->workspace < 0 ? NULL : address_of(plan, slots, launch->workspace),
                        .workspace_bytes = workspace_bytes_of(plan, launch)};
    int64_t bands = divide_up(matmul->m, MATMUL_BAND_ROWS), total = matmul->batch * bands;
    for (int64_t at = piece_start(total, piece, pieces), end = piece_start(total, piece + 1, pieces);
         at < end;) {
        int64_t band = at % bands, taken = MIN(bands - band, end - at), row = band * MATMUL_BAND_ROWS;
        call.matmul.batch = taken == bands ? (end - at) / bands : 1;
        call.matmul.m = MIN(taken * MATMUL_BAND_ROWS, matmul->m - row);
        aim(&call, plan, matmul, slots, at / bands, row);
        TRY(issue(&call, stream, error));
        at += call.matmul.batch * taken;
    }
    return STATUS_OK;
}
