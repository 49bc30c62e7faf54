// The sizes of a BUILTIN_QR.
#pragma once

#include "base/sizes.h"
#include "graph/plan/builtin.h"

struct qr {
    int64_t batch, rows, columns;
    int64_t q_columns; // 0 without a Q.
    int64_t item;      // The bytes of an element.
};

static inline struct qr qr_of(const struct builtin_launch *launch) {
    const struct type *type = &launch->results[0].type;
    return (struct qr){
        .batch = type->shape.sizes[0],
        .rows = type->shape.sizes[2],
        .columns = type->shape.sizes[1],
        .q_columns = launch->builtin.result_count > 1 ? launch->results[1].type.shape.sizes[1] : 0,
        .item = dtype_size(type->dtype),
    };
}
