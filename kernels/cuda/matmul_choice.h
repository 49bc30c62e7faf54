// Chooses a cuBLASLt algorithm. Nothing is timed, so that a plan rounds the same way in every process.
#pragma once

#include "kernels/cuda/matmul.h"

status matmul_choose(const struct blas *blas, const struct matmul_launch *matmul, bool listed,
                     size_t workspace_bytes, cublasLtMatmulAlgo_t *algorithm, struct error *error);
