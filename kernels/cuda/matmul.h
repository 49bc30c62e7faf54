// Matrix products through cuBLASLt.
#pragma once

#include "kernels/backend.h"
#include "kernels/cuda/driver.h"

#include <cublasLt.h>

// A device's cuBLASLt, for any threads at once.
struct blas {
    cublasLtHandle_t handle;
    int multiprocessors;
    CUdeviceptr stand_in; // The operands of calls that are captured and never run.
};

// It starts as all zeros, and is closed even after a failure.
status blas_open(struct blas *blas, int multiprocessors, struct error *error);
void blas_close(struct blas *blas);

// Chooses the launch's algorithm and loads its kernels.
status matmul_prepare(const struct blas *blas, const struct plan *plan, const struct launch *launch,
                      cublasLtMatmulAlgo_t *algorithm, struct error *error);

status matmul_run(const struct blas *blas, const struct plan *plan, const struct launch *launch,
                  const cublasLtMatmulAlgo_t *algorithm, void *const *slots, int32_t piece, int32_t pieces,
                  CUstream stream, struct error *error);
